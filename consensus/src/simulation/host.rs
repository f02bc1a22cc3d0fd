//! A simulated computer: a disk that outlives crashes, and a replica that does not.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use rand::RngExt;
use rand::rngs::SmallRng;
use serde::{Deserialize, Serialize};
use staddle_catalog::{Catalog, format};

use super::history::{Entry, History};
use super::transactions;
use crate::disk::{Disk, Saved, Write};
use crate::replica::{Effect, Replica, Settings};
use crate::requests::{Answer, Request, Ticket};
use crate::{Failure, MEMBER_IDS, MemberId, Origin, StateMachine, Unanswered};

const POWER_CUT: &str = "power cut";

#[derive(Serialize, Deserialize)]
struct State {
    entries: Vec<Entry>,
    catalog: Catalog,
}

/// A catalog, and a list of the commands that it was given, each of which has a number of its own.
#[derive(Clone)]
pub struct Journal(Arc<Mutex<State>>);

impl Default for Journal {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { entries: Vec::new(), catalog: transactions::first_catalog() })))
    }
}

impl StateMachine for Journal {
    /// The command's position in the list.
    type Output = usize;

    fn apply(&mut self, command: &[u8]) -> Result<usize, Failure> {
        let (mut state, (number, command)) = (self.0.lock().unwrap(), format::decode(command, "a command")?);
        let is_committed = state.catalog.execute(&command).is_ok();
        state.entries.push(Entry { number, is_committed });
        Ok(state.entries.len() - 1)
    }

    fn snapshot(&self) -> Result<Vec<u8>, Failure> {
        Ok(format::encode(&*self.0.lock().unwrap())?)
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Failure> {
        *self.0.lock().unwrap() = format::decode(snapshot, "a snapshot")?;
        Ok(())
    }
}

#[derive(Default)]
pub struct Platter {
    saved: Option<Saved>,
    /// Power fails during the next write, which lands or not.
    failing: Option<bool>,
}

impl Disk for Rc<RefCell<Platter>> {
    fn load(&self) -> Result<Option<Saved>, Failure> {
        Ok(self.borrow().saved.clone())
    }

    fn save(&mut self, write: Write) -> Result<(), Failure> {
        let mut platter = self.borrow_mut();
        if platter.failing != Some(false) {
            let saved = platter.saved.get_or_insert_default();
            saved.hard_state = write.hard_state.clone();
            if let Some(snapshot) = write.snapshot {
                saved.snapshot = snapshot.clone();
                saved.entries.retain(|entry| entry.index > snapshot.get_metadata().index);
            }
            saved.entries.retain(|entry| write.truncate_from.is_none_or(|index| entry.index < index));
            saved.entries.extend_from_slice(write.entries);
        }
        if platter.failing.is_some() { Err(POWER_CUT.into()) } else { Ok(()) }
    }
}

#[derive(PartialEq)]
pub enum Call {
    Write(u64),
    Read { owed: usize },
    Operation,
    HandOver,
}

pub struct Host {
    pub id: MemberId,
    pub address: String,
    pub replica: Option<Replica<Journal, Rc<RefCell<Platter>>>>,
    pub calls: BTreeMap<Ticket, Call>,
    pub is_leader: bool,
    pub has_done_operation: bool,
    /// The highest command acknowledged here.
    pub last_write: u64,
    /// Its clock stands still until this step.
    pub drought_until: u64,
    is_alone: bool,
    origin: Origin,
    platter: Rc<RefCell<Platter>>,
    journal: Journal,
}

impl Host {
    pub fn new(address: String, origin: Origin, random: &mut SmallRng) -> Self {
        Self {
            id: random.random_range(MEMBER_IDS),
            address,
            replica: None,
            calls: BTreeMap::new(),
            is_leader: false,
            has_done_operation: false,
            last_write: 0,
            drought_until: 0,
            is_alone: false,
            origin,
            platter: Rc::default(),
            journal: Journal::default(),
        }
    }

    pub fn start(&mut self, max_sessions: usize, random: &mut SmallRng) {
        let settings = Settings {
            id: self.id,
            address: self.address.clone(),
            origin: self.origin,
            life: random.random(),
            entries_between_snapshots: random.random_range(2..40),
            max_append_bytes: random.random_range(0..400),
            max_sessions,
        };
        self.journal = Journal::default();
        self.set_failing(None);
        self.replica = Some(Replica::open(settings, Rc::clone(&self.platter), self.journal.clone()).unwrap());
    }

    pub fn set_failing(&mut self, lands: Option<bool>) {
        self.platter.borrow_mut().failing = lands;
    }

    pub fn crash(&mut self) {
        (self.replica, self.is_leader, self.is_alone) = (None, false, false);
        self.calls.clear();
    }

    pub fn call(&mut self, request: Request, call: Call) {
        if let Some(replica) = &mut self.replica {
            self.calls.insert(replica.submit(request), call);
        }
    }

    pub fn read(&mut self, history: &mut History) {
        if self.is_alone {
            self.look(history.acknowledged, history);
        } else {
            self.call(Request::CatchUp, Call::Read { owed: history.acknowledged });
        }
    }

    fn look(&self, owed: usize, history: &mut History) {
        let State { entries, catalog } = &*self.journal.0.lock().unwrap();
        history.read(entries.len(), owed);
        transactions::check(catalog, entries.iter().filter(|entry| entry.is_committed).map(|entry| entry.number));
    }

    /// From whatever this member has applied.
    pub fn write(&mut self, number: u64, random: &mut SmallRng) {
        let command = transactions::transaction(number, &self.journal.0.lock().unwrap().catalog, random);
        self.call(Request::Command(format::encode(&(number, command)).unwrap()), Call::Write(number));
    }

    pub fn applied(&self) -> usize {
        self.journal.0.lock().unwrap().entries.len()
    }

    /// Returns the envelopes sent, with their addresses.
    pub fn settle(&mut self, history: &mut History) -> Vec<(String, Vec<u8>)> {
        let Some(mut replica) = self.replica.take() else { return Vec::new() };
        let mut sent = Vec::new();
        let outcome = replica.settle(&mut |effect| match effect {
            Effect::Send(address, envelope) => sent.push((address.to_owned(), envelope)),
            Effect::Answer(ticket, answer) => self.hear(ticket, answer, history),
            Effect::Status { status, is_alone } => {
                (self.is_leader, self.is_alone) = (status.leader == Some(self.id), is_alone);
            }
        });
        history.observe(&self.journal.0.lock().unwrap().entries);
        if let Err(error) = outcome {
            assert_eq!(error.to_string(), POWER_CUT);
            replica.stop().into_iter().for_each(|(ticket, answer)| self.hear(ticket, answer, history));
            self.crash();
        } else {
            self.replica = Some(replica);
        }
        sent
    }

    fn hear(&mut self, ticket: Ticket, answer: Answer<usize>, history: &mut History) {
        history.observe(&self.journal.0.lock().unwrap().entries);
        match (self.calls.remove(&ticket), answer) {
            (Some(Call::Write(command)), Ok(position)) => {
                history.acknowledge(command, position.unwrap());
                self.last_write = self.last_write.max(command);
            }
            (Some(Call::Write(command)), Err(Unanswered::NotDone)) => history.refuse(command),
            (Some(Call::Read { owed }), Ok(_)) => self.look(owed, history),
            (Some(Call::Operation), Ok(_)) => self.has_done_operation = true,
            _ => {}
        }
    }
}
