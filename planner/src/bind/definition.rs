//! Statements that create, drop and describe objects.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Constraint, Definition, Error, Filling, Integration, Kind, Object, ObjectId, Power, Privilege, Result,
    Rule, S3Access, SqlState, Stage, bail, error,
};

use super::Binder;
use super::stage::folder_url;
use super::write::{find_column, table_of};
use crate::parse::{Commented, Creation, IfExists, name_parts};
use crate::system::SYSTEM_SCHEMA;
use crate::{Lock, Tag, parse};

/// A new object with no definition yet, and the one that it replaces.
pub type Claim<'a> = (Object, Option<&'a Arc<Object>>);

pub fn depended_on(object: &str, dependent: &str) -> Error {
    error!(DependentObjectsStillExist, "cannot drop {object} because other objects depend on it")
        .detail(format!("{dependent} depends on {object}"))
        .hint("Use DROP ... CASCADE to drop the dependent objects too.")
}

pub fn check_reserved_name(kind: Kind, name: &str) -> Result<()> {
    if kind == Kind::Role && (name.starts_with("pg_") || matches!(name, "public" | "none")) {
        bail!(ReservedName, "role name \"{name}\" is reserved");
    }
    if kind == Kind::Schema && (name.starts_with("pg_") || ["information_schema", SYSTEM_SCHEMA].contains(&name)) {
        return Err(
            error!(ReservedName, "unacceptable schema name \"{name}\"").detail("It is reserved for system schemas.")
        );
    }
    Ok(())
}

impl<'a> Binder<'a> {
    pub(super) fn set_tag(&mut self, verb: &str, what: impl ToString) {
        self.tag = Some(Tag::Plain(format!("{verb} {}", what.to_string().to_uppercase()).trim_end().into()));
    }

    pub(super) fn definition(&mut self, statement: &parse::Definition) -> Result<()> {
        use parse::Definition::*;
        match statement {
            Create { name, if_exists, temporary, what } => self.create(name, *if_exists, *temporary, what),
            Drop { kind, names, if_exists, cascade } => self.drop_objects(*kind, names, *if_exists, *cascade),
            Alter { kind, name, if_exists, alterations } => self.alter(*kind, name, *if_exists, alterations),
            CreateRole { name, if_exists, options } => self.create_role(name, *if_exists, options),
            Grant(granting) => self.grant(granting),
            ReassignOwned { roles, to } => self.reassign_owned(roles, to),
            DropOwned { roles, cascade } => self.drop_owned(roles, *cascade),
            Undrop { kind, name } => self.undrop(*kind, name),
            Restore { name, moment } => self.restore(name, moment),
            Optimize(name) => self.optimize(name),
            CreateIndex(index) => self.create_index(index),
            DropIndex { names, if_exists } => self.drop_indexes(names, *if_exists),
            RenameIndex { name, if_exists, to } => self.rename_index(name, *if_exists, to),
            Comment { on, name, text } => self.comment(on, name, text.clone()),
            Refresh { name, with_data } => self.refresh(name, *with_data),
            Truncate { tables, restart_identity, cascade } => self.truncate(tables, *restart_identity, *cascade),
            parse::Definition::Lock(tables, lock) => {
                self.set_tag("LOCK", "table");
                tables.iter().try_for_each(|name| {
                    let table = self.find(Kind::Table, &name_parts(name))?;
                    lock.iter().for_each(|lock| self.lock(table, *lock));
                    let least = match lock {
                        None => Privilege::Select,
                        Some(crate::Lock::Append) => Privilege::Insert,
                        Some(_) => Privilege::Update,
                    };
                    self.require_any(&[least, Privilege::Update, Privilege::Delete, Privilege::Truncate], table)
                })
            }
            Analyze { tag, tables } => {
                self.set_tag(tag, "");
                tables.iter().try_for_each(|name| self.find(Kind::Table, &name_parts(name)).map(drop))
            }
        }
    }

    pub(super) fn existing(
        &mut self,
        kind: Kind,
        name: &ObjectName,
        if_exists: bool,
    ) -> Result<Option<&'a Arc<Object>>> {
        let is_missing = |error: Error| error.state != SqlState::InsufficientPrivilege;
        if if_exists && self.find(kind, &name_parts(name)).is_err_and(is_missing) {
            self.notice(format!("{kind} \"{}\" does not exist, skipping", name_parts(name).join(".")));
            return Ok(None);
        }
        self.find_exactly(kind, name).map(Some)
    }

    /// `None` if creating it is to be skipped.
    pub(super) fn claim(
        &mut self,
        kind: Kind,
        name: &ObjectName,
        if_exists: IfExists,
        temporary: bool,
    ) -> Result<Option<Claim<'a>>> {
        self.set_tag("CREATE", kind);
        let (parent, name) = self.place(kind, name, temporary)?;
        check_reserved_name(kind, &name)?;
        let existing = self.environment.catalog.find(parent, kind, &name);
        match (existing, if_exists) {
            (Some(_), IfExists::Fail) => return Err(kind.duplicate(&name)),
            (Some(_), IfExists::Skip) => {
                self.notice(format!("{}, skipping", kind.duplicate(&name).message));
                return Ok(None);
            }
            (Some(other), IfExists::Replace) if other.kind() != kind => {
                bail!(WrongObjectType, "\"{name}\" is not a {kind}")
            }
            _ => {}
        }
        let object = existing.map_or_else(
            || Object::new(self.new_id(), parent, name, Definition::Schema).owned_by(self.rights().role),
            |old| old.with(Definition::Schema),
        );
        Ok(Some((object, existing)))
    }

    fn create(&mut self, name: &ObjectName, if_exists: IfExists, temporary: bool, what: &Creation) -> Result<()> {
        let kind = match what {
            Creation::View { columns, query, late_binding } => {
                return self.create_view(name, if_exists, temporary, columns, query, *late_binding);
            }
            Creation::MaterializedView { table, query } => return self.create_materialized_view(table, query),
            Creation::Database { .. } => Kind::Database,
            Creation::Schema { .. } => Kind::Schema,
            Creation::Sequence(_) => Kind::Sequence,
            Creation::Stage { .. } => Kind::Stage,
            Creation::Integration { .. } => Kind::Integration,
            Creation::Clone { kind, .. } | Creation::Policy(kind, _) => *kind,
            Creation::Warehouse(_) => Kind::Warehouse,
            Creation::Pipe(_) => Kind::Pipe,
        };
        let Some((mut object, replaced)) = self.claim(kind, name, if_exists, temporary)? else { return Ok(()) };
        if let Creation::Database { owner: Some(owner) } | Creation::Schema { owner: Some(owner) } = what {
            object.owner = self.role(owner)?;
        }
        let definition = match what {
            Creation::Database { .. } => {
                let ids = [object.id, self.new_id()];
                self.define(Change::create_database(ids, &object.name, object.owner));
                return Ok(());
            }
            Creation::Warehouse(options) => return self.create_warehouse(&object, options),
            Creation::Sequence(options) => {
                Definition::Sequence(self.sequence(None, staddle_catalog::SqlType::Int8, options)?)
            }
            Creation::Clone { source, moment, .. } => {
                return self.clone_object((object, replaced), source, kind, moment.as_deref());
            }
            Creation::Policy(_, policy) => Definition::Policy(self.new_policy(kind, policy, replaced)?),
            Creation::Integration { allowed_locations, access } => {
                self.require_power(Power::Superuser, "define a storage integration")?;
                allowed_locations.iter().try_for_each(|location| folder_url(location).map(drop))?;
                Definition::Integration(Integration {
                    allowed_locations: allowed_locations.clone(),
                    access: S3Access { keys: None, ..access.clone() },
                    sealed_keys: access.keys.as_ref().map(|keys| self.environment.host.seal(keys)).transpose()?,
                })
            }
            Creation::Stage { url, integration, format } => {
                let integration = integration
                    .as_ref()
                    .map(|name| self.find(Kind::Integration, std::slice::from_ref(name)))
                    .transpose()?;
                match integration {
                    Some(integration) => self.require(Privilege::Usage, integration)?,
                    None => self.require_power(Power::Superuser, "create a stage with no storage integration")?,
                }
                self.check_reach(&folder_url(url)?, integration.and_then(|object| object.as_integration()))?;
                Definition::Stage(Stage {
                    url: url.clone(),
                    integration: integration.map(|object| object.id),
                    format: format.clone(),
                })
            }
            Creation::Pipe(copy) => Definition::Pipe(self.pipe(&copy.parsed, &copy.text)?),
            _ => Definition::Schema,
        };
        self.define([if replaced.is_some() { Change::Replace } else { Change::Create }(object.with(definition))]);
        Ok(())
    }

    fn drop_objects(&mut self, kind: Kind, names: &[ObjectName], if_exists: bool, cascade: bool) -> Result<()> {
        self.set_tag("DROP", kind);
        let found = names.iter().filter_map(|name| self.existing(kind, name, if_exists).transpose());
        let objects: Vec<_> = found.collect::<Result<_>>()?;
        objects.iter().try_for_each(|object| super::warehouse::check_warehouse_is_free(object, false))?;
        for role in objects.iter().filter(|_| kind == Kind::Role) {
            self.check_role_is_free(role)?;
            self.leave_roles(role);
        }
        let ids: Vec<_> = objects.iter().map(|object| object.id).collect();
        if kind == Kind::Role {
            self.define([Change::Drop { ids, cascade: false }]);
            return Ok(());
        }
        if ids.contains(&self.environment.database) {
            bail!(ObjectInUse, "cannot drop the currently open database");
        }
        self.drop_ids(ids, cascade || kind == Kind::Database)
    }

    /// A foreign key or a default that refers to a dropped object goes too, but its table stays.
    pub(super) fn drop_ids(&mut self, ids: Vec<ObjectId>, cascade: bool) -> Result<()> {
        let catalog = self.environment.catalog;
        let dropped = catalog.dropped_with(&ids, cascade)?;
        let refers = |rule: &Rule| matches!(rule, Rule::Foreign { table, .. } if dropped.contains(table));
        let draws =
            |column: &staddle_catalog::Column| column.sequence.is_some_and(|sequence| dropped.contains(&sequence));
        for object in catalog.objects().filter(|object| !ids.is_empty() && !dropped.contains(&object.id)) {
            let Some(table) = object.as_table() else { continue };
            if !table.constraints.iter().any(|constraint| refers(&constraint.rule)) && !table.columns.iter().any(draws)
            {
                continue;
            }
            let is_identity =
                |column: &staddle_catalog::Column| draws(column) && matches!(column.filling, Filling::Identity { .. });
            if !cascade || table.columns.iter().any(is_identity) {
                let first =
                    catalog.get(ids[0]).map_or(String::new(), |first| format!("{} {}", first.kind(), first.name));
                return Err(depended_on(&first, &format!("table {}", object.name)));
            }
            let mut table = table.clone();
            table.constraints.retain(|constraint| !refers(&constraint.rule));
            table
                .columns
                .iter_mut()
                .filter(|column| draws(column))
                .for_each(|column| (column.filling, column.sequence) = (Filling::Null, None));
            self.replace(object.with(Definition::Table(table)));
        }
        self.define((!ids.is_empty()).then_some(Change::Drop { ids, cascade }));
        Ok(())
    }

    pub(super) fn own_sequences(&self, table: &Object) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let id = table.id;
        let is_owned =
            move |other: &&Arc<Object>| other.as_sequence().and_then(|it| it.owner).is_some_and(|(of, _)| of == id);
        self.environment.catalog.dependents(id).filter(is_owned)
    }

    pub(super) fn replace(&mut self, object: Object) {
        self.lock(&object, Lock::Exclusive);
        self.define([Change::Replace(object)]);
    }

    fn truncate(&mut self, names: &[ObjectName], restart_identity: bool, cascade: bool) -> Result<()> {
        self.set_tag("TRUNCATE", "table");
        let mut waiting: Vec<_> =
            names.iter().map(|name| self.find_exactly(Kind::Table, name)).collect::<Result<_>>()?;
        let mut seen = std::collections::HashSet::new();
        while let Some(table) = waiting.pop() {
            if !seen.insert(table.id) {
                continue;
            }
            self.lock(table, Lock::Exclusive);
            self.define([Change::Truncate(table.id)]);
            for owned in self.own_sequences(table).filter(|_| restart_identity) {
                self.alter_sequence(owned, &parse::SequenceOptions { restart: Some(None), ..Default::default() })?;
            }
            if cascade {
                let refers = |constraint: &Constraint| matches!(constraint.rule, Rule::Foreign { table: id, .. } if id == table.id);
                let others = self.environment.catalog.objects();
                waiting.extend(
                    others.filter(|other| other.as_table().is_some_and(|other| other.constraints.iter().any(refers))),
                );
            }
        }
        Ok(())
    }

    fn comment(&mut self, on: &Commented, name: &ObjectName, text: Option<String>) -> Result<()> {
        self.set_tag("COMMENT", "");
        let mut parts = name_parts(name);
        let (owner, part) = match on {
            Commented::Object(kind) => {
                let object = self.find_exactly(*kind, name)?;
                self.replace(Object { comment: text, ..Object::clone(object) });
                return Ok(());
            }
            Commented::Column => {
                let column = parts.pop().unwrap_or_default();
                (self.find(Kind::Table, &parts)?, column)
            }
            Commented::Constraint(constraint) => (self.find(Kind::Table, &parts)?, constraint.clone()),
            Commented::Index => self.find_index(name)?,
        };
        if let Definition::View(view) = &owner.definition {
            let mut view = view.clone();
            let Some((_, number)) = view.columns.iter().zip(1..).find(|((name, _), _)| *name == part) else {
                bail!(UndefinedColumn, "column \"{part}\" of relation \"{}\" does not exist", owner.name);
            };
            view.column_comments.remove(&number);
            view.column_comments.extend(text.map(|text| (number, text)));
            self.replace(owner.with(Definition::View(view)));
            return Ok(());
        }
        let mut table = table_of(owner)?.clone();
        match on {
            Commented::Column => table.columns[find_column(owner, &part)?.0].comment = text,
            _ => super::constraint::find_constraint(&mut table, &owner.name, &part)?.comment = text,
        }
        self.replace(owner.with(Definition::Table(table)));
        Ok(())
    }
}
