//! From a transaction's writes to one entry in the log.
//!
//! Until then each write is a manifest in memory, and a small file is inside its manifest. At commit a
//! worker stores a table's small files as one, and its manifests are stored as one.
//!
//! Keys were checked when each statement ran, but only against the rows committed by then. So a commit
//! to a table with keys takes a turn, checks its rows against the files that have landed since, and
//! tells the catalog how many writes it has seen.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use staddle_catalog::{
    Append, Author, Catalog, Change, Error, Expectation, Kind, ManifestRef, Object, ObjectId, OnCommit, ROOT, Result,
};
use staddle_planner::{Lock, bind_repacking};
use staddle_storage::manifest::{Held, Manifest};
use uuid::Uuid;

use super::Session;
use crate::execution::Work;
use crate::locks::{Holder, Purpose};

/// A transaction's writes to a table are gathered when there are this many, so that each stays quick.
const MAX_HELD_WRITES: usize = 64;

/// Also a dropped one, if `UNDROP` could bring it back.
fn kept_table(catalog: &Catalog, table: ObjectId) -> Option<&Arc<Object>> {
    let dropped = || catalog.dropped().find(|it| it.object.id == table && it.kept_days > 0);
    catalog.get(table).or_else(|| dropped().map(|it| &it.object))
}

pub(super) fn manifests_of(catalog: &Catalog, table: ObjectId) -> &[ManifestRef] {
    kept_table(catalog, table).and_then(|object| object.as_table()).map_or(&[], |table| &table.data.manifests)
}

fn file_ids(manifest: &Manifest) -> HashSet<Uuid> {
    manifest.partitions.iter().map(|partition| partition.file.id).collect()
}

impl Session {
    /// Adds a write to the transaction.
    pub(super) fn append(&mut self, table: ObjectId, manifest: Manifest, only_rearranges: bool) -> Result<()> {
        let (removes_rows, is_load) = (!manifest.deletions.is_empty(), !manifest.loaded.is_empty());
        if is_load {
            self.transaction().expect(table, |data, expectation| expectation.loads = Some(data.loads));
        }
        let manifest = self.hold(manifest, if only_rearranges { 0 } else { Uuid::new_v4().as_u64_pair().1 });
        self.record(vec![Change::Append(Append { table, manifest, removes_rows, is_load })])
    }

    fn hold(&mut self, manifest: Manifest, stamp: u64) -> ManifestRef {
        let held = self.coordinator.manifests.hold(manifest, stamp);
        let reference = held.reference.clone();
        self.transaction().held.push(held);
        reference
    }

    /// Remembers which of the table's files were there for the transaction's first check of keys.
    pub(super) fn note_keyed_write(&mut self, table: ObjectId) {
        let transaction = self.transaction();
        if let Some(base) = transaction.base().cloned() {
            transaction.keys_checked_at.entry(table).or_insert(base);
        }
    }

    pub(super) async fn gather_small_writes(&mut self, table: ObjectId) -> Result<()> {
        // A savepoint must still be able to undo what came after it.
        let since = self.transaction().changes_before_last_mark();
        if self.transaction().appends(table, since).count() < MAX_HELD_WRITES {
            return Ok(());
        }
        if let Some((append, manifest)) = self.take_writes(table, since, false).await? {
            let manifest = self.hold(manifest, append.manifest.stamp);
            self.transaction().changes.push(Change::Append(Append { manifest, ..append }));
        }
        self.transaction().refresh_view()
    }

    /// Takes the writes to a table out of the transaction, from its change `since` on, and gives them as one.
    async fn take_writes(
        &mut self,
        table: ObjectId,
        since: usize,
        is_final: bool,
    ) -> Result<Option<(Append, Manifest)>> {
        let catalog = self.current_view()?;
        // Some may have been undone by a truncation, or have lost their table.
        let is_live = |append: &&Append| manifests_of(&catalog, table).contains(&append.manifest);
        let live: Vec<Append> = self.transaction().appends(table, since).filter(is_live).cloned().collect();
        let references: Vec<ManifestRef> = live.iter().map(|append| append.manifest.clone()).collect();
        let mut manifest = Arc::unwrap_or_clone(self.coordinator.manifests.read(&references).await?);
        let small = Arc::new(manifest.retaining(|partition| partition.file.inline.is_some()));
        if let Some(object) = kept_table(&catalog, table).filter(|_| !small.partitions.is_empty()) {
            let mut write = bind_repacking(object, Arc::clone(&small), &self.environment(&catalog)?)?;
            write.must_store = is_final;
            let repacked = self.executor(false).start(Work::Write(&write)).await?.written().await?.manifest;
            manifest.partitions.retain(|partition| partition.file.inline.is_none());
            manifest.partitions.extend(repacked.partitions);
            file_ids(&small).iter().for_each(|file| drop(manifest.deletions.remove(file)));
        }
        self.transaction().forget_appends(table, since);
        let Some(last) = live.last() else { return Ok(None) };
        let append = Append {
            table,
            manifest: ManifestRef { stamp: ManifestRef::stamp_of(&references), ..last.manifest.clone() },
            removes_rows: live.iter().any(|append| append.removes_rows),
            is_load: live.iter().any(|append| append.is_load),
        };
        Ok(Some((append, manifest)))
    }

    /// Stores its small files and its manifests. Gives each table that it wrote to, with the new files.
    pub(super) async fn store_writes(&mut self) -> Result<Vec<(ObjectId, HashSet<Uuid>)>> {
        let is_held = |append: &&Append| Held::is_held(&append.manifest);
        let appends = self.transaction().changes.iter().filter_map(Change::as_append);
        let (tables, catalog) =
            (appends.filter(is_held).map(|append| append.table).collect::<BTreeSet<_>>(), self.current_view()?);
        let mut written = Vec::new();
        for table in tables {
            let is_own = |change: &Change| matches!(change, Change::Append(append) if append.table == table);
            let later = self.transaction().changes.iter().rev().take_while(|change| !is_own(change)).count();
            let (Some((append, manifest)), Some(object)) =
                (self.take_writes(table, 0, true).await?, kept_table(&catalog, table))
            else {
                continue;
            };
            let is_dropped = catalog.get(table).is_none();
            written.extend((!is_dropped).then(|| (table, file_ids(&manifest))));
            let manifest = self.coordinator.manifests.write(&object.folder(), manifest, append.manifest.stamp).await?;
            let changes = &mut self.transaction().changes;
            changes.insert(
                changes.len() - if is_dropped { later } else { 0 },
                Change::Append(Append { manifest, ..append }),
            );
        }
        Ok(written)
    }

    /// Returns once the transaction's changes are durable.
    pub(super) async fn commit_changes(&mut self) -> Result<()> {
        self.apply_on_commit()?;
        let written = self.store_writes().await?;
        let tables: Vec<ObjectId> = written.iter().map(|(table, _)| *table).collect();
        let mut turns = Holder::new(&self.coordinator, Purpose::CommitTurns);
        let catalog = self.current_view()?;
        let has_keys = |table: &ObjectId| {
            catalog.get(*table).and_then(|object| object.as_table()).is_some_and(|table| table.keys().next().is_some())
        };
        for &table in tables.iter().filter(|table| has_keys(table)) {
            turns.acquire(table, Lock::Exclusive).await?;
        }
        if turns.count() > 0 {
            self.coordinator.metadata.catch_up().await?;
        }
        let mut expectations = Vec::new();
        for (table, files) in written {
            expectations.extend(self.check_landed_keys(table, &files).await?);
        }
        let (role, warehouse) = (self.credential.role, self.warehouse().map_or(ROOT, |warehouse| warehouse.id));
        let transaction = self.transaction();
        let (author, pin) = (
            Author { micros: 0, role, warehouse, work: std::mem::take(&mut transaction.work) },
            transaction.pin.clone(),
        );
        let expectations =
            std::mem::take(&mut transaction.expectations).into_iter().chain(expectations).map(Change::Expect);
        let changes: Vec<Change> = expectations.chain(std::mem::take(&mut transaction.changes)).collect();
        if changes.iter().filter_map(Change::as_append).any(|append| Held::is_held(&append.manifest)) {
            return Err(Error::internal("a commit refers to a manifest that is not stored"));
        }
        let appended: Vec<ObjectId> =
            changes.iter().filter_map(Change::effect_on_table).map(|(table, _)| table).collect();
        self.coordinator.metadata.commit_from(pin.as_deref(), changes, author).await?;
        appended.into_iter().for_each(|table| self.coordinator.after_append(table));
        Ok(())
    }

    /// Gives what the commit must then expect of the table.
    async fn check_landed_keys(&mut self, table: ObjectId, files: &HashSet<Uuid>) -> Result<Option<Expectation>> {
        let Some(checked) = self.transaction().keys_checked_at.remove(&table) else { return Ok(None) };
        let latest = self.coordinator.metadata.latest();
        let writes = |catalog: &Catalog| Some(catalog.get(table)?.as_table()?.data.writes);
        if writes(&latest) != writes(&checked) {
            let cleared = file_ids(&*self.coordinator.manifests.read(manifests_of(&checked, table)).await?);
            self.transaction().view_over(Arc::clone(&latest))?;
            self.check_keys(table, files, &cleared, false).await?;
        }
        Ok(latest.get(table).map(|object| Expectation {
            table,
            revision: object.revision,
            writes: writes(&latest),
            edits: None,
            loads: None,
        }))
    }

    /// Empties or drops the temporary tables that ask for it.
    fn apply_on_commit(&mut self) -> Result<()> {
        let catalog = self.current_view()?;
        let schema = catalog.find(self.database, Kind::Schema, &self.temporary_schema);
        let (mut changes, mut dropped) = (Vec::new(), Vec::new());
        for object in schema.into_iter().flat_map(|schema| catalog.dependents(schema.id)) {
            match object.as_table().map(|table| (table.on_commit, table.data.manifests.is_empty())) {
                Some((OnCommit::Drop, _)) => dropped.push(object.id),
                Some((OnCommit::DeleteRows, false)) => changes.push(Change::Truncate(object.id)),
                _ => {}
            }
        }
        changes.extend((!dropped.is_empty()).then_some(Change::Drop { ids: dropped, cascade: true }));
        self.record(changes)
    }
}
