//! Carries out one batch of raft-rs's work, in the order that keeps it safe: sync, send, apply, answer.

use raft::Ready;
use raft::prelude::{ConfChange, Entry, EntryType, Message, MessageType};

use super::{Effect, Replica};
use crate::disk::{Disk, Write};
use crate::membership::Change;
use crate::requests::{Answer, Header};
use crate::{Failure, StateMachine, Unanswered, envelope};

impl<M: StateMachine, D: Disk> Replica<M, D> {
    pub(super) fn handle_ready(&mut self, effects: &mut impl FnMut(Effect<M::Output>)) -> Result<(), Failure> {
        let mut ready = self.raft.ready();
        let mut messages = ready.take_messages();
        // A leader may send while it syncs, but not in an unsynced term: a sole voter that crashed now
        // would win that term again, and give its learners other entries under the same index and term.
        if self.raft.raft.term == self.raft.store().hard_state.term && !has_change(ready.committed_entries()) {
            self.send(std::mem::take(&mut messages), effects)?;
        }
        if ready.must_sync() {
            self.sync(&ready)?;
        }
        messages.extend(ready.take_persisted_messages());
        ready.read_states().iter().for_each(|state| self.note_read_index(state));
        let mut committed = ready.take_committed_entries();
        let mut rest = self.raft.advance_append(ready);
        messages.extend(rest.take_messages());
        committed.extend(rest.take_committed_entries());
        // Nobody hears that a change is committed until we cannot forget it: a member told of its own
        // removal may be destroyed at once.
        if has_change(&committed) {
            let hard_state = &self.raft.raft.hard_state();
            self.disk.save(Write { hard_state, snapshot: None, truncate_from: None, entries: &[] })?;
        }
        self.send(messages, effects)?;

        for entry in &committed {
            self.apply(entry)?;
        }
        self.raft.advance_apply();
        self.snapshot_if_due()?;
        // raft-rs lets a removed leader go on leading.
        if self.is_leader() && !self.membership.voters.contains(&self.settings.id) {
            let term = self.raft.raft.term;
            self.raft.raft.become_follower(term, raft::INVALID_ID);
        }
        self.requests.answer_reads(self.raft.raft.raft_log.applied);
        self.publish(effects);
        Ok(())
    }

    fn sync(&mut self, ready: &Ready) -> Result<(), Failure> {
        // The commit index goes with every write, so a restart is never two membership changes behind.
        let hard_state = self.raft.raft.hard_state();
        let snapshot = Some(ready.snapshot()).filter(|snapshot| !snapshot.is_empty());
        let truncate_from = snapshot.map(|_| 0).or(ready.entries().first().map(|entry| entry.index));
        self.disk.save(Write { hard_state: &hard_state, snapshot, truncate_from, entries: ready.entries() })?;
        if let Some(snapshot) = snapshot {
            self.install(snapshot)?;
        }
        self.raft.mut_store().hard_state = hard_state;
        self.raft.mut_store().append(ready.entries());
        Ok(())
    }

    fn send(&mut self, messages: Vec<Message>, effects: &mut impl FnMut(Effect<M::Output>)) -> Result<(), Failure> {
        for message in messages {
            if message.get_msg_type() == MessageType::MsgSnapshot {
                self.snapshots_sent_at.insert(message.to, self.now);
            }
            // Where it last spoke from, in case it has moved or we do not know it yet.
            let heard = self.peers.get(&message.to).map(|peer| &peer.address);
            if let Some(address) = heard.or(self.membership.addresses.get(&message.to)) {
                effects(Effect::Send(address, envelope::seal(&self.settings.address, &message)?));
            }
        }
        Ok(())
    }

    fn apply(&mut self, entry: &Entry) -> Result<(), Failure> {
        // A new leader's first entry is empty.
        if entry.context.is_empty() {
            return Ok(());
        }
        self.bytes_since_snapshot += entry.data.len();
        let Header { stamp, change } = Header::of(entry)?;
        let is_fresh = stamp.is_none_or(|stamp| self.sessions.admit(&stamp, entry.index, self.settings.max_sessions));
        let answer = match change {
            _ if !is_fresh => Err(Unanswered::Unknown),
            Some(change) => self.apply_change(&change)?,
            None => Ok(Some(self.machine.apply(&entry.data)?)),
        };
        if let Some(stamp) = stamp.filter(|stamp| stamp.life == self.settings.life) {
            self.requests.answer_proposal(stamp.ticket, answer);
        }
        Ok(())
    }

    fn apply_change(&mut self, change: &Change) -> Result<Answer<M::Output>, Failure> {
        let Some(steps) = self.membership.apply(change) else { return Ok(Err(Unanswered::NotDone)) };
        if let Change::Add(id, address) = change
            && let Some(peer) = self.peers.get_mut(id)
        {
            peer.address.clone_from(address);
        }
        for (change_type, node_id) in steps {
            self.raft.apply_conf_change(&ConfChange { change_type, node_id, ..ConfChange::default() })?;
        }
        // A leader can inherit its own removal. A sole survivor needs its vote until it hears of that.
        let is_unsettled =
            self.membership.voters.len() == 1 && !self.membership.voters.contains(&self.raft.raft.leader_id);
        Ok(if is_unsettled { Err(Unanswered::Unknown) } else { Ok(None) })
    }
}

fn has_change(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.get_entry_type() == EntryType::EntryConfChange)
}
