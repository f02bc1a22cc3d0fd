//! A replicated, ordered log for any state machine. It never knows what a table is.
//!
//! A command may be proposed on any member. It goes to the leader, is synced by a majority, and is
//! answered once the member it came from has applied it. So an answered command survives the loss of
//! any minority.
//!
//! Suppose B proposes a command, and the leader A commits it and dies before telling B. B cannot know
//! whether it arrived, and sends it again to the new leader. The log now holds it twice, under one
//! stamp; every member applies the first and passes over the second (`sessions`).
//!
//! Changes of membership are stamped entries too. A newcomer starts as a learner, which no majority
//! counts, and the leader gives it a vote once it has caught up (`membership`).
//!
//! `replica` decides everything, and has no clock, thread or I/O. `node` runs it on a thread over a
//! redb file; `simulation` runs the same code under seeded faults.
//!
//! Left out: the network, and authentication with it. An envelope's checksum catches damage, not
//! forgery. A snapshot travels as one envelope, so the transport must take large ones.

mod disk;
mod envelope;
mod membership;
mod node;
mod replica;
mod requests;
mod sessions;
#[cfg(test)]
mod simulation;
mod store;

use std::collections::BTreeMap;

pub use node::Node;

/// What the log drives. Applying must be deterministic: no clocks, no randomness, no I/O.
pub trait StateMachine: Send + 'static {
    type Output: Send + 'static;

    /// An `Err` means the command could not be understood, and stops the node: skipping it would
    /// silently lose a write. A command that is merely refused says so in its `Output`.
    fn apply(&mut self, command: &[u8]) -> Result<Self::Output, Failure>;
    fn snapshot(&self) -> Result<Vec<u8>, Failure>;
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Failure>;
}

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Random, non-zero and below 2^31. It is made with the log and kept in it.
pub type MemberId = u64;

const MEMBER_IDS: std::ops::Range<MemberId> = 1..1 << 31;

/// The group as one member sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub id: MemberId,
    pub leader: Option<MemberId>,
    /// The addresses of voters and learners.
    pub members: BTreeMap<MemberId, String>,
    pub has_stopped: bool,
}

/// Carries envelopes to [`Node::receive`] on other members.
pub trait Transport: Send + 'static {
    /// Never blocks. May lose, repeat and reorder.
    fn send(&self, address: &str, envelope: Vec<u8>);
}

/// How a new log starts. An existing one ignores it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// As a group of one, from the machine's present state.
    Found,
    /// Empty, waiting to be added.
    Join,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unanswered {
    /// It has not happened, and never will.
    NotDone,
    /// It may have happened, or may yet.
    Unknown,
}
