//! Collecting a join's build side.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::TryStreamExt;
use staddle_catalog::{Error, Result, bail};
use staddle_storage::types::used_bytes;

use super::keys::{Coder, IntegerKey};
use super::table::JoinTable;
use super::{HashJoin, KeyFilter, Lone};
use crate::error::ForClient;
use crate::operator::{Batches, Run, batch};

const MEMORY_RETRIES: usize = 60;
const MEMORY_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_STRING_BUFFERS: usize = 32;

pub(super) struct Build {
    pub rows: RecordBatch,
    pub keys: Vec<ArrayRef>,
    pub coder: Coder,
    pub table: JoinTable,
    /// For each row, whether it has found a match. Empty if that does not matter.
    pub matched: Vec<AtomicBool>,
    pub partitions_probing: AtomicUsize,
    _memory: Arc<MemoryReservation>,
}

impl Build {
    pub async fn collect(join: Arc<HashJoin>, run: Run) -> Result<Arc<Self>> {
        let memory = Arc::new(run.reserve_memory("join"));
        let mut tasks = Vec::new();
        for partition in 0..run.inputs[0].output_partitioning().partition_count() {
            let task = SpawnedTask::spawn(collect_partition(run.input(0, partition)?, Arc::clone(&memory)));
            tasks.push(async { task.join_unwind().await.map_err(Error::internal)? });
        }
        let batches = futures::future::try_join_all(tasks).await?.concat();
        let _busy = run.busy.timer();
        let rows = concat_batches(&run.inputs[0].schema(), &batches).for_client()?;
        drop(batches);
        let rows = batch(rows.schema_ref(), rows.columns().iter().map(with_few_buffers).collect(), rows.num_rows())?;
        Self::index(&join, rows, memory, &run).await.map(Arc::new)
    }

    async fn index(join: &HashJoin, rows: RecordBatch, memory: Arc<MemoryReservation>, run: &Run) -> Result<Self> {
        let count = rows.num_rows();
        if count >= u32::MAX as usize {
            bail!(ProgramLimitExceeded, "the smaller side of a join has more than {} rows on one worker", u32::MAX);
        }
        let keys = join.keys.iter().map(|key| key.build.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
        let integers: Vec<Option<IntegerKey>> = keys.iter().map(IntegerKey::new).collect();
        let coder = Coder::new(&integers, join.keys.iter().map(|key| key.nulls_match).collect());
        reserve(&memory, JoinTable::memory_bytes(count, coder.span())).await?;
        let table = JoinTable::new(&coder.codes(&keys, count)?, coder.span());
        for (key, values) in join.keys.iter().zip(&integers) {
            if let Some((id, values)) = key.filter.zip(values.as_ref()) {
                let filter = KeyFilter::new(values, table.bitmap().filter(|_| keys.len() == 1));
                run.runtime()?.publish_filter(id, Arc::new(filter));
            }
        }
        let tracked = if join.keep.build == Lone::None { 0 } else { count };
        let matched = std::iter::repeat_with(AtomicBool::default).take(tracked).collect();
        Ok(Self { rows, keys, coder, table, matched, partitions_probing: run.partitions.into(), _memory: memory })
    }
}

async fn collect_partition(mut input: Batches, memory: Arc<MemoryReservation>) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    while let Some(batch) = input.try_next().await? {
        reserve(&memory, batch.columns().iter().map(|column| used_bytes(column)).sum()).await?;
        batches.push(batch);
    }
    Ok(batches)
}

/// Waits a little before failing, since memory may be about to come back from a query that has ended.
async fn reserve(memory: &MemoryReservation, bytes: usize) -> Result<()> {
    for _ in 0..MEMORY_RETRIES {
        if memory.try_grow(bytes).is_ok() {
            return Ok(());
        }
        tokio::time::sleep(MEMORY_RETRY_DELAY).await;
    }
    memory.try_grow(bytes).for_client()
}

/// Every output batch gets a copy of its strings' list of buffers, and the next join's table would
/// hold all those lists end to end.
fn with_few_buffers(column: &ArrayRef) -> ArrayRef {
    match column.as_string_view_opt().filter(|strings| strings.data_buffers().len() > MAX_STRING_BUFFERS) {
        Some(strings) => Arc::new(strings.gc()),
        None => Arc::clone(column),
    }
}
