//! The columns of the views of the schema `system`. The binder makes their rows.

use super::SYSTEM;
use super::relation::{SystemRelation, relation};
use crate::journal::Journal;

pub const LINEAGE_COLUMNS: &str = "source_catalog source_schema source_name source_column target_catalog target_schema
    target_name target_column operation distance:int4";
pub const LOAD_ERROR_COLUMNS: &str = "table_schema table_name file loaded_by loaded_at:timestamptz line:int8
    column_name value sqlstate reason rejected_row";
pub const LOAD_COLUMNS: &str = "table_schema table_name file loaded_by loaded_at:timestamptz status bytes:int8
    rows_loaded:int8 rows_rejected:int8";
pub const PARTITION_COLUMNS: &str = "table_schema table_name path rows:int8 deleted_rows:int8 bytes:int8
    row_groups:int4 hash_range cluster_min cluster_max rewrites:int4";
pub const POLICY_COLUMNS: &str = "policy_schema policy_name kind owner body table_schema table_name columns:text[]";
pub const TABLE_COLUMNS: &str = "table_id:oid table_catalog table_schema table_name table_type owner rows:int8
    bytes:int8 partitions:int8 version:int8 changed_at:timestamptz distributed_by cluster_by clustering_depth:int8
    retention_days:int4 comment dropped_at:timestamptz";
pub const WAREHOUSE_COLUMNS: &str = "name state workers:int4 min_cluster_count:int4 max_cluster_count:int4
    auto_suspend:int8 started_clusters:int4 running_workers:int4 running:int4 queued:int4 worker_seconds:float8
    bytes_scanned:int8";
pub const WORKER_COLUMNS: &str = "warehouse name address cores:int4 memory_bytes:int8";

/// Those that are not journals.
const VIEWS: [(&str, &str); 8] = [
    ("lineage", LINEAGE_COLUMNS),
    ("load_errors", LOAD_ERROR_COLUMNS),
    ("load_history", LOAD_COLUMNS),
    ("micro_partitions", PARTITION_COLUMNS),
    ("policies", POLICY_COLUMNS),
    ("tables", TABLE_COLUMNS),
    ("warehouses", WAREHOUSE_COLUMNS),
    ("workers", WORKER_COLUMNS),
];

pub(super) fn all() -> Vec<SystemRelation> {
    let journals = Journal::ALL.map(|journal| (journal.name(), journal.columns()));
    let mut views = Vec::new();
    for ((name, columns), oid) in journals.into_iter().chain(VIEWS).zip(SYSTEM.oid + 1..) {
        let mut view = relation(oid, name, columns, |_, _| {});
        view.columns.retain(|column| !column.name.starts_with('_'));
        views.push(view);
    }
    views
}
