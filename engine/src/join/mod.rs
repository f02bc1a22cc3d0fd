//! The hash join.
//!
//! The first input is collected into one table that every thread probes, so rows are never
//! repartitioned inside a worker. With no keys, every row is in one group and this is a nested loop.

mod build;
mod key_filter;
mod keys;
mod probe;
mod table;

use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Error, Result};

use self::build::Build;
pub use self::key_filter::{FilterId, KeyFilter};
use crate::Expression;
use crate::operator::{Batches, Run};

#[derive(Debug, Serialize, Deserialize)]
pub struct HashJoin {
    pub keep: Keep,
    pub keys: Vec<JoinKey>,
    /// What else a pair must satisfy, and the columns that make up that condition's input.
    pub residual: Option<(Expression, Vec<Side>)>,
    pub output: Vec<Side>,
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

impl HashJoin {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        // One handle for each partition, so that the table is freed when the last has finished.
        let handles = run.shared(|| {
            let build = Build::collect(Arc::clone(&self), run.detached()).boxed().shared();
            Mutex::new(vec![build; run.partitions])
        });
        let build = handles.lock().pop().ok_or_else(|| Error::internal("a join's partition ran twice"))?;
        // The probe side starts only now, when its scans can use the build's keys.
        Ok(build.map(move |build| probe::probe(self, build?, run)).try_flatten_stream().boxed())
    }
}
