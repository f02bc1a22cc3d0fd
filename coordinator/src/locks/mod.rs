//! Table locks, which the leading coordinator keeps in memory for all.
//!
//! They make writers wait where they would otherwise fail. They are not what keeps the data right: the
//! catalog checks each commit against what its transaction saw. So when the leader changes, and its locks
//! are forgotten, the worst that follows is a refused commit.

mod queue;
mod remote;

use std::sync::Arc;
use std::time::Duration;

use staddle_catalog::{Error, ObjectId, Result, error};
use staddle_consensus::MemberId;
use staddle_planner::Lock;

use self::queue::Locks;
use self::remote::Remote;
use crate::Coordinator;

/// After the leader did not answer, while its loss is noticed.
const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Tables,
    /// Held while a commit to a table with keys checks what landed before it.
    CommitTurns,
}

/// By [`Purpose`].
#[derive(Default)]
pub struct Queues([Arc<Locks>; 2]);

/// One transaction's locks. Dropping it releases them.
pub struct Holder {
    coordinator: Arc<Coordinator>,
    purpose: Purpose,
    /// In the order taken.
    held: Vec<(ObjectId, Lock)>,
    keeper: Option<Keeper>,
}

struct Keeper {
    leader: MemberId,
    /// How many of the locks were taken from earlier leaders.
    forgotten: usize,
    place: Place,
}

enum Place {
    Here(queue::Holder),
    There(Remote),
}

fn deadlock() -> Error {
    error!(DeadlockDetected, "deadlock detected")
        .detail("This transaction and another each wait for a table that the other has changed.")
        .hint("Run the transaction again. Changing tables in one order avoids this.")
}

impl Holder {
    pub fn new(coordinator: &Arc<Coordinator>, purpose: Purpose) -> Self {
        Self { coordinator: Arc::clone(coordinator), purpose, held: Vec::new(), keeper: None }
    }

    /// Returns false if it had the lock already.
    pub async fn acquire(&mut self, table: ObjectId, lock: Lock) -> Result<bool> {
        if self.held.iter().any(|held| held.0 == table && held.1 >= lock) {
            return Ok(false);
        }
        while !self.ask_leader(table, lock).await? {
            self.keeper = None;
            tokio::time::sleep(RETRY_DELAY).await;
            // Fails, in time, if there is no leader to wait for.
            self.coordinator.metadata.catch_up().await?;
        }
        self.held.push((table, lock));
        Ok(true)
    }

    /// Returns false if the leader is unknown, is lost or changes.
    async fn ask_leader(&mut self, table: ObjectId, lock: Lock) -> Result<bool> {
        let mut status = self.coordinator.metadata.log.status();
        let Some(leader) = status.borrow().leader else { return Ok(false) };
        let keeper = match self.keeper.take().filter(|keeper| keeper.leader == leader) {
            Some(keeper) => keeper,
            None if leader == status.borrow().id => {
                let place = Place::Here(self.coordinator.locks.0[self.purpose as usize].holder());
                Keeper { leader, forgotten: self.held.len(), place }
            }
            None => {
                let Some(address) = status.borrow().members.get(&leader).cloned() else { return Ok(false) };
                let place = Place::There(Remote::open(&self.coordinator, address, self.purpose));
                Keeper { leader, forgotten: self.held.len(), place }
            }
        };
        let Keeper { forgotten, place, .. } = self.keeper.insert(keeper);
        let granted = async {
            match place {
                Place::Here(holder) => holder.acquire(table, lock).await.map(|()| true),
                Place::There(remote) => remote.acquire(self.held.len() - *forgotten, table, lock).await,
            }
        };
        tokio::select! {
            biased;
            granted = granted => granted,
            _ = status.wait_for(|status| status.leader != Some(leader)) => Ok(false),
        }
    }

    /// How many it has.
    pub fn count(&self) -> usize {
        self.held.len()
    }

    /// Releases all but the first `count` that it took.
    pub fn keep_first(&mut self, count: usize) {
        self.held.truncate(count);
        let Some(Keeper { forgotten, place, .. }) = &mut self.keeper else { return };
        *forgotten = count.min(*forgotten);
        match place {
            Place::Here(holder) => holder.keep_first(count - *forgotten),
            Place::There(remote) => remote.keep_first(count - *forgotten),
        }
    }
}
