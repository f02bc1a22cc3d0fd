//! Which statements run now, and on which cluster.
//!
//! Short and long statements each have a queue, served in order. A long one needs a slot, and room for its joins
//! beside the others'. A short one needs only a slot of its own kind, and stops counting once it proves not to be
//! short. A query gives its slot up at its first rows, so a client that reads slowly holds up nobody, but keeps
//! its cluster from being stopped until its last.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use staddle_catalog::{Activity, ObjectId, Result};
use staddle_planner::Cost;
use tokio::sync::{Notify, Semaphore};

const MAX_SHORT_TIME: Duration = Duration::from_secs(1);
const SHORT_SLOTS_PER_LONG: usize = 2;
/// A statement that has waited this long asks for another cluster.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often the first in a queue looks for new clusters.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Queries that may be starting at once, for each of the coordinator's cores, and for how long each counts.
const STARTS_PER_CORE: usize = 12;
const START_TIME: Duration = Duration::from_millis(20);

pub struct Admission {
    gates: Mutex<HashMap<ObjectId, Arc<Gate>>>,
    starts: Semaphore,
}

impl Default for Admission {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { gates: Mutex::default(), starts: Semaphore::new(STARTS_PER_CORE * cores) }
    }
}

/// One warehouse's queues.
#[derive(Default)]
pub struct Gate {
    /// Short, then long. Tokio grants a mutex in the order asked for.
    queues: [tokio::sync::Mutex<()>; 2],
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    running: HashMap<u64, Running>,
    tickets: u64,
    present: usize,
    unreported: Activity,
}

struct Running {
    cluster: usize,
    is_long: bool,
    has_slot: bool,
    held_bytes: f64,
    started: Instant,
}

/// What one cluster can take.
pub struct Room {
    pub slots: usize,
    pub memory_bytes: f64,
}

pub struct Load {
    pub running: usize,
    pub queued: usize,
    pub unreported: Activity,
}

/// A place in a queue, and then a slot.
pub struct Ticket {
    gate: Arc<Gate>,
    number: u64,
    pub cluster: usize,
    pub has_waited: bool,
    joined_others: bool,
}

impl Admission {
    pub fn of(&self, warehouse: ObjectId) -> Arc<Gate> {
        Arc::clone(self.gates.lock().entry(warehouse).or_default())
    }

    /// Forgets the warehouses that no longer exist, once their last statements have ended.
    pub fn retain(&self, exists: impl Fn(ObjectId) -> bool) {
        self.gates.lock().retain(|id, gate| exists(*id) || Arc::strong_count(gate) > 1);
    }

    /// A crowd waits before it is planned, or each plan would have left the processor's caches by its turn to run.
    pub async fn paced<T>(&self, start: impl Future<Output = T>) -> T {
        let (permit, mut start) = (self.starts.acquire().await, pin!(start));
        let early = tokio::time::timeout(START_TIME, start.as_mut()).await;
        drop(permit);
        match early {
            Ok(outcome) => outcome,
            Err(_) => start.await,
        }
    }
}

impl State {
    /// The first that has room, so that later ones fall idle and can be stopped.
    fn cluster_for(&self, rooms: &[Room], is_long: bool, held_bytes: f64) -> Option<usize> {
        (0..rooms.len()).find(|&cluster| {
            let rivals = self
                .running
                .values()
                .filter(|other| other.has_slot && (other.cluster, other.is_long) == (cluster, is_long));
            let Room { slots, memory_bytes } = rooms[cluster];
            if !is_long {
                return rivals.filter(|other| other.started.elapsed() < MAX_SHORT_TIME).count()
                    < slots * SHORT_SLOTS_PER_LONG;
            }
            let (count, bytes) =
                rivals.fold((0, held_bytes), |(count, bytes), other| (count + 1, bytes + other.held_bytes));
            count == 0 || count < slots && bytes <= memory_bytes
        })
    }
}

impl Gate {
    pub async fn admit(self: Arc<Self>, cost: Cost, rooms: impl Fn() -> Result<Vec<Room>>) -> Result<Ticket> {
        let (arrived, is_long) = (Instant::now(), cost.is_long());
        let number = {
            let mut state = self.state.lock();
            (state.tickets, state.present) = (state.tickets + 1, state.present + 1);
            state.tickets
        };
        let mut ticket =
            Ticket { gate: Arc::clone(&self), number, cluster: 0, has_waited: false, joined_others: false };
        let _first = self.queues[usize::from(is_long)].lock().await;
        loop {
            let mut freed = pin!(self.freed.notified());
            freed.as_mut().enable();
            {
                let (rooms, mut state) = (rooms()?, self.state.lock());
                // With no cluster left, the caller has to resume the warehouse.
                let found = state.cluster_for(&rooms, is_long, cost.held_bytes).or(rooms.is_empty().then_some(0));
                if let Some(cluster) = found {
                    ticket.joined_others = state.present > 1;
                    state.running.insert(
                        number,
                        Running {
                            cluster,
                            is_long,
                            has_slot: true,
                            held_bytes: cost.held_bytes,
                            started: Instant::now(),
                        },
                    );
                    state.unreported.busy_clusters = state.unreported.busy_clusters.max(cluster as u16 + 1);
                    state.unreported.bytes_scanned += cost.scanned_bytes as u64;
                    (ticket.cluster, ticket.has_waited) = (cluster, arrived.elapsed() > LOOK_INTERVAL);
                    return Ok(ticket);
                }
                if arrived.elapsed() > PATIENCE {
                    state.unreported.wanted_clusters = rooms.len() as u16 + 1;
                }
            }
            let _ = tokio::time::timeout(LOOK_INTERVAL, freed).await;
        }
    }

    pub fn load(&self) -> Load {
        let state = self.state.lock();
        Load { running: state.running.len(), queued: state.present - state.running.len(), unreported: state.unreported }
    }

    /// Changes what has yet to be reported. The clusters that are running something still count as busy after.
    pub fn unreported<T>(&self, change: impl FnOnce(&mut Activity) -> T) -> T {
        let mut state = self.state.lock();
        let (changed, busy) =
            (change(&mut state.unreported), state.running.values().map(|each| each.cluster as u16 + 1).max());
        state.unreported.busy_clusters = state.unreported.busy_clusters.max(busy.unwrap_or(0));
        changed
    }
}

impl Ticket {
    /// Whether other statements of this coordinator may have run beside it.
    pub fn had_company(&self) -> bool {
        self.joined_others || self.gate.state.lock().tickets > self.number
    }

    pub fn give_up_slot(&self) {
        self.gate.state.lock().running.entry(self.number).and_modify(|running| running.has_slot = false);
        self.gate.freed.notify_waiters();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        state.running.remove(&self.number);
        state.present -= 1;
        self.gate.freed.notify_waiters();
    }
}
