//! Writing: how many writers there are, and which rows each gets.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::Expr;
use staddle_catalog::{Result, Table};
use staddle_engine::operator::OperatorExec;
use staddle_engine::route::Spread;
use staddle_engine::write::{Removal, TableWrite};
use staddle_storage::write::{Layout, ROW_GROUP_ROWS, range_bits};

use super::exchange::one_partition;
use super::{Cluster, Distributed, Options, Planner, Rows, expression};
use crate::Write;
use crate::plans::columns_in;
use crate::source::settle;

/// A writer hands this much back unstored, so that a transaction's small writes can come to share a file.
const INLINE_BYTES: usize = 64 << 10;
const TYPICAL_STRING_BYTES: i16 = 24;

/// The plan gives one row for each writer, as [`TableWrite`] describes.
pub fn distribute_write(write: &Write, cluster: &Cluster, options: Options) -> Result<Distributed> {
    let (logical, mut planner) = Planner::new(settle(write.plan.clone(), &write.drawn)?, cluster, options)?;
    let rows = planner.plan(&logical, &columns_in(&inputs(write)), &[])?;
    planner.write(rows, write, if write.must_store { 0 } else { INLINE_BYTES })
}

/// The columns that a writer is given.
fn inputs(write: &Write) -> Vec<Expr> {
    let removal = write.removal.iter().flat_map(|removal| [&removal.row_id, &removal.adds]);
    write.values.iter().chain(&write.partition).chain(removal).cloned().collect()
}

/// The width of the hash ranges to write.
fn fitting_range_bits(rows: &Rows, table: &Table) -> u8 {
    let widths = table.columns.iter().map(|column| column.sql_type.size_bytes());
    let row_bytes: f64 = widths.map(|bytes| f64::from(if bytes < 0 { TYPICAL_STRING_BYTES } else { bytes })).sum();
    // Partitions are already small. Ranges within them would be smaller still.
    if table.distribution_key().is_empty() || table.partition_by.is_some() {
        0
    } else {
        range_bits(rows.estimate * row_bytes)
    }
}

impl Planner<'_> {
    pub(super) fn write(mut self, rows: Rows, write: &Write, inline_bytes: usize) -> Result<Distributed> {
        let only_deletes = Table::default();
        let table = write.table.as_table().filter(|_| !write.values.is_empty()).unwrap_or(&only_deletes);
        let cluster_key = table.positions(&table.cluster_by).into_iter().map(|position| &write.values[position]);
        let order: Vec<_> =
            write.partition.iter().chain(cluster_key).map(|key| key.clone().sort(true, false)).collect();
        let rows = self.compute(rows, Vec::new(), inputs(write), !order.is_empty())?;
        let partition_column = write.partition.as_ref().map(|_| write.values.len());
        let fitting_bits = fitting_range_bits(&rows, table);
        let (rows, range_bits) = match &write.compaction {
            // One writer, or its files would be as small, and overlap as much, as those that they replace.
            Some(job) => {
                let bits = job
                    .files
                    .iter()
                    .map(|it| it.file.range.bits)
                    .min()
                    .filter(|_| !table.distribution_key().is_empty());
                let sorted = self.sort_partitions(rows, &order, None)?;
                (self.merge_all(sorted, &order, None)?, fitting_bits.max(bits.unwrap_or(0)))
            }
            None => {
                let dealt = self.deal_to_writers(rows, table, partition_column, fitting_bits)?;
                (self.sort_partitions(dealt, &order, None)?, fitting_bits)
            }
        };
        let schema = rows.plan.schema();
        let check = |(name, condition): &(String, Expr)| Ok((name.clone(), expression(condition.clone(), &schema)?));
        let (folder, key) = (write.folder.clone(), table.positions(table.distribution_key()));
        let operator = TableWrite {
            table_name: write.table.name.clone(),
            layout: Layout {
                folder,
                columns: table.columns.clone(),
                key,
                range_bits,
                sorted_by: table.cluster_by.clone(),
                inline_bytes,
            },
            checks: write.checks.iter().map(check).collect::<Result<_>>()?,
            partition_column,
            removal: write.removal.as_ref().map(|removal| Removal {
                row_id: schema.fields().len() - 2,
                adds: schema.fields().len() - 1,
                files: removal.manifest.numbered().map(|(first, partition)| (first, partition.file.id)).collect(),
            }),
        };
        let outputs = [
            ("manifest", DataType::Binary),
            ("rows", DataType::Int64),
            ("removals", DataType::Int64),
            ("reports", DataType::Binary),
        ];
        let outputs =
            Arc::new(Schema::new(outputs.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()));
        let plan = OperatorExec::plan(operator, vec![Arc::clone(&rows.plan)], outputs, rows.partitions());
        let rows = Rows { estimate: rows.partitions() as f64, ..rows.then(plan) };
        let rows = self.note(rows, format!("Write {}", write.table.name), Vec::new());
        self.deliver(rows)
    }

    fn deal_to_writers(
        &mut self,
        rows: Rows,
        table: &Table,
        partition_column: Option<usize>,
        bits: u8,
    ) -> Result<Rows> {
        let key = table.positions(table.distribution_key());
        match partition_column {
            _ if bits > 0 => self.route(rows, Spread::ByRange(key, bits), Vec::new(), " by range".into()),
            // One small file and not several tiny ones. Workers keep their own, in case the estimate is far off.
            _ if rows.estimate < ROW_GROUP_ROWS as f64 => Ok(one_partition(rows)),
            Some(column) => self.route(rows, Spread::ByKey(vec![column]), Vec::new(), " by partition".into()),
            None => Ok(rows),
        }
    }
}
