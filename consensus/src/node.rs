//! The thread that drives raft-rs.

use std::collections::HashMap;
use std::path::Path;

use raft::prelude::{ConfState, Entry, Snapshot};
use raft::storage::MemStorage;
use raft::{Config, RawNode};
use tokio::sync::{mpsc, oneshot};

use crate::log::Log;
use crate::{Failure, OutcomeUnknown, StateMachine};

const MEMBER_ID: u64 = 1;
const MAX_QUEUED_PROPOSALS: usize = 1024;
const ENTRIES_BETWEEN_SNAPSHOTS: u64 = 4096;

struct Proposal<Output> {
    command: Vec<u8>,
    reply: oneshot::Sender<Output>,
}

/// A handle to the log. Its thread ends when the handle is dropped.
pub struct Node<M: StateMachine> {
    proposals: mpsc::Sender<Proposal<M::Output>>,
}

impl<M: StateMachine> Node<M> {
    /// Opens or creates the log at `path` and brings `machine` up to date with it.
    pub fn open(path: &Path, machine: M) -> Result<Self, Failure> {
        let driver = Driver::open(path, machine)?;
        let (proposals, queue) = mpsc::channel(MAX_QUEUED_PROPOSALS);
        std::thread::Builder::new().name("raft".into()).spawn(move || {
            if let Err(error) = driver.run(queue) {
                tracing::error!(%error, "the log has stopped; no further write is accepted until a restart");
            }
        })?;
        Ok(Self { proposals })
    }

    /// Answers once the command is durable and applied.
    pub async fn propose(&self, command: Vec<u8>) -> Result<M::Output, OutcomeUnknown> {
        let (reply, answer) = oneshot::channel();
        self.proposals.send(Proposal { command, reply }).await.map_err(|_| OutcomeUnknown)?;
        answer.await.map_err(|_| OutcomeUnknown)
    }
}

struct Driver<M: StateMachine> {
    /// Reads from a copy of the log in memory, which snapshots keep short.
    raft: RawNode<MemStorage>,
    log: Log,
    machine: M,
    waiting: HashMap<u64, oneshot::Sender<M::Output>>,
    snapshot_index: u64,
}

impl<M: StateMachine> Driver<M> {
    fn open(path: &Path, mut machine: M) -> Result<Self, Failure> {
        let log = Log::open(path)?;
        let recovered = log.recover()?;
        let storage = MemStorage::new_with_conf_state(members());
        let mut snapshot_index = 0;
        if let Some(snapshot) = recovered.snapshot {
            machine.restore(&snapshot.data)?;
            snapshot_index = snapshot.get_metadata().index;
            storage.wl().apply_snapshot(snapshot)?;
        }
        storage.wl().append(&recovered.entries)?;
        if let Some(mut hard_state) = recovered.hard_state {
            // The commit index is not synced on its own, so the snapshot can be ahead of it.
            hard_state.commit = hard_state.commit.max(snapshot_index);
            storage.wl().set_hardstate(hard_state);
        }
        let config =
            Config { id: MEMBER_ID, applied: snapshot_index, pre_vote: true, check_quorum: true, ..Config::default() };
        let raft = RawNode::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!()))?;
        let mut driver = Self { raft, log, machine, waiting: HashMap::new(), snapshot_index };
        driver.raft.campaign()?;
        driver.advance()?;
        Ok(driver)
    }

    fn run(mut self, mut queue: mpsc::Receiver<Proposal<M::Output>>) -> Result<(), Failure> {
        let mut proposals = Vec::new();
        // Whatever queued up during one sync shares the next.
        while queue.blocking_recv_many(&mut proposals, MAX_QUEUED_PROPOSALS) > 0 {
            for proposal in proposals.drain(..) {
                self.raft.propose(Vec::new(), proposal.command)?;
                self.waiting.insert(self.raft.raft.raft_log.last_index(), proposal.reply);
            }
            self.advance()?;
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<(), Failure> {
        while self.raft.has_ready() {
            let mut ready = self.raft.ready();
            self.apply(ready.take_committed_entries())?;
            if ready.must_sync() {
                self.log.append(ready.entries(), ready.hs())?;
            }
            self.raft.store().wl().append(ready.entries())?;
            if let Some(hard_state) = ready.hs() {
                self.raft.store().wl().set_hardstate(hard_state.clone());
            }
            let mut committed = self.raft.advance(ready);
            self.apply(committed.take_committed_entries())?;
            self.raft.advance_apply();
        }
        self.snapshot_if_due()
    }

    fn apply(&mut self, entries: Vec<Entry>) -> Result<(), Failure> {
        // A new leader's first entry is empty.
        for entry in entries.iter().filter(|entry| !entry.data.is_empty()) {
            let output = self.machine.apply(&entry.data)?;
            if let Some(reply) = self.waiting.remove(&entry.index) {
                // The proposer may have stopped listening; the command stands.
                let _ = reply.send(output);
            }
        }
        Ok(())
    }

    fn snapshot_if_due(&mut self) -> Result<(), Failure> {
        let applied = self.raft.raft.raft_log.applied;
        if applied < self.snapshot_index + ENTRIES_BETWEEN_SNAPSHOTS {
            return Ok(());
        }
        let mut snapshot = Snapshot { data: self.machine.snapshot()?.into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        metadata.index = applied;
        metadata.term = self.raft.raft.raft_log.term(applied)?;
        metadata.set_conf_state(members());
        self.log.compact(&snapshot)?;
        self.raft.store().wl().compact(applied)?;
        self.snapshot_index = applied;
        Ok(())
    }
}

fn members() -> ConfState {
    ConfState::from((vec![MEMBER_ID], vec![]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Remembers every command, in order.
    #[derive(Default)]
    struct Journal(Vec<u8>);

    impl StateMachine for Journal {
        type Output = ();

        fn apply(&mut self, command: &[u8]) -> Result<(), Failure> {
            self.0.extend(command);
            Ok(())
        }

        fn snapshot(&self) -> Result<Vec<u8>, Failure> {
            Ok(self.0.clone())
        }

        fn restore(&mut self, snapshot: &[u8]) -> Result<(), Failure> {
            self.0 = snapshot.to_vec();
            Ok(())
        }
    }

    #[test]
    fn every_command_is_applied_once_across_restarts_and_snapshots() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut expected = Vec::new();
        for commands in [3, ENTRIES_BETWEEN_SNAPSHOTS, 0, 10, ENTRIES_BETWEEN_SNAPSHOTS, 1] {
            let mut driver = Driver::open(&path, Journal::default()).unwrap();
            assert_eq!(driver.machine.0, expected);
            for _ in 0..commands {
                let command = (expected.len() % 251) as u8;
                driver.raft.propose(Vec::new(), vec![command]).unwrap();
                expected.push(command);
            }
            driver.advance().unwrap();
            assert_eq!(driver.machine.0, expected);
        }
        assert!(Log::open(&path).unwrap().recover().unwrap().entries.len() < 10);
    }
}
