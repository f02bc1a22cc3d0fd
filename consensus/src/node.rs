//! The thread that runs a replica, and the handle through which callers reach it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};

use crate::disk::LogFile;
use crate::membership::{self, Change};
use crate::replica::{Effect, Replica, Settings};
use crate::requests::{Answer, Request, Ticket};
use crate::{Failure, MemberId, Origin, StateMachine, Status, Transport, Unanswered};

const TICK: Duration = Duration::from_millis(50);
/// The replica gives up after 10 s of ticks. This is for when a hung disk holds the ticks up.
const LONGEST_WAIT: Duration = Duration::from_secs(12);
const MAX_OPEN_REQUESTS: usize = 4096;
const MAX_QUEUED_ENVELOPES: usize = 4096;
const MAX_INPUTS_PER_SYNC: usize = 1024;

type Reply<Output> = (oneshot::Sender<Answer<Output>>, OwnedSemaphorePermit);

/// The permits bound the queue.
enum Input<Output> {
    Request(Request, Reply<Output>),
    Envelope(Vec<u8>, OwnedSemaphorePermit),
    Stop,
}

/// One member of a group. Dropping it stops the member and closes its log.
pub struct Node<M: StateMachine> {
    inputs: mpsc::Sender<Input<M::Output>>,
    request_slots: Arc<Semaphore>,
    envelope_slots: Arc<Semaphore>,
    status: watch::Receiver<Status>,
    is_alone: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl<M: StateMachine> Node<M> {
    /// Opens or creates the log at `path`. A group of one leads, and has replayed its log, on return.
    pub fn open(
        path: &Path,
        address: &str,
        origin: Origin,
        machine: M,
        transport: impl Transport,
    ) -> Result<Self, Failure> {
        let (file, id) = LogFile::open(path)?;
        let settings = Settings {
            id,
            address: address.to_owned(),
            origin,
            life: rand::random(),
            entries_between_snapshots: 4096,
            max_append_bytes: 1 << 20,
            max_sessions: 256,
        };
        let mut replica = Replica::open(settings, file, machine)?;
        let (publisher, status) = watch::channel(Status::default());
        let is_alone = Arc::<AtomicBool>::default();
        let mut outside = Outside {
            transport: Box::new(transport),
            replies: HashMap::new(),
            status: publisher,
            is_alone: Arc::clone(&is_alone),
        };
        replica.settle(&mut |effect| outside.carry_out(effect))?;
        let (inputs, queue) = mpsc::channel();
        let thread = std::thread::Builder::new().name("raft".into()).spawn(move || {
            if let Err(error) = run(&mut replica, &queue, &mut outside) {
                tracing::error!(%error, "the log has stopped; this member does nothing more until a restart");
            }
            outside.announce_stop();
            for (ticket, answer) in replica.stop() {
                outside.carry_out(Effect::Answer(ticket, answer));
            }
        })?;
        Ok(Self {
            inputs,
            request_slots: Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)),
            envelope_slots: Arc::new(Semaphore::new(MAX_QUEUED_ENVELOPES)),
            status,
            is_alone,
            thread: Some(thread),
        })
    }

    /// Never blocks. Drops what is damaged, meant for another id, or more than the queue holds.
    pub fn receive(&self, envelope: &[u8]) {
        if let Ok(slot) = Arc::clone(&self.envelope_slots).try_acquire_owned() {
            let _ = self.inputs.send(Input::Envelope(envelope.to_vec(), slot));
        }
    }

    /// Answers once the command is committed, and applied on this member. It is applied at most once.
    pub async fn propose(&self, command: Vec<u8>) -> Result<M::Output, Unanswered> {
        self.ask(Request::Command(command)).await?.ok_or(Unanswered::Unknown)
    }

    /// Afterwards the local machine has every command that any member acknowledged before the call.
    pub async fn catch_up(&self) -> Result<(), Unanswered> {
        if self.is_alone.load(Ordering::SeqCst) {
            return Ok(());
        }
        self.ask(Request::CatchUp).await.map(drop)
    }

    /// Adds a member, or moves a known one, in place of any other at `address`. Answers once it is
    /// listed; it gets its vote when it has caught up.
    pub async fn add_member(&self, id: MemberId, address: &str) -> Result<(), Unanswered> {
        if !membership::is_valid(id, address) {
            return Err(Unanswered::NotDone);
        }
        self.ask(Request::Change(Change::Add(id, address.to_owned()))).await.map(drop)
    }

    /// Refuses to remove the last voter. Removing a stranger succeeds.
    pub async fn remove_member(&self, id: MemberId) -> Result<(), Unanswered> {
        self.ask(Request::Change(Change::Remove(id))).await.map(drop)
    }

    /// If this member leads, passes leadership on. Gives up after two seconds.
    pub async fn hand_over(&self) {
        let _ = self.ask(Request::HandOver).await;
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    async fn ask(&self, request: Request) -> Answer<M::Output> {
        let deadline = tokio::time::Instant::now() + LONGEST_WAIT;
        let slot = tokio::time::timeout_at(deadline, Arc::clone(&self.request_slots).acquire_owned()).await;
        let (Ok(Ok(slot)), false) = (slot, self.status.borrow().has_stopped) else { return Err(Unanswered::NotDone) };
        let (reply, answer) = oneshot::channel();
        self.inputs.send(Input::Request(request, (reply, slot))).map_err(|_| Unanswered::NotDone)?;
        let Ok(Ok(answer)) = tokio::time::timeout_at(deadline, answer).await else { return Err(Unanswered::Unknown) };
        answer
    }
}

impl<M: StateMachine> Drop for Node<M> {
    fn drop(&mut self) {
        let _ = self.inputs.send(Input::Stop);
        // A transport may hold the last handle, on the thread itself.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id()) {
            let _ = thread.join();
        }
    }
}

fn run<M: StateMachine>(
    replica: &mut Replica<M, LogFile>,
    queue: &mpsc::Receiver<Input<M::Output>>,
    outside: &mut Outside<M::Output>,
) -> Result<(), Failure> {
    let mut next_tick = Instant::now() + TICK;
    loop {
        let first = queue.recv_timeout(next_tick.saturating_duration_since(Instant::now())).ok();
        // Whatever queued up during one sync shares the next.
        for input in first.into_iter().chain(queue.try_iter()).take(MAX_INPUTS_PER_SYNC) {
            match input {
                Input::Request(request, reply) => drop(outside.replies.insert(replica.submit(request), reply)),
                Input::Envelope(envelope, _slot) => replica.receive(&envelope),
                Input::Stop => return Ok(()),
            }
        }
        // Missed ticks are not made up: a pause here says nothing about the others.
        if Instant::now() >= next_tick {
            replica.tick();
            next_tick = Instant::now() + TICK;
        }
        replica.settle(&mut |effect| outside.carry_out(effect))?;
    }
}

/// Where a replica's effects go.
struct Outside<Output> {
    transport: Box<dyn Transport>,
    replies: HashMap<Ticket, Reply<Output>>,
    status: watch::Sender<Status>,
    is_alone: Arc<AtomicBool>,
}

impl<Output> Outside<Output> {
    fn carry_out(&mut self, effect: Effect<Output>) {
        match effect {
            Effect::Send(address, envelope) => self.transport.send(address, envelope),
            Effect::Answer(ticket, answer) => {
                if let Some((reply, _slot)) = self.replies.remove(&ticket) {
                    // The caller may have stopped listening; the command stands.
                    let _ = reply.send(answer);
                }
            }
            Effect::Status { status, is_alone } => {
                self.is_alone.store(is_alone, Ordering::SeqCst);
                self.status.send_replace(status);
            }
        }
    }

    fn announce_stop(&self) {
        self.is_alone.store(false, Ordering::SeqCst);
        self.status.send_modify(|status| (status.leader, status.has_stopped) = (None, true));
    }
}

/// Covers a panic in the state machine.
impl<Output> Drop for Outside<Output> {
    fn drop(&mut self) {
        self.announce_stop();
    }
}
