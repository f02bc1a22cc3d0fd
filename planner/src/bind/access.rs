//! The one place that decides whether a statement is allowed, whatever protocol brought it.
//!
//! Rows are guarded where a name is resolved to read or write them. Definitions are guarded after binding,
//! by the changes that they come to, so a new kind of change cannot compile without saying what it needs.

use std::collections::BTreeMap;

use staddle_catalog::{
    Append, Change, Column, ColumnId, Error, Extent, Grant, Kind, Object, ObjectId, PUBLIC, Power, Privilege,
    Protection, ROOT, Result, Rights, Role, bail, error,
};

use super::Binder;
use super::scope::{Named, Relation, Typed};
use crate::Step;
use crate::parse::{Arbiter, MergeAction, MergeClause, Modification, OnConflict, Verb, is_plain_value};

/// The name of the first user and of the first database.
pub const FIRST_NAME: &str = "staddle";

pub fn lacks(privilege: Privilege, object: &Object) -> Error {
    error!(InsufficientPrivilege, "permission denied for {} {}", object.kind(), object.name)
        .detail(format!("It needs the {} privilege.", privilege.name()))
}

fn lacks_on_column(privilege: Privilege, object: &Object, column: &str) -> Error {
    lacks(privilege, object).detail(format!("It needs the {} privilege on column \"{column}\".", privilege.name()))
}

fn check_any(rights: &Rights, privileges: &[Privilege], object: &Object) -> Result<()> {
    let is_allowed = privileges.iter().any(|privilege| rights.may(*privilege, object));
    if is_allowed { Ok(()) } else { Err(lacks(privileges[0], object)) }
}

/// Whatever looks at the rows that it changes needs `SELECT` too.
pub fn privileges_for(statement: &Modification) -> Vec<Privilege> {
    use Privilege::{Delete, Insert, Select, Update};
    let mut needs = match &statement.verb {
        Verb::Insert { on_conflict: Some(OnConflict { update: Some(_), .. }), .. } => vec![Insert, Update, Select],
        Verb::Insert { on_conflict: None | Some(OnConflict { arbiter: Arbiter::AnyKey, .. }), .. } => vec![Insert],
        Verb::Insert { .. } => vec![Insert, Select],
        Verb::Update { assignments, from, condition: None }
            if from.is_empty() && assignments.iter().all(|each| is_plain_value(&each.value)) =>
        {
            vec![Update]
        }
        Verb::Update { .. } => vec![Update, Select],
        Verb::Delete { condition: None, using } if using.is_empty() => vec![Delete],
        Verb::Delete { .. } => vec![Delete, Select],
        Verb::Merge { clauses, .. } => {
            let needed = |clause: &MergeClause| match clause.action {
                MergeAction::Insert(..) => Insert,
                MergeAction::Update(_) => Update,
                MergeAction::Delete => Delete,
                MergeAction::Nothing => Select,
            };
            clauses.iter().map(needed).chain([Select]).collect()
        }
    };
    needs.extend(statement.returning.first().map(|_| Select));
    needs
}

impl Binder<'_> {
    /// Inside a view, its owner's.
    pub(super) fn rights(&self) -> &Rights {
        self.reading.rights.as_ref().unwrap_or(&self.environment.identity.rights)
    }

    pub(super) fn require(&self, privilege: Privilege, object: &Object) -> Result<()> {
        self.require_any(&[privilege], object)
    }

    /// On the whole table or on some column. The columns are checked as they are met.
    pub(super) fn require_in_part(&self, privilege: Privilege, object: &Object) -> Result<()> {
        self.reading.guards.borrow_mut().insert(object.id);
        if self.rights().may_in_part(privilege, object) { Ok(()) } else { Err(lacks(privilege, object)) }
    }

    /// For a column that the statement gives a value.
    pub(super) fn require_to_assign(&mut self, privilege: Privilege, object: &Object, column: &Column) -> Result<()> {
        self.assigned.entry(object.id).or_default().insert(column.id);
        match self.rights().may_on_column(privilege, object, column.id) {
            true => Ok(()),
            false => Err(lacks_on_column(privilege, object, &column.name)),
        }
    }

    /// Makes NULL the columns that the role may not read, and marks them so that naming one is refused.
    pub(super) fn readable(&mut self, object: &Object, mut rows: Relation) -> Result<Relation> {
        let rights = self.rights().clone();
        if rights.may(Privilege::Select, object) || !rights.may_in_part(Privilege::Select, object) {
            return Ok(rows);
        }
        let is_open = |named: &Named| {
            named.origin.is_some_and(|(_, id)| rights.may_on_column(Privilege::Select, object, id as ColumnId))
        };
        let mut closed: Vec<&mut Named> = rows.scope.0.iter_mut().filter(|named| !is_open(named)).collect();
        for named in &mut closed {
            named.value = Typed::null(named.value.sql_type)?;
            named.refusal = Some(lacks_on_column(Privilege::Select, object, &named.name));
        }
        Ok(Relation { plan: self.own_columns(rows.plan, closed)?, scope: rows.scope })
    }

    pub(super) fn login_rights(&self) -> Rights {
        Rights::of(self.environment.identity.login, self.environment.catalog)
    }

    /// Whoever may take a policy off a table may do what would show its values.
    pub(super) fn require_to_apply<'p>(&self, protections: impl IntoIterator<Item = &'p Protection>) -> Result<()> {
        protections.into_iter().try_for_each(|each| match self.environment.catalog.get(each.policy) {
            Some(policy) => self.require(Privilege::Apply, policy),
            None => self.require_power(Power::Superuser, "take off a policy that has been dropped"),
        })
    }

    pub(super) fn require_any(&self, privileges: &[Privilege], object: &Object) -> Result<()> {
        self.reading.guards.borrow_mut().insert(object.id);
        check_any(self.rights(), privileges, object)
    }

    /// A view lends its owner's rights to the tables that it reads, but not to the functions that it calls.
    pub(super) fn require_of_caller(&self, privileges: &[Privilege], object: &Object) -> Result<()> {
        self.reading.guards.borrow_mut().insert(object.id);
        check_any(&self.environment.identity.rights, privileges, object)
    }

    pub(super) fn require_ownership(&self, object: &Object) -> Result<()> {
        // Whoever made a role loses it once it has powers beyond their own.
        let mut powers = object.as_role().into_iter().flat_map(|role| &role.powers);
        if self.rights().owns(object) && powers.all(|power| *power == Power::Login || self.rights().has(*power)) {
            return Ok(());
        }
        Err(error!(InsufficientPrivilege, "must be owner of {} {}", object.kind(), object.name))
    }

    pub(super) fn require_power(&self, power: Power, action: &str) -> Result<()> {
        if self.rights().has(power) {
            return Ok(());
        }
        Err(error!(InsufficientPrivilege, "permission denied to {action}")
            .detail(format!("It needs the {} attribute.", power.name())))
    }

    pub(super) fn check_definitions(&self) -> Result<()> {
        let changes =
            self.steps.iter().filter_map(|step| if let Step::Define(list) = step { Some(list) } else { None });
        changes.flatten().try_for_each(|change| self.check_change(change))
    }

    fn check_change(&self, change: &Change) -> Result<()> {
        let existing = |id: ObjectId| self.environment.catalog.get(id);
        match change {
            Change::Create(new) => self.check_placing(new, None),
            Change::Replace(new) => existing(new.id).map_or(Ok(()), |old| {
                if !self.is_own_password(old, new) {
                    self.require_ownership(old)?;
                }
                let (before, after) = (old.protections(), new.protections());
                self.require_to_apply(
                    before.iter().chain(after).filter(|each| before.contains(each) != after.contains(each)),
                )?;
                self.check_placing(new, Some(old))
            }),
            Change::Undrop(id) => {
                let mut dropped = self.environment.catalog.dropped().filter(|each| each.object.id == *id);
                dropped.try_for_each(|each| {
                    self.require_ownership(&each.object).and_then(|()| self.check_placing(&each.object, None))
                })
            }
            Change::Swap(ids) => ids
                .iter()
                .zip(ids.iter().rev())
                .filter_map(|(own, other)| existing(*own).zip(existing(*other)))
                .try_for_each(|(own, other)| {
                    self.require_ownership(own)?;
                    self.check_placing(&Object { parent: other.parent, ..Object::clone(own) }, Some(own))
                }),
            Change::Drop { ids, .. } => ids.iter().filter_map(|id| existing(*id)).try_for_each(|object| {
                let owns_schema = |parent: &Object| parent.kind() == Kind::Schema && self.rights().owns(parent);
                match existing(object.parent) {
                    Some(parent) if owns_schema(parent) => Ok(()),
                    _ => self.require_ownership(object),
                }
            }),
            Change::Grant { object, grant, is_given } => {
                existing(*object).map_or(Ok(()), |object| self.check_grant(object, grant, *is_given))
            }
            Change::Switch { warehouse, .. } => {
                existing(*warehouse).map_or(Ok(()), |it| self.require(Privilege::Operate, it))
            }
            Change::SetRows { table, .. }
            | Change::Refresh { view: table, .. }
            | Change::Append(Append { table, .. }) => {
                existing(*table).map_or(Ok(()), |table| self.require_ownership(table))
            }
            Change::Truncate(id) => existing(*id).map_or(Ok(()), |table| self.require(Privilege::Truncate, table)),
            // It only describes a write, which has been checked.
            Change::Derive { .. } => Ok(()),
            Change::Expect(_)
            | Change::MergeManifests { .. }
            | Change::PipeError { .. }
            | Change::Cluster { .. }
            | Change::Archive { .. } => Err(Error::internal("upkeep among definitions")),
        }
    }

    fn check_grant(&self, object: &Object, grant: &Grant, is_given: bool) -> Result<()> {
        let rights = self.rights();
        // Whoever may drop a role may clear the way for that.
        let manages = |role: &ObjectId| {
            self.environment.catalog.get(*role).is_some_and(|role| self.require_ownership(role).is_ok())
        };
        let is_allowed = match grant.extent {
            _ if !is_given && grant.roles().iter().any(manages) => true,
            Extent::Future { creator, .. } if creator != PUBLIC && !rights.acts_for(creator) => {
                bail!(InsufficientPrivilege, "permission denied to change default privileges")
            }
            Extent::Future { creator, .. } => creator != PUBLIC,
            _ if is_given => grant.grantor != ROOT && rights.grantor(grant, object) == Some(grant.grantor),
            _ => grant.grantor != ROOT && rights.acts_for(grant.grantor),
        };
        let option =
            format!("It needs ownership, or the {} privilege with the option to grant it.", grant.privilege.name());
        if is_allowed { Ok(()) } else { self.require_ownership(object).map_err(|error| error.detail(option)) }
    }

    /// A token cannot be used to get a password, or a token that lasts longer.
    fn is_own_password(&self, old: &Object, new: &Object) -> bool {
        let rest = |object: &Object| {
            let role = object.as_role().map(|role| Role { password: None, tokens: BTreeMap::new(), ..role.clone() });
            (object.name.clone(), object.comment.clone(), object.owner, role)
        };
        old.id == self.rights().role && !self.environment.identity.is_by_token && rest(old) == rest(new)
    }

    /// What it takes for `new` to be where it is, with the owner and powers that it has.
    fn check_placing(&self, new: &Object, old: Option<&Object>) -> Result<()> {
        if old.is_none_or(|old| old.owner != new.owner) && !self.rights().owns(new) {
            let owner = self.environment.catalog.get(new.owner).map_or("", |owner| &owner.name);
            return Err(error!(InsufficientPrivilege, "must be a member of role \"{owner}\""));
        }
        for power in new.as_role().iter().flat_map(|role| &role.powers).filter(|power| **power != Power::Login) {
            self.require_power(*power, &format!("give a role {}", power.name()))?;
        }
        if old.is_some_and(|old| old.parent == new.parent) {
            return Ok(());
        }
        match (new.kind(), self.object(new.parent).filter(|_| new.parent != ROOT)) {
            (_, Some(database)) if new.is_temporary_schema() => self.require(Privilege::Temporary, &database),
            (_, Some(parent)) => self.require(Privilege::Create, &parent),
            (Kind::Database, None) => self.require_power(Power::CreateDatabase, "create database"),
            (Kind::Role, None) => self.require_power(Power::CreateRole, "create role"),
            (kind, None) => self.require_power(Power::Superuser, &format!("create {kind}")),
        }
    }
}
