//! The operators that rows come from.

mod fetch;
mod filter;
mod path;
mod series;
mod stage;
mod table;
mod unnest;
mod values;

pub use filter::{ScanFilter, Share};
pub use path::{FIRST_PATH_ID, PathColumn, path_column};
pub use series::Series;
pub use stage::StageScan;
pub use table::{ROW_ID, ScanFile, TableScan};
pub use unnest::Unnest;
pub use values::Values;

/// The names under which scans report to `EXPLAIN ANALYZE`.
pub mod metric {
    pub const BYTES_READ: &str = "bytes_read";
    pub const CACHE_HITS: &str = "cache_hits";
    pub const CACHE_MISSES: &str = "cache_misses";
    pub const ROW_GROUPS: &str = "row_groups";
    pub const ROW_GROUPS_READ: &str = "row_groups_read";
    pub const ROWS_DROPPED_BY_JOINS: &str = "rows_dropped_by_joins";
}
