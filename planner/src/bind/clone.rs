//! Clones. They point to their sources' manifests, so no file is written.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Append, Change, Column, Definition, Derivation, Dropped, Extent, Filling, Grant, Kind, Lineage, Object, ObjectId,
    PUBLIC, Privilege, Result, Rule, Table, TableData, bail,
};
use staddle_storage::manifest::Held;

use super::definition::Claim;
use super::design::{Design, next_value_text};
use super::restore::as_it_was;
use super::write::table_of;
use super::{Binder, refuse};
use crate::parse::{Measure, Moment};

/// From the ids of what is cloned to those of the clones.
type Ids = HashMap<ObjectId, ObjectId>;

fn redirect(id: &mut ObjectId, ids: &Ids) {
    *id = ids.get(id).copied().unwrap_or(*id);
}

impl<'a> Binder<'a> {
    pub(super) fn clone_object(
        &mut self,
        claim: Claim<'a>,
        source: &ObjectName,
        kind: Kind,
        moment: Option<&Moment>,
    ) -> Result<()> {
        let ((mut root, replaced), source) = (claim, self.find_exactly(kind, source)?);
        if kind != Kind::Table && moment.is_some_and(|moment| moment.measure == Measure::Version) {
            bail!(InvalidParameterValue, "a {kind} has no versions: give a TIMESTAMP, an OFFSET or a STATEMENT");
        }
        let members = self.members(source, moment)?;
        let mut exchanged = None;
        if let Some(old) = replaced {
            if old.id == self.environment.database {
                bail!(ObjectInUse, "cannot drop the currently open database");
            }
            refuse([(old.id == source.id, "replacing an object by its own clone")])
                .map_err(|error| error.hint("RESTORE TABLE takes a table back to an earlier version."))?;
            // Its files and columns are another table's, so it is a new table. UNDROP brings back the old.
            if kind == Kind::Table && self.environment.catalog.dependents(old.id).any(|it| it.as_view().is_some()) {
                let design = Design { object: root.clone(), table: Table::default(), sequences: Vec::new() };
                exchanged = Some((old.id, self.unused_name(&design, &root.name, "replaced")));
            } else {
                self.drop_ids(vec![old.id], kind != Kind::Table)?;
            }
            root = Object { id: self.new_id(), revision: 0, owner: self.rights().role, ..root };
            root.grants.retain(|grant| !matches!(grant.extent, Extent::Column(_)));
        }
        root.grants.extend((kind == Kind::Database).then(|| Grant::new(PUBLIC, Privilege::Temporary)));
        let ids: Ids =
            members.iter().map(|it| (it.id, if it.id == source.id { root.id } else { self.new_id() })).collect();
        let (mut clones, mut appends) = (Vec::new(), Vec::new());
        for member in members {
            let mut clone = match member.id == source.id {
                true => {
                    Object { definition: member.definition.clone(), comment: member.comment.clone(), ..root.clone() }
                }
                false => Object { id: ids[&member.id], owner: root.owner, revision: 0, ..Object::clone(member) },
            };
            match (kind, member.as_sequence().and_then(|it| it.owner)) {
                (Kind::Table, Some((_, column))) => {
                    let columns = source.column_names();
                    let column = columns.iter().find(|(id, _)| *id == column).map_or("", |(_, name)| name);
                    let design = Design { object: root.clone(), table: Table::default(), sequences: Vec::new() };
                    (clone.parent, clone.name) =
                        (root.parent, self.unused_name(&design, &format!("{}_{column}", root.name), "seq"));
                }
                _ if member.id != source.id => redirect(&mut clone.parent, &ids),
                _ => {}
            }
            if member.as_table().is_some() {
                let mut design = self.cloned_table(member, &clone, moment, kind == Kind::Table)?;
                // The open transaction's writes are stored for each table at commit.
                let held = design.table.data.manifests.extract_if(.., |manifest| Held::is_held(manifest));
                appends.extend(held.map(|manifest| Append {
                    table: clone.id,
                    manifest,
                    removes_rows: false,
                    is_load: false,
                }));
                clone = design.finished();
                clones.append(&mut design.sequences);
            }
            self.redirect_references(&mut clone, &ids, (kind == Kind::Schema).then_some([&source.name, &root.name]));
            clones.push(clone);
        }
        if moment.is_some() {
            let tables: HashMap<ObjectId, Table> =
                clones.iter().filter_map(|it| Some((it.id, it.as_table()?.clone()))).collect();
            for clone in &mut clones {
                if let Definition::Sequence(sequence) = &mut clone.definition
                    && let Some(table) = sequence.owner.and_then(|(table, _)| tables.get(&table))
                {
                    sequence.first = self
                        .start_past_values(sequence, sequence.first, table, &table.data.manifests)
                        .unwrap_or(sequence.first);
                }
            }
        }
        let schema_of =
            |it: &Object| clones.iter().find(|other| other.id == it.parent).map(|schema| schema.name.clone());
        let sequences = clones.iter().filter(|it| it.as_sequence().is_some());
        let names: HashMap<ObjectId, (Option<String>, String)> =
            sequences.map(|it| (it.id, (schema_of(it), it.name.clone()))).collect();
        for clone in &mut clones {
            let Definition::Table(table) = &mut clone.definition else { continue };
            for Column { filling, sequence, .. } in &mut table.columns {
                if let (Filling::Default(text), Some((schema, name))) =
                    (filling, sequence.and_then(|id| names.get(&id)))
                    && text.starts_with("nextval(")
                    && (text.ends_with("::regclass)") || text.ends_with("')"))
                    && text.matches('(').count() == 1
                {
                    *text = next_value_text(schema.as_deref(), name);
                }
            }
        }
        if let Some((clone, (_, spare_name))) = clones.iter_mut().find(|it| it.id == root.id).zip(exchanged.as_ref()) {
            clone.name.clone_from(spare_name);
        }
        self.define(
            in_order_of_need(clones).into_iter().map(Change::Create).chain(appends.into_iter().map(Change::Append)),
        );
        // A swap leaves the views with the name.
        let Some((old, _)) = exchanged else { return Ok(()) };
        self.define([Change::Swap([old, root.id]), Change::Drop { ids: vec![old], cascade: false }]);
        Ok(())
    }

    /// It and what is in it. Whoever owns a stage or a policy can change it, so only their owners get copies. A pipe's
    /// copy would load into the tables that its text names.
    fn members(&mut self, source: &'a Arc<Object>, moment: Option<&Moment>) -> Result<Vec<&'a Arc<Object>>> {
        let (catalog, mut members, mut unvisited) = (self.environment.catalog, Vec::new(), vec![source]);
        let has_same_name = |one: &&Arc<Object>, other: &Object| (one.parent, &one.name) == (other.parent, &other.name);
        let mut too_young = None;
        while let Some(object) = unvisited.pop() {
            match (object.kind(), moment) {
                (Kind::Pipe, _) => continue,
                _ if object.is_temporary_schema() => continue,
                (Kind::Stage | Kind::MaskingPolicy | Kind::RowPolicy, _) if !self.rights().owns(object) => continue,
                (Kind::Table, Some(moment)) if object.id != source.id && !self.existed_at(object, moment)? => {
                    too_young = Some(object);
                    continue;
                }
                _ if catalog.get(object.id).is_none() && members.iter().any(|it| has_same_name(it, object)) => continue,
                (Kind::Table | Kind::MaterializedView, _) => self.require(Privilege::Select, object)?,
                (Kind::Schema, _) => self.require(Privilege::Usage, object)?,
                (Kind::Database, _) => self.require(Privilege::Connect, object)?,
                _ => {}
            }
            members.push(object);
            let is_inside = |other: &&Arc<Object>| {
                other.parent == object.id && other.as_sequence().is_none_or(|it| it.owner.is_none())
            };
            if let Some(moment) = moment {
                // First, so that they are visited after the tables that may have taken their names.
                unvisited.extend(self.tables_dropped_since(object, moment)?);
            }
            unvisited.extend(catalog.dependents(object.id).filter(is_inside).chain(self.own_sequences(object)));
        }
        if let Some((too_young, moment)) =
            too_young.zip(moment).filter(|_| members.iter().all(|it| it.kind() != Kind::Table))
        {
            self.table_at(too_young, moment)?;
        }
        // A view of a table that did not exist then would read the original.
        let mut kept: HashSet<ObjectId> = members.iter().map(|it| it.id).collect();
        let is_within = |id: ObjectId| {
            std::iter::successors(catalog.get(id), |it| catalog.get(it.parent)).any(|it| it.id == source.id)
        };
        while let Some(position) =
            members.iter().position(|it| it.dependencies().iter().any(|id| !kept.contains(id) && is_within(*id)))
        {
            kept.remove(&members.swap_remove(position).id);
        }
        Ok(members)
    }

    /// The latest to go comes last.
    fn tables_dropped_since(&mut self, schema: &Object, moment: &Moment) -> Result<Vec<&'a Arc<Object>>> {
        let (catalog, now) = (self.environment.catalog, self.environment.statement_micros);
        let is_its = |it: &&Dropped| it.object.parent == schema.id && it.object.kind() == Kind::Table;
        let mut dropped: Vec<&Dropped> = catalog.dropped().filter(is_its).filter(|it| it.is_kept_at(now)).collect();
        let since = if dropped.is_empty() { now } else { self.moment_micros(moment)? };
        dropped.sort_by_key(|it| it.micros);
        Ok(dropped.into_iter().filter(|it| it.micros >= since).map(|it| &it.object).collect())
    }

    fn cloned_table(
        &mut self,
        source: &Object,
        clone: &Object,
        moment: Option<&Moment>,
        is_alone: bool,
    ) -> Result<Design> {
        let now = table_of(source)?;
        let mut table = match moment.filter(|_| source.kind() == Kind::Table) {
            Some(moment) => as_it_was(now, self.table_at(source, moment)?),
            None => now.clone(),
        };
        // Its owner could try values against its rules, or have them sorted among the hidden ones.
        if self.require_to_apply(&table.protections).is_err() {
            table.constraints.retain(|it| !matches!(it.rule, Rule::Check(_) | Rule::Key(_)));
            (table.cluster_by, table.clusters_itself, table.partition_by) = (Vec::new(), false, None);
            self.notice(format!("the clone of protected table \"{}\" has no checks, keys or cluster key", source.name));
        }
        self.reading.accessed.entry(source.id).or_default().extend(table.columns.iter().map(|column| column.id));
        let copied = |column: &Column| Derivation {
            column: Some(column.id),
            source: self.source_name(source, column.id, &column.name),
            operation: "CLONE".into(),
        };
        let lineage =
            if source.kind() == Kind::Table { table.columns.iter().map(copied).collect() } else { Lineage::new() };
        table.data = TableData { writes: 0, edits: 0, loads: now.data.loads, lineage: Arc::new(lineage), ..table.data };
        let (manifests, mut design) =
            (table.data.manifests.clone(), Design { object: clone.clone(), table, sequences: Vec::new() });
        self.mend_references(&mut design, &manifests)?;
        // An index's name is unique in its schema.
        for position in (0..design.table.constraints.len()).filter(|_| is_alone) {
            let name = design.table.constraints[position].name.clone();
            if matches!(design.table.constraints[position].rule, Rule::Key(_) | Rule::Index(_)) {
                let ending = name.strip_prefix(&format!("{}_", source.name)).unwrap_or(&name);
                design.table.constraints[position].name = String::new();
                design.table.constraints[position].name =
                    self.unused_name(&design, &clone.name, &ending[..ending.floor_char_boundary(40)]);
            }
        }
        Ok(design)
    }

    /// `schemas` are the names of the one that is cloned and of its clone.
    fn redirect_references(&mut self, clone: &mut Object, ids: &Ids, schemas: Option<[&String; 2]>) {
        if let Some(view) = clone.view_mut() {
            view.sources.iter_mut().for_each(|source| redirect(&mut source.id, ids));
            let redirected = |mut each: Derivation| {
                redirect(&mut each.source.object, ids);
                each
            };
            view.lineage = std::mem::take(&mut view.lineage).into_iter().map(redirected).collect();
            for (schema, [old, new]) in view.late_binding.iter_mut().flatten().filter_map(|it| Some((it, schemas?))) {
                if schema == old {
                    schema.clone_from(new);
                }
            }
        }
        match &mut clone.definition {
            Definition::Table(table) => {
                table.columns.iter_mut().flat_map(|column| &mut column.sequence).for_each(|id| redirect(id, ids));
                table.protections.iter_mut().for_each(|each| redirect(&mut each.policy, ids));
                for constraint in &mut table.constraints {
                    if let Rule::Foreign { table, .. } = &mut constraint.rule {
                        redirect(table, ids);
                    }
                }
                for basis in table.data.contents.iter_mut().flat_map(|contents| &mut Arc::make_mut(contents).basis) {
                    basis.version *= u64::from(!ids.contains_key(&basis.table));
                    redirect(&mut basis.table, ids);
                }
            }
            Definition::Sequence(sequence) => {
                (sequence.first, sequence.counter) = (self.upcoming_value(sequence), self.new_id());
                sequence.owner.iter_mut().for_each(|(table, _)| redirect(table, ids));
            }
            _ => {}
        }
    }
}

/// Each comes after those of the others that it cannot exist without.
fn in_order_of_need(mut waiting: Vec<Object>) -> Vec<Object> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let absent: HashSet<ObjectId> = waiting.iter().map(|object| object.id).collect();
        let is_ready =
            |object: &mut Object| object.dependencies().iter().chain([&object.parent]).all(|id| !absent.contains(id));
        let ready: Vec<Object> = waiting.extract_if(.., is_ready).collect();
        // The catalog refuses a cycle.
        ordered.extend(if ready.is_empty() { std::mem::take(&mut waiting) } else { ready });
    }
    ordered
}
