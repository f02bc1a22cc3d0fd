//! Connections to other nodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    MaybeEncoded, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tonic::codegen::http::HeaderMap;
use tonic::transport::Endpoint;
use tower::ServiceExt;
use url::Url;

use crate::ClusterSecret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A busy worker can be slow to answer a ping, so silence must last a while to count as death.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(2);
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const WINDOW_BYTES: u32 = 8 << 20;
/// Workers come and go. Past this many, the pool starts again.
const MAX_POOLED: usize = 4096;

#[derive(Clone)]
pub struct Channels {
    secret: ClusterSecret,
    pool: Arc<Mutex<HashMap<String, BoxCloneSyncChannel>>>,
}

impl Channels {
    pub fn new(secret: ClusterSecret) -> Self {
        Self { secret, pool: Arc::default() }
    }

    /// The connection that all who ask for this address share.
    pub fn shared(&self, url: &str) -> Result<BoxCloneSyncChannel, tonic::transport::Error> {
        let mut pool = self.pool.lock();
        if !pool.contains_key(url) {
            if pool.len() == MAX_POOLED {
                pool.clear();
            }
            pool.insert(url.into(), self.open(url)?);
        }
        Ok(pool[url].clone())
    }

    /// Connects on first use, and again after a failure.
    pub fn open(&self, url: &str) -> Result<BoxCloneSyncChannel, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(url.to_string())?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            // One stream whose reader is slow must not use up the window of the others.
            .initial_connection_window_size(i32::MAX as u32);
        let secret = self.secret.clone();
        let (address, connecting) =
            (endpoint.uri().authority().map(ToString::to_string).unwrap_or_default(), secret.clone());
        let connector = tower::service_fn(move |_| {
            let (secret, address) = (connecting.clone(), address.clone());
            async move { secret.connect(&address).await.map(hyper_util::rt::TokioIo::new) }
        });
        Ok(BoxCloneSyncChannel::new(
            endpoint.connect_with_connector_lazy(connector).map_request(move |request| secret.sign(request)),
        ))
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let channel = self.shared(url.as_str()).map_err(|cause| DataFusionError::External(cause.into()))?;
        Ok(Box::new(Packing(create_worker_client(channel))))
    }
}

/// Packs a deep plan before it is encoded.
struct Packing(Box<dyn WorkerChannel>);

#[async_trait]
impl WorkerChannel for Packing {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        if let MaybeEncoded::Decoded(plan) = request.plan {
            request.plan = MaybeEncoded::Decoded(staddle_engine::pack_deep_subtrees(plan, context)?);
        }
        self.0.coordinator_channel(headers, request, messages, metrics, context).await
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        self.0.execute_task(headers, request, metrics, context).await
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.0.get_worker_info(request).await
    }
}
