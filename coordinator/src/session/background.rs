//! Compacting and refreshing in the background. It takes no lock while it works, and commits at a moment when no user
//! holds one that it needs, or else queues briefly. If a user has changed what it read, it is the one to give up.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use staddle_catalog::{Error, Kind, ObjectId, Result, error};
use staddle_planner::{Lock, Step, bind_compaction, bind_upkeep};
use staddle_storage::compaction;
use staddle_storage::compaction::Effort;
use staddle_storage::deletion::Deletions;
use staddle_storage::manifest::{FileRef, Manifest};
use uuid::Uuid;

use super::{Session, Settings};
use crate::Coordinator;
use crate::activity::Peer;
use crate::locks::Holder;
use crate::login::Credential;
use crate::metadata::now_micros;

/// Each `REPEATABLE READ` transaction that may write shares this lock, since files that were moved under its snapshot
/// would fail its deletes. No object has the id.
pub(super) const SNAPSHOTS: ObjectId = 1 << 31;
const LULL_WAIT: Duration = Duration::from_secs(2);
const TURN_WAIT: Duration = Duration::from_millis(500);
const SETTLING_SECONDS: u64 = 1;
const LULL_POLL: Duration = Duration::from_millis(3);
/// Of a table's jobs in one commit, so that others get their turn.
const JOB_TIME: Duration = Duration::from_secs(2);

fn is_settled(file: &FileRef) -> bool {
    let written = file.id.get_timestamp().map_or(0, |time| time.to_unix().0);
    written + SETTLING_SECONDS < (now_micros() / 1_000_000) as u64
}

fn takes_at_once(holder: &mut Holder, locks: &[(ObjectId, Lock)]) -> bool {
    locks.iter().all(|(id, lock)| matches!(holder.acquire(*id, *lock).now_or_never(), Some(Ok(_))))
}

fn yielded() -> Error {
    error!(SerializationFailure, "upkeep gave way to a user")
}

impl Session {
    pub(crate) fn in_background(
        coordinator: Arc<Coordinator>,
        role: ObjectId,
        database: ObjectId,
        settings: Settings,
    ) -> Self {
        let mut session = Self::admitted(coordinator, Credential::of(role), database, settings, Peer::INTERNAL);
        session.is_background = true;
        session
    }

    /// Returns whether there may be more to do. It has given way `yields` times in a row.
    pub(crate) async fn look_after(&mut self, table: ObjectId, yields: usize) -> Result<bool> {
        let refreshed = self.refresh(table).await;
        self.end_with(refreshed).await?;
        let compacted = self.compact(table, yields).await;
        self.end_with(compacted).await
    }

    async fn refresh(&mut self, view: ObjectId) -> Result<()> {
        let catalog = self.snapshot()?;
        let Some(object) = catalog.get(view).filter(|it| it.kind() == Kind::MaterializedView) else { return Ok(()) };
        let program = bind_upkeep(object, &self.environment(&catalog)?).await?;
        if !program.steps.is_empty() {
            self.transaction().expect(view, |data, it| (it.writes, it.edits) = (Some(data.writes), Some(data.edits)));
            self.run(program).await?;
            self.store_writes().await?;
            self.wait_for_lull(&[(view, Lock::Exclusive)]).await?;
            self.coordinator.metrics.refreshes.inc();
        }
        Ok(())
    }

    async fn compact(&mut self, id: ObjectId, yields: usize) -> Result<bool> {
        let (catalog, started) = (self.snapshot()?, Instant::now());
        let Some((object, table)) = catalog.get(id).and_then(|it| Some((it, it.as_table()?))) else { return Ok(false) };
        let before = self.coordinator.manifests.read(&table.data.manifests).await?;
        let mut files = Vec::new();
        // On a busy table the newest files have the rows that keep changing, and one job may never get through.
        let settled = (yields > 0).then(|| before.retaining(|it| is_settled(&it.file)));
        let mut jobs =
            compaction::jobs(settled.as_ref().unwrap_or(&before), &table.stored().cluster_by, Effort::Background);
        if yields > 0 && !jobs.is_empty() {
            jobs = vec![jobs.swap_remove(yields % jobs.len())];
        }
        for job in jobs {
            if started.elapsed() < JOB_TIME || files.is_empty() {
                files.extend(job.files.iter().map(|it| it.file.clone()));
                let write = bind_compaction(object, &before, job, &self.environment(&catalog)?)?;
                self.run_steps(&[Step::Write(Box::new(write))], false).await?;
            }
        }
        if files.is_empty() {
            return Ok(yields > 0);
        }
        self.store_writes().await?;
        let has_users = object.kind() == Kind::Table && !object.is_journal();
        let locks = &[(id, Lock::Edit), (SNAPSHOTS, Lock::Exclusive)][..1 + usize::from(has_users)];
        if yields == 0 {
            self.wait_for_lull(locks).await?;
        } else {
            self.take_turn(locks).await?;
        }

        // Deletes from the table's other files do not matter.
        let latest = self.coordinator.metadata.latest();
        let data = &latest.get(id).and_then(|it| it.as_table()).ok_or_else(yielded)?.data;
        let now = self.coordinator.manifests.read(&data.manifests).await?;
        let present: HashSet<Uuid> = now.partitions.iter().map(|it| it.file.id).collect();
        let deleted = |manifest: &Manifest, file: &FileRef| manifest.deletions.get(&file.id).map(Deletions::identity);
        let is_same = |file: &FileRef| match data.manifests.starts_with(&table.data.manifests)
            || data.edits == table.data.edits
        {
            true => before.live_rows(file) == now.live_rows(file),
            false => deleted(&before, file) == deleted(&now, file),
        };
        if !files.iter().all(|file| present.contains(&file.id) && is_same(file)) {
            return Err(yielded());
        }
        self.transaction().expect(id, |_, it| it.edits = Some(data.edits));
        self.coordinator.metrics.files_compacted.inc_by(files.len() as u64);
        Ok(true)
    }

    /// For writers that leave no lull. It queues for the first lock, briefly, and then keeps it for one commit.
    async fn take_turn(&mut self, locks: &[(ObjectId, Lock)]) -> Result<()> {
        let holder = &mut self.transaction().locks;
        tokio::time::timeout(TURN_WAIT, holder.acquire(locks[0].0, locks[0].1))
            .await
            .map_err(|_| yielded())?
            .map_err(|_| yielded())?;
        takes_at_once(holder, &locks[1..]).then_some(()).ok_or_else(yielded)
    }

    /// Takes all the locks at once. It never queues, since users would then queue behind it.
    async fn wait_for_lull(&mut self, locks: &[(ObjectId, Lock)]) -> Result<()> {
        let (started, holder) = (Instant::now(), &mut self.transaction().locks);
        while started.elapsed() < LULL_WAIT {
            if takes_at_once(holder, locks) {
                return Ok(());
            }
            holder.keep_first(0);
            tokio::time::sleep(LULL_POLL).await;
        }
        Err(yielded())
    }
}
