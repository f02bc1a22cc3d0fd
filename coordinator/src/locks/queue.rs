//! Table locks in one process's memory, granted in the order asked for.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use staddle_catalog::{ObjectId, Result};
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
        Holder { locks: Arc::clone(self), id: self.holders_made.fetch_add(1, Ordering::Relaxed) }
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
    pub async fn acquire(&mut self, table: ObjectId, lock: Lock) -> Result<()> {
        let (locks, request) = (&self.locks, Request { holder: self.id, table, lock, is_granted: false });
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
                    return Ok(());
                }
                if waits_for_itself(&requests, self.id) {
                    requests.remove(position);
                    locks.released.notify_waiters();
                    return Err(super::deadlock());
                }
            }
            released.await;
        }
    }

    /// Releases all but the first `count` that it took.
    pub fn keep_first(&mut self, count: usize) {
        let mut seen = 0;
        self.locks.withdraw(|request| {
            seen += usize::from(request.holder == self.id);
            request.holder == self.id && seen > count
        });
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.keep_first(0);
    }
}
