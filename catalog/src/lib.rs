//! The catalog: which objects exist and which files make up each table, as a state machine.
//!
//! It never does I/O, reads a clock or depends on DataFusion, so every replica that applies the same
//! commands holds the same state.

mod access;
mod change;
mod error;
mod external;
mod file_format;
pub mod format;
mod history;
mod lineage;
mod object;
mod sequence;
mod state;
mod table;
mod types;
mod warehouse;

pub use access::*;
pub use change::{Append, Change, Command, Expectation};
pub use error::{Error, Field, Report, Result, SqlState};
pub use external::*;
pub use file_format::{Compression, DateOrder, FileFormat, FileKind};
pub use history::*;
pub use lineage::*;
pub use object::*;
pub use sequence::{Counter, Progression, Sequence};
pub use state::{Catalog, Dropped};
pub use table::*;
pub use types::{Element, Numeric, NumericStyle, OidKind, SqlType};
pub use warehouse::{Activity, DEFAULT_WAREHOUSE, Scaling, Usage, Warehouse};
