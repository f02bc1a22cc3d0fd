//! Applies a proposal at most once, however often the log holds it.
//!
//! A session is one life of a proposer, from start to stop. The table of sessions is replicated
//! state: every member updates it at the same entries, and it is part of each snapshot.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Names a proposal.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp {
    pub life: u64,
    pub ticket: u64,
    /// The proposer no longer waits for any ticket below this.
    pub floor: u64,
    /// Every copy of the proposal lies after this index.
    pub born_index: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    lives: BTreeMap<u64, Session>,
    /// A proposal born before this index may have been applied by a session since forgotten.
    horizon: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Session {
    floor: u64,
    /// Tickets from the floor up.
    applied: BTreeSet<u64>,
    last_index: u64,
    /// The table's horizon when this record was made.
    horizon: u64,
}

impl Sessions {
    /// True only if the proposal has certainly not been applied.
    pub fn is_fresh(&self, stamp: &Stamp) -> bool {
        match self.lives.get(&stamp.life) {
            None => stamp.born_index >= self.horizon,
            Some(session) => {
                stamp.born_index >= session.horizon
                    && stamp.ticket >= session.floor
                    && !session.applied.contains(&stamp.ticket)
            }
        }
    }

    /// Says whether to apply the entry at `index`, and remembers it if so.
    pub fn admit(&mut self, stamp: &Stamp, index: u64, max_sessions: usize) -> bool {
        if !self.is_fresh(stamp) {
            return false;
        }
        let session = self.lives.entry(stamp.life).or_insert(Session { horizon: self.horizon, ..Session::default() });
        session.floor = session.floor.max(stamp.floor);
        session.applied = session.applied.split_off(&session.floor);
        session.applied.insert(stamp.ticket);
        session.last_index = index;
        if self.lives.len() > max_sessions
            && let Some((last_index, life)) = self.lives.iter().map(|(life, session)| (session.last_index, *life)).min()
        {
            self.lives.remove(&life);
            self.horizon = last_index;
        }
        true
    }
}
