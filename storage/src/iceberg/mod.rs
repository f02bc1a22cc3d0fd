//! Apache Iceberg tables in a stage: finding the rows of one, and describing unloaded files as one.
//!
//! A table is a tree of files. A metadata file (JSON) holds the schema and names the current snapshot's
//! manifest list (Avro), which names manifests (Avro), which name the data files (Parquet). A column is
//! known by its field id, so a file written before a rename holds it under the old name, one written
//! before it was added lacks it, and one written before it was promoted holds a narrower type.
//!
//! Invariants:
//! - Only files in the listing of the table's folder are opened, whatever the metadata points at.
//! - A feature that could change the rows is handled or refused by name. None is skipped.
//!
//! Left out: catalogs, older snapshots, and pruning by partition or by the manifests' statistics.

pub(crate) mod export;
mod folder;
mod manifest;
mod metadata;
mod table;
pub(crate) mod types;

use std::fmt::Display;

use staddle_catalog::{Error, error};

pub use self::folder::is_table;
pub use self::table::{DataFile, IcebergColumn, IcebergTable, Source};

/// For each metadata file, manifest list and manifest, and for what is compressed in one.
const MAX_METADATA_BYTES: usize = 64 << 20;
pub(crate) const VERSION_HINT: &str = "metadata/version-hint.text";

fn invalid(url: &str, cause: impl Display) -> Error {
    error!(BadCopyFileFormat, "\"{url}\" is not a valid part of an Iceberg table").detail(cause.to_string())
}

fn too_large(url: &str) -> Error {
    error!(ProgramLimitExceeded, "Iceberg metadata \"{url}\" is too large")
        .detail(format!("The limit for one file is {} MiB.", MAX_METADATA_BYTES >> 20))
        .hint("Expire the table's old snapshots, or rewrite its manifests.")
}

fn refused(feature: impl Display) -> Error {
    Error::unsupported(format_args!("an Iceberg table with {feature}"))
        .hint("Rewrite the table without that, with the engine that wrote it.")
}
