//! Reads files from a stage.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use staddle_catalog::Result;
use staddle_storage::stage::{Location, PartReport, StageReader};

use crate::load::{Part, Purpose, Reading};
use crate::operator::{Batches, Run};

/// By one thread, so that small files do not each wait for a request of their own.
const CONCURRENT_OPENS: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub struct StageScan {
    pub location: Location,
    pub reading: Arc<Reading>,
    /// What a thread takes at a time: part of a large file, or several small ones.
    pub splits: Vec<Vec<Part>>,
}

impl StageScan {
    pub(crate) fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (reader, next) = (Arc::new(StageReader::open(&self.location)?), run.shared(AtomicUsize::default));
        let (reading, runtime) = (Arc::clone(&self.reading), run.runtime()?);
        let open = move |part: Part| {
            let runtime = (reading.purpose != Purpose::Query).then(|| Arc::clone(&runtime));
            let (reader, reading) = (Arc::clone(&reader), Arc::clone(&reading));
            async move {
                if let Some(runtime) = runtime.as_ref().filter(|_| part.is_first() && part.file.needs_checksum()) {
                    let (path, checksum) = (part.file.path.clone(), Some(reader.checksum(&part.file).await?));
                    runtime.report_part(PartReport { path, checksum, ..PartReport::default() });
                }
                let report = move |report: PartReport| {
                    if let Some(runtime) = runtime {
                        runtime.report_part(report);
                    }
                };
                part.read(reader, reading, report).await
            }
        };
        let splits = std::iter::from_fn(move || self.splits.get(next.fetch_add(1, Ordering::Relaxed)).cloned());
        let read = move |parts: Vec<Part>| {
            futures::stream::iter(parts).map(open.clone()).buffered(CONCURRENT_OPENS).try_flatten().boxed()
        };
        let batches = futures::stream::iter(splits).flat_map(read);
        Ok(batches.map(move |batch| batch.and_then(|(columns, rows)| run.batch(columns, rows))).boxed())
    }
}
