//! Collecting a join's build side.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{ArrayRef, RecordBatch};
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
use crate::operator::Run;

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
            let memory = Arc::clone(&memory);
            let charged = run.input(0, partition)?.and_then(move |batch| {
                let bytes = batch.columns().iter().map(|column| used_bytes(column)).sum();
                std::future::ready(memory.try_grow(bytes).for_client().map(|()| batch))
            });
            let task = SpawnedTask::spawn(charged.try_collect::<Vec<_>>());
            tasks.push(async { task.join_unwind().await.map_err(Error::internal)? });
        }
        let batches = futures::future::try_join_all(tasks).await?.concat();
        let _busy = run.busy.timer();
        let rows = concat_batches(&run.inputs[0].schema(), &batches).for_client()?;
        drop(batches);
        Self::index(&join, rows, memory, &run).map(Arc::new)
    }

    fn index(join: &HashJoin, rows: RecordBatch, memory: Arc<MemoryReservation>, run: &Run) -> Result<Self> {
        let count = rows.num_rows();
        if count >= u32::MAX as usize {
            bail!(ProgramLimitExceeded, "the smaller side of a join has more than {} rows on one worker", u32::MAX);
        }
        let keys = join.keys.iter().map(|key| key.build.evaluate(&rows)).collect::<Result<Vec<_>>>()?;
        let integers: Vec<Option<IntegerKey>> = keys.iter().map(IntegerKey::new).collect();
        let coder = Coder::new(&integers, join.keys.iter().map(|key| key.nulls_match).collect());
        memory.try_grow(JoinTable::memory_bytes(count, coder.span())).for_client()?;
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
