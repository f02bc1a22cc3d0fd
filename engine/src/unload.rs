//! Writes rows as files in a stage.

mod lines;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Result, SqlType};
use staddle_storage::unload::{FileWriter, Format, Target, WrittenFile, is_written_as_text};

use crate::operator::{Batches, Run};
use crate::values::array::map_elements;
use crate::values::{Zone, text_of};

/// Each partition gives a row for each file that it wrote. The files of an attempt that fails are left for
/// the coordinator's `Destination` to remove.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unload {
    /// The input's first columns are the target's, in order.
    pub target: Target,
    /// In which text shows a `timestamptz`.
    pub zone: Zone,
}

impl Unload {
    pub const COLUMNS: [(&'static str, SqlType); 3] =
        [("file", SqlType::Text), ("rows", SqlType::Int8), ("bytes", SqlType::Int8)];

    pub fn columns(files: &[WrittenFile]) -> Vec<ArrayRef> {
        let urls = StringViewArray::from_iter_values(files.iter().map(|file| file.url.as_str()));
        let rows = Int64Array::from_iter_values(files.iter().map(|file| file.rows as i64));
        let bytes = Int64Array::from_iter_values(files.iter().map(|file| file.bytes as i64));
        vec![Arc::new(urls), Arc::new(rows), Arc::new(bytes)]
    }

    /// Reads a batch of this operator's output.
    pub fn files(batch: &RecordBatch) -> Vec<WrittenFile> {
        let count = |column: usize, row: usize| batch.column(column).as_primitive::<Int64Type>().value(row) as u64;
        let urls = batch.column(0).as_string_view();
        let file = |row| WrittenFile { url: urls.value(row).into(), rows: count(1, row), bytes: count(2, row) };
        (0..batch.num_rows()).map(file).collect()
    }

    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        Ok(futures::stream::once(async move { self.write_all(run).await }).boxed())
    }

    async fn write_all(&self, run: Run) -> Result<RecordBatch> {
        let Target { format, columns, .. } = &self.target;
        let header = if *format == Format::Csv { lines::csv_header(columns) } else { Vec::new() };
        let mut writer = FileWriter::new(self.target.clone(), header)?;
        let (mut input, memory) = (run.input(0, run.partition)?, run.reserve_memory("unload"));
        while let Some(batch) = input.try_next().await? {
            let _busy = run.busy.timer();
            if batch.num_rows() > 0 {
                self.write(&batch, &mut writer).await?;
            }
            if memory.try_resize(writer.memory_bytes()).is_err() {
                writer.release_memory().await?;
                memory.free();
            }
        }
        let _busy = run.busy.timer();
        let files = writer.finish().await?;
        run.batch(Self::columns(&files), files.len())
    }

    async fn write(&self, batch: &RecordBatch, writer: &mut FileWriter) -> Result<()> {
        let lines = match self.target.format {
            Format::Csv => lines::csv(batch, &self.target.columns, self.zone),
            Format::Json => lines::json(batch, &self.target.columns, self.zone)?,
            Format::Parquet | Format::Iceberg => {
                let columns = self.for_parquet(batch)?;
                return writer.write_columns(&columns).await;
            }
        };
        writer.write_lines(&lines, batch.num_rows()).await
    }

    fn for_parquet(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let columns = batch.columns().iter().zip(&self.target.columns);
        columns.map(|(array, (_, sql_type))| self.portable(array, *sql_type)).collect()
    }

    fn portable(&self, array: &ArrayRef, sql_type: SqlType) -> Result<ArrayRef> {
        match sql_type.element() {
            Some(element) => map_elements(array, |elements| self.portable(elements, element)),
            None if is_written_as_text(sql_type) => {
                let texts = (0..array.len()).map(|row| text_of(array, row, sql_type, self.zone));
                Ok(Arc::new(texts.collect::<StringViewArray>()))
            }
            None => Ok(Arc::clone(array)),
        }
    }
}
