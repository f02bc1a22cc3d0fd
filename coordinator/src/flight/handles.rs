//! What a session keeps between calls: prepared statements, and tickets not yet used.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use staddle_catalog::{Error, Result, SqlType, bail, error};
use staddle_planner::Parameter;
use staddle_planner::parse::Statement;

const MAX_PREPARED: usize = 1000;
const MAX_TICKETS: usize = 256;
/// Of the rows behind all of a session's tickets.
pub const MAX_HELD_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Handles {
    prepared: HashMap<Bytes, Bound>,
    /// The oldest first.
    tickets: VecDeque<(Bytes, Pending)>,
}

/// A statement, with the parameters it was last given.
#[derive(Clone)]
pub struct Bound {
    pub text: Arc<str>,
    pub statement: Arc<Statement>,
    pub parameter_types: Vec<SqlType>,
    pub parameters: Vec<Parameter>,
}

pub enum Pending {
    Query(Bound),
    /// The result of a statement that has already run.
    Rows {
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        bytes: usize,
    },
}

pub fn new_handle() -> Bytes {
    Bytes::copy_from_slice(&rand::random::<[u8; 16]>())
}

fn no_statement() -> Error {
    error!(InvalidSqlStatementName, "prepared statement does not exist")
}

impl Handles {
    pub fn keep_prepared(&mut self, bound: Bound) -> Result<Bytes> {
        if self.prepared.len() >= MAX_PREPARED {
            bail!(ProgramLimitExceeded, "a session can have at most {MAX_PREPARED} prepared statements");
        }
        let handle = new_handle();
        self.prepared.insert(handle.clone(), bound);
        Ok(handle)
    }

    pub fn prepared(&self, handle: &Bytes) -> Result<Bound> {
        self.prepared.get(handle).cloned().ok_or_else(no_statement)
    }

    pub fn bind(&mut self, handle: &Bytes, parameters: Vec<Parameter>) -> Result<()> {
        self.prepared.get_mut(handle).ok_or_else(no_statement)?.parameters = parameters;
        Ok(())
    }

    pub fn close_prepared(&mut self, handle: &Bytes) {
        self.prepared.remove(handle);
    }

    /// Clients never say that they have no use for a ticket, so the oldest make room.
    pub fn issue(&mut self, pending: Pending) -> Bytes {
        let handle = new_handle();
        self.tickets.push_back((handle.clone(), pending));
        while self.tickets.len() > MAX_TICKETS || self.held_bytes() > MAX_HELD_BYTES {
            self.tickets.pop_front();
        }
        handle
    }

    fn held_bytes(&self) -> usize {
        self.tickets.iter().map(|(_, pending)| if let Pending::Rows { bytes, .. } = pending { *bytes } else { 0 }).sum()
    }

    pub fn redeem(&mut self, handle: &Bytes) -> Result<Pending> {
        let position = self.tickets.iter().position(|(known, _)| known == handle);
        let ticket = position.and_then(|position| self.tickets.remove(position));
        ticket.map(|(_, pending)| pending).ok_or_else(|| {
            error!(UndefinedObject, "ticket does not exist")
                .detail("A ticket can be used once, by the session that asked for it.")
        })
    }
}
