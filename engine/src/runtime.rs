//! What operators find on the worker they run on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use staddle_storage::bucket::Bucket;
use staddle_storage::read::PartitionReader;
use staddle_storage::stage::PartReport;

use crate::join::{FilterId, KeyFilter};
use crate::kept::KeptId;
use crate::rounds::RoundsReport;
use crate::stash::Piece;

/// Lives as long as the worker. A coordinator has none, and so cannot read a micro-partition.
pub struct WorkerStorage {
    pub bucket: Arc<Bucket>,
    pub reader: PartitionReader,
}

/// From the operators below a writer, which ends after them, to the coordinator.
#[derive(Default, Serialize, Deserialize)]
pub struct Reports {
    /// Of staged files.
    pub parts: Vec<PartReport>,
    pub rounds: Option<RoundsReport>,
}

/// Shared by all of one query's stages on one worker.
pub struct QueryRuntime {
    pub storage: Arc<WorkerStorage>,
    filters: Mutex<HashMap<FilterId, Arc<KeyFilter>>>,
    reports: Mutex<Reports>,
    pub(crate) kept: Mutex<HashMap<KeptId, Vec<Piece>>>,
    /// Within a recursive term, the rows of the round before.
    pub(crate) round: Option<RecordBatch>,
    /// How many its scans have come to.
    pub row_groups: AtomicU64,
}

impl QueryRuntime {
    pub fn new(storage: Arc<WorkerStorage>) -> Self {
        Self {
            storage,
            filters: Mutex::default(),
            reports: Mutex::default(),
            kept: Mutex::default(),
            round: None,
            row_groups: AtomicU64::new(0),
        }
    }

    /// Has none of the filters and kept rows of other rounds.
    pub(crate) fn for_round(&self, latest: RecordBatch) -> Self {
        Self { round: Some(latest), ..Self::new(Arc::clone(&self.storage)) }
    }

    pub(crate) fn report_part(&self, report: PartReport) {
        self.reports.lock().parts.push(report);
    }

    pub(crate) fn report_rounds(&self, report: RoundsReport) {
        self.reports.lock().rounds = Some(report);
    }

    pub(crate) fn take_reports(&self) -> Reports {
        std::mem::take(&mut *self.reports.lock())
    }

    pub(crate) fn publish_filter(&self, id: FilterId, filter: Arc<KeyFilter>) {
        self.filters.lock().insert(id, filter);
    }

    pub(crate) fn filter(&self, id: FilterId) -> Option<Arc<KeyFilter>> {
        self.filters.lock().get(&id).cloned()
    }
}
