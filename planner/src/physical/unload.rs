//! Unloading: a writer for each partition of the query's rows. Sorted rows are in one partition, and so keep their order.

use std::sync::Arc;

use staddle_catalog::Result;
use staddle_engine::operator::OperatorExec;
use staddle_engine::unload::Unload;
use staddle_storage::write::ROW_GROUP_ROWS;

use super::exchange::one_partition;
use super::{Cluster, Distributed, Options, Planner, Rows};
use crate::Unloading;
use crate::plans::columns_in;
use crate::source::{schema_of, settle};

/// The plan gives one row for each file, as [`Unload`] describes.
pub fn distribute_unload(unloading: &Unloading, cluster: &Cluster, options: Options) -> Result<Distributed> {
    let Unloading { target, query, zone, label, .. } = unloading.clone();
    let (logical, mut planner) = Planner::new(settle(query.plan, &query.drawn)?, cluster, options)?;
    let rows = planner.plan(&logical, &columns_in(&query.outputs), &[])?;
    let outputs = query.outputs.into_iter().enumerate().map(|(index, value)| value.alias(index.to_string())).collect();
    let rows = planner.compute(rows, Vec::new(), outputs, false)?;
    // One small file for each worker, and not a tiny one for each thread.
    let rows = if rows.estimate < ROW_GROUP_ROWS as f64 { one_partition(rows) } else { rows };
    let schema = schema_of(&Unload::COLUMNS.map(|(name, sql_type)| (name.to_owned(), sql_type)));
    let plan = OperatorExec::plan(Unload { target, zone }, vec![Arc::clone(&rows.plan)], schema, rows.partitions());
    let rows = Rows { estimate: rows.partitions() as f64, ..rows.then(plan) };
    let rows = planner.note(rows, format!("Unload to {label}"), Vec::new());
    planner.deliver(rows)
}
