//! Which workers there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, LocalWorkerContext};
use futures::StreamExt;
use futures::stream::BoxStream;
use staddle_catalog::{Change, DEFAULT_WAREHOUSE, Error, Kind, ROOT, Result, Usage, Warehouse};
use staddle_planner::{Cluster, Listing};
use staddle_proto::membership_server::Membership;
use staddle_proto::{JoinReply, JoinRequest};
use staddle_worker::{Queries, Worker};
use tokio::sync::watch;
use tonic::{Request, Response, Status};
use url::Url;
use uuid::Uuid;

use crate::{Coordinator, Starter};

#[derive(Clone)]
pub struct Member {
    url: Url,
    cores: usize,
    memory_bytes: u64,
    embedded: Option<(datafusion_distributed::Worker, Queries)>,
    /// Tells one registration from a later one under the same name.
    registration: Uuid,
}

/// By warehouse, then by name with the shorter first, so that numbered workers are in their numbers' order.
type Members = BTreeMap<String, BTreeMap<(usize, String), Member>>;

#[derive(Default)]
pub struct Workers(watch::Sender<Members>);

/// One cluster: the workers that one attempt at a statement uses.
pub struct Assignment {
    pub cluster: Cluster,
    pub urls: Vec<Url>,
    pub memory_bytes: u64,
    pub embedded: Option<LocalWorkerContext>,
    /// The embedded worker's.
    pub queries: Option<Queries>,
}

pub struct Count {
    pub processes: usize,
    /// With the embedded one, if it is used.
    pub all: usize,
}

impl Count {
    /// The embedded one never stops, but does not count while its warehouse is suspended.
    pub fn running(&self, usage: Usage) -> usize {
        if usage.clusters == 0 { self.processes } else { self.all }
    }
}

impl Workers {
    /// It takes the place of one with its name, which is usually itself before a restart.
    fn add(&self, warehouse: &str, name: &str, member: Member) {
        self.0.send_modify(|members| {
            _ = members.entry(warehouse.into()).or_default().insert((name.len(), name.into()), member)
        });
    }

    pub fn embed(&self, warehouse: &str, worker: &Worker) -> Result<()> {
        let (url, embedded) = (
            Url::parse("embedded://worker").map_err(Error::internal)?,
            Some((worker.fragments.clone(), worker.queries.clone())),
        );
        let member =
            Member { url, cores: worker.cores, memory_bytes: worker.memory_bytes, embedded, registration: Uuid::nil() };
        self.add(warehouse, "embedded", member);
        Ok(())
    }

    pub fn changes(&self) -> watch::Receiver<Members> {
        self.0.subscribe()
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().values().all(BTreeMap::is_empty)
    }

    pub fn list(&self, warehouse: &str, listing: &mut Listing) {
        let (has_processes, members) = (self.count_in(warehouse).processes > 0, self.0.borrow());
        for ((_, name), member) in
            members.get(warehouse).into_iter().flatten().filter(|(_, it)| !has_processes || it.embedded.is_none())
        {
            listing.add(&[
                &warehouse,
                name,
                &member.embedded.is_none().then(|| member.url.authority()),
                &member.cores,
                &member.memory_bytes,
            ]);
        }
    }

    pub fn count_in(&self, warehouse: &str) -> Count {
        let members = self.0.borrow();
        let members = || members.get(warehouse).into_iter().flat_map(BTreeMap::values);
        let processes = members().filter(|member| member.embedded.is_none()).count();
        Count { processes, all: processes.max(members().count().min(1)) }
    }

    /// Every worker is used, even if there are more than it asks for.
    pub fn clusters(&self, name: &str, warehouse: &Warehouse) -> Vec<Assignment> {
        let all = self.0.borrow();
        let mut members: Vec<_> = all.get(name).into_iter().flatten().collect();
        // Other processes cannot reach the embedded one.
        if members.len() > 1 {
            members.retain(|(_, member)| member.embedded.is_none());
        }
        let count = (members.len() / usize::from(warehouse.workers)).clamp(1, warehouse.max_clusters.into());
        let assign = |members: &[(&(usize, String), &Member)]| Assignment {
            cluster: Cluster {
                workers: members.iter().map(|((_, name), _)| name.clone()).collect(),
                partitions: members.iter().map(|(_, member)| member.cores).min().unwrap_or(1),
            },
            urls: members.iter().map(|(_, member)| member.url.clone()).collect(),
            memory_bytes: members.iter().map(|(_, member)| member.memory_bytes).sum(),
            embedded: members
                .iter()
                .find_map(|(_, it)| Some(it.embedded.as_ref()?.0.to_local_worker_context(it.url.clone()))),
            queries: members.iter().find_map(|(_, it)| Some(it.embedded.as_ref()?.1.clone())),
        };
        let start = |cluster: usize| cluster * members.len() / count;
        (0..count.min(members.len())).map(|cluster| assign(&members[start(cluster)..start(cluster + 1)])).collect()
    }
}

pub struct Registry(pub Arc<Coordinator>);

/// Removes the worker when its reply stream is dropped, however its connection ended.
struct Presence {
    coordinator: Arc<Coordinator>,
    warehouse: String,
    name: String,
    registration: Uuid,
}

impl Presence {
    /// Returns once another has taken its name and then left.
    async fn vacancy(&self) {
        let key = (self.name.len(), self.name.clone());
        let mut members = self.coordinator.workers.changes();
        let _ = members.wait_for(|all| all.get(&self.warehouse).is_none_or(|its| !its.contains_key(&key))).await;
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.coordinator.workers.0.send_modify(|members| {
            members
                .get_mut(&self.warehouse)
                .into_iter()
                .for_each(|its| its.retain(|_, member| member.registration != self.registration));
            members.retain(|_, its| !its.is_empty());
        });
        tracing::info!(warehouse = self.warehouse, name = self.name, "a worker left");
    }
}

impl Registry {
    /// Whoever starts a worker for a warehouse means it to exist.
    async fn create_if_missing(&self, warehouse: &str) -> Result<()> {
        let metadata = &self.0.metadata;
        // Each coordinator makes the default one for itself.
        let is_missing =
            warehouse != DEFAULT_WAREHOUSE && metadata.latest().find(ROOT, Kind::Warehouse, warehouse).is_none();
        if self.0.starter != Starter::Server && is_missing {
            metadata.commit(Change::create_warehouse(metadata.new_id().await?, warehouse)).await?;
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Membership for Registry {
    type JoinStream = BoxStream<'static, Result<JoinReply, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Self::JoinStream>, Status> {
        let JoinRequest { name, warehouse, url, cores, version, bucket_owner, memory_bytes } = request.into_inner();
        if version != env!("CARGO_PKG_VERSION") {
            return Err(Status::failed_precondition(format!(
                "it is version {version}, and the coordinator is {}",
                env!("CARGO_PKG_VERSION")
            )));
        }
        if bucket_owner != self.0.identity.to_string() {
            return Err(Status::failed_precondition("its --storage is not the coordinator's"));
        }
        Warehouse::check_name(&warehouse).map_err(|error| Status::failed_precondition(error.to_string()))?;
        let url = Url::parse(&url)
            .map_err(|cause| Status::failed_precondition(format!("its address is invalid: {cause}")))?;
        // One that cannot be reached would fail every statement of its warehouse.
        let probe = async {
            self.0.channels.get_worker_client_for_url(&url).await?.get_worker_info(GetWorkerInfoRequest {}).await
        };
        probe.await.map_err(|cause| Status::unavailable(format!("it does not answer at {url}: {cause}")))?;
        self.create_if_missing(&warehouse).await.map_err(|error| Status::unavailable(error.to_string()))?;
        let registration = Uuid::new_v4();
        self.0.workers.add(
            &warehouse,
            &name,
            Member { url, cores: cores.max(1) as usize, memory_bytes, embedded: None, registration },
        );
        tracing::info!(warehouse, name, "a worker joined");
        let presence = Presence { coordinator: Arc::clone(&self.0), warehouse, name, registration };
        let mut status = self.0.metadata.log.status();
        status.mark_changed();
        let replies = futures::stream::unfold((presence, status), |(presence, mut status)| async move {
            let goes_on = tokio::select! {
                changed = status.changed() => changed.is_ok(),
                // The worker joins again when its replies end.
                () = presence.vacancy() => false,
            };
            if !goes_on {
                return None;
            }
            // A worker already has its way to a lone coordinator, which may not know its own address.
            let members = Some(status.borrow().members.clone()).filter(|members| members.len() > 1);
            Some((
                Ok(JoinReply { coordinators: members.unwrap_or_default().into_values().collect() }),
                (presence, status),
            ))
        });
        Ok(Response::new(replies.boxed()))
    }
}
