//! Background work that keeps the catalog small, and tables quick to plan and to commit to.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use staddle_catalog::{Change, Kind, ManifestRef, ObjectId, ROOT, Result, TEMPORARY_PREFIX};
use staddle_consensus::MemberId;
use staddle_storage::manifest::due_for_merging;

use crate::Coordinator;

/// The tables whose manifests are being merged.
#[derive(Default)]
pub struct Upkeep(Mutex<HashSet<ObjectId>>);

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
        let Some(old) = self.manifests_to_merge(table).filter(|_| self.upkeep.0.lock().insert(table)) else { return };
        let coordinator = Arc::clone(self);
        tokio::spawn(async move {
            // The table is as good without it, and the next append tries again.
            if let Err(error) = coordinator.merge_manifests(table, old).await {
                tracing::debug!(table, %error, "manifests were not merged");
            }
            coordinator.upkeep.0.lock().remove(&table);
        });
    }

    async fn merge_manifests(&self, table: ObjectId, old: Vec<ManifestRef>) -> Result<()> {
        let merged = self
            .manifests
            .write(table, Arc::unwrap_or_clone(self.manifests.read(&old).await?), ManifestRef::stamp_of(&old))
            .await?;
        self.metadata.commit(vec![Change::MergeManifests { table, old, merged }]).await
    }
}
