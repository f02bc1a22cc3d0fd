//! Checks rows against a table's constraints and writes them as micro-partitions.

use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, error, format};
use staddle_storage::write::{Layout, TableWriter};

use crate::Expression;
use crate::operator::{Batches, Run};
use crate::values::{Zone, text_of};

/// Each partition gives one row: the encoded manifest of what it wrote. Nothing is in the table until
/// the coordinator commits that, so a write that fails or is repeated leaves only unused files.
#[derive(Debug, Serialize, Deserialize)]
pub struct TableWrite {
    pub table_name: String,
    /// The input's first columns are the table's, in order.
    pub layout: Layout,
    pub checks: Vec<(String, Expression)>,
}

impl TableWrite {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        Ok(futures::stream::once(async move { self.write_all(run).await }).boxed())
    }

    async fn write_all(&self, run: Run) -> Result<RecordBatch> {
        let mut writer = TableWriter::new(Arc::clone(&run.runtime()?.storage.bucket), self.layout.clone());
        let (mut input, memory) = (run.input(0, run.partition)?, run.reserve_memory("write"));
        while let Some(batch) = input.try_next().await? {
            let _busy = run.busy.timer();
            self.check(&batch)?;
            writer.write(&batch.columns()[..self.layout.columns.len()]).await?;
            while memory.try_resize(writer.memory_bytes()).is_err() {
                writer.release_memory().await?;
            }
        }
        let _busy = run.busy.timer();
        let manifest = format::encode(&writer.finish().await?)?;
        run.batch(vec![Arc::new(BinaryArray::from_iter_values([manifest]))], 1)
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
