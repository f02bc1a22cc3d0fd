//! Callers' requests that still wait for an answer, and when each is given up.

use std::collections::BTreeMap;

use raft::prelude::{Entry, EntryType};
use serde::{Deserialize, Serialize};

use crate::membership::Change;
use crate::sessions::Stamp;
use crate::{Failure, Unanswered};

const GIVE_UP_TICKS: u64 = 200;
const HAND_OVER_TICKS: u64 = 40;

pub enum Request {
    Command(Vec<u8>),
    Change(Change),
    CatchUp,
    HandOver,
}

/// Numbers the requests of one life, in order of arrival.
pub type Ticket = u64;

/// Only a command has an output.
pub type Answer<Output> = Result<Option<Output>, Unanswered>;

/// An entry's context. Its data is the command, if it has one.
#[derive(Serialize, Deserialize)]
pub struct Header {
    /// A promotion has none: nobody waits for it, and a repeat is harmless.
    pub stamp: Option<Stamp>,
    pub change: Option<Change>,
}

impl Header {
    pub fn of(entry: &Entry) -> Result<Self, Failure> {
        Ok(rmp_serde::from_slice(&entry.context)?)
    }

    pub fn onto(&self, mut entry: Entry) -> Result<Entry, Failure> {
        entry.context = rmp_serde::to_vec(self)?.into();
        if self.change.is_some() {
            // The type makes raft-rs allow one change at a time, and hold off elections until it is applied.
            entry.set_entry_type(EntryType::EntryConfChange);
        }
        Ok(entry)
    }
}

pub struct Proposal {
    pub entry: Entry,
    pub change: Option<Change>,
    /// Set once a copy may be in some log.
    pub stamp: Option<Stamp>,
    pub send_at: u64,
    give_up_at: u64,
}

impl Proposal {
    fn failure(&self) -> Unanswered {
        if self.stamp.is_some() { Unanswered::Unknown } else { Unanswered::NotDone }
    }
}

pub struct Read {
    /// The leader's commit index at some moment after the read arrived.
    pub index: Option<u64>,
    give_up_at: u64,
}

pub struct Requests<Output> {
    pub proposals: BTreeMap<Ticket, Proposal>,
    pub reads: BTreeMap<Ticket, Read>,
    /// With the tick at which each is given up.
    pub hand_overs: BTreeMap<Ticket, u64>,
    pub answers: Vec<(Ticket, Answer<Output>)>,
    pub last_ticket: Ticket,
}

impl<Output> Requests<Output> {
    pub fn new() -> Self {
        Self { proposals: [].into(), reads: [].into(), hand_overs: [].into(), answers: Vec::new(), last_ticket: 0 }
    }

    pub fn add(&mut self, request: Request, now: u64) -> Ticket {
        self.last_ticket += 1;
        let (ticket, give_up_at) = (self.last_ticket, now + GIVE_UP_TICKS);
        let mut propose = |command: Vec<u8>, change| {
            let entry = Entry { data: command.into(), ..Entry::default() };
            self.proposals.insert(ticket, Proposal { entry, change, stamp: None, send_at: now, give_up_at });
        };
        match request {
            Request::Command(command) => propose(command, None),
            Request::Change(change) => propose(Vec::new(), Some(change)),
            Request::CatchUp => drop(self.reads.insert(ticket, Read { index: None, give_up_at })),
            Request::HandOver => drop(self.hand_overs.insert(ticket, now + HAND_OVER_TICKS)),
        }
        ticket
    }

    pub fn answer_proposal(&mut self, ticket: Ticket, answer: Answer<Output>) {
        if self.proposals.remove(&ticket).is_some() {
            self.answers.push((ticket, answer));
        }
    }

    pub fn answer_reads(&mut self, applied: u64) {
        let done = self.reads.extract_if(.., |_, read| read.index.is_some_and(|index| index <= applied));
        self.answers.extend(done.map(|(ticket, _)| (ticket, Ok(None))));
    }

    pub fn answer_hand_overs(&mut self) {
        self.answers.extend(std::mem::take(&mut self.hand_overs).into_keys().map(|ticket| (ticket, Ok(None))));
    }

    /// Gives up on the proposals that `is_lost` picks.
    pub fn abandon(&mut self, is_lost: impl Fn(&Proposal) -> bool) {
        let lost = self.proposals.extract_if(.., |_, proposal| is_lost(proposal));
        self.answers.extend(lost.map(|(ticket, proposal)| (ticket, Err(proposal.failure()))));
    }

    pub fn expire(&mut self, now: u64) {
        self.abandon(|proposal| proposal.give_up_at <= now);
        let reads = self.reads.extract_if(.., |_, read| read.give_up_at <= now).map(|(ticket, _)| ticket);
        let hand_overs = self.hand_overs.extract_if(.., |_, at| *at <= now).map(|(ticket, _)| ticket);
        self.answers.extend(reads.chain(hand_overs).map(|ticket| (ticket, Err(Unanswered::NotDone))));
    }
}
