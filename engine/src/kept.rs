//! Rows that a query computes once and reads several times.
//!
//!   With
//!     KeepRows 1                 each worker stashes the rows that it computes
//!       Aggregate ...
//!     Join                       starts once every worker has
//!       KeptRows 1               each worker reads its own
//!       KeptRows 1

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{BooleanArray, RecordBatch};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};

use crate::operator::{Batches, Run};
use crate::stash::Stash;

/// Unique within a query.
pub type KeptId = usize;

/// Each partition gives one row of one boolean when it is done.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeepRows(pub KeptId);

impl KeepRows {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (runtime, input) = (run.runtime()?, run.input(0, run.partition)?);
        let held = Arc::clone(&runtime);
        let done = stream::once(async move {
            let pieces = Stash::new(&run).keep_all(input).await?;
            runtime.kept.lock().entry(self.0).or_default().extend(pieces);
            run.batch(vec![Arc::new(BooleanArray::from(vec![true]))], 1)
        });
        // It never ends, since a worker forgets a query that has no stage running.
        Ok(done.chain(stream::pending().inspect(move |_| _ = &held)).boxed())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeptRows {
    pub id: KeptId,
    pub columns: Vec<String>,
}

impl KeptRows {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let lost = || Error::internal("a worker has lost the rows that a query kept");
        let pieces = run.runtime()?.kept.lock().get(&self.id).cloned().ok_or_else(lost)?;
        let next = run.shared(AtomicUsize::default);
        let pieces =
            std::iter::from_fn(move || pieces.get(next.fetch_add(1, Ordering::Relaxed)).map(|piece| piece.read()));
        let project = move |rows: RecordBatch| {
            let columns = self.columns.iter().map(|name| rows.column_by_name(name).cloned().ok_or_else(lost));
            run.batch(columns.collect::<Result<_>>()?, rows.num_rows())
        };
        Ok(stream::iter(pieces).map(move |rows| project(rows?)).boxed())
    }
}

/// Gives its second input, once every partition of the first has given a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct With;

impl With {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let keepers = run.once(|run| async move {
            let wait = |mut input: Batches| Ok(async move { input.try_next().await.map(|_| input) });
            run.on_every_thread(0, wait).await.map(|keepers| Arc::new(Mutex::new(keepers)))
        })?;
        let rows =
            keepers.map_ok(move |keepers| Ok::<_, Error>(run.input(1, run.partition)?.inspect(move |_| _ = &keepers)));
        Ok(rows.and_then(std::future::ready).try_flatten_stream().boxed())
    }
}
