//! The one place that decides whether a statement is allowed, whatever protocol brought it.
//!
//! Rows are guarded where a name is resolved to read or write them. Definitions are guarded after binding,
//! by the changes that they come to, so a new kind of change cannot compile without saying what it needs.

use staddle_catalog::{Change, Error, Kind, Object, ObjectId, Power, Privilege, ROOT, Result, Rights, error};

use super::Binder;
use crate::Step;
use crate::parse::{Arbiter, MergeAction, MergeClause, Modification, OnConflict, Verb, is_plain_value};

/// The name of the first user and of the first database.
pub const FIRST_NAME: &str = "staddle";

pub fn lacks(privilege: Privilege, object: &Object) -> Error {
    error!(InsufficientPrivilege, "permission denied for {} {}", object.kind(), object.name)
        .detail(format!("It needs the {} privilege.", privilege.name()))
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

    pub(super) fn require_any(&self, privileges: &[Privilege], object: &Object) -> Result<()> {
        check_any(self.rights(), privileges, object)
    }

    /// A view lends its owner's rights to the tables that it reads, but not to the functions that it calls.
    pub(super) fn require_of_caller(&self, privileges: &[Privilege], object: &Object) -> Result<()> {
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
                self.check_placing(new, Some(old))
            }),
            Change::Drop { ids, .. } => ids.iter().filter_map(|id| existing(*id)).try_for_each(|object| {
                let owns_schema = |parent: &Object| parent.kind() == Kind::Schema && self.rights().owns(parent);
                match existing(object.parent) {
                    Some(parent) if owns_schema(parent) => Ok(()),
                    _ => self.require_ownership(object),
                }
            }),
            // A role that is dropped leaves the roles that it was in.
            Change::Grant { grant, is_given: false, .. }
                if existing(grant.grantee).is_some_and(|member| self.require_ownership(member).is_ok())
                    && grant.privilege == Privilege::Member =>
            {
                Ok(())
            }
            Change::Grant { object, .. } | Change::Switch { warehouse: object, .. } => {
                existing(*object).map_or(Ok(()), |object| self.require_ownership(object))
            }
            Change::Truncate(id) => existing(*id).map_or(Ok(()), |table| self.require(Privilege::Truncate, table)),
            Change::Append(_) | Change::Expect(_) | Change::MergeManifests { .. } | Change::PipeError { .. } => {
                Err(Error::internal("a write among definitions"))
            }
        }
    }

    fn is_own_password(&self, old: &Object, new: &Object) -> bool {
        let powers = |object: &'_ Object| object.as_role().map(|role| role.powers.clone());
        old.id == self.rights().role && (&old.name, &old.comment, powers(old)) == (&new.name, &new.comment, powers(new))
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
