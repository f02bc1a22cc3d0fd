//! The queries that have fragments on a worker.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use staddle_engine::runtime::{QueryRuntime, WorkerStorage};
use staddle_proto::progress_server::Progress;
use staddle_proto::{Count, QueryName};
use tonic::{Request, Response, Status};

#[derive(Clone, Default)]
pub struct Queries(Arc<Mutex<HashMap<String, Weak<QueryRuntime>>>>);

impl Queries {
    pub(crate) fn runtime_of(&self, query: &str, storage: &Arc<WorkerStorage>) -> Arc<QueryRuntime> {
        let mut queries = self.0.lock();
        queries.retain(|_, runtime| runtime.strong_count() > 0);
        let runtime = queries
            .get(query)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(QueryRuntime::new(Arc::clone(storage))));
        queries.insert(query.into(), Arc::downgrade(&runtime));
        runtime
    }

    /// How many the query's scans have come to. Zero once its fragments are over.
    pub fn row_groups_of(&self, query: &str) -> u64 {
        self.0.lock().get(query).and_then(Weak::upgrade).map_or(0, |runtime| runtime.row_groups.load(Ordering::Relaxed))
    }
}

#[tonic::async_trait]
impl Progress for Queries {
    async fn row_groups(&self, request: Request<QueryName>) -> Result<Response<Count>, Status> {
        Ok(Response::new(Count { count: self.row_groups_of(&request.get_ref().name) }))
    }
}
