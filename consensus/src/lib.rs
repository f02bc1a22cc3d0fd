//! A durable, ordered log for any state machine. It never knows what a table is.
//!
//! A command is proposed to raft-rs, synced to disk, committed, applied, and only then answered.
//! So an answered command survives a crash, and a command that was never answered is either wholly
//! applied after the restart or wholly absent.
//!
//! Suppose commands 1 to 5,000 are applied and the process is killed. The log holds a snapshot taken
//! at 4,096 and the entries after it. On opening, the machine is restored from the snapshot and
//! replays the rest before [`Node::open`] returns.
//!
//! Left out: a transport. The group has one member, which is always the leader, so its applied state
//! is never stale.

mod log;
mod node;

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

/// The node stopped before answering. The command may or may not be in the log.
#[derive(Debug)]
pub struct OutcomeUnknown;
