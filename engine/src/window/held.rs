//! Charges the memory pool for rows that the operator above keeps without saying so.

use std::sync::Arc;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;

use crate::error::ForClient;
use crate::operator::{Batches, Run};
use crate::stash::batch_bytes;

/// DataFusion's window for frames that reach a partition's end keeps all its input, and then copies it.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldRows;

impl HeldRows {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let memory = run.reserve_memory("window");
        let charge = move |rows| memory.try_grow(2 * batch_bytes(&rows)).for_client().map(|()| rows);
        Ok(run.input(0, run.partition)?.map(move |rows| charge(rows?)).boxed())
    }
}
