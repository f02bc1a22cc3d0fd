//! Writing rows as files in a stage, for other programs to read.
//!
//! The coordinator prepares a [`Destination`]. Each partition on each worker then streams its rows through a
//! [`FileWriter`] and reports its files, and the coordinator finishes the destination with those reports.
//!
//! Invariants:
//! - A data file's name holds the statement's id and a random one, so no attempt overwrites anything.
//! - A file with the statement's id that was not reported is a failed attempt's, and is removed.
//! - The files that an overwrite replaces go last, so a failure leaves them as they were.

mod columnar;
mod destination;
mod encoder;
mod folder;
mod writer;

use serde::{Deserialize, Serialize};
use staddle_catalog::{Compression, SqlType};
use uuid::Uuid;

pub use self::destination::Destination;
pub use self::writer::FileWriter;
use crate::stage::Location;

/// What one statement writes, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    /// Taken for a folder, with or without a slash at its end.
    pub location: Location,
    /// New for each run of a statement, and the same for each attempt at that run.
    pub statement: Uuid,
    pub format: Format,
    /// Of the pages of a Parquet file, or of the whole of a text file.
    pub compression: Compression,
    pub columns: Vec<(String, SqlType)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Parquet,
    /// Parquet with field ids and only Iceberg's types, and the metadata that makes it a table.
    Iceberg,
    Csv,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WrittenFile {
    pub url: String,
    pub rows: u64,
    pub bytes: u64,
}

impl Format {
    pub fn default_compression(self) -> Compression {
        if matches!(self, Self::Parquet | Self::Iceberg) { Compression::Zstd } else { Compression::None }
    }
}

/// Whether Parquet files hold values of this type, or its elements, in their text form. Parquet's own interval
/// is unsigned and counts milliseconds, few programs read its Variant, and `char` is held without its padding.
pub fn is_written_as_text(sql_type: SqlType) -> bool {
    matches!(sql_type.element().unwrap_or(sql_type), SqlType::Interval | SqlType::Jsonb | SqlType::Char(_))
}
