//! Sends each row to the worker that owns its key's hash range.
//!
//! The exchange is datafusion-distributed's, and it can only place a row by DataFusion's hash of some
//! column. So this operator appends a column of *tokens*: small numbers chosen so that DataFusion's
//! hash of each is the partition we want. Shuffled rows then meet the rows of a distributed table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::hash::{HashRange, Ownership, hash_rows};
use staddle_storage::types::compact;

use crate::error::ForClient;
use crate::operator::{Batches, Run};

#[derive(Debug, Serialize, Deserialize)]
pub struct Route {
    pub spread: Spread,
    pub ownership: Ownership,
    pub workers: usize,
    pub partitions_per_worker: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Spread {
    /// Rows with equal values in these columns go to one partition.
    ByKey(Vec<usize>),
    /// So do all the rows of a range this many bits wide, so that one writer makes its files.
    ByRange(Vec<usize>, u8),
    /// Whole batches take turns.
    Evenly,
}

impl Route {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let tokens = tokens(self.workers * self.partitions_per_worker)?;
        let route = run.input(0, run.partition)?.enumerate().map(move |(turn, batch)| {
            let (batch, _busy) = (batch?, run.busy.timer());
            let targets = self.targets(&batch, turn)?.into_iter().map(|target| tokens[target % tokens.len()]);
            let mut columns: Vec<ArrayRef> = batch.columns().iter().map(compact).collect();
            columns.push(Arc::new(UInt32Array::from_iter_values(targets)));
            run.batch(columns, batch.num_rows())
        });
        Ok(route.boxed())
    }

    fn targets(&self, batch: &RecordBatch, turn: usize) -> Result<Vec<usize>> {
        let (Spread::ByKey(key) | Spread::ByRange(key, _)) = &self.spread else {
            return Ok(vec![turn; batch.num_rows()]);
        };
        let key: Vec<ArrayRef> = key.iter().map(|&column| Arc::clone(batch.column(column))).collect();
        let partitions = self.partitions_per_worker;
        let target = |hash: u64| match self.spread {
            Spread::ByRange(_, bits) => {
                let start = hash & !(u64::MAX >> bits);
                self.ownership.owner(start) * partitions + HashRange::index_of(hash, bits) % partitions
            }
            _ => self.ownership.owner(hash) * partitions + ((hash as u32 as usize * partitions) >> 32),
        };
        Ok(hash_rows(&key, batch.num_rows())?.into_iter().map(target).collect())
    }
}

/// For each partition, a number that DataFusion sends there.
fn tokens(partitions: usize) -> Result<Vec<u32>> {
    let key = Arc::new(Column::new("token", 0));
    let mut partitioner = BatchPartitioner::new_hash_partitioner(vec![key], partitions, Time::new()).for_client()?;
    let (mut tokens, mut next) = (vec![None; partitions], 0);
    while tokens.contains(&None) {
        let candidates: ArrayRef = Arc::new(UInt32Array::from_iter_values(next..next + 16 * partitions as u32));
        next += candidates.len() as u32;
        let record = |partition: usize, batch: RecordBatch| {
            tokens[partition] = Some(batch.column(0).as_primitive::<UInt32Type>().value(0));
            Ok(())
        };
        partitioner
            .partition(RecordBatch::try_from_iter([("token", candidates)]).for_client()?, record)
            .for_client()?;
    }
    Ok(tokens.into_iter().flatten().collect())
}
