//! `ALTER`.
//!
//! Columns are found by id, so adding, dropping or renaming one touches no file. A table is rewritten only
//! if its stored values must change, and read only if it gains a constraint.

use std::collections::HashMap;
use std::sync::Arc;

use sqlparser::ast;
use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Column, ColumnId, Constraint, Definition, Distribution, Filling, KeyKind, Kind, Object, ObjectId, Pipe,
    Protection, Result, Rule, SqlState, Table, bail, error,
};
use staddle_engine::functions::cast::is_lossless;
use staddle_engine::values::{Zone, text_of};
use staddle_storage::types::arrow_type;

use super::constraint::{find_constraint, key_column_ids};
use super::definition::{check_reserved_name, depended_on};
use super::design::{Design, check_column_names};
use super::scope::{Relation, Typed};
use super::types::{bind_type, second_digits};
use super::write::{find_column, table_of};
use super::{Binder, refuse};
use crate::parse::{
    Alteration, ColumnChange, ColumnDefinition, SequenceOptions, columns_named, name_parts, rename_columns,
};
use crate::{Lock, Step, Write};

/// A table part of the way through its alterations.
pub struct Draft {
    pub design: Design,
    /// The stored rows, and each column's value in terms of them.
    stored: Relation,
    values: HashMap<ColumnId, Typed>,
    must_rewrite: bool,
    /// Views and sequences that go with a dropped column.
    dropped: Vec<ObjectId>,
}

fn uses(text: &str, column: &str) -> bool {
    columns_named(text).is_ok_and(|names| names.iter().any(|name| name == column))
}

impl Binder<'_> {
    pub(super) fn alter(
        &mut self,
        kind: Kind,
        name: &ObjectName,
        if_exists: bool,
        alterations: &[Alteration],
    ) -> Result<()> {
        self.set_tag("ALTER", kind);
        // As in PostgreSQL, ALTER TABLE takes any relation.
        let actual = self
            .find(kind, &name_parts(name))
            .ok()
            .filter(|_| kind == Kind::Table)
            .map_or(kind, |object| object.kind());
        let Some(object) = self.existing(actual, name, if_exists)? else { return Ok(()) };
        match (alterations, &object.definition) {
            ([Alteration::Rename(name)], _) => {
                check_reserved_name(actual, name)?;
                self.check_role_is_free(object)?;
                super::warehouse::check_warehouse_is_free(object, true)?;
                self.replace(Object { name: name.clone(), ..Object::clone(object) });
            }
            ([Alteration::Role(options)], _) => self.alter_role(object, options)?,
            ([Alteration::Warehouse(options)], Definition::Warehouse(old)) => {
                self.alter_warehouse(object, *old, options)?
            }
            ([Alteration::Switch(is_on)], Definition::Pipe(pipe)) => {
                self.replace(object.with(Definition::Pipe(Pipe { is_paused: !is_on, ..pipe.clone() })))
            }
            ([Alteration::Switch(is_on)], _) => self.define([Change::Switch { warehouse: object.id, is_on: *is_on }]),
            ([Alteration::Owner(name)], _) => self.give_owner(object, self.role(name)?),
            ([Alteration::Swap(other)], _) if actual == Kind::Table => self.swap(object, other)?,
            ([Alteration::PolicyBody(body)], Definition::Policy(old)) => {
                let policy = self.policy_with_body(old.is_mask, old.body.columns.clone(), body)?;
                self.replace(object.with(Definition::Policy(policy)));
            }
            ([Alteration::SetSchema(schema)], _) if actual.namespace() == Kind::Table || actual == Kind::Stage => {
                let schema = self.find_exactly(Kind::Schema, schema)?;
                refuse([(
                    self.is_temporary(object) || schema.is_temporary_schema(),
                    "moving an object into or out of a temporary schema",
                )])?;
                self.own_sequences(object)
                    .chain([object])
                    .for_each(|moved| self.replace(Object { parent: schema.id, ..Object::clone(moved) }));
            }
            ([Alteration::Sequence(options)], _) => self.alter_sequence(object, options)?,
            ([Alteration::Column(name, ColumnChange::Rename(to))], Definition::View(view))
                if view.late_binding.is_none() =>
            {
                let mut view = view.clone();
                let missing = || error!(UndefinedColumn, "column \"{name}\" does not exist");
                view.columns.iter_mut().find(|(known, _)| known == name).ok_or_else(missing)?.0.clone_from(to);
                check_column_names(view.columns.iter().map(|(name, _)| name))?;
                self.replace(object.with(Definition::View(view)));
            }
            _ if actual == Kind::Table
                || matches!(
                    (actual, alterations),
                    (Kind::MaterializedView, [Alteration::Column(_, ColumnChange::Rename(_)) | Alteration::Upkeep(_)])
                ) =>
            {
                self.alter_table(object, |binder, draft| {
                    alterations.iter().try_for_each(|alteration| binder.alteration(draft, alteration))
                })?
            }
            _ => bail!(WrongObjectType, "this form of ALTER cannot be used on {actual} \"{}\"", object.name),
        }
        Ok(())
    }

    pub(super) fn alter_table(
        &mut self,
        old: &Arc<Object>,
        alter: impl FnOnce(&mut Self, &mut Draft) -> Result<()>,
    ) -> Result<()> {
        self.require_ownership(old)?;
        self.lock(old, Lock::Exclusive);
        let (before, manifest) = (table_of(old)?, self.manifest(old));
        let mut stored = match std::ptr::eq(before, before.stored()) {
            true => self.table_files(old, Arc::clone(&manifest), &old.name)?,
            false => self.materialized(old, &old.name)?,
        };
        stored.scope = stored.scope.of_table(&self.full_name(old));
        let values = before.columns.iter().map(|column| column.id).zip(stored.values()).collect();
        let mut draft = Draft { design: Design::of(old)?, stored, values, must_rewrite: false, dropped: Vec::new() };
        alter(self, &mut draft)?;
        let Draft { mut design, stored, values, must_rewrite, dropped } = draft;
        check_column_names(design.table.columns.iter().map(|column| &column.name))?;
        refuse([(design.table.columns.is_empty(), "a table with no columns")])?;
        self.prove(&design.table)?;
        self.define((!dropped.is_empty()).then_some(Change::Drop { ids: dropped, cascade: true }));
        // The others keep theirs for `CHANGES`, which reads older files.
        let is_retyped =
            |new: &Column| before.columns.iter().any(|old| old.id == new.id && old.sql_type != new.sql_type);
        design.table.columns.iter_mut().filter(|column| is_retyped(column)).for_each(|column| column.backfill = None);
        let object = self.build(design, Change::Replace);
        if manifest.partitions.is_empty() && !must_rewrite {
            return Ok(());
        }
        let after = table_of(&object)?;
        let rows = self.complete(
            &object,
            stored.plan,
            after.columns.iter().map(|column| values.get(&column.id).cloned()).collect(),
        )?;
        let steps = self.steps.len();
        if !must_rewrite {
            self.verify_additions(&object, before, rows.clone())?;
        }
        // Both work on the values that policies hide, and an error or another column could show them.
        self.require_to_apply(before.protections.iter().filter(|_| must_rewrite || self.steps.len() > steps))?;
        if !must_rewrite {
            return Ok(());
        }
        // The files that it was loaded from stay loaded.
        let staged = crate::Loading { files: manifest.loaded.clone(), ..Default::default() };
        let write = Write { staged, ..self.table_write(&object, rows)? };
        self.define([Change::Truncate(object.id)]);
        self.steps.push(Step::Write(Box::new(write)));
        Ok(())
    }

    /// Adds steps that try the stored rows against the constraints that `before` lacked.
    fn verify_additions(&mut self, object: &Object, before: &Table, rows: Relation) -> Result<()> {
        let mut added = table_of(object)?.clone();
        // What a rename has respelled holds as it did.
        let is_renamed =
            before.columns.iter().any(|old| added.columns.iter().any(|new| new.id == old.id && new.name != old.name));
        // The same text means another rule if a column has given its name to a new one.
        let is_replaced =
            before.columns.iter().any(|old| added.columns.iter().any(|new| new.id != old.id && new.name == old.name));
        let is_known = |new: &Constraint| {
            before.constraints.iter().any(|old| (&old.rule, old.is_enforced) == (&new.rule, new.is_enforced))
        };
        added.constraints.retain(|new| is_replaced || !is_renamed && !is_known(new));
        added
            .columns
            .iter_mut()
            .for_each(|new| new.not_null &= !before.columns.iter().any(|old| old.id == new.id && old.not_null));
        let checked = self.valid_rows(&object.with(Definition::Table(added.clone())), rows.clone(), true)?;
        if checked != rows.plan {
            let query = self.verification(checked)?;
            self.steps.push(Step::Verify(query));
        }
        for (name, key) in added.keys() {
            let query = self.duplicates(
                rows.clone(),
                key,
                format!("could not create unique index \"{name}\""),
                "is duplicated",
            )?;
            self.steps.push(Step::Verify(query));
        }
        Ok(())
    }

    pub(super) fn alteration(&mut self, draft: &mut Draft, alteration: &Alteration) -> Result<()> {
        let (design, table_name) =
            (&mut draft.design, &draft.stored.scope.0[0].table.last().cloned().unwrap_or_default());
        match alteration {
            Alteration::AddColumn { column, if_not_exists } => match design.table.column(&column.name) {
                Some(_) if *if_not_exists => self.notice(format!(
                    "column \"{}\" of relation \"{table_name}\" already exists, skipping",
                    column.name
                )),
                Some(_) => {
                    bail!(DuplicateColumn, "column \"{}\" of relation \"{table_name}\" already exists", column.name)
                }
                None => self.add_column_to_rows(draft, column)?,
            },
            Alteration::DropColumn { name, if_exists, cascade } => match find_column(&design.finished(), name) {
                Err(missing) if *if_exists => self.notice(format!("{}, skipping", missing.message)),
                found => self.drop_column(draft, found?.0, *cascade)?,
            },
            Alteration::Column(name, change) => {
                let position = find_column(&design.finished(), name)?.0;
                let mut column = design.table.columns[position].clone();
                self.change_column(draft, &mut column, change)?;
                draft.design.table.columns[position] = column;
            }
            Alteration::AddConstraint(constraint) => self.add_constraint(design, constraint)?,
            Alteration::DropConstraint { name, if_exists, cascade } => {
                match find_constraint(&mut design.table, table_name, name).cloned() {
                    Err(missing) if *if_exists => self.notice(format!("{}, skipping", missing.message)),
                    found => {
                        let key =
                            if let Rule::Key(key) = found?.rule { key_column_ids(&design.table, &key) } else { None };
                        design.table.constraints.retain(|constraint| constraint.name != *name);
                        let is_it = |referenced: &[ColumnId]| {
                            key.as_ref().is_some_and(|key| {
                                key.len() == referenced.len() && key.iter().all(|id| referenced.contains(id))
                            })
                        };
                        self.drop_references(design, &format!("constraint {name}"), is_it, *cascade)?;
                    }
                }
            }
            Alteration::RenameConstraint { name, to } => {
                let rule = find_constraint(&mut design.table, table_name, name)?.rule.clone();
                self.check_constraint_name(design, to, &rule)?;
                find_constraint(&mut design.table, table_name, name)?.name.clone_from(to);
            }
            Alteration::ClusterBy(names) => {
                let key = names.as_deref().map(|names| design.ids(names)).transpose()?;
                // The order of the rows would spell out the hidden values.
                let is_ordered = |mask: &&Protection| key.as_ref().is_none_or(|key| key.contains(&mask.columns[0]));
                self.require_to_apply(design.table.protections.iter().filter(|it| it.is_mask).filter(is_ordered))?;
                design.table.clusters_itself = key.is_none();
                design.table.cluster_by = key.unwrap_or_else(|| design.table.cluster_by.clone());
            }
            Alteration::Upkeep(is_on) => design.table.is_upkeep_suspended = !is_on,
            Alteration::Retention(days) => design.table.retention_days = *days,
            Alteration::Protect(protecting) => self.protect(design, protecting)?,
            Alteration::Rename(_)
            | Alteration::SetSchema(_)
            | Alteration::Owner(_)
            | Alteration::Role(_)
            | Alteration::Warehouse(_)
            | Alteration::Switch(_)
            | Alteration::Swap(_)
            | Alteration::PolicyBody(_)
            | Alteration::Sequence(_) => {
                bail!(SyntaxError, "this alteration must stand alone")
            }
        }
        Ok(())
    }

    fn add_column_to_rows(&mut self, draft: &mut Draft, written: &ColumnDefinition) -> Result<()> {
        self.add_column(&mut draft.design, written, None, None)?;
        written.constraints.iter().try_for_each(|constraint| self.add_constraint(&mut draft.design, constraint))?;
        refuse([(written.is_distribution_key || written.is_cluster_key, "DISTKEY or SORTKEY on an added column")])?;
        let Some(column) = draft.design.table.columns.last_mut() else { return Ok(()) };
        let value = self.default_of(column)?;
        match value.expr.as_literal().and_then(|constant| constant.to_array().ok()) {
            Some(constant) if !matches!(column.filling, Filling::Generated(_)) => {
                column.backfill = text_of(&constant, 0, column.sql_type, Zone::UTC)
            }
            _ => draft.must_rewrite = true,
        }
        draft.values.insert(column.id, value);
        Ok(())
    }

    /// The views that use a column.
    pub(super) fn views_of(&self, table: ObjectId, column: ColumnId) -> Vec<Arc<Object>> {
        let uses_it = |view: &&Arc<Object>| {
            let sources = view.as_view().into_iter().flat_map(|view| &view.sources).filter(|source| source.id == table);
            sources.flat_map(|source| &source.columns).any(|known| known.id == column && known.is_used)
        };
        self.environment.catalog.dependents(table).filter(uses_it).cloned().collect()
    }

    /// Drops the foreign keys, of any table, whose referenced columns in this one pass `is_it`.
    fn drop_references(
        &mut self,
        design: &mut Design,
        what: &str,
        is_it: impl Fn(&[ColumnId]) -> bool,
        cascade: bool,
    ) -> Result<()> {
        let id = design.object.id;
        let refers = |constraint: &Constraint| matches!(&constraint.rule, Rule::Foreign { table, referenced, .. } if *table == id && is_it(referenced));
        design.table.constraints.retain(|constraint| !refers(constraint));
        for object in self.environment.catalog.objects().filter(|object| object.id != id) {
            let Some(table) = object.as_table().filter(|table| table.constraints.iter().any(refers)) else { continue };
            if !cascade {
                return Err(depended_on(what, &format!("a foreign key of table {}", object.name)));
            }
            let constraints = table.constraints.iter().filter(|constraint| !refers(constraint)).cloned().collect();
            self.replace(object.with(Definition::Table(Table { constraints, ..table.clone() })));
        }
        Ok(())
    }

    fn drop_column(&mut self, draft: &mut Draft, position: usize, cascade: bool) -> Result<()> {
        let (Column { id, name, .. }, table_id) = (draft.design.table.columns.remove(position), draft.design.object.id);
        let what = format!("column {name} of table {}", draft.design.object.name);
        if draft.design.table.protections.iter().any(|each| each.columns.contains(&id)) {
            return Err(depended_on(&what, "a policy").hint("Take the policy off the table first."));
        }
        let is_generated_from =
            |column: &Column| matches!(&column.filling, Filling::Generated(text) if uses(text, &name));
        let views = self.views_of(table_id, id);
        let dependent = views.first().map(|view| format!("{} {}", view.kind(), view.name));
        let dependent = dependent.or_else(|| {
            draft
                .design
                .table
                .columns
                .iter()
                .find(|column| is_generated_from(column))
                .map(|column| format!("column {}", column.name))
        });
        if let Some(dependent) = dependent.filter(|_| !cascade) {
            return Err(depended_on(&what, &dependent));
        }
        while let Some(position) = draft.design.table.columns.iter().position(is_generated_from) {
            self.drop_column(draft, position, cascade)?;
        }
        self.drop_references(&mut draft.design, &what, |referenced| referenced.contains(&id), cascade)?;
        draft
            .dropped
            .extend(views.iter().map(|view| view.id).chain(self.owned_sequence(table_id, id).map(|owned| owned.id)));
        let table = &mut draft.design.table;
        table.constraints.retain_mut(|constraint| match &mut constraint.rule {
            Rule::Foreign { columns, .. } => !columns.contains(&id),
            rule => !rule.texts().iter().any(|text| uses(text, &name)),
        });
        table.cluster_by.retain(|other| *other != id);
        table.partition_by.take_if(|text| uses(text, &name));
        if table.distribution_key().contains(&id) {
            table.distribution = Distribution::Any;
        }
        Ok(())
    }

    fn owned_sequence(&self, table: ObjectId, column: ColumnId) -> Option<Arc<Object>> {
        let is_owned = |object: &&Arc<Object>| {
            object.as_sequence().is_some_and(|sequence| sequence.owner == Some((table, column)))
        };
        self.environment.catalog.dependents(table).find(is_owned).cloned()
    }

    fn change_column(&mut self, draft: &mut Draft, column: &mut Column, change: &ColumnChange) -> Result<()> {
        let (name, table) = (column.name.clone(), &mut draft.design.table);
        let described = format!("column \"{name}\" of relation \"{}\"", draft.design.object.name);
        let (is_identity, is_generated) =
            (matches!(column.filling, Filling::Identity { .. }), matches!(column.filling, Filling::Generated(_)));
        let sequence = self.owned_sequence(draft.design.object.id, column.id).filter(|_| is_identity);
        match change {
            ColumnChange::Rename(to) => {
                let constraints = table.constraints.iter_mut().flat_map(|constraint| constraint.rule.texts());
                let generated = table.columns.iter_mut().filter_map(|other| {
                    if let Filling::Generated(text) = &mut other.filling { Some(text) } else { None }
                });
                for text in constraints.chain(generated).chain(&mut table.partition_by) {
                    *text = rename_columns(text, |old| (old == name).then(|| to.clone()))?;
                }
                column.name.clone_from(to);
            }
            ColumnChange::Retype { data_type, using } => {
                self.retype(draft, column, data_type, using.as_deref(), sequence)?
            }
            ColumnChange::NotNull(false)
                if table
                    .keys()
                    .any(|(_, key)| key.kind == KeyKind::Primary && key.parts.iter().any(|part| uses(part, &name))) =>
            {
                bail!(InvalidTableDefinition, "column \"{name}\" is in a primary key")
            }
            ColumnChange::NotNull(false) | ColumnChange::Default(_) if is_identity => {
                bail!(SyntaxError, "{described} is an identity column")
            }
            ColumnChange::Default(_) if is_generated => bail!(SyntaxError, "{described} is a generated column"),
            ColumnChange::NotNull(not_null) => column.not_null = *not_null,
            ColumnChange::Default(text) => self.set_filling(
                &mut draft.design,
                column,
                text.clone().map_or(Filling::Null, Filling::Default),
                &SequenceOptions::default(),
            )?,
            ColumnChange::AddIdentity(..) if !column.not_null || column.filling != Filling::Null => {
                bail!(
                    ObjectNotInPrerequisiteState,
                    "{described} must be NOT NULL, with no default, before identity can be added"
                )
            }
            ColumnChange::AddIdentity(identity, options) => {
                self.set_filling(&mut draft.design, column, identity.clone(), options)?
            }
            ColumnChange::SetIdentity { always, options } if let Some(sequence) = sequence => {
                always.iter().for_each(|&always| column.filling = Filling::Identity { always });
                self.alter_sequence(&sequence, options)?;
            }
            ColumnChange::DropIdentity { .. } if is_identity => {
                draft.dropped.extend(column.sequence.take());
                column.filling = Filling::Null;
            }
            ColumnChange::DropExpression { .. } if is_generated => {
                self.require_to_apply(&table.protections)?;
                column.filling = Filling::Null;
            }
            ColumnChange::DropIdentity { if_exists: true } | ColumnChange::DropExpression { if_exists: true } => {}
            ColumnChange::DropExpression { .. } => {
                bail!(ObjectNotInPrerequisiteState, "{described} is not a generated column")
            }
            ColumnChange::SetIdentity { .. } | ColumnChange::DropIdentity { .. } => {
                bail!(ObjectNotInPrerequisiteState, "{described} is not an identity column")
            }
        }
        Ok(())
    }

    fn retype(
        &mut self,
        draft: &mut Draft,
        column: &mut Column,
        data_type: &ast::DataType,
        using: Option<&ast::Expr>,
        sequence: Option<Arc<Object>>,
    ) -> Result<()> {
        let is_generated_from =
            |other: &Column| matches!(&other.filling, Filling::Generated(text) if uses(text, &column.name));
        if !self.views_of(draft.design.object.id, column.id).is_empty()
            || draft.design.table.columns.iter().any(is_generated_from)
        {
            bail!(FeatureNotSupported, "cannot alter type of a column used by a view or a generated column");
        }
        let (from, to) = (column.sql_type, bind_type(data_type)?);
        if !from.same_base(to) && draft.design.table.protections.iter().any(|each| each.columns.contains(&column.id)) {
            bail!(FeatureNotSupported, "cannot alter type of a column used by a policy");
        }
        let digits = std::mem::replace(&mut column.second_digits, second_digits(data_type));
        column.sql_type = to;
        let value = match using {
            Some(using) => self.standalone(using, draft.stored.scope.clone(), "transform expressions")?,
            None => draft.values.get(&column.id).cloned().map_or(Typed::null(to), Ok)?,
        };
        let value = self.assign(value, column).map_err(|error| match error.state {
            SqlState::DatatypeMismatch => {
                error!(DatatypeMismatch, "column \"{}\" cannot be cast automatically to type {to}", column.name)
                    .hint("Say how with USING.")
            }
            _ => error,
        })?;
        draft.values.insert(column.id, value);
        draft.must_rewrite |= using.is_some()
            || !is_lossless(from, to)
            || arrow_type(from) != arrow_type(to)
            || digits != column.second_digits
            || !from.same_base(to) && column.backfill.is_some();
        if let Some(sequence) = sequence {
            self.alter_sequence(
                &sequence,
                &SequenceOptions { data_type: Some(data_type.clone()), ..Default::default() },
            )?;
        }
        self.default_of(column).map(drop)
    }
}
