//! What coordinators send one another: the log's messages, and requests to join the group.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::stream::BoxStream;
use parking_lot::Mutex;
use staddle_consensus::Transport;
use staddle_proto::peers_client::PeersClient;
use staddle_proto::peers_server::Peers;
use staddle_proto::{Done, Envelopes, LockReply, LockRequest, Member};
use staddle_worker::Channels;
use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;

use crate::Coordinator;

/// A whole catalog travels as one message.
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;
const MAX_QUEUED_ENVELOPES: usize = 256;
const SEND_TIMEOUT: Duration = Duration::from_secs(2);
/// On top of the timeout, a large message is given the time that it takes at this rate.
const SLOWEST_BYTES_PER_SECOND: f64 = 1e6;
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
const JOIN_WARNING_INTERVAL: Duration = Duration::from_secs(10);
const JOIN_DELAY: Duration = Duration::from_millis(200);

/// A queue and a task for each address, so that one that is silent delays no other.
pub struct Mail {
    channels: Channels,
    /// Nothing is sent until it is known.
    group: Arc<OnceLock<Uuid>>,
    runtime: tokio::runtime::Handle,
    queues: Mutex<HashMap<String, mpsc::Sender<Vec<u8>>>>,
}

impl Mail {
    pub fn new(channels: Channels, group: Arc<OnceLock<Uuid>>) -> Self {
        Self { channels, group, runtime: tokio::runtime::Handle::current(), queues: Mutex::default() }
    }
}

impl Transport for Mail {
    fn send(&self, address: &str, envelope: Vec<u8>) {
        let Some(group) = self.group.get() else { return };
        let mut queues = self.queues.lock();
        let queue = queues.entry(address.into()).or_insert_with(|| {
            let (queue, waiting) = mpsc::channel(MAX_QUEUED_ENVELOPES);
            self.runtime.spawn(deliver(self.channels.clone(), address.into(), *group, waiting));
            queue
        });
        // The log sends again whatever is lost.
        let _ = queue.try_send(envelope);
    }
}

async fn deliver(channels: Channels, address: String, group: Uuid, mut waiting: mpsc::Receiver<Vec<u8>>) {
    // After any failure it connects afresh, since a connection may stay silent long after a partition heals.
    while let Ok(mut client) = channels.open(&address).map(PeersClient::new) {
        loop {
            let mut envelopes = Vec::new();
            if waiting.recv_many(&mut envelopes, MAX_QUEUED_ENVELOPES).await == 0 {
                return;
            }
            let bytes: usize = envelopes.iter().map(Vec::len).sum();
            let timeout = SEND_TIMEOUT + Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);
            if !matches!(
                tokio::time::timeout(timeout, client.deliver(Envelopes { envelopes, group: group.to_string() })).await,
                Ok(Ok(_))
            ) {
                break;
            }
        }
    }
}

impl Coordinator {
    pub(crate) fn other_coordinators(&self) -> Vec<String> {
        let status = self.metadata.status();
        status.members.into_iter().filter(|(id, _)| *id != status.id).map(|(_, address)| address).collect()
    }

    pub(crate) async fn oldest_snapshot_at(&self, address: &str) -> Option<u64> {
        let mut client = self.channels.open(address).map(PeersClient::new).ok()?;
        Some(tokio::time::timeout(SEND_TIMEOUT, client.oldest_snapshot(Done {})).await.ok()?.ok()?.get_ref().count)
    }

    pub(crate) async fn store_records_at(&self, address: &str) {
        if let Ok(mut client) = self.channels.open(address).map(PeersClient::new) {
            let _ = tokio::time::timeout(SEND_TIMEOUT, client.store_records(Done {})).await;
        }
    }

    /// Whether the coordinator with this id answers at this address.
    pub(crate) async fn answers(&self, id: u64, address: &str) -> bool {
        let Ok(mut client) = self.channels.open(address).map(PeersClient::new) else { return false };
        let probe = client.deliver(Envelopes { envelopes: Vec::new(), group: self.identity.to_string() });
        matches!(tokio::time::timeout(SEND_TIMEOUT, probe).await, Ok(Ok(member)) if member.get_ref().id == id)
    }

    /// Returns once one of `peers` has made this coordinator a member, or found that it is one.
    pub(crate) async fn join_peers(&self, address: &str, peers: &[url::Url]) {
        let member =
            Member { id: self.metadata.status().id, address: address.into(), group: self.identity.to_string() };
        let ask = async |peer: &url::Url| {
            let channel = self.channels.open(peer.as_str()).map_err(|cause| Status::from_error(cause.into()))?;
            let mut client = PeersClient::new(channel);
            let answer = tokio::time::timeout(JOIN_TIMEOUT, client.admit(member.clone())).await;
            answer.map_err(|_| Status::unavailable("it does not answer"))?
        };
        let mut warned = std::time::Instant::now();
        // One at a time: a second peer's request could land late, and bring back a member that has since been dropped.
        for (turn, peer) in peers.iter().cycle().enumerate() {
            let Err(status) = ask(peer).await else { return };
            if turn < peers.len() {
                tracing::info!(%peer, reason = status.message(), "waiting to join the coordinators");
            } else if warned.elapsed() > JOIN_WARNING_INTERVAL {
                tracing::warn!(
                    %peer,
                    reason = status.message(),
                    "still waiting to join the coordinators; if most have lost their data folders, run staddle restore"
                );
                warned = std::time::Instant::now();
            }
            if (turn + 1) % peers.len() == 0 {
                tokio::time::sleep(JOIN_DELAY).await;
            }
        }
    }
}

pub struct Service(pub Arc<Coordinator>);

impl Service {
    fn check_group(&self, group: &str) -> Result<(), Status> {
        let is_ours = group == self.0.identity.to_string();
        if is_ours { Ok(()) } else { Err(Status::failed_precondition("it has another catalog and another --storage")) }
    }
}

#[tonic::async_trait]
impl Peers for Service {
    type LockStream = BoxStream<'static, Result<LockReply, Status>>;

    async fn deliver(&self, request: Request<Envelopes>) -> Result<Response<Member>, Status> {
        self.check_group(&request.get_ref().group)?;
        request.get_ref().envelopes.iter().for_each(|envelope| self.0.metadata.log.receive(envelope));
        Ok(Response::new(Member { id: self.0.metadata.log.status().borrow().id, ..Member::default() }))
    }

    async fn admit(&self, request: Request<Member>) -> Result<Response<Done>, Status> {
        let (Member { id, address, group }, metadata) = (request.into_inner(), &self.0.metadata);
        self.check_group(&group)?;
        if metadata.status().leader.is_none() {
            return Err(Status::unavailable("it has no leader"));
        }
        // It would take the place of whichever member has that address.
        if !self.0.answers(id, &address).await {
            return Err(Status::unavailable(format!("it is not the one that answers at {address}")));
        }
        let added = metadata.log.add_member(id, &address).await;
        added
            .map(|()| Response::new(Done {}))
            .map_err(|outcome| Status::unavailable(metadata.unanswered(outcome).to_string()))
    }

    async fn oldest_snapshot(&self, _: Request<Done>) -> Result<Response<staddle_proto::Count>, Status> {
        let count = self.0.metadata.oldest_pin().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(Response::new(staddle_proto::Count { count }))
    }

    async fn store_records(&self, _: Request<Done>) -> Result<Response<Done>, Status> {
        self.0
            .store_records()
            .await
            .map(|()| Response::new(Done {}))
            .map_err(|error| Status::unavailable(error.to_string()))
    }

    async fn lock(&self, request: Request<Streaming<LockRequest>>) -> Result<Response<Self::LockStream>, Status> {
        Ok(Response::new(self.0.serve_locks(request.into_inner())))
    }
}
