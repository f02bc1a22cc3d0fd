//! Aggregates over whole partitions, which need no sort: the rows are put aside while their groups' totals are
//! worked out, and then read again. A partition's rows must all be in one thread.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::hash::hash_rows;

use crate::error::{ForClient, out_of_memory};
use crate::group::{HashAggregate, Totals};
use crate::operator::{Batches, Run};
use crate::stash::{BINS, Bins, Piece, Stash};
use crate::turns::{TURN, pause_after};

#[derive(Debug, Serialize, Deserialize)]
pub struct WindowTotals(pub HashAggregate);

impl WindowTotals {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let stashed = Stash::new(&run).keep_all(run.input(0, run.partition)?);
        Ok(stashed.and_then(|pieces| self.all(pieces, run)).try_flatten_stream().boxed())
    }

    async fn all(self: Arc<Self>, pieces: Vec<Piece>, run: Run) -> Result<Batches> {
        if let Some(totals) = self.totals(&pieces, &run).await? {
            return Ok(with_totals(pieces, totals, run));
        }
        let mut bins = Bins::new(&run, BINS, 0);
        for piece in pieces {
            let rows = piece.read()?;
            let keys: Vec<_> = self.0.keys.iter().map(|&key| Arc::clone(rows.column(key))).collect();
            let hashes = hash_rows(&keys, rows.num_rows())?;
            bins.add(rows, &hashes)?;
            pause_after(TURN).await;
        }
        let bin = move |pieces: Vec<Piece>| {
            let (window, run) = (Arc::clone(&self), run.clone());
            async move {
                let totals = window.totals(&pieces, &run).await?.ok_or_else(out_of_memory)?;
                Ok::<_, staddle_catalog::Error>(with_totals(pieces, totals, run))
            }
        };
        Ok(stream::iter(bins.finish()?).then(bin).try_flatten().boxed())
    }

    /// `None` if they do not fit in memory.
    async fn totals(&self, pieces: &[Piece], run: &Run) -> Result<Option<Totals>> {
        self.0.totals(stream::iter(pieces.to_vec()).map(|piece| piece.read()).boxed(), run).await
    }
}

fn with_totals(pieces: Vec<Piece>, mut totals: Totals, run: Run) -> Batches {
    let mut extend = move |rows: RecordBatch| {
        let _busy = run.busy.timer();
        let groups = UInt32Array::from_iter_values(totals.groups_of(&rows)?.into_iter().map(|group| group as u32));
        let added = totals.values.iter().map(|values| take(values, &groups, None).for_client());
        run.batch(rows.columns().iter().cloned().map(Ok).chain(added).collect::<Result<_>>()?, rows.num_rows())
    };
    stream::iter(pieces).map(move |piece| extend(piece.read()?)).boxed()
}
