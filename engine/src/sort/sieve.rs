//! Drops rows that cannot be among the first few, of all or of their group, before they are sorted.
//!
//! It looks only at the first sort key, reduced to 64 bits in a way that never reverses an order. A row goes if
//! `count` rows of its group have a smaller one. Ties stay, so the sort above gives exactly what it would have.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::types::{Integer, native_values};
use staddle_storage::with_integers;

use super::SortKey;
use crate::error::ForClient;
use crate::group::Keys;
use crate::join::{FilterId, KeyFilter};
use crate::operator::{Batches, Run};

const SIGN: u64 = 1 << 63;
/// With more groups than this has room for, few rows would be dropped.
const MAX_BYTES: usize = 32 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Sieve {
    pub groups: Vec<usize>,
    pub key: SortKey,
    /// At least one.
    pub count: usize,
    /// Where to publish the bound, for the scan below. Only without groups.
    pub filter: Option<FilterId>,
}

struct Leaders {
    keys: Keys,
    /// For each group, a heap of its `count` smallest ranks, with the greatest of them first.
    heaps: Vec<u64>,
    memory: MemoryReservation,
}

impl Sieve {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let keys = Keys::new(self.groups.iter().map(|&column| run.schema.field(column).data_type()))?;
        let mut leaders = Some(Leaders { keys, heaps: Vec::new(), memory: run.reserve_memory("sieve") });
        Ok(run.input(0, run.partition)?.map(move |rows| self.sift(rows?, &mut leaders, &run)).boxed())
    }

    fn sift(&self, rows: RecordBatch, state: &mut Option<Leaders>, run: &Run) -> Result<RecordBatch> {
        let _busy = run.busy.timer();
        let Some((mut leaders, ranks)) =
            state.take().and_then(|leaders| Some((leaders, self.ranks(rows.column(self.key.column))?)))
        else {
            return Ok(rows);
        };
        let keys: Vec<ArrayRef> = self.groups.iter().map(|&column| Arc::clone(rows.column(column))).collect();
        let groups = if keys.is_empty() { vec![0; ranks.len()] } else { leaders.keys.number(&keys, ranks.len())? };
        let length = leaders.keys.count().max(1) * self.count;
        let bytes = length * size_of::<u64>() + leaders.keys.memory_bytes();
        if bytes > MAX_BYTES || leaders.memory.try_resize(bytes).is_err() {
            return Ok(rows);
        }
        leaders.heaps.resize(length, u64::MAX);
        let (bound, heaps, count) = (leaders.heaps[0], leaders.heaps.as_mut_slice(), self.count);
        for (&rank, &group) in ranks.iter().zip(&groups) {
            if rank < heaps[group * count] {
                replace_greatest(&mut heaps[group * count..][..count], rank);
            }
        }
        let kept = BooleanBuffer::collect_bool(ranks.len(), |row| ranks[row] <= heaps[groups[row] * count]);
        if let Some(id) = self.filter.filter(|_| heaps[0] < bound) {
            let value = (if self.key.descending { !heaps[0] } else { heaps[0] } ^ SIGN) as i64;
            let (min, max) = if self.key.descending { (value, i64::MAX) } else { (i64::MIN, value) };
            run.runtime()?.publish_filter(id, Arc::new(KeyFilter::between(min, max, self.key.nulls_first)));
        }
        *state = Some(leaders);
        filter_record_batch(&rows, &BooleanArray::new(kept, None)).for_client()
    }

    /// `None` for a type that has no such reduction.
    fn ranks(&self, array: &ArrayRef) -> Option<Vec<u64>> {
        let prefix = |text: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)));
        let mut ranks: Vec<u64> = match array.data_type() {
            DataType::Utf8View => array.as_string_view().bytes_iter().map(prefix).collect(),
            DataType::Decimal128(..) => {
                let rank = |bits: u64| if bits & SIGN == 0 { bits | SIGN } else { !bits };
                native_values::<i128>(array).iter().map(|&value| rank((value as f64).to_bits())).collect()
            }
            _ => with_integers!(
                array,
                |values| values.iter().map(|value| value.low_bits() as u64 ^ SIGN).collect(),
                return None
            ),
        };
        if self.key.descending {
            ranks.iter_mut().for_each(|rank| *rank = !*rank);
        }
        if let Some(nulls) = array.nulls() {
            (!nulls.inner()).set_indices().for_each(|row| ranks[row] = if self.key.nulls_first { 0 } else { u64::MAX });
        }
        Some(ranks)
    }
}

fn replace_greatest(heap: &mut [u64], rank: u64) {
    let mut at = 0;
    while let Some(child) = (2 * at + 1..heap.len().min(2 * at + 3)).max_by_key(|&child| heap[child])
        && heap[child] > rank
    {
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = rank;
}
