//! The memory pool that a worker's queries share.

use std::fmt;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};

/// DataFusion's name for the memory in which a sort merges its batches.
const SORT_MERGE: &str = "ExternalSorterMerge";
/// Merging sorted partitions takes a batch of each, however small the pool.
const PARTITION_MERGE: &str = "SortPreservingMergeExec";
/// A sort reserves twice its batches' size, so their merge needs a little over half of its share.
const MERGE_SHARE: f64 = 0.6;

/// DataFusion's fair pool, except that a sort can always spill.
///
/// A sort spills when the pool is full, and to do so it moves its batches to a second reservation. If
/// another thread takes the freed bytes in between, the plain pool fails the query.
#[derive(Debug)]
pub struct QueryPool {
    fair: FairSpillPool,
    merge_allowance: usize,
}

impl QueryPool {
    pub fn new(bytes: usize, threads: usize) -> Self {
        Self { fair: FairSpillPool::new(bytes), merge_allowance: ((bytes / threads) as f64 * MERGE_SHARE) as usize }
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fair.fmt(f)
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.fair.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.fair.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.fair.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.fair.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.fair.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let name = reservation.consumer().name();
        if name.starts_with(PARTITION_MERGE)
            || name.starts_with(SORT_MERGE) && reservation.size() + additional <= self.merge_allowance
        {
            self.fair.grow(reservation, additional);
            return Ok(());
        }
        self.fair.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.fair.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.fair.memory_limit()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_full_pool_admits_a_merge_up_to_its_allowance_and_nothing_else() {
        let pool: Arc<dyn MemoryPool> = Arc::new(QueryPool::new(1000, 2));
        let reserve = |name: &str| MemoryConsumer::new(name).register(&pool);
        let (join, other, merge) = (reserve("join"), reserve("write"), reserve("ExternalSorterMerge[0]"));
        join.try_grow(1000).unwrap();
        assert!(other.try_grow(1).is_err());
        merge.try_grow(300).unwrap();
        assert!(merge.try_grow(1).is_err());
    }
}
