//! Takes and installs snapshots. One holds the membership, the sessions, then the machine's own bytes.

use raft::SnapshotStatus;
use raft::prelude::{HardState, Snapshot};

use super::{Replica, Settings};
use crate::disk::{Disk, Saved, Write};
use crate::membership::Membership;
use crate::sessions::Sessions;
use crate::store::Store;
use crate::{Failure, Origin, StateMachine};

const BYTES_BETWEEN_SNAPSHOTS: usize = 64 << 20;
const SNAPSHOT_DELIVERY_TICKS: u64 = 20;

/// Writes a new log. A founder's starts after a snapshot, so that every newcomer is sent one.
pub fn begin(settings: &Settings, disk: &mut impl Disk, machine: &impl StateMachine) -> Result<Saved, Failure> {
    let mut saved = Saved::default();
    if settings.origin == Origin::Found {
        let membership = Membership::of_one(settings.id, &settings.address);
        saved.snapshot = take(1, 1, &membership, &Sessions::default(), machine)?;
        saved.hard_state = HardState { term: 1, commit: 1, ..HardState::default() };
    }
    save(disk, &saved.hard_state, &saved.snapshot)?;
    Ok(saved)
}

pub fn restore(snapshot: &Snapshot, machine: &mut impl StateMachine) -> Result<(Membership, Sessions), Failure> {
    let mut rest = &snapshot.data[..];
    let ours = rmp_serde::from_read(&mut rest)?;
    machine.restore(rest)?;
    Ok(ours)
}

fn take(
    index: u64,
    term: u64,
    membership: &Membership,
    sessions: &Sessions,
    machine: &impl StateMachine,
) -> Result<Snapshot, Failure> {
    let mut data = rmp_serde::to_vec(&(membership, sessions))?;
    data.append(&mut machine.snapshot()?);
    let mut snapshot = Snapshot { data: data.into(), ..Snapshot::default() };
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (index, term);
    metadata.set_conf_state(membership.conf_state());
    Ok(snapshot)
}

fn save(disk: &mut impl Disk, hard_state: &HardState, snapshot: &Snapshot) -> Result<(), Failure> {
    disk.save(Write { hard_state, snapshot: Some(snapshot), truncate_from: None, entries: &[] })
}

impl<M: StateMachine, D: Disk> Replica<M, D> {
    pub(super) fn snapshot_if_due(&mut self) -> Result<(), Failure> {
        let log = &self.raft.raft.raft_log;
        let last = log.store.snapshot.get_metadata();
        // A newcomer refuses a snapshot that does not list it.
        let has_new_members = *last.get_conf_state() != self.membership.conf_state();
        let is_large = self.bytes_since_snapshot >= BYTES_BETWEEN_SNAPSHOTS;
        if !has_new_members && !is_large && log.applied < last.index + self.settings.entries_between_snapshots {
            return Ok(());
        }
        let snapshot = take(log.applied, log.term(log.applied)?, &self.membership, &self.sessions, &self.machine)?;
        save(&mut self.disk, &self.raft.raft.hard_state(), &snapshot)?;
        let spare = if is_large { 0 } else { self.settings.entries_between_snapshots as usize / 4 };
        self.raft.mut_store().compact(snapshot, spare);
        self.bytes_since_snapshot = 0;
        Ok(())
    }

    pub(super) fn install(&mut self, snapshot: &Snapshot) -> Result<(), Failure> {
        (self.membership, self.sessions) = restore(snapshot, &mut self.machine)?;
        *self.raft.mut_store() = Store::new(Saved { snapshot: snapshot.clone(), ..Saved::default() });
        self.bytes_since_snapshot = 0;
        // The outputs of commands that we skipped past are gone.
        self.requests.abandon(|proposal| proposal.stamp.is_some_and(|stamp| !self.sessions.is_fresh(&stamp)));
        Ok(())
    }

    /// raft-rs sends nothing after a snapshot until told its fate. If it was lost, the next probe finds out.
    pub(super) fn follow_up_snapshots(&mut self) {
        for (id, _) in self.snapshots_sent_at.extract_if(.., |_, at| *at + SNAPSHOT_DELIVERY_TICKS <= self.now) {
            self.raft.report_snapshot(id, SnapshotStatus::Finish);
        }
    }
}
