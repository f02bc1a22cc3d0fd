//! Joining when the build side does not fit in memory.
//!
//! Both sides are dealt into bins by key, and threads join a bin at a time. Dealing cannot split a skewed key,
//! or a join that has none. So a bin's build rows are taken as many at a time as fit, and its probe rows are
//! read again for each lot.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use staddle_catalog::Result;
use staddle_storage::hash::hash_rows;

use super::build::Build;
use super::probe::Prober;
use super::{HashJoin, JoinKey, Lone};
use crate::Expression;
use crate::operator::{Batches, Run};
use crate::stash::{BINS, Bins, Piece, merge_bins};
use crate::turns::{TURN, pause_after};

/// Taken even if the pool has none to give, or no query could end.
const ASSURED_BYTES: usize = 8 << 20;

/// For each bin that is left, its build rows and its probe rows.
pub(super) type Tasks = Mutex<Vec<(Vec<Piece>, Vec<Piece>)>>;

async fn deal_side(
    join: Arc<HashJoin>,
    side: fn(&JoinKey) -> &Expression,
    mut input: Batches,
    run: Run,
) -> Result<Vec<Vec<Piece>>> {
    // Not the salt of a grouping, whose rows may come next or before.
    let mut bins = Bins::new(&run, BINS, u64::MAX);
    while let Some(rows) = input.try_next().await? {
        let _busy = run.busy.timer();
        let keys: Vec<_> = join.keys.iter().map(|key| side(key).evaluate(&rows)).collect::<Result<_>>()?;
        let hashes = hash_rows(&keys, rows.num_rows())?;
        bins.add(rows, &hashes)?;
        pause_after(TURN).await;
    }
    bins.finish()
}

pub(super) async fn deal(join: &Arc<HashJoin>, build: Vec<Piece>, run: &Run) -> Result<Arc<Tasks>> {
    let build = stream::iter(build).map(|piece| piece.read()).boxed();
    let build = deal_side(Arc::clone(join), |key| &key.build, build, run.clone()).await?;
    let probe =
        run.on_every_thread(1, |input| Ok(deal_side(Arc::clone(join), |key| &key.probe, input, run.clone()))).await?;
    Ok(Arc::new(Mutex::new(build.into_iter().zip(merge_bins(probe)).collect())))
}

pub(super) fn join_bins(join: Arc<HashJoin>, tasks: Arc<Tasks>, run: Run) -> Batches {
    let tasks = stream::iter(std::iter::from_fn(move || tasks.lock().pop()));
    tasks.flat_map(move |(build, probe)| join_bin(Arc::clone(&join), build, probe, run.clone())).boxed()
}

fn join_bin(join: Arc<HashJoin>, build: Vec<Piece>, probe: Vec<Piece>, run: Run) -> Batches {
    let is_pointless = build.is_empty() && join.keep.probe != Lone::Unmatched;
    let probe: Vec<_> = probe.into_iter().map(|piece| (piece, Arc::default())).collect();
    let mut rest = (!is_pointless).then_some(build);
    let lots = std::iter::from_fn(move || {
        let (mut lot, memory, _busy) = (rest.take()?, run.reserve_memory("join"), run.busy.timer());
        let fits = |piece: &&Piece| match Build::memory_bytes(piece) {
            bytes if memory.size() < ASSURED_BYTES => {
                memory.grow(bytes);
                true
            }
            bytes => memory.try_grow(bytes).is_ok(),
        };
        let count = lot.iter().take_while(fits).count();
        rest = Some(lot.split_off(count)).filter(|rest| !rest.is_empty());
        let is_last = rest.is_none();
        let input =
            stream::iter(probe.clone()).map(move |(piece, matched)| Ok((piece.read()?, Some((matched, is_last)))));
        let build = Build::new(&join, lot, memory, 1, &run).map(Arc::new);
        Some(build.map(|build| Prober { join: Arc::clone(&join), build, run: run.clone() }.probe(input)))
    });
    stream::iter(lots).try_flatten().boxed()
}
