//! Who is in the group. Replicated state: a change is judged when it is applied.
//!
//! No change adds or removes more than one voter, so the majorities before and after it overlap.

use std::collections::{BTreeMap, BTreeSet};

use raft::prelude::{ConfChangeType, ConfState};
use serde::{Deserialize, Serialize};

use crate::{MEMBER_IDS, MemberId};

const MAX_ADDRESS_BYTES: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    Add(MemberId, String),
    Promote(MemberId),
    Remove(MemberId),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Membership {
    pub addresses: BTreeMap<MemberId, String>,
    pub voters: BTreeSet<MemberId>,
}

pub fn is_valid(id: MemberId, address: &str) -> bool {
    MEMBER_IDS.contains(&id) && (1..=MAX_ADDRESS_BYTES).contains(&address.len())
}

impl Membership {
    pub fn of_one(id: MemberId, address: &str) -> Self {
        Self { addresses: [(id, address.to_owned())].into(), voters: [id].into() }
    }

    pub fn contains(&self, id: MemberId) -> bool {
        self.addresses.contains_key(&id)
    }

    pub fn is_sole_voter(&self, id: MemberId) -> bool {
        self.voters.len() == 1 && self.voters.contains(&id)
    }

    pub fn learners(&self) -> impl Iterator<Item = MemberId> {
        self.addresses.keys().copied().filter(|id| !self.voters.contains(id))
    }

    pub fn conf_state(&self) -> ConfState {
        ConfState::from((self.voters.iter().copied(), self.learners()))
    }

    /// The member that `change` would put out.
    pub fn displaced_by(&self, change: &Change) -> Option<MemberId> {
        match change {
            Change::Add(id, address) => {
                self.addresses.iter().find(|(other, held)| *other != id && *held == address).map(|(other, _)| *other)
            }
            Change::Promote(_) => None,
            Change::Remove(id) => self.contains(*id).then_some(*id),
        }
    }

    /// Returns the steps for raft-rs to follow, or `None` if no voter would be left.
    pub fn apply(&mut self, change: &Change) -> Option<Vec<(ConfChangeType, MemberId)>> {
        let mut steps = Vec::new();
        if let Some(id) = self.displaced_by(change) {
            if self.is_sole_voter(id) {
                return None;
            }
            self.addresses.remove(&id);
            self.voters.remove(&id);
            steps.push((ConfChangeType::RemoveNode, id));
        }
        if let Change::Add(id, address) = change
            && self.addresses.insert(*id, address.clone()).is_none()
        {
            steps.push((ConfChangeType::AddLearnerNode, *id));
        }
        if let Change::Promote(id) = *change
            && self.contains(id)
            && self.voters.insert(id)
        {
            steps.push((ConfChangeType::AddNode, id));
        }
        Some(steps)
    }
}
