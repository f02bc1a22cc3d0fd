//! Background work that keeps the catalog small, and tables quick to plan, to read and to commit to.

mod clustering;
mod collector;
mod tables;

pub use self::clustering::Votes;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use staddle_catalog::{
    Author, Change, History, Kind, ManifestRef, Object, ObjectId, ROOT, Result, TEMPORARY_PREFIX, format,
};
use staddle_consensus::MemberId;
use staddle_storage::manifest::due_for_merging;
use uuid::Uuid;

use crate::Coordinator;
use crate::pins::Pin;

const ARCHIVE_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Upkeep {
    /// The tables whose manifests are being merged.
    merging: Mutex<HashSet<ObjectId>>,
    pub votes: Votes,
    /// Held for a pass of the collector.
    collecting: tokio::sync::Mutex<()>,
}

/// How the names of a coordinator's temporary schemas start.
pub fn temporary_prefix(coordinator: MemberId) -> String {
    format!("{TEMPORARY_PREFIX}{coordinator}_")
}

impl Coordinator {
    /// Before the first session: drops the temporary schemas of its last run, and of coordinators that have gone.
    pub(crate) async fn drop_abandoned_schemas(&self) -> Result<()> {
        let (catalog, status) = (self.metadata.latest(), self.metadata.status());
        let is_live =
            |name: &str| status.members.keys().any(|id| *id != status.id && name.starts_with(&temporary_prefix(*id)));
        let schemas =
            catalog.children(ROOT, Kind::Database).flat_map(|database| catalog.children(database.id, Kind::Schema));
        let ids: Vec<_> = schemas
            .filter(|schema| schema.is_temporary_schema() && !is_live(&schema.name))
            .map(|schema| schema.id)
            .collect();
        if ids.is_empty() { Ok(()) } else { self.metadata.commit(vec![Change::Drop { ids, cascade: true }]).await }
    }

    fn manifests_to_merge(&self, table: ObjectId) -> Option<Vec<ManifestRef>> {
        due_for_merging(&self.metadata.latest().get(table)?.as_table()?.data.manifests).map(<[_]>::to_vec)
    }

    pub(crate) fn after_append(self: &Arc<Self>, table: ObjectId) {
        let pin = self.metadata.pin();
        let Some(old) = self.manifests_to_merge(table).filter(|_| self.upkeep.merging.lock().insert(table)) else {
            return;
        };
        let coordinator = Arc::clone(self);
        tokio::spawn(async move {
            // The table is as good without it, and the next append tries again.
            if let Err(error) = coordinator.merge_manifests(&pin, table, old).await {
                tracing::debug!(table, %error, "manifests were not merged");
            }
            coordinator.upkeep.merging.lock().remove(&table);
        });
    }

    async fn merge_manifests(&self, pin: &Pin, table: ObjectId, old: Vec<ManifestRef>) -> Result<()> {
        let Some(folder) = self.metadata.latest().get(table).map(|object| object.folder()) else { return Ok(()) };
        let whole = Arc::unwrap_or_clone(self.manifests.read(&old).await?);
        let merged = self.manifests.write(&folder, whole, ManifestRef::stamp_of(&old)).await?;
        self.metadata
            .commit_from(Some(pin), vec![Change::MergeManifests { table, old, merged }], Author::default())
            .await
    }

    /// The leader moves tables' older history to the bucket.
    pub(crate) async fn keep_archiving(&self) -> Infallible {
        let mut seen = 0;
        loop {
            tokio::time::sleep(ARCHIVE_INTERVAL).await;
            let catalog = self.metadata.latest();
            if !self.metadata.is_leader() || std::mem::replace(&mut seen, catalog.version()) == catalog.version() {
                continue;
            }
            for table in catalog.objects().filter(|it| catalog.history(it.id).is_some_and(History::is_long)) {
                if let Err(error) = self.archive(table).await {
                    tracing::debug!(table = table.name, %error, "history was not archived");
                }
            }
        }
    }

    async fn archive(&self, table: &Object) -> Result<()> {
        loop {
            let (pin, path) = (self.metadata.pin(), format!("{}/{}.history", table.folder(), Uuid::now_v7().simple()));
            let due = self.metadata.latest().history(table.id).and_then(|history| history.due_for_archiving(path));
            let Some((entries, segment)) = due else { return Ok(()) };
            self.bucket.put(&segment.path, format::encode(&entries)?).await?;
            self.metadata
                .commit_from(Some(&pin), vec![Change::Archive { table: table.id, segment }], Author::default())
                .await?;
        }
    }
}
