//! The copy of the log that raft-rs reads: in memory, and kept short by snapshots.

use raft::prelude::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

use crate::disk::Saved;

pub struct Store {
    /// As last synced.
    pub hard_state: HardState,
    pub snapshot: Snapshot,
    /// The index and term just before `entries`.
    base: (u64, u64),
    entries: Vec<Entry>,
}

impl Store {
    pub fn new(Saved { hard_state, snapshot, entries }: Saved) -> Self {
        let base = (snapshot.get_metadata().index, snapshot.get_metadata().term);
        Self { hard_state, snapshot, base, entries }
    }

    /// New entries replace any at or after their index.
    pub fn append(&mut self, entries: &[Entry]) {
        if let Some(first) = entries.first() {
            self.entries.truncate(self.position(first.index));
            self.entries.extend_from_slice(entries);
        }
    }

    /// Keeps the last `spare` entries that the snapshot covers, so that a follower just behind needs no snapshot.
    pub fn compact(&mut self, snapshot: Snapshot, spare: usize) {
        let surplus = self.position(snapshot.get_metadata().index + 1).saturating_sub(spare);
        if let Some(last) = self.entries.drain(..surplus).next_back() {
            self.base = (last.index, last.term);
        }
        self.snapshot = snapshot;
    }

    fn position(&self, index: u64) -> usize {
        (index - self.base.0 - 1) as usize
    }
}

impl Storage for Store {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), self.snapshot.get_metadata().get_conf_state().clone()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.entries[self.position(low)..self.position(high)].to_vec();
        raft::util::limit_size(&mut entries, max_bytes.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index < self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        if index == self.base.0 {
            return Ok(self.base.1);
        }
        Ok(self.entries.get(self.position(index)).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Ok(self.snapshot.clone())
    }
}
