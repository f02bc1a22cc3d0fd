//! Gets proposals and reads to the leader, again and again until they are answered.

use raft::ReadState;
use raft::prelude::{Entry, Message, MessageType};

use super::Replica;
use crate::disk::Disk;
use crate::requests::Header;
use crate::sessions::Stamp;
use crate::{Failure, MemberId, StateMachine};

const RESEND_COMMAND_TICKS: u64 = 10;
const RESEND_TICKS: u64 = 3;

impl<M: StateMachine, D: Disk> Replica<M, D> {
    pub(super) fn send_requests(&mut self) -> Result<(), Failure> {
        let Some(leader) = self.leader() else { return Ok(()) };
        let target = (self.raft.raft.term, leader);
        if std::mem::replace(&mut self.sent_to, target) != target {
            self.requests.proposals.values_mut().for_each(|proposal| proposal.send_at = self.now);
            self.send_reads_at = self.now;
        }
        self.send_reads();
        self.send_proposals()
    }

    fn send_proposals(&mut self) -> Result<(), Failure> {
        let mut proposals = std::mem::take(&mut self.requests.proposals);
        let floor = proposals.keys().next().copied().unwrap_or_default();
        let (now, life, born_index) = (self.now, self.settings.life, self.raft.raft.raft_log.applied);
        let sent =
            proposals.iter_mut().filter(|(_, proposal)| proposal.send_at <= now).try_for_each(|(&ticket, proposal)| {
                let stamp = Some(proposal.stamp.unwrap_or(Stamp { life, ticket, floor, born_index }));
                let header = Header { stamp, change: proposal.change.clone() };
                if self.offer(header.onto(proposal.entry.clone())?) {
                    proposal.stamp = stamp;
                    proposal.send_at = match proposal.change {
                        // It stays in our log for as long as we lead.
                        _ if self.is_leader() => u64::MAX,
                        Some(_) => now + RESEND_TICKS,
                        None => now + RESEND_COMMAND_TICKS,
                    };
                }
                Ok(())
            });
        self.requests.proposals = proposals;
        sent
    }

    /// Appends the entry, or forwards it to the leader. False if it went nowhere.
    pub(super) fn offer(&mut self, entry: Entry) -> bool {
        let Ok(header) = Header::of(&entry) else { return false };
        if self.is_leader() && !self.is_ready_for(&header) {
            return false;
        }
        self.step_request(MessageType::MsgPropose, self.settings.id, entry)
    }

    /// One request serves every read that arrived before it.
    fn send_reads(&mut self) {
        // Until then a new leader drops the request.
        let is_established = self.raft.raft.commit_to_current_term();
        if self.send_reads_at <= self.now
            && (is_established || !self.is_leader())
            && self.requests.reads.values().any(|read| read.index.is_none())
        {
            self.send_reads_at = self.now + RESEND_TICKS;
            let context = [self.settings.life, self.requests.last_ticket].map(u64::to_le_bytes).concat();
            self.ask_read_index(self.settings.id, context);
        }
    }

    pub(super) fn ask_read_index(&mut self, from: MemberId, mut context: Vec<u8>) {
        // raft-rs matches heartbeats to reads by context. If a repeated request kept its context, late
        // replies to the first would confirm it, and every read queued before it, on a deposed leader.
        self.read_rounds += 1;
        context.extend(self.read_rounds.to_le_bytes());
        self.step_request(MessageType::MsgReadIndex, from, Entry { data: context.into(), ..Entry::default() });
    }

    pub(super) fn note_read_index(&mut self, state: &ReadState) {
        if let [life, ticket, ..] = state.request_ctx.as_chunks().0
            && u64::from_le_bytes(*life) == self.settings.life
        {
            for (_, read) in self.requests.reads.range_mut(..=u64::from_le_bytes(*ticket)) {
                read.index.get_or_insert(state.index);
            }
        }
    }

    fn step_request(&mut self, msg_type: MessageType, from: MemberId, entry: Entry) -> bool {
        self.raft.step(Message { msg_type, from, entries: vec![entry].into(), ..Message::default() }).is_ok()
    }
}
