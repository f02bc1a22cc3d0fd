//! What a leader does beyond raft-rs: it promotes learners and passes leadership on.

use raft::prelude::{Entry, Message};

use super::Replica;
use crate::disk::Disk;
use crate::membership::Change;
use crate::requests::Header;
use crate::{Failure, MemberId, StateMachine};

const RESPONSIVE_TICKS: u64 = 6;
const MAX_PROMOTION_LAG_ENTRIES: u64 = 64;

impl<M: StateMachine, D: Disk> Replica<M, D> {
    pub(super) fn lead(&mut self) -> Result<(), Failure> {
        if !self.is_leader() {
            // Wait for the successor, which may need our vote.
            if self.leader().is_some() || !self.membership.voters.contains(&self.settings.id) {
                self.requests.answer_hand_overs();
            }
            return Ok(());
        }
        if !self.requests.hand_overs.is_empty() && !self.pass_leadership() {
            self.requests.answer_hand_overs();
        }
        let learner = self.membership.learners().find(|id| self.has_caught_up(*id));
        if let Some(id) = learner {
            self.offer(Header { stamp: None, change: Some(Change::Promote(id)) }.onto(Entry::default())?);
        }
        Ok(())
    }

    /// Whether the leader can append this now. If not, its proposer will try again.
    pub(super) fn is_ready_for(&mut self, header: &Header) -> bool {
        let Some(change) = &header.change else { return true };
        if self.raft.raft.has_pending_conf() {
            return false;
        }
        // A leader that removed itself could leave before the rest learn that they no longer need it.
        let removes_us = self.membership.displaced_by(change) == Some(self.settings.id)
            && header.stamp.is_some_and(|stamp| self.sessions.is_fresh(&stamp));
        !(removes_us && self.pass_leadership())
    }

    pub(super) fn denies_acknowledged_entries(&self, response: &Message) -> bool {
        self.is_leader()
            && response.term == self.raft.raft.term
            && response.reject
            && response.reject_hint < self.matched(response.from)
    }

    /// False if there is no other voter.
    fn pass_leadership(&mut self) -> bool {
        let others = self.membership.voters.iter().copied().filter(|id| *id != self.settings.id);
        let Some(best) = others.max_by_key(|id| (self.is_responsive(*id), self.matched(*id))) else { return false };
        if self.raft.raft.lead_transferee.is_none() {
            self.raft.transfer_leader(best);
        }
        true
    }

    fn has_caught_up(&self, id: MemberId) -> bool {
        let matched = self.matched(id);
        self.is_responsive(id)
            && matched > 0
            && matched + MAX_PROMOTION_LAG_ENTRIES >= self.raft.raft.raft_log.committed
    }

    fn is_responsive(&self, id: MemberId) -> bool {
        self.peers.get(&id).is_some_and(|peer| self.now <= peer.heard_at + RESPONSIVE_TICKS)
    }

    fn matched(&self, id: MemberId) -> u64 {
        self.raft.raft.prs().get(id).map_or(0, |progress| progress.matched)
    }
}
