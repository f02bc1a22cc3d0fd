//! What the catalog keeps of the past: tables' histories, and dropped objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Catalog, dropped_meanwhile, needs};
use crate::{
    Author, Cause, Change, DEFAULT_RETENTION_DAYS, Definition, History, Kind, MICROS_PER_DAY, Object, ObjectId, ROOT,
    Result, Rule,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub object: Arc<Object>,
    /// The table, schema or database with which it comes back.
    pub root: ObjectId,
    pub micros: i64,
    pub kept_days: u16,
}

impl Dropped {
    pub fn is_kept_at(&self, micros: i64) -> bool {
        self.kept_days > 0 && micros < self.micros + i64::from(self.kept_days) * MICROS_PER_DAY
    }
}

impl Catalog {
    /// Absent until the table's creation is committed.
    pub fn history(&self, table: ObjectId) -> Option<&History> {
        self.histories.get(&table)
    }

    /// Of live and dropped tables.
    pub fn histories(&self) -> impl Iterator<Item = &History> {
        self.histories.values()
    }

    pub fn dropped(&self) -> impl Iterator<Item = &Dropped> {
        self.dropped.values()
    }

    /// How many times the past has been cut short.
    pub fn expiries(&self) -> u64 {
        self.expiries
    }

    /// Temporary tables, materialized views and journals have no use for a past.
    pub fn retention_days(&self, object: &Object) -> u16 {
        let is_lasting = self.get(object.parent).is_some_and(|schema| !schema.is_temporary_schema());
        let table = object.as_table().filter(|_| is_lasting && object.kind() == Kind::Table);
        table.map_or(0, |table| table.retention_days.unwrap_or(DEFAULT_RETENTION_DAYS))
    }

    /// Adds an entry to the history of each table that `changes` have made differ from what it was `before`.
    pub(super) fn record_history(&mut self, before: &Self, changes: &[Change], author: &Author) {
        let mut causes = BTreeMap::<ObjectId, Cause>::new();
        for (table, cause) in changes.iter().filter_map(Change::effect_on_table) {
            causes.entry(table).and_modify(|known| *known = cause.max(*known)).or_insert(cause);
        }
        for (id, cause) in causes {
            let find = |catalog: &Self| catalog.get(id).or(catalog.dropped.get(&id).map(|it| &it.object)).cloned();
            let (old, new) = (find(before), find(self));
            if let Some(new) = new.as_deref().and_then(Object::as_table) {
                let old = old.as_deref().and_then(Object::as_table);
                self.histories.entry(id).or_default().record(id, old, new, cause, author);
            }
        }
    }

    /// Keeps `doomed`, which are about to go because `named` are dropped.
    pub(super) fn remember_dropped(&mut self, named: &[ObjectId], doomed: &BTreeSet<ObjectId>) {
        let container = |id: &ObjectId| {
            let object = self.get(*id)?;
            let owner = object.as_sequence().and_then(|sequence| sequence.owner).map(|(table, _)| table);
            [object.parent].into_iter().chain(owner).find(|other| doomed.contains(other))
        };
        let (mut kept, mut longest) = (Vec::new(), BTreeMap::<ObjectId, u16>::new());
        for object in doomed.iter().filter_map(|id| self.get(*id)) {
            let root = std::iter::successors(Some(object.id), container).last().unwrap_or(object.id);
            let days = match object.kind() {
                Kind::Table => self.retention_days(object),
                Kind::Schema | Kind::Database if !object.is_temporary_schema() => DEFAULT_RETENTION_DAYS,
                _ => 0,
            };
            let days = if named.contains(&root) { days } else { 0 };
            longest.entry(root).and_modify(|known| *known = days.max(*known)).or_insert(days);
            kept.push(Dropped { object: Arc::clone(object), root, micros: self.clock_micros, kept_days: days });
        }
        for mut each in kept {
            if each.object.kind() != Kind::Table {
                each.kept_days = longest[&each.root];
            }
            // A table stays until the collector comes, whatever its retention.
            if each.kept_days > 0 || each.object.as_table().is_some() {
                self.dropped.insert(each.object.id, each);
            } else if let Some(sequence) = each.object.as_sequence() {
                self.counters.remove(&sequence.counter);
            }
        }
    }

    /// A view whose sources have gone since does not come back, nor a grant to a role that has.
    pub(super) fn undrop(&mut self, root: ObjectId) -> Result<()> {
        let mut waiting: Vec<Object> =
            self.dropped().filter(|each| each.root == root).map(|each| Object::clone(&each.object)).collect();
        let returning: BTreeSet<ObjectId> = waiting.iter().map(|object| object.id).collect();
        for object in &mut waiting {
            let exists = |id: &ObjectId| *id == ROOT || returning.contains(id) || self.get(*id).is_some();
            object.grants.retain(|grant| grant.roles().iter().all(exists));
            object.owner = Some(object.owner).filter(exists).unwrap_or(ROOT);
            if let Definition::Table(table) = &mut object.definition {
                table.constraints.retain(|each| !matches!(each.rule, Rule::Foreign { table, .. } if !exists(&table)));
            }
        }
        loop {
            let is_ready = |object: &mut Object| needs(object).iter().all(|needed| self.get(*needed).is_some());
            let ready: Vec<Object> = waiting.extract_if(.., is_ready).collect();
            if ready.is_empty() {
                return self.get(root).map(drop).ok_or_else(dropped_meanwhile);
            }
            for object in ready {
                self.dropped.remove(&object.id);
                self.insert(object)?;
            }
        }
    }

    pub(super) fn expire(&mut self) {
        let now = self.clock_micros;
        let gone: Vec<Dropped> = self.dropped().filter(|each| !each.is_kept_at(now)).cloned().collect();
        for Dropped { object, .. } in gone {
            self.dropped.remove(&object.id);
            self.histories.remove(&object.id);
            object.as_sequence().map(|sequence| self.counters.remove(&sequence.counter));
        }
        for id in self.histories.keys().copied().collect::<Vec<_>>() {
            let kept = self.dropped.get(&id).map(|each| each.kept_days);
            let days = self.get(id).map(|object| self.retention_days(object)).or(kept).unwrap_or(0);
            self.histories[&id].expire(now - i64::from(days) * MICROS_PER_DAY);
        }
        self.expiries += 1;
    }
}
