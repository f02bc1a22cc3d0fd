//! Reads Parquet files from a stage.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::stage::{Location, StageReader, StagedFile};

use crate::operator::{Batches, Run};

#[derive(Debug, Serialize, Deserialize)]
pub struct StageScan {
    pub location: Location,
    pub splits: Vec<StageSplit>,
}

/// Part of a file, small enough that threads and workers get even shares.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageSplit {
    pub file: StagedFile,
    pub row_groups: Range<usize>,
    /// For each output column, its position in this file.
    pub columns: Vec<usize>,
}

impl StageScan {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (reader, next) = (Arc::new(StageReader::open(&self.location)?), run.shared(AtomicUsize::default));
        let splits = std::iter::from_fn(move || self.splits.get(next.fetch_add(1, Ordering::Relaxed)).cloned());
        let batches = futures::stream::iter(splits).then(move |split| {
            let (reader, schema) = (Arc::clone(&reader), Arc::clone(&run.schema));
            async move { reader.read(&split.file, split.row_groups, split.columns, schema).await }
        });
        Ok(batches.try_flatten().boxed())
    }
}
