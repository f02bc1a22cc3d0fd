//! Locks that are kept by another coordinator, for as long as a stream to it is open.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use staddle_catalog::{ObjectId, ROOT, Result};
use staddle_planner::Lock;
use staddle_proto::peers_client::PeersClient;
use staddle_proto::{LockReply, LockRequest};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::{Status, Streaming};

use super::{Purpose, deadlock};
use crate::Coordinator;

const STRENGTHS: [Lock; 3] = [Lock::Append, Lock::Edit, Lock::Exclusive];

type Replies = BoxStream<'static, Result<LockReply, Status>>;

pub struct Remote {
    requests: UnboundedSender<LockRequest>,
    /// The mutex only lets a session be shared between threads.
    replies: parking_lot::Mutex<Replies>,
    latest: LockRequest,
}

impl Remote {
    pub fn open(coordinator: &Coordinator, address: String, purpose: Purpose) -> Self {
        let ((requests, mut unsent), channel) = (unbounded_channel(), coordinator.channels.shared(&address));
        let replies = futures::stream::once(async move {
            let mut client = PeersClient::new(channel.map_err(|cause| Status::from_error(cause.into()))?);
            client.lock(futures::stream::poll_fn(move |context| unsent.poll_recv(context))).await
        });
        let replies = replies.map_ok(tonic::Response::into_inner).try_flatten().boxed().into();
        Self {
            requests,
            replies,
            latest: LockRequest { is_commit_turn: purpose == Purpose::CommitTurns, ..Default::default() },
        }
    }

    fn send(&mut self, keep: usize, table: ObjectId, strength: u32) {
        self.latest = LockRequest { number: self.latest.number + 1, keep: keep as u32, table, strength, ..self.latest };
        let _ = self.requests.send(self.latest);
    }

    /// Returns false if the stream has broken.
    pub async fn acquire(&mut self, held: usize, table: ObjectId, lock: Lock) -> Result<bool> {
        self.send(held, table, lock as u32);
        while let Some(Ok(reply)) = self.replies.get_mut().next().await {
            // An earlier one answers a wait that was given up.
            if reply.number == self.latest.number {
                return if reply.is_deadlock { Err(deadlock()) } else { Ok(true) };
            }
        }
        Ok(false)
    }

    pub fn keep_first(&mut self, count: usize) {
        self.send(count, ROOT, 0);
    }
}

impl Coordinator {
    pub(crate) fn serve_locks(self: &Arc<Self>, mut requests: Streaming<LockRequest>) -> Replies {
        let ((replies, mut unsent), coordinator) = (unbounded_channel(), Arc::clone(self));
        tokio::spawn(async move {
            let (mut next, mut holder) = (requests.next().await, None);
            while let Some(Ok(LockRequest { number, keep, table, strength, is_commit_turn })) = next {
                let holder = holder.get_or_insert_with(|| coordinator.locks.0[usize::from(is_commit_turn)].holder());
                holder.keep_first(keep as usize);
                let answer = async {
                    if let Some(lock) = STRENGTHS.get(strength as usize).filter(|_| table != ROOT) {
                        let _ = replies
                            .send(Ok(LockReply { number, is_deadlock: holder.acquire(table, *lock).await.is_err() }));
                    }
                    std::future::pending().await
                };
                next = tokio::select! {
                    biased;
                    never = answer => never,
                    next = requests.next() => next,
                };
            }
        });
        futures::stream::poll_fn(move |context| unsent.poll_recv(context)).boxed()
    }
}
