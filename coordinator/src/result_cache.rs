//! The rows of recent queries. A key has the state of the tables in it, so nothing is ever invalidated.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use staddle_planner::ResultKey;

use crate::execution::Batches;

const CACHE_BYTES: u64 = 128 << 20;
const MAX_RESULT_BYTES: usize = 2 << 20;
const TYPICAL_RESULTS: usize = 2048;

/// With the settings that decide how a query runs, or whether.
pub type Key = (ResultKey, bool, Option<ByteSize>);
/// The cache, the bytes so far, the key and the rows so far.
type Filling = (Arc<Cache<Key, Batched, ByMemory>>, usize, Key, Vec<RecordBatch>);
type Batched = Arc<[RecordBatch]>;

#[derive(Clone)]
struct ByMemory;

impl Weighter<Key, Batched> for ByMemory {
    fn weight(&self, key: &Key, batches: &Batched) -> u64 {
        (key.0.memory_bytes + batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>()) as u64
    }
}

pub struct ResultCache(Arc<Cache<Key, Batched, ByMemory>>);

impl Default for ResultCache {
    fn default() -> Self {
        Self(Arc::new(Cache::with_weighter(TYPICAL_RESULTS, CACHE_BYTES, ByMemory)))
    }
}

impl ResultCache {
    pub fn get(&self, key: &Key) -> Option<Batches> {
        self.0.get(key).map(|batches| futures::stream::iter(batches.to_vec()).map(Ok).boxed())
    }

    /// The same rows, which are kept if they are few and are read to their end.
    pub fn keeping(&self, key: Key, batches: Batches) -> Batches {
        let kept = Some((Arc::clone(&self.0), key.0.memory_bytes, key, Vec::new()));
        let next = |(mut batches, mut kept): (Batches, Option<Filling>)| async move {
            let Some(batch) = batches.try_next().await? else {
                kept.into_iter().for_each(|(cache, _, key, rows)| cache.insert(key, rows.into()));
                return Ok(None);
            };
            if let Some((_, bytes, _, rows)) = &mut kept {
                *bytes += batch.get_array_memory_size();
                rows.push(batch.clone());
            }
            Ok(Some((batch, (batches, kept.filter(|(_, bytes, ..)| *bytes <= MAX_RESULT_BYTES)))))
        };
        futures::stream::try_unfold((batches, kept), next).boxed()
    }
}
