//! What operators find on the worker they run on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use staddle_storage::bucket::Bucket;
use staddle_storage::read::PartitionReader;
use staddle_storage::stage::PartReport;

use crate::join::{FilterId, KeyFilter};
use crate::kept::KeptId;
use crate::stash::Piece;

/// Lives as long as the worker. A coordinator has none, and so cannot read a micro-partition.
pub struct WorkerStorage {
    pub bucket: Arc<Bucket>,
    pub reader: PartitionReader,
}

/// Shared by all of one query's stages on one worker.
pub struct QueryRuntime {
    pub storage: Arc<WorkerStorage>,
    filters: Mutex<HashMap<FilterId, Arc<KeyFilter>>>,
    /// From a load's scans to its writers, which pass them to the coordinator. A writer ends after its scans.
    reports: Mutex<Vec<PartReport>>,
    pub(crate) kept: Mutex<HashMap<KeptId, Vec<Piece>>>,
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
            row_groups: AtomicU64::new(0),
        }
    }

    pub(crate) fn report_part(&self, report: PartReport) {
        self.reports.lock().push(report);
    }

    pub(crate) fn take_reports(&self) -> Vec<PartReport> {
        std::mem::take(&mut *self.reports.lock())
    }

    pub(crate) fn publish_filter(&self, id: FilterId, filter: Arc<KeyFilter>) {
        self.filters.lock().insert(id, filter);
    }

    pub(crate) fn filter(&self, id: FilterId) -> Option<Arc<KeyFilter>> {
        self.filters.lock().get(&id).cloned()
    }
}
