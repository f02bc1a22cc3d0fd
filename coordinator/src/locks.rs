//! Table locks, granted in the order asked for.
//!
//! They make writers wait where they would otherwise fail. They are not what keeps the data right: the
//! catalog checks each commit against what its transaction saw.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use staddle_catalog::{ObjectId, Result, error};
use staddle_planner::Lock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Locks {
    /// In the order made.
    requests: Mutex<Vec<Request>>,
    released: Notify,
    holders_made: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
struct Request {
    holder: u64,
    table: ObjectId,
    lock: Lock,
    is_granted: bool,
}

/// One transaction's locks. Dropping it releases them.
pub struct Holder {
    locks: Arc<Locks>,
    id: u64,
    has_asked: bool,
}

/// Those for whom the request at `position` must wait. One that has the table already does not queue behind
/// the others who want it, since they may be waiting for it.
fn blockers(requests: &[Request], position: usize) -> impl Iterator<Item = u64> {
    let wanted = requests[position];
    let on_table = move || requests.iter().enumerate().filter(move |(_, other)| other.table == wanted.table);
    let has_table = on_table().any(|(_, other)| other.holder == wanted.holder && other.is_granted);
    on_table()
        .filter(move |(index, other)| other.is_granted || *index < position && !has_table)
        .filter(move |(_, other)| other.holder != wanted.holder && other.lock.conflicts_with(wanted.lock))
        .map(|(_, other)| other.holder)
}

fn waits_for_itself(requests: &[Request], holder: u64) -> bool {
    let (mut reached, mut unvisited) = (HashSet::new(), vec![holder]);
    while let Some(next) = unvisited.pop() {
        let waiting = requests.iter().position(|request| request.holder == next && !request.is_granted);
        unvisited.extend(
            waiting
                .into_iter()
                .flat_map(|position| blockers(requests, position))
                .filter(|other| reached.insert(*other)),
        );
    }
    reached.contains(&holder)
}

impl Locks {
    pub fn holder(self: &Arc<Self>) -> Holder {
        Holder { locks: Arc::clone(self), id: self.holders_made.fetch_add(1, Ordering::Relaxed), has_asked: false }
    }

    fn withdraw(&self, mut is_withdrawn: impl FnMut(&Request) -> bool) {
        if self.requests.lock().extract_if(.., |request| is_withdrawn(request)).count() > 0 {
            self.released.notify_waiters();
        }
    }
}

/// Takes a request out of the queue when its wait is given up.
struct Waiting<'a>(&'a Locks, Request);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.withdraw(|request| *request == self.1);
    }
}

impl Holder {
    /// Returns false if it had the lock already.
    pub async fn acquire(&mut self, table: ObjectId, lock: Lock) -> Result<bool> {
        let (locks, request) = (&self.locks, Request { holder: self.id, table, lock, is_granted: false });
        let covers = |held: &Request| (held.holder, held.table) == (self.id, table) && held.lock >= lock;
        if locks.requests.lock().iter().any(covers) {
            return Ok(false);
        }
        self.has_asked = true;
        locks.requests.lock().push(request);
        let _waiting = Waiting(locks, request);
        loop {
            let mut released = pin!(locks.released.notified());
            released.as_mut().enable();
            {
                let mut requests = locks.requests.lock();
                let position =
                    requests.iter().position(|other| *other == request).expect("only its waiter withdraws a request");
                if blockers(&requests, position).next().is_none() {
                    requests[position].is_granted = true;
                    return Ok(true);
                }
                if waits_for_itself(&requests, self.id) {
                    requests.remove(position);
                    locks.released.notify_waiters();
                    return Err(error!(DeadlockDetected, "deadlock detected")
                        .detail("This transaction and another each wait for a table that the other has changed.")
                        .hint("Run the transaction again. Changing tables in one order avoids this."));
                }
            }
            released.await;
        }
    }

    /// How many it has.
    pub fn count(&self) -> usize {
        self.locks.requests.lock().iter().filter(|request| request.holder == self.id).count()
    }

    /// Releases all but the first `count` that it took.
    pub fn keep_first(&mut self, count: usize) {
        let mut seen = 0;
        self.locks.withdraw(|request| {
            seen += usize::from(request.holder == self.id);
            request.holder == self.id && seen > count
        });
    }

    pub fn release(&mut self) {
        if std::mem::take(&mut self.has_asked) {
            self.locks.withdraw(|request| request.holder == self.id);
        }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.release();
    }
}
