//! Sorting one partition's rows.
//!
//! As many rows as fit in memory are sorted as integers: see [`order`]. If that is not all of them, each such run
//! goes to disk, and the runs are merged.

mod order;
mod sieve;

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, take_record_batch};
use arrow::datatypes::Schema;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};
use staddle_storage::BATCH_ROWS;

pub use self::sieve::Sieve;
use crate::concat::concat_rows;
use crate::error::{ForClient, ForDataFusion};
use crate::operator::{Batches, Run};
use crate::stash::{Piece, Stash, batch_bytes, compacted};
use crate::turns::{TURN, pause_after};

/// For the integers that are sorted, and those they are made from.
const KEY_BYTES_PER_ROW: usize = 48;
/// Taken even if the pool has none to give, or no query could end.
const ASSURED_BYTES: usize = 4 << 20;
/// A merge holds a piece of each of its runs, which the pool is not charged for.
const PIECE_BYTES: usize = 128 << 10;
const MAX_MERGED_RUNS: usize = 64;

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
        let (mut batches, mut count, mut stash, mut runs) = (Vec::new(), 0, Stash::new(&run), Vec::new());
        while let Some(rows) = input.try_next().await? {
            let bytes = 2 * batch_bytes(&rows) + rows.num_rows() * KEY_BYTES_PER_ROW;
            let fits = memory.size() < ASSURED_BYTES || run.has_spare_memory(bytes) && count < i32::MAX as usize;
            if !fits {
                runs.push(spill(self.sorted(std::mem::take(&mut batches), &run)?, &mut stash).await?);
                memory.free();
                count = 0;
            }
            memory.grow(bytes);
            count += rows.num_rows();
            batches.push(rows);
        }
        let last = self.sorted(batches, &run)?;
        if runs.is_empty() {
            memory.shrink(memory.size() / 2);
            return Ok(last.inspect(move |_| _ = &memory).boxed());
        }
        runs.push(spill(last, &mut stash).await?);
        drop(memory);
        while runs.len() > MAX_MERGED_RUNS {
            let merged = self.merge(runs.drain(..MAX_MERGED_RUNS).collect(), &run)?;
            runs.push(spill(merged, &mut stash).await?);
        }
        self.merge(runs, &run)
    }

    fn sorted(&self, batches: Vec<RecordBatch>, run: &Run) -> Result<Batches> {
        let (_busy, busy) = (run.busy.timer(), run.busy.clone());
        let rows = concat_rows(&run.schema, &batches)?;
        drop(batches);
        let order = UInt32Array::from(order::order(&rows, &self.0)?);
        let sorted = stream::iter((0..order.len()).step_by(BATCH_ROWS)).map(move |start| {
            let _busy = busy.timer();
            compacted(&take_record_batch(&rows, &order.slice(start, BATCH_ROWS.min(order.len() - start))).for_client()?)
        });
        Ok(sorted.boxed())
    }

    fn merge(&self, runs: Vec<Vec<Piece>>, run: &Run) -> Result<Batches> {
        let read = |pieces: Vec<Piece>| -> SendableRecordBatchStream {
            let rows = stream::iter(pieces).map(|piece| piece.read().for_datafusion());
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&run.schema), rows))
        };
        let ordering = self.ordering(&run.schema).ok_or_else(|| Error::internal("a sort without keys"))?;
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let merge = StreamingMergeBuilder::new()
            .with_streams(runs.into_iter().map(read).collect())
            .with_schema(Arc::clone(&run.schema))
            .with_expressions(&ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(BATCH_ROWS)
            .with_reservation(MemoryConsumer::new("merge").register(&pool));
        Ok(merge.build().for_client()?.map(|rows| compacted(&rows.for_client()?)).boxed())
    }
}

async fn spill(mut sorted: Batches, stash: &mut Stash) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some(rows) = sorted.try_next().await? {
        let length = (rows.num_rows() * PIECE_BYTES / batch_bytes(&rows).max(1)).max(1);
        for start in (0..rows.num_rows()).step_by(length) {
            pieces.push(stash.spill_piece(&rows.slice(start, length.min(rows.num_rows() - start)))?);
        }
        pause_after(TURN).await;
    }
    Ok(pieces)
}
