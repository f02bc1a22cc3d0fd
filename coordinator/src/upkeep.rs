//! Background work that keeps tables quick to plan and to commit to.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use staddle_catalog::{Change, ManifestRef, ObjectId, Result};
use staddle_storage::manifest::due_for_merging;

use crate::Coordinator;

/// The tables whose manifests are being merged.
#[derive(Default)]
pub struct Upkeep(Mutex<HashSet<ObjectId>>);

impl Coordinator {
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
