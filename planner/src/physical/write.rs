//! Writing: how many writers there are, and which rows each gets.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use staddle_catalog::{Error, Result};
use staddle_engine::operator::OperatorExec;
use staddle_engine::route::Spread;
use staddle_engine::write::TableWrite;
use staddle_storage::write::{Layout, ROW_GROUP_ROWS, range_bits};

use super::exchange::one_partition;
use super::sort::sort_partitions;
use super::{Cluster, Distributed, Planner, expression};
use crate::Write;
use crate::plans::columns_in;

const TYPICAL_STRING_BYTES: i16 = 24;

/// The plan gives one row for each writer: the encoded manifest of its files.
pub fn distribute_write(write: &Write, cluster: &Cluster, analyze: bool) -> Result<Distributed> {
    let table = write.table.as_table().ok_or_else(|| Error::internal("not a table"))?;
    let (logical, mut planner) = Planner::new(write.plan.clone(), cluster)?;
    let rows = planner.plan(&logical, &columns_in(&write.values), &[])?;
    let mut rows = planner.compute(rows, Vec::new(), write.values.clone(), !table.cluster_by.is_empty())?;
    let widths = table
        .columns
        .iter()
        .map(|column| column.sql_type.size_bytes())
        .map(|bytes| if bytes < 0 { TYPICAL_STRING_BYTES } else { bytes });
    let key = table.positions(table.distribution_key());
    let range_bits = if key.is_empty() { 0 } else { range_bits(rows.estimate * widths.map(f64::from).sum::<f64>()) };
    if range_bits > 0 {
        rows = planner.route(rows, Spread::ByRange(key.clone(), range_bits), Vec::new(), " by range".into())?;
    } else if rows.estimate < ROW_GROUP_ROWS as f64 {
        // One small file and not several tiny ones. Workers keep their own, in case the estimate is far off.
        rows = one_partition(rows);
    }
    let order: Vec<_> = table
        .positions(&table.cluster_by)
        .into_iter()
        .map(|position| write.values[position].clone().sort(true, false))
        .collect();
    let rows = sort_partitions(rows, &order, None)?;
    let schema = rows.plan.schema();
    let checks = write
        .checks
        .iter()
        .map(|(name, condition)| Ok((name.clone(), expression(condition.clone(), &schema)?)))
        .collect::<Result<_>>()?;
    let layout = Layout { table: write.table.id, columns: table.columns.clone(), key, range_bits };
    let (operator, partitions) =
        (TableWrite { table_name: write.table.name.clone(), layout, checks }, rows.partitions());
    let manifests = Arc::new(Schema::new(vec![Field::new("manifest", DataType::Binary, false)]));
    let plan = OperatorExec::plan(operator, vec![Arc::clone(&rows.plan)], manifests, partitions);
    let rows = planner.note(
        super::Rows { estimate: partitions as f64, ..rows.then(plan) },
        format!("Write {}", write.table.name),
        Vec::new(),
    );
    planner.deliver(rows, analyze)
}
