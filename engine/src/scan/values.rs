//! Rows that travel inside the plan.

use std::sync::Arc;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::ipc::Batch;

use crate::operator::{Batches, Run};

#[derive(Debug, Serialize, Deserialize)]
pub struct Values(pub Vec<Batch>);

impl Values {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let share: Vec<Batch> = self.0.iter().skip(run.partition).step_by(run.partitions).cloned().collect();
        Ok(futures::stream::iter(share)
            .map(move |Batch(rows)| run.batch(rows.columns().to_vec(), rows.num_rows()))
            .boxed())
    }
}
