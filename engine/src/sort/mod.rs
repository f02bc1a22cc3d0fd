//! Sorting one partition's rows.
//!
//! Rows that fit in memory are sorted as integers: see [`order`]. If they turn out not to, they are handed to
//! DataFusion's sort, which spills.

mod order;
mod sieve;

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take_record_batch};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use staddle_storage::BATCH_ROWS;
use staddle_storage::types::compact;

pub use self::sieve::Sieve;
use crate::concat::concat_rows;
use crate::error::{ForClient, ForDataFusion};
use crate::operator::{Batches, Run};
use crate::stash::{SPILLED_BYTES, batch_bytes};

/// For the integers that are sorted, and those they are made from.
const KEY_BYTES_PER_ROW: usize = 48;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sort(pub Vec<SortKey>);

impl Sort {
    pub fn ordering(&self, schema: &Schema) -> Option<LexOrdering> {
        LexOrdering::new(self.0.iter().map(|&SortKey { column, descending, nulls_first }| {
            let column = Column::new(schema.field(column).name(), column);
            PhysicalSortExpr::new(Arc::new(column), SortOptions { descending, nulls_first })
        }))
    }

    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        Ok(self.sort(run).try_flatten_stream().boxed())
    }

    async fn sort(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (mut input, memory) = (run.input(0, run.partition)?, run.reserve_memory("sort"));
        let (mut batches, mut count) = (Vec::new(), 0);
        while let Some(rows) = input.try_next().await? {
            let bytes = 2 * batch_bytes(&rows) + rows.num_rows() * KEY_BYTES_PER_ROW;
            count += rows.num_rows();
            batches.push(rows);
            if count > i32::MAX as usize || !run.has_spare_memory(bytes) || memory.try_grow(bytes).is_err() {
                return self.sort_on_disk(stream::iter(batches).map(Ok).chain(input).boxed(), &run);
            }
        }
        let _busy = run.busy.timer();
        let rows = concat_rows(&run.schema, &batches)?;
        drop(batches);

        let order = UInt32Array::from(order::order(&rows, &self.0)?);
        memory.resize(batch_bytes(&rows) + count * size_of::<u32>());
        let busy = run.busy.clone();
        let batches = stream::iter((0..count).step_by(BATCH_ROWS)).map(move |start| {
            let (_busy, _memory) = (busy.timer(), &memory);
            let sorted = take_record_batch(&rows, &order.slice(start, BATCH_ROWS.min(count - start))).for_client()?;
            RecordBatch::try_new(sorted.schema(), sorted.columns().iter().map(compact).collect()).for_client()
        });
        Ok(batches.boxed())
    }

    fn sort_on_disk(&self, rows: Batches, run: &Run) -> Result<Batches> {
        let handed = Arc::new(Handed { schema: Arc::clone(&run.schema), rows: Mutex::new(Some(rows)) });
        let source = StreamingTableExec::try_new(Arc::clone(&run.schema), vec![handed], None, [], false, None);
        let ordering = self.ordering(&run.schema).ok_or_else(|| Error::internal("a sort without keys"))?;
        let (sort, spilled) = (SortExec::new(ordering, Arc::new(source.for_client()?)), run.counter(SPILLED_BYTES));
        let sorted = run.execute(&sort, 0)?.inspect(move |_| {
            let bytes = sort.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0);
            spilled.add(bytes.saturating_sub(spilled.value()));
        });
        Ok(sorted.boxed())
    }
}

/// Rows for one of DataFusion's operators to read, once.
struct Handed {
    schema: SchemaRef,
    rows: Mutex<Option<Batches>>,
}

impl std::fmt::Debug for Handed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Handed")
    }
}

impl PartitionStream for Handed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::iter(self.rows.lock().take()).flatten().map(ForDataFusion::for_datafusion);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}
