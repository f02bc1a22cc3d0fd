//! Checks rows against a table's constraints and writes them as micro-partitions, and notes the rows to delete.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use arrow::compute::{filter_record_batch, partition};
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, error, format};
use staddle_storage::deletion::Deletions;
use staddle_storage::write::{Layout, TableWriter};
use uuid::Uuid;

use crate::Expression;
use crate::error::ForClient;
use crate::operator::{Batches, Run};
use crate::values::json::choose_shredder;
use crate::values::{Zone, text_of};

/// More would be mostly tiny files, from a `PARTITION BY` that is too fine.
const MAX_PARTITION_FILES: usize = 10_000;

/// Each partition gives one row: the encoded manifest of what it wrote, how many rows it was given, how many of
/// those it was to delete, and the encoded [`crate::runtime::Reports`]. Nothing is in the table until the
/// coordinator commits that, so a write that fails or is repeated leaves only unused files.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableWrite {
    pub table_name: String,
    /// The input's first columns are the table's, in order.
    pub layout: Layout,
    pub checks: Vec<(String, Expression)>,
    /// The input column by which the rows are sorted, and whose every value gets files of its own.
    pub partition_column: Option<usize>,
    pub removal: Option<Removal>,
}

/// An update both removes a row and adds one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Removal {
    /// The input column with the id of the row to remove, or NULL.
    pub row_id: usize,
    /// The input column that says whether the row is to be added.
    pub adds: usize,
    /// Each of the table's files, after the id of its first row.
    pub files: Vec<(u64, Uuid)>,
}

impl Removal {
    fn note(&self, ids: &ArrayRef, removed: &mut BTreeMap<usize, RoaringBitmap>) {
        for id in ids.as_primitive::<Int64Type>().iter().flatten() {
            let file = self.files.partition_point(|(first, _)| *first <= id as u64) - 1;
            removed.entry(file).or_default().insert((id as u64 - self.files[file].0) as u32);
        }
    }
}

impl TableWrite {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        Ok(futures::stream::once(async move { self.write_all(run).await }).boxed())
    }

    async fn write_all(&self, run: Run) -> Result<RecordBatch> {
        let mut writer =
            TableWriter::new(Arc::clone(&run.runtime()?.storage.bucket), self.layout.clone(), choose_shredder);
        let (mut input, memory) = (run.input(0, run.partition)?, run.reserve_memory("write"));
        let (mut removed, mut rows, mut removals, mut last_value) = (BTreeMap::new(), 0, 0, None);
        while let Some(mut batch) = input.try_next().await? {
            let _busy = run.busy.timer();
            rows += batch.num_rows();
            if let Some(removal) = &self.removal {
                let ids = batch.column(removal.row_id);
                removals += ids.len() - ids.null_count();
                removal.note(ids, &mut removed);
                batch = filter_record_batch(&batch, batch.column(removal.adds).as_boolean()).for_client()?;
            }
            if batch.num_rows() > 0 {
                self.check(&batch)?;
                self.write(&batch, &mut writer, &mut last_value).await?;
            }
            while memory.try_resize(writer.memory_bytes()).is_err() {
                writer.release_memory().await?;
            }
        }
        let _busy = run.busy.timer();
        let mut manifest = writer.finish().await?;
        if let Some(Removal { files, .. }) = &self.removal {
            manifest.deletions = removed.into_iter().map(|(file, rows)| (files[file].1, Deletions::of(rows))).collect();
        }
        let [rows, removals] = [rows, removals].map(|count| Arc::new(Int64Array::from(vec![count as i64])));
        let encoded = [format::encode(&manifest)?, format::encode(&run.runtime()?.take_reports())?];
        let [manifest, reports] = encoded.map(|bytes| Arc::new(BinaryArray::from_iter_values([bytes])));
        run.batch(vec![manifest, rows, removals, reports], 1)
    }

    async fn write(
        &self,
        batch: &RecordBatch,
        writer: &mut TableWriter,
        last_value: &mut Option<ArrayRef>,
    ) -> Result<()> {
        let columns = self.layout.columns.len();
        let Some(values) = self.partition_column.map(|column| batch.column(column)) else {
            return writer.write(&batch.columns()[..columns]).await;
        };
        for run in partition(std::slice::from_ref(values)).for_client()?.ranges() {
            let value = values.slice(run.start, 1);
            if last_value.replace(Arc::clone(&value)).is_none_or(|last| *last != *value) {
                writer.start_partition(&value).await?;
            }
            if writer.files() > MAX_PARTITION_FILES {
                return Err(error!(
                    ProgramLimitExceeded,
                    "one write cannot make more than {MAX_PARTITION_FILES} partitions"
                )
                .hint("Partition by something coarser, or use CLUSTER BY."));
            }
            writer.write(&batch.slice(run.start, run.len()).columns()[..columns]).await?;
        }
        Ok(())
    }

    fn check(&self, batch: &RecordBatch) -> Result<()> {
        let table = &self.table_name;
        for (column, array) in self.layout.columns.iter().zip(batch.columns()) {
            if column.not_null && array.null_count() > 0 {
                let (name, row) = (&column.name, (0..array.len()).find(|&row| array.is_null(row)));
                return Err(error!(
                    NotNullViolation,
                    "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
                )
                .detail(self.failing_row(batch, row.unwrap_or(0))));
            }
        }
        for (name, condition) in &self.checks {
            if let Some(row) = condition.test(batch)?.iter().position(|verdict| verdict == Some(false)) {
                return Err(error!(
                    CheckViolation,
                    "new row for relation \"{table}\" violates check constraint \"{name}\""
                )
                .detail(self.failing_row(batch, row)));
            }
        }
        Ok(())
    }

    fn failing_row(&self, batch: &RecordBatch, row: usize) -> String {
        let values = self.layout.columns.iter().zip(batch.columns());
        let values =
            values.map(|(column, array)| text_of(array, row, column.sql_type, Zone::UTC).unwrap_or("null".into()));
        format!("Failing row contains ({}).", values.collect::<Vec<_>>().join(", "))
    }
}
