//! Micro-partitions: writing, describing, pruning, reading and caching them, and reading and writing the files
//! that stages hold. Never SQL.

pub mod bucket;
pub mod compaction;
pub mod deletion;
mod encode;
pub mod hash;
pub mod hot;
pub mod iceberg;
pub mod ipc;
pub mod manifest;
pub mod prune;
pub mod read;
pub mod sample;
pub mod shred;
pub mod sketch;
pub mod stage;
pub mod stats;
mod stored;
pub mod types;
pub mod unload;
pub mod write;

/// Rows in a batch: enough to hide per-batch costs, few enough to stay in the processor's cache.
pub const BATCH_ROWS: usize = 8192;
