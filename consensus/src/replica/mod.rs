//! One member's whole behaviour, as a function of its inputs: no clock, thread or I/O of its own.
//!
//! Requests, envelopes and ticks go in, in any number. [`Replica::settle`] then does the work they
//! caused, so that they share one sync.

mod leading;
mod ready;
mod sending;
mod snapshots;

use std::collections::BTreeMap;

use raft::prelude::MessageType;
use raft::{Config, RawNode, StateRole};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::disk::Disk;
use crate::membership::{self, Change, Membership};
use crate::requests::{Answer, Request, Requests, Ticket};
use crate::sessions::Sessions;
use crate::store::Store;
use crate::{Failure, MemberId, Origin, StateMachine, Status, envelope};

const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: std::ops::Range<usize> = 14..24;
const MAX_PEERS: usize = 64;

pub struct Settings {
    pub id: MemberId,
    pub address: String,
    pub origin: Origin,
    /// Differs at each start: it names the session and seeds election timeouts.
    pub life: u64,
    pub entries_between_snapshots: u64,
    pub max_append_bytes: u64,
    /// Must be the same on every member.
    pub max_sessions: usize,
}

/// To be carried out in order.
pub enum Effect<'a, Output> {
    Send(&'a str, Vec<u8>),
    Answer(Ticket, Answer<Output>),
    /// While `is_alone`, the local machine is never stale.
    Status {
        status: Status,
        is_alone: bool,
    },
}

/// What a member's last envelope told us.
struct Peer {
    address: String,
    heard_at: u64,
}

pub struct Replica<M: StateMachine, D> {
    settings: Settings,
    raft: RawNode<Store>,
    disk: D,
    machine: M,
    membership: Membership,
    sessions: Sessions,
    requests: Requests<M::Output>,
    peers: BTreeMap<MemberId, Peer>,
    random: SmallRng,
    now: u64,
    ticks_due: u64,
    election_ticks: usize,
    /// The term and leader that requests were last sent to.
    sent_to: (u64, MemberId),
    send_reads_at: u64,
    read_rounds: u64,
    snapshots_sent_at: BTreeMap<MemberId, u64>,
    bytes_since_snapshot: usize,
    has_lost_entries: bool,
    published: (Status, bool),
}

impl<M: StateMachine, D: Disk> Replica<M, D> {
    /// The log is replayed by the first [`Self::settle`].
    pub fn open(settings: Settings, mut disk: D, mut machine: M) -> Result<Self, Failure> {
        if !membership::is_valid(settings.id, &settings.address) {
            return Err(format!("\"{}\" cannot be a member's address", settings.address).into());
        }
        let saved = match disk.load()? {
            Some(saved) => saved,
            None => snapshots::begin(&settings, &mut disk, &machine)?,
        };
        let (membership, sessions) = if saved.snapshot.is_empty() {
            Default::default()
        } else {
            snapshots::restore(&saved.snapshot, &mut machine)?
        };
        let config = Config {
            id: settings.id,
            applied: saved.snapshot.get_metadata().index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS.start,
            max_election_tick: ELECTION_TICKS.end,
            max_size_per_msg: settings.max_append_bytes,
            pre_vote: true,
            check_quorum: true,
            ..Config::default()
        };
        let mut requests = Requests::new();
        // Nobody else could record that a lone member has moved.
        if membership.is_sole_voter(settings.id) && membership.addresses[&settings.id] != settings.address {
            requests.add(Request::Change(Change::Add(settings.id, settings.address.clone())), 0);
        }
        Ok(Self {
            raft: RawNode::new(&config, Store::new(saved), &slog::Logger::root(slog::Discard, slog::o!()))?,
            random: SmallRng::seed_from_u64(settings.life),
            settings,
            disk,
            machine,
            membership,
            sessions,
            requests,
            peers: BTreeMap::new(),
            now: 0,
            ticks_due: 0,
            election_ticks: ELECTION_TICKS.start,
            sent_to: (0, 0),
            send_reads_at: 0,
            read_rounds: 0,
            snapshots_sent_at: BTreeMap::new(),
            bytes_since_snapshot: 0,
            has_lost_entries: false,
            published: Default::default(),
        })
    }

    pub fn submit(&mut self, request: Request) -> Ticket {
        if matches!(request, Request::CatchUp) {
            self.send_reads_at = self.now;
        }
        self.requests.add(request, self.now)
    }

    pub fn tick(&mut self) {
        self.ticks_due += 1;
    }

    pub fn receive(&mut self, envelope: &[u8]) {
        let Some((address, mut message)) = envelope::open(envelope) else { return };
        let from = message.from;
        if message.to != self.settings.id || from == self.settings.id || !membership::is_valid(from, address) {
            return;
        }
        if self.peers.len() >= MAX_PEERS {
            self.peers.retain(|id, _| self.membership.contains(*id));
        }
        self.peers.insert(from, Peer { address: address.to_owned(), heard_at: self.now });
        // Requests are not passed on a second time: their sender retries.
        let takes_requests = self.is_leader() && self.membership.contains(from);
        match message.get_msg_type() {
            MessageType::MsgPropose if takes_requests => {
                for entry in message.take_entries() {
                    self.offer(entry);
                }
            }
            MessageType::MsgReadIndex if takes_requests => {
                if let Some(entry) = message.entries.first() {
                    self.ask_read_index(from, entry.data.to_vec());
                }
            }
            MessageType::MsgPropose | MessageType::MsgReadIndex => {}
            // It would win at once, which raft-rs allows only with everything synced. `settle` sees to it.
            MessageType::MsgTimeoutNow if self.membership.is_sole_voter(self.settings.id) => {}
            // A leader names only entries that this member has acknowledged. raft-rs would panic.
            MessageType::MsgHeartbeat if message.commit > self.raft.raft.raft_log.last_index() => {
                self.has_lost_entries = true;
            }
            // Late, or from a member that lost entries. Refilling its log would hide that from the next heartbeat.
            MessageType::MsgAppendResponse if self.denies_acknowledged_entries(&message) => {}
            // An error here is a message that raft-rs has no use for.
            _ => drop(self.raft.step(message)),
        }
    }

    /// After an error the replica must be stopped.
    pub fn settle(&mut self, effects: &mut impl FnMut(Effect<M::Output>)) -> Result<(), Failure> {
        if self.has_lost_entries {
            return Err("the log lacks entries that it had acknowledged, as an old copy of a data folder does; \
                        start with an empty folder to join again"
                .into());
        }
        loop {
            self.send_requests()?;
            self.lead()?;
            if self.raft.has_ready() {
                self.handle_ready(effects)?;
            } else if !self.is_leader() && self.membership.is_sole_voter(self.settings.id) {
                self.raft.campaign()?;
            } else if self.ticks_due > 0 {
                self.take_tick();
            } else {
                self.publish(effects);
                return Ok(());
            }
        }
    }

    /// Gives the answers still owed.
    pub fn stop(mut self) -> Vec<(Ticket, Answer<M::Output>)> {
        self.requests.expire(u64::MAX);
        self.requests.answers
    }

    fn take_tick(&mut self) {
        self.ticks_due -= 1;
        self.now += 1;
        // raft-rs draws timeouts from the thread's generator, which no seed reproduces.
        if self.raft.raft.election_elapsed == 0 {
            self.election_ticks = self.random.random_range(ELECTION_TICKS);
        }
        self.raft.raft.set_randomized_election_timeout(self.election_ticks);
        self.raft.tick();
        self.requests.expire(self.now);
        self.follow_up_snapshots();
    }

    /// The status goes first, so that a caller sees what it was just told.
    fn publish(&mut self, effects: &mut impl FnMut(Effect<M::Output>)) {
        let (leader, members) = (self.leader(), &self.membership.addresses);
        // Even a learner ends this: it may apply and acknowledge a command before we do.
        let is_alone = members.len() == 1 && self.is_leader() && self.raft.raft.apply_to_current_term();
        let (last, was_alone) = &self.published;
        if (last.id, last.leader, &last.members, *was_alone) != (self.settings.id, leader, members, is_alone) {
            let status = Status { id: self.settings.id, leader, members: members.clone(), has_stopped: false };
            self.published = (status.clone(), is_alone);
            effects(Effect::Status { status, is_alone });
        }
        for (ticket, answer) in self.requests.answers.drain(..) {
            effects(Effect::Answer(ticket, answer));
        }
    }

    fn is_leader(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    fn leader(&self) -> Option<MemberId> {
        Some(self.raft.raft.leader_id)
            .filter(|id| *id != raft::INVALID_ID && self.membership.contains(self.settings.id))
    }

    #[cfg(test)]
    pub fn voters(&self) -> &std::collections::BTreeSet<MemberId> {
        &self.membership.voters
    }

    #[cfg(test)]
    pub fn describe(&self) -> String {
        let (raft, Membership { addresses, voters }) = (&self.raft.raft, &self.membership);
        let log = raft.raft_log.to_string();
        format!("{:?} in term {}, {log}, voters {voters:?} of {addresses:?}", raft.state, raft.term)
    }
}
