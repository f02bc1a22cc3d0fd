//! Values as PostgreSQL reads and writes them, in its text and binary forms.

pub mod array;
pub(crate) mod bytea;
mod csv_field;
pub mod datetime;
pub mod decimal;
mod input;
pub mod interval;
pub mod json;
mod output;
mod parameter;
mod views;
mod zone;

pub use csv_field::CsvQuoting;
pub use input::{ColumnBuilder, client_text, fit_text, parse_bool, parse_scalar};
pub use output::{ValueWriter, binary_writer, text_of, text_writer};
pub use parameter::{exact_numeric, parse_parameter};
pub use zone::Zone;

/// Days from 1970-01-01, Arrow's epoch, to 2000-01-01, that of PostgreSQL's binary forms.
pub(crate) const BINARY_EPOCH_DAYS: i32 = 10_957;
const BINARY_JSON_VERSION: u8 = 1;
