//! The hash join.
//!
//! The first input is collected into one table that every thread probes, so rows are never
//! repartitioned inside a worker. With no keys, every row is in one group and this is a nested loop.
//! If the table would not fit in memory, the join is done a part at a time.

mod build;
mod key_filter;
mod keys;
mod own_share;
mod probe;
mod spill;
mod table;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryFutureExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;

use self::build::Build;
pub use self::key_filter::{FilterId, KeyFilter};
pub use self::own_share::OwnShare;
use crate::Expression;
use crate::operator::{Batches, Run};
use crate::stash::{Piece, Stash};

#[derive(Debug, Serialize, Deserialize)]
pub struct HashJoin {
    pub keep: Keep,
    pub keys: Vec<JoinKey>,
    /// What else a pair must satisfy, and the columns that make up that condition's input.
    pub residual: Option<(Expression, Vec<Side>)>,
    pub output: Vec<Side>,
    /// No part of the second input comes from another stage.
    pub probe_is_local: bool,
}

/// Which rows come out. An inner join keeps only pairs; a left join that probes with its left input
/// keeps pairs and unmatched probe rows; a semi join keeps matched rows of one side and no pairs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keep {
    pub pairs: bool,
    pub build: Lone,
    pub probe: Lone,
}

/// Which rows of a side come out on their own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lone {
    None,
    Matched,
    Unmatched,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JoinKey {
    pub build: Expression,
    pub probe: Expression,
    pub nulls_match: bool,
    /// Where to publish this key's build values, for scans on the probe side.
    pub filter: Option<FilterId>,
}

/// A column of one input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Side {
    Build(usize),
    Probe(usize),
}

#[derive(Clone)]
enum Prepared {
    Built(Arc<Build>),
    Dealt(Arc<spill::Tasks>),
}

impl HashJoin {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let shared = Arc::clone(&self);
        let prepared = run.once(move |run| shared.prepare(run))?;
        // The probe side starts only now, when its scans can use the build's keys.
        let join = move |prepared| match prepared? {
            Prepared::Built(build) => probe::probe(self, build, run),
            Prepared::Dealt(tasks) => Ok(spill::join_bins(self, tasks, run)),
        };
        Ok(prepared.map(join).try_flatten_stream().boxed())
    }

    async fn prepare(self: Arc<Self>, run: Run) -> Result<Prepared> {
        run.read_ahead(1);
        let pieces = run.on_every_thread(0, |input| Ok(Stash::new(&run).keep_all(input))).await?.concat();
        let memory = run.reserve_memory("join");
        if !pieces.iter().all(Piece::is_in_memory)
            || memory.try_grow(pieces.iter().map(Build::memory_bytes).sum()).is_err()
        {
            return spill::deal(&self, pieces, &run).await.map(Prepared::Dealt);
        }
        let _busy = run.busy.timer();
        let build = Build::new(&self, pieces, memory, run.partitions, &run)?;
        build.publish_filters(&self, &run)?;
        Ok(Prepared::Built(Arc::new(build)))
    }
}
