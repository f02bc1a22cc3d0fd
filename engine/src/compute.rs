//! Filters rows, then computes columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::types::compact;

use crate::Expression;
use crate::error::ForClient;
use crate::operator::{Batches, Run};

#[derive(Debug, Serialize, Deserialize)]
pub struct Compute {
    /// Each sees only the rows that passed the one before.
    pub filters: Vec<Expression>,
    pub columns: Vec<Expression>,
    /// Set below an operator that keeps its input, which would otherwise be charged for every cached
    /// buffer that a string points into.
    pub compact: bool,
}

impl Compute {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        Ok(run.input(0, run.partition)?.map(move |batch| self.compute(batch?, &run)).boxed())
    }

    fn compute(&self, mut batch: RecordBatch, run: &Run) -> Result<RecordBatch> {
        let _busy = run.busy.timer();
        for filter in &self.filters {
            batch = filter_record_batch(&batch, &filter.test(&batch)?).for_client()?;
        }
        let columns = self
            .columns
            .iter()
            .map(|column| column.evaluate(&batch).map(|array| if self.compact { compact(&array) } else { array }));
        run.batch(columns.collect::<Result<_>>()?, batch.num_rows())
    }
}
