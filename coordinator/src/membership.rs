//! Which workers there are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion_distributed::LocalWorkerContext;
use futures::StreamExt;
use futures::stream::BoxStream;
use staddle_catalog::{Error, Result, error};
use staddle_planner::Cluster;
use staddle_proto::membership_server::{Membership, MembershipServer};
use staddle_proto::{JoinReply, JoinRequest};
use staddle_worker::{ClusterSecret, Worker, grpc_server, incoming};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::{Request, Response, Status};
use url::Url;
use uuid::Uuid;

pub const DEFAULT_WAREHOUSE: &str = "default";
/// How long a statement waits for a warehouse that has no worker.
const WORKER_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Member {
    url: Url,
    cores: usize,
    embedded: Option<datafusion_distributed::Worker>,
    /// Tells one registration from a later one under the same name.
    registration: Uuid,
}

/// By warehouse, then name.
type Members = BTreeMap<(String, String), Member>;

pub struct Workers {
    members: watch::Sender<Members>,
    warehouse_id: Uuid,
}

/// The workers that one attempt at a statement uses.
pub struct Assignment {
    pub cluster: Cluster,
    pub urls: Vec<Url>,
    pub embedded: Option<LocalWorkerContext>,
}

impl Workers {
    pub fn new(warehouse_id: Uuid) -> Self {
        Self { members: watch::Sender::default(), warehouse_id }
    }

    pub fn embed(&self, worker: &Worker) -> Result<()> {
        let url = Url::parse("embedded://worker").map_err(Error::internal)?;
        let member =
            Member { url, cores: worker.cores, embedded: Some(worker.fragments.clone()), registration: Uuid::nil() };
        self.members.send_modify(|members| _ = members.insert((DEFAULT_WAREHOUSE.into(), "embedded".into()), member));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.members.borrow().len()
    }

    pub async fn wait_for(&self, count: usize) {
        let _ = self.members.subscribe().wait_for(|members| members.len() >= count).await;
    }

    pub async fn assign(&self, warehouse: &str) -> Result<Assignment> {
        let mut changes = self.members.subscribe();
        let has_workers = changes.wait_for(|members| members.keys().any(|(other, _)| other == warehouse));
        let members =
            tokio::time::timeout(WORKER_WAIT, has_workers).await.ok().and_then(Result::ok).ok_or_else(|| {
                error!(InsufficientResources, "warehouse \"{warehouse}\" has no workers")
                    .hint("Start one with staddle worker.")
            })?;
        let (names, members): (Vec<String>, Vec<&Member>) =
            members.iter().filter(|(key, _)| key.0 == warehouse).map(|(key, member)| (key.1.clone(), member)).unzip();
        Ok(Assignment {
            cluster: Cluster {
                workers: names,
                partitions: members.iter().map(|member| member.cores).min().unwrap_or(1),
            },
            urls: members.iter().map(|member| member.url.clone()).collect(),
            embedded: members
                .iter()
                .find_map(|member| Some(member.embedded.as_ref()?.to_local_worker_context(member.url.clone()))),
        })
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener, secret: ClusterSecret) -> Result<()> {
        let service = MembershipServer::with_interceptor(Registry(self), secret);
        grpc_server().add_service(service).serve_with_incoming(incoming(listener)).await.map_err(Error::internal)
    }
}

struct Registry(Arc<Workers>);

/// Removes the worker when its reply stream is dropped, however its connection ended.
struct Presence {
    workers: Arc<Workers>,
    key: (String, String),
    registration: Uuid,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.workers
            .members
            .send_modify(|members| members.retain(|_, member| member.registration != self.registration));
        tracing::info!(warehouse = self.key.0, name = self.key.1, "a worker left");
    }
}

#[tonic::async_trait]
impl Membership for Registry {
    type JoinStream = BoxStream<'static, Result<JoinReply, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Self::JoinStream>, Status> {
        let JoinRequest { name, warehouse, url, cores, version, bucket_owner } = request.into_inner();
        if version != env!("CARGO_PKG_VERSION") {
            return Err(Status::failed_precondition(format!(
                "it is version {version}, and the coordinator is {}",
                env!("CARGO_PKG_VERSION")
            )));
        }
        if bucket_owner != self.0.warehouse_id.to_string() {
            return Err(Status::failed_precondition("its --storage is not the coordinator's"));
        }
        let url = Url::parse(&url)
            .map_err(|cause| Status::failed_precondition(format!("its address is invalid: {cause}")))?;
        let (key, registration) = ((warehouse, name), Uuid::new_v4());
        let member = Member { url, cores: cores.max(1) as usize, embedded: None, registration };
        // It takes the place of one with its name, which is usually itself before a restart.
        self.0.members.send_modify(|members| _ = members.insert(key.clone(), member));
        tracing::info!(warehouse = key.0, name = key.1, "a worker joined");
        let presence = Presence { workers: Arc::clone(&self.0), key, registration };
        let until_dropped = futures::stream::pending().inspect(move |_| {
            let _held = &presence;
        });
        Ok(Response::new(futures::stream::iter([Ok(JoinReply {})]).chain(until_dropped).boxed()))
    }
}
