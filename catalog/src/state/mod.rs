//! The catalog's state, and the validation of commits.
//!
//! A transaction is a list of changes. While it is open, its session sees the latest catalog with
//! those changes applied on top. At commit the same list goes through the log and is applied again,
//! to whatever the catalog has become. If any change no longer fits, none is kept.
//!
//! Say two sessions each create a table `t`. Both succeed locally. The first commit takes the name;
//! the second finds it taken and is refused whole. Two inserts into one table never conflict, because
//! each only adds a manifest. A delete also adds one, which lists the rows that are gone. It was worked
//! out from the rows that it saw, so its commit begins by expecting that nobody has removed any since.

mod past;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Append, Author, Change, Command, Counter, Definition, Error, Expectation, Grant, History, Kind, ManifestRef,
    Object, ObjectId, ROOT, Result, Scaling, Table, TableData, Usage, Warehouse, bail, error,
};

pub use self::past::Dropped;

/// Lower OIDs belong to PostgreSQL's built-in objects.
const FIRST_ID: ObjectId = 16384;

/// Cloning is cheap, and a clone is a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    warehouse_id: Option<Uuid>,
    /// Grows with every command, and across restores.
    version: u64,
    ids_reserved: u32,
    objects: OrdMap<ObjectId, Arc<Object>>,
    /// Parent, namespace and name.
    names: OrdMap<(ObjectId, Kind, String), ObjectId>,
    /// Pairs of an object and one that needs it.
    dependents: OrdSet<(ObjectId, ObjectId)>,
    /// Each with the number of times it has moved.
    counters: OrdMap<ObjectId, (Counter, u64)>,
    usage: OrdMap<ObjectId, Usage>,
    /// The time of the latest commit. It only grows, whatever coordinators' clocks do.
    clock_micros: i64,
    histories: OrdMap<ObjectId, History>,
    dropped: OrdMap<ObjectId, Dropped>,
    expiries: u64,
    /// A transaction that read an earlier version than this may rest on files that have been collected.
    fence: u64,
    #[serde(skip)]
    definitions: Arc<()>,
}

impl Catalog {
    /// Shared with the bucket that it owns. Absent until it has joined a group.
    pub fn identity(&self) -> Option<Uuid> {
        self.warehouse_id
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// As the catalog of a new cluster, and newer than any version that an earlier one may yet write.
    pub fn with_identity(self, identity: Uuid) -> Self {
        Self { warehouse_id: Some(identity), version: self.version + (1 << 40), ..self }
    }

    pub fn usage(&self, warehouse: ObjectId) -> Usage {
        let usage = self.usage.get(&warehouse).copied().unwrap_or_default();
        let definition = self.get(warehouse).and_then(|object| object.as_warehouse());
        Usage { clusters: definition.map_or(0, |definition| definition.allowed_clusters(usage.clusters)), ..usage }
    }

    fn change_usage(&mut self, warehouse: ObjectId, change: impl FnOnce(&mut Usage, &Warehouse)) -> Result<()> {
        let mut usage = self.usage(warehouse);
        change(&mut usage, self.get(warehouse).and_then(|object| object.as_warehouse()).ok_or_else(dropped_meanwhile)?);
        self.usage.insert(warehouse, usage);
        Ok(())
    }

    /// Two catalogs that give the same allocation differ at most in their tables' rows and their counters.
    pub fn definitions(&self) -> &Arc<()> {
        &self.definitions
    }

    pub fn get(&self, id: ObjectId) -> Option<&Arc<Object>> {
        self.objects.get(&id)
    }

    /// Finds a name in the namespace of `kind`, so a search for a table also finds a view.
    pub fn find(&self, parent: ObjectId, kind: Kind, name: &str) -> Option<&Arc<Object>> {
        self.get(*self.names.get(&(parent, kind.namespace(), name.to_owned()))?)
    }

    /// Those in the namespace of `kind`, by name.
    pub fn children(&self, parent: ObjectId, kind: Kind) -> impl Iterator<Item = &Arc<Object>> {
        let from = self.names.range((parent, kind.namespace(), String::new())..);
        from.take_while(move |(key, _)| (key.0, key.1) == (parent, kind.namespace()))
            .filter_map(|(_, id)| self.get(*id))
    }

    pub fn pipes(&self, database: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.children(database, Kind::Schema).flat_map(move |schema| self.children(schema.id, Kind::Pipe))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values()
    }

    /// The objects that are in this one or cannot exist without it.
    pub fn dependents(&self, id: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.direct_dependents(id).filter_map(|dependent| self.get(dependent))
    }

    /// `None` until it first moves.
    pub fn counter(&self, counter: ObjectId) -> Option<Counter> {
        self.counters.get(&counter).map(|(counter, _)| *counter)
    }

    pub fn counter_moves(&self, counter: ObjectId) -> u64 {
        self.counters.get(&counter).map_or(0, |(_, moves)| *moves)
    }

    /// Applies a command wholly or not at all. Returns the ids it reserved, if any.
    pub fn execute(&mut self, command: &Command) -> Result<Range<ObjectId>> {
        let first_free = FIRST_ID + self.ids_reserved;
        match command {
            Command::ReserveIds { count } => {
                if first_free.checked_add(*count).is_none() {
                    bail!(ProgramLimitExceeded, "every object id has been used");
                }
                self.ids_reserved += count;
            }
            Command::MoveCounter { counter, moves, to } => {
                if self.counter_moves(*counter) != *moves {
                    bail!(SerializationFailure, "a sequence was moved by another coordinator");
                }
                self.counters.insert(*counter, (*to, moves + 1));
            }
            Command::Scale(Scaling::Report(warehouse, activity)) => {
                self.change_usage(*warehouse, |usage, definition| usage.add(definition, *activity))?;
            }
            Command::Scale(Scaling::Shrink { warehouse, demand }) if self.usage(*warehouse).demand == *demand => {
                self.change_usage(*warehouse, Usage::shrink)?;
            }
            Command::Scale(Scaling::Shrink { .. }) => {}
            Command::Commit { snapshot, .. } if snapshot.is_some_and(|version| version < self.fence) => {
                return Err(error!(SerializationFailure, "the transaction's snapshot is too old")
                    .detail("Its coordinator was out of reach while unused files were collected.")
                    .hint("Run the transaction again."));
            }
            Command::Commit { changes, author, .. } => {
                let author = Author { micros: author.micros.max(self.clock_micros + 1), ..author.clone() };
                let mut next = Self { clock_micros: author.micros, ..self.clone() }.with(changes)?;
                next.record_history(self, changes, &author);
                *self = next;
            }
            Command::Expire { micros } => {
                self.clock_micros = self.clock_micros.max(*micros);
                self.expire();
            }
            Command::Fence { version } => self.fence = self.fence.max(*version),
        }
        self.version += 1;
        Ok(first_free..FIRST_ID + self.ids_reserved)
    }

    /// The same, with a table's files as `later` has them, if only their rearrangement has changed it since.
    pub fn with_files_of(&self, later: &Self, table: ObjectId) -> Option<Self> {
        let (old, new) = (self.get(table)?, later.get(table)?);
        let (before, after) = (&old.as_table()?.data, &new.as_table()?.data);
        let is_rearranged =
            (old.revision, before.writes) == (new.revision, after.writes) && before.edits != after.edits;
        is_rearranged.then(|| Self {
            objects: self.objects.update(table, Arc::new(old.with(new.definition.clone()))),
            ..self.clone()
        })
    }

    /// This catalog as it would be after `changes`.
    pub fn with(&self, changes: &[Change]) -> Result<Self> {
        let mut next = self.clone();
        changes.iter().try_for_each(|change| next.apply(change))?;
        Ok(next)
    }

    fn apply(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Create(object) => self.insert(self.with_future_grants(object.clone())),
            Change::Drop { ids, cascade } => {
                let doomed = self.dropped_with(ids, *cascade)?;
                self.remember_dropped(ids, &doomed);
                for id in doomed {
                    self.usage.remove(&id);
                    self.remove(id)?;
                }
                Ok(())
            }
            Change::Undrop(root) => self.undrop(*root),
            Change::Replace(object) => self.replace(object.clone()),
            Change::Swap(pair) => self.swap(*pair),
            Change::Grant { object, grant, is_given } => {
                let mut object = self.remove(*object)?;
                _ = if *is_given { object.grants.insert(*grant) } else { object.grants.remove(grant) };
                object.grants = Grant::supported(&object.grants);
                self.put_back(object)
            }
            Change::Switch { warehouse, is_on } => self.change_usage(*warehouse, |usage, _| {
                (usage.clusters, usage.demand) = (if *is_on { usage.clusters.max(1) } else { 0 }, usage.demand + 1);
            }),
            Change::PipeError { pipe, error } => {
                let definition = self.objects.get_mut(pipe).map(|object| &mut Arc::make_mut(object).definition);
                if let Some(Definition::Pipe(pipe)) = definition {
                    pipe.last_error.clone_from(error);
                }
                Ok(())
            }
            Change::Append(Append { table, manifest, removes_rows, is_load }) => {
                let data = self.data_mut(*table)?;
                data.writes += u64::from(!manifest.only_rearranges());
                data.edits += u64::from(*removes_rows);
                data.loads += u64::from(*is_load);
                data.manifests.push(manifest.clone());
                Ok(())
            }
            Change::Truncate(table) => self.set_rows(*table, &[]),
            Change::SetRows { table, manifests } => self.set_rows(*table, manifests),
            Change::Refresh { view, contents } => {
                let data = self.data_mut(*view)?;
                (data.contents, data.writes) = (contents.clone().map(Arc::new), data.writes + 1);
                self.definitions = Arc::default();
                Ok(())
            }
            Change::Derive { table, lineage, replaces } => {
                let known = Arc::make_mut(&mut self.data_mut(*table)?.lineage);
                known.retain(|old| !replaces && lineage.iter().all(|new| !new.supersedes(old)));
                known.extend(lineage.iter().cloned());
                Ok(())
            }
            Change::Cluster { table, key } => {
                let table = self.table_mut(*table)?;
                if table.clusters_itself && table.positions(key).len() == key.len() {
                    table.cluster_by.clone_from(key);
                }
                Ok(())
            }
            Change::Archive { table, segment } => {
                match self.histories.get_mut(table).is_some_and(|history| history.archive(segment)) {
                    true => Ok(()),
                    false => bail!(SerializationFailure, "the table's history changed while it was archived"),
                }
            }
            Change::Expect(expectation) => self.check(expectation),
            Change::MergeManifests { table, old, merged } => {
                let manifests = &mut self.data_mut(*table)?.manifests;
                let Some(start) = manifests.windows(old.len().max(1)).position(|run| run == old) else {
                    bail!(SerializationFailure, "the table changed while its manifests were merged");
                };
                manifests.splice(start..start + old.len(), [merged.clone()]);
                Ok(())
            }
        }
    }

    fn check(&self, expected: &Expectation) -> Result<()> {
        let object = self.get(expected.table).ok_or_else(dropped_meanwhile)?;
        let data = &object.as_table().ok_or_else(dropped_meanwhile)?.data;
        let differs = |expected: Option<u64>, actual| expected.is_some_and(|count| count != actual);
        if differs(expected.loads, data.loads) {
            bail!(SerializationFailure, "another load into the table committed first");
        }
        if object.revision != expected.revision
            || differs(expected.writes, data.writes)
            || differs(expected.edits, data.edits)
        {
            return Err(changed_meanwhile(object));
        }
        Ok(())
    }

    fn replace(&mut self, mut object: Object) -> Result<()> {
        let old = self.remove(object.id)?;
        if old.revision != object.revision {
            return Err(changed_meanwhile(&old));
        }
        (object.revision, object.grants) = (object.revision + 1, old.grants);
        match (old.definition, &mut object.definition) {
            (Definition::Table(old), Definition::Table(new)) => new.data = old.data,
            (Definition::Sequence(old), Definition::Sequence(new)) if old.counter != new.counter => {
                self.counters.remove(&old.counter);
            }
            _ => {}
        }
        self.put_back(object)
    }

    fn put_back(&mut self, object: Object) -> Result<()> {
        let (id, kind, name) = (object.id, object.kind(), object.name.clone());
        self.insert(object)?;
        match kind {
            Kind::Role if self.depends_on_itself(id) => {
                bail!(InvalidGrantOperation, "role \"{name}\" would be a member of itself")
            }
            Kind::View if self.depends_on_itself(id) => {
                bail!(InvalidObjectDefinition, "a view cannot read from itself")
            }
            _ => Ok(()),
        }
    }

    fn insert(&mut self, object: Object) -> Result<()> {
        let key = (object.parent, object.kind().namespace(), object.name.clone());
        if self.names.contains_key(&key) {
            return Err(object.kind().duplicate(&object.name));
        }
        self.names.insert(key, object.id);
        self.definitions = Arc::default();
        let (id, needs) = (object.id, needs(&object));
        self.objects.insert(id, Arc::new(object));
        for needed in needs {
            self.objects.get(&needed).ok_or_else(dropped_meanwhile)?;
            self.dependents.insert((needed, id));
        }
        Ok(())
    }

    fn remove(&mut self, id: ObjectId) -> Result<Object> {
        let object = self.objects.remove(&id).ok_or_else(dropped_meanwhile)?;
        self.definitions = Arc::default();
        self.names.remove(&(object.parent, object.kind().namespace(), object.name.clone()));
        for needed in needs(&object) {
            self.dependents.remove(&(needed, id));
        }
        Ok(Arc::unwrap_or_clone(object))
    }

    fn table_mut(&mut self, id: ObjectId) -> Result<&mut Table> {
        match self.objects.get_mut(&id).map(|object| &mut Arc::make_mut(object).definition) {
            Some(Definition::Table(table)) => Ok(table),
            _ => Err(dropped_meanwhile()),
        }
    }

    fn data_mut(&mut self, id: ObjectId) -> Result<&mut TableData> {
        self.table_mut(id).map(|table| &mut table.data)
    }

    fn set_rows(&mut self, table: ObjectId, manifests: &[ManifestRef]) -> Result<()> {
        let data = self.data_mut(table)?;
        (data.manifests, data.writes, data.edits) = (manifests.to_vec(), data.writes + 1, data.edits + 1);
        Ok(())
    }

    /// With what its schema and database grant on whatever is made in them.
    fn with_future_grants(&self, mut object: Object) -> Object {
        let around = || std::iter::successors(self.get(object.parent), |inner| self.get(inner.parent));
        if !object.is_temporary_schema() && !around().any(|outer| outer.is_temporary_schema()) {
            let granted: Vec<Grant> =
                around().flat_map(|outer| &outer.grants).filter_map(|grant| grant.on_new(&object)).collect();
            object.grants.extend(granted);
        }
        object
    }

    /// Each table takes the other's name, and the views that read it by that name.
    fn swap(&mut self, pair: [ObjectId; 2]) -> Result<()> {
        let readers: BTreeSet<ObjectId> = pair
            .iter()
            .flat_map(|id| self.dependents(*id))
            .filter(|it| it.as_view().is_some())
            .map(|it| it.id)
            .collect();
        let tables = [self.remove(pair[0])?, self.remove(pair[1])?];
        for (own, other) in [(&tables[0], &tables[1]), (&tables[1], &tables[0])] {
            self.insert(Object {
                parent: other.parent,
                name: other.name.clone(),
                revision: own.revision + 1,
                ..own.clone()
            })?;
        }
        for id in readers {
            let mut reader = self.remove(id)?;
            for source in reader.view_mut().into_iter().flat_map(|view| &mut view.sources) {
                if let Some(side) = pair.iter().position(|id| *id == source.id) {
                    source.repoint(&tables[side], &tables[1 - side])?;
                }
            }
            self.insert(Object { revision: reader.revision + 1, ..reader })?;
        }
        Ok(())
    }

    /// The tables that a policy protects.
    pub fn protected_by(&self, policy: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.objects().filter(move |object| object.protections().iter().any(|each| each.policy == policy))
    }

    fn direct_dependents(&self, id: ObjectId) -> impl Iterator<Item = ObjectId> {
        self.dependents.range((id, 0)..=(id, ObjectId::MAX)).map(|&(_, dependent)| dependent)
    }

    /// Everything that needs one of `ids`, however indirectly.
    fn all_dependents(&self, ids: &[ObjectId]) -> BTreeSet<ObjectId> {
        let mut found = BTreeSet::new();
        let mut unvisited = ids.to_vec();
        while let Some(id) = unvisited.pop() {
            unvisited.extend(self.direct_dependents(id).filter(|dependent| found.insert(*dependent)));
        }
        found
    }

    fn depends_on_itself(&self, id: ObjectId) -> bool {
        self.all_dependents(&[id]).contains(&id)
    }

    /// The objects that go when `ids` are dropped.
    pub fn dropped_with(&self, ids: &[ObjectId], cascade: bool) -> Result<BTreeSet<ObjectId>> {
        for id in ids.iter().filter(|_| !cascade) {
            let is_owned = |other: &Object| other.as_sequence().is_some() && other.dependencies().contains(id);
            let mut others = self.dependents(*id).filter(|other| !ids.contains(&other.id) && !is_owned(other));
            if let Some(other) = others.next().map(|other| other.id) {
                let [object, other] = [id, &other].map(|id| &self.objects[id]);
                let hint = match object.kind() {
                    Kind::Role => "Use REASSIGN OWNED for what it owns, and DROP OWNED for its privileges.",
                    _ => "Use DROP ... CASCADE to drop the dependent objects too.",
                };
                let [object, other] = [object, other].map(|object| format!("{} {}", object.kind(), object.name));
                return Err(error!(
                    DependentObjectsStillExist,
                    "cannot drop {object} because other objects depend on it"
                )
                .detail(format!("{other} depends on {object}"))
                .hint(hint));
            }
        }
        let mut dropped = self.all_dependents(ids);
        dropped.extend(ids);
        // No cascade takes a policy off a table, or the table with it.
        for policy in dropped.iter().filter_map(|id| self.get(*id)).filter(|object| object.as_policy().is_some()) {
            if let Some(table) = self.protected_by(policy.id).find(|table| !dropped.contains(&table.id)) {
                return Err(error!(
                    DependentObjectsStillExist,
                    "cannot drop {} {} because it is in use",
                    policy.kind(),
                    policy.name
                )
                .detail(format!("It protects table {}.", table.name))
                .hint("Take it off the table first."));
            }
        }
        Ok(dropped)
    }
}

fn needs(object: &Object) -> Vec<ObjectId> {
    let mut needs = object.dependencies();
    // A role's owner only administers it, and may also be among its members or the other way round.
    let owner = if object.kind() == Kind::Role { ROOT } else { object.owner };
    let grantees = object.grants.iter().flat_map(Grant::roles);
    needs.extend([object.parent, owner].into_iter().chain(grantees).filter(|id| *id != ROOT));
    needs
}

fn changed_meanwhile(object: &Object) -> Error {
    error!(SerializationFailure, "could not serialize access due to concurrent update")
        .detail(format!("Another transaction has changed {} \"{}\".", object.kind(), object.name))
        .hint("Run the transaction again.")
}

fn dropped_meanwhile() -> Error {
    error!(SerializationFailure, "an object that this transaction uses was dropped by another")
        .hint("Run the transaction again.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ManifestRef, SqlState, Table};

    fn create_table(id: ObjectId, name: &str) -> Change {
        Change::Create(Object::new(id, ROOT, name, Definition::Table(Table::default())))
    }

    fn append(table: ObjectId, removes_rows: bool) -> Change {
        let manifest = ManifestRef { path: "m".into(), files: 1, stamp: 1 };
        Change::Append(Append { table, manifest, removes_rows, is_load: false })
    }

    fn commit(catalog: &mut Catalog, changes: Vec<Change>) -> Result<(), SqlState> {
        catalog
            .execute(&Command::Commit { changes, author: Default::default(), snapshot: None })
            .map(drop)
            .map_err(|error| error.state)
    }

    fn manifests(catalog: &Catalog, table: ObjectId) -> usize {
        catalog.get(table).unwrap().as_table().unwrap().data.manifests.len()
    }

    #[test]
    fn a_refused_commit_leaves_nothing() {
        let mut catalog = Catalog::default();
        commit(&mut catalog, vec![create_table(1, "t")]).unwrap();
        let refusal = commit(&mut catalog, vec![append(1, false), create_table(2, "t")]);
        assert_eq!(refusal, Err(SqlState::DuplicateTable));
        assert_eq!(manifests(&catalog, 1), 0);
    }

    #[test]
    fn an_append_does_not_land_in_a_new_table_of_the_same_name() {
        let mut catalog = Catalog::default();
        commit(&mut catalog, vec![create_table(1, "t")]).unwrap();
        commit(&mut catalog, vec![Change::Drop { ids: vec![1], cascade: false }, create_table(2, "t")]).unwrap();
        assert_eq!(commit(&mut catalog, vec![append(1, false)]), Err(SqlState::SerializationFailure));
    }

    #[test]
    fn of_two_deletes_that_saw_the_same_rows_one_commits() {
        let mut catalog = Catalog::default();
        commit(&mut catalog, vec![create_table(1, "t")]).unwrap();
        let seen = Expectation { table: 1, revision: 0, writes: None, edits: Some(0), loads: None };
        let delete = || vec![Change::Expect(seen.clone()), append(1, true)];
        commit(&mut catalog, vec![append(1, false)]).unwrap();
        commit(&mut catalog, delete()).unwrap();
        assert_eq!(commit(&mut catalog, delete()), Err(SqlState::SerializationFailure));
    }

    #[test]
    fn altering_a_table_keeps_rows_that_landed_meanwhile() {
        let mut catalog = Catalog::default();
        commit(&mut catalog, vec![create_table(1, "t")]).unwrap();
        let rename = Change::Replace(Object { name: "u".into(), ..Object::clone(catalog.get(1).unwrap()) });
        commit(&mut catalog, vec![append(1, false)]).unwrap();
        commit(&mut catalog, vec![rename.clone()]).unwrap();
        assert_eq!(manifests(&catalog, 1), 1);
        assert_eq!(commit(&mut catalog, vec![rename]), Err(SqlState::SerializationFailure));
    }
}
