//! Lets a join filter its probe side before that is shuffled.
//!
//! A worker that has only its share of the build keys can filter only its share of the rows. So a small build side
//! is broadcast: each worker publishes filters of all its keys, and passes on just the rows that a shuffle would
//! have sent it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, filter_record_batch};
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::hash::{Ownership, hash_rows};

use super::{FilterId, KeyFilter};
use crate::Expression;
use crate::error::ForClient;
use crate::operator::{Batches, Run};

#[derive(Debug, Serialize, Deserialize)]
pub struct OwnShare {
    pub key: Vec<usize>,
    pub ownership: Ownership,
    pub filters: Vec<(FilterId, Expression)>,
}

/// For each filter, its keys so far. Then how many partitions have ended. `None` once there is no room for them.
type Seen = Mutex<Option<(Vec<Vec<ArrayRef>>, usize)>>;

impl OwnShare {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let seen: Arc<Seen> = run.shared(|| Mutex::new(Some((vec![Vec::new(); self.filters.len()], 0))));
        let (input, memory) = (run.input(0, run.partition)?, run.reserve_memory("join filter"));
        let shares = input.map_ok(Some).chain(stream::once(ready(Ok(None)))).try_filter_map(move |rows| {
            let _busy = run.busy.timer();
            if rows.as_ref().is_some_and(|rows| memory.try_grow(rows.num_rows() * self.filters.len() * 16).is_err()) {
                *seen.lock() = None;
            }
            ready(match rows {
                Some(rows) => self.share(&rows, &seen, &run).map(Some),
                None => self.publish(&seen, &run).map(|()| None),
            })
        });
        Ok(shares.boxed())
    }

    fn share(&self, rows: &RecordBatch, seen: &Seen, run: &Run) -> Result<RecordBatch> {
        let values: Vec<ArrayRef> = self.filters.iter().map(|(_, key)| key.evaluate(rows)).collect::<Result<_>>()?;
        if let Some((keys, _)) = &mut *seen.lock() {
            keys.iter_mut().zip(values).for_each(|(keys, values)| keys.push(values));
        }
        let key: Vec<ArrayRef> = self.key.iter().map(|&column| Arc::clone(rows.column(column))).collect();
        let (hashes, worker) = (hash_rows(&key, rows.num_rows())?, run.worker());
        let owned = BooleanBuffer::collect_bool(hashes.len(), |row| self.ownership.owner(hashes[row]) == worker);
        filter_record_batch(rows, &BooleanArray::new(owned, None)).for_client()
    }

    fn publish(&self, seen: &Seen, run: &Run) -> Result<()> {
        let is_last = |(_, ended): &mut (_, usize)| {
            *ended += 1;
            *ended == run.partitions
        };
        let Some((keys, _)) = seen.lock().take_if(is_last) else { return Ok(()) };
        for ((id, _), parts) in self.filters.iter().zip(keys) {
            let filter = match &parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()[..] {
                [] => Some(KeyFilter::NOTHING),
                parts => KeyFilter::of_values(&concat(parts).for_client()?),
            };
            filter
                .into_iter()
                .try_for_each(|filter| run.runtime().map(|runtime| runtime.publish_filter(*id, Arc::new(filter))))?;
        }
        Ok(())
    }
}
