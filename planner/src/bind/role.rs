//! Statements about roles, owners and grants.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Definition, Grant, Kind, Object, ObjectId, PUBLIC, Privilege, Result, Role, bail, error,
};

use super::{Binder, FIRST_NAME};
use crate::parse::{Granting, IfExists, RoleName, RoleOptions, name_parts};

/// The server's own password belongs to the first user, so there is always a way in.
fn keep_first_user(role: &Object) -> Result<()> {
    if role.kind() == Kind::Role && role.name == FIRST_NAME {
        bail!(InsufficientPrivilege, "the first user cannot be dropped, renamed or weakened");
    }
    Ok(())
}

impl<'a> Binder<'a> {
    fn grantee(&self, name: &RoleName) -> Result<ObjectId> {
        Ok(match name {
            RoleName::Named(name) => self.find(Kind::Role, std::slice::from_ref(name))?.id,
            RoleName::Current => self.environment.identity.rights.role,
            RoleName::Session => self.environment.identity.login,
            RoleName::Public => PUBLIC,
        })
    }

    pub(super) fn role(&self, name: &RoleName) -> Result<ObjectId> {
        Some(self.grantee(name)?).filter(|id| *id != PUBLIC).ok_or_else(|| Kind::Role.missing("public"))
    }

    pub(super) fn create_role(&mut self, name: &ObjectName, if_exists: IfExists, options: &RoleOptions) -> Result<()> {
        let Some((object, _)) = self.claim(Kind::Role, name, if_exists, false)? else { return Ok(()) };
        self.define_role(&object, Role::default(), options, Change::Create)
    }

    pub(super) fn alter_role(&mut self, object: &Object, options: &RoleOptions) -> Result<()> {
        if options.powers.iter().any(|(_, is_given)| !is_given) || options.password == Some(None) {
            keep_first_user(object)?;
        }
        self.define_role(object, object.as_role().cloned().unwrap_or_default(), options, Change::Replace)
    }

    fn define_role(
        &mut self,
        object: &Object,
        mut role: Role,
        options: &RoleOptions,
        change: fn(Object) -> Change,
    ) -> Result<()> {
        for (power, is_given) in &options.powers {
            _ = if *is_given { role.powers.insert(*power) } else { role.powers.remove(power) };
        }
        if let Some(password) = &options.password {
            role.password = password.as_ref().map(|password| (self.environment.verifier)(&password.0)).transpose()?;
        }
        self.define([change(object.with(Definition::Role(role)))]);
        let grant = Grant { grantee: object.id, privilege: Privilege::Member };
        for name in &options.in_roles {
            self.define([Change::Grant { object: self.role(name)?, grant, is_given: true }]);
        }
        Ok(())
    }

    /// Before it is renamed or dropped.
    pub(super) fn check_role_is_free(&self, object: &Object) -> Result<()> {
        if [self.environment.identity.login, self.environment.identity.rights.role].contains(&object.id) {
            bail!(ObjectInUse, "the current user cannot be dropped or renamed");
        }
        keep_first_user(object)
    }

    pub(super) fn leave_roles(&mut self, member: &Object) {
        let (catalog, grant) = (self.environment.catalog, Grant { grantee: member.id, privilege: Privilege::Member });
        let joined = catalog.dependents(member.id).filter(|role| role.grants.contains(&grant));
        self.define(joined.map(|role| Change::Grant { object: role.id, grant, is_given: false }));
    }

    pub(super) fn grant(&mut self, granting: &Granting) -> Result<()> {
        let Granting { is_given, privileges, kind, grantees, .. } = granting;
        self.set_tag(if *is_given { "GRANT" } else { "REVOKE" }, if *kind == Kind::Role { "role" } else { "" });
        let grantee = |name| if *kind == Kind::Role { self.role(name) } else { self.grantee(name) };
        let grantees: Vec<ObjectId> = grantees.iter().map(grantee).collect::<Result<_>>()?;
        for object in self.granted_objects(granting)? {
            let named = |name: &String| {
                Privilege::named(name, object.kind()).ok_or_else(|| {
                    let is_known = [Kind::Table, Kind::Schema, Kind::Database]
                        .iter()
                        .any(|kind| Privilege::named(name, *kind).is_some());
                    match is_known {
                        true => error!(
                            InvalidGrantOperation,
                            "invalid privilege type {} for {}",
                            name.to_uppercase(),
                            object.kind()
                        ),
                        false => error!(SyntaxError, "unrecognized privilege type \"{}\"", name.to_lowercase()),
                    }
                })
            };
            let mut privileges: Vec<Privilege> = privileges.iter().map(named).collect::<Result<_>>()?;
            if privileges.is_empty() {
                privileges = Privilege::of(object.kind()).to_vec();
            }
            let grants = grantees
                .iter()
                .flat_map(|&grantee| privileges.iter().map(move |&privilege| Grant { grantee, privilege }));
            self.define(grants.map(|grant| Change::Grant { object: object.id, grant, is_given: *is_given }));
        }
        Ok(())
    }

    fn granted_objects(&self, Granting { kind, in_schemas, names, .. }: &Granting) -> Result<Vec<&'a Arc<Object>>> {
        let mut objects = Vec::new();
        for name in names {
            let found = self.find(if *in_schemas { Kind::Schema } else { *kind }, &name_parts(name))?;
            if *in_schemas {
                let is_meant = |object: &&Arc<Object>| match kind {
                    Kind::Table => object.kind() != Kind::Sequence,
                    _ => object.kind() == *kind,
                };
                objects.extend(self.environment.catalog.children(found.id, *kind).filter(is_meant));
            } else {
                objects.push(found);
            }
        }
        Ok(objects)
    }
}
