//! Statements about roles and their tokens.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Definition, Error, Grant, Kind, Object, ObjectId, PUBLIC, Privilege, ROOT, Result, Role, SqlType, Token,
    bail, error,
};
use staddle_engine::functions::cast::Context;
use staddle_engine::values::datetime::MICROS_PER_DAY;

use super::scope::{Relation, Typed};
use super::{Binder, FIRST_NAME};
use crate::host::Listing;
use crate::parse::{Expiry, IfExists, NewToken, RoleName, RoleOptions};
use crate::plans::as_integer;
use crate::system::Micros;

const MAX_TOKENS: usize = 32;

/// The server's own password belongs to the first user, so there is always a way in.
fn keep_first_user(role: &Object) -> Result<()> {
    if role.kind() == Kind::Role && role.name == FIRST_NAME {
        bail!(InsufficientPrivilege, "the first user cannot be dropped, renamed or weakened");
    }
    Ok(())
}

impl<'a> Binder<'a> {
    pub(super) fn grantee(&self, name: &RoleName) -> Result<ObjectId> {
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
        if options.powers.iter().any(|(_, is_given)| !is_given)
            || options.password == Some(None)
            || options.valid_until.is_some()
            || options.is_service == Some(true)
        {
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
            role.password =
                password.as_ref().map(|password| self.environment.host.verifier(&password.0, &role)).transpose()?;
        }
        role.is_service = options.is_service.unwrap_or(role.is_service);
        if role.is_service && role.password.is_some() {
            return Err(error!(InvalidParameterValue, "a service account cannot have a password")
                .hint("Give it a token with ALTER USER ... ADD TOKEN."));
        }
        if let Some(text) = &options.valid_until {
            role.valid_until_micros = (text != "infinity").then(|| self.instant_of(text)).transpose()?;
        }
        if let Some(name) = options.removed_token.as_ref().filter(|name| role.tokens.remove(*name).is_none()) {
            bail!(UndefinedObject, "token \"{name}\" does not exist");
        }
        self.define([change(object.with(Definition::Role(role)))]);
        let grant = Grant::new(object.id, Privilege::Member);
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
        for role in self.environment.catalog.dependents(member.id).filter(|it| it.kind() == Kind::Role) {
            let own = role.grants.iter().filter(|grant| grant.grantee == member.id);
            self.define(own.map(|&grant| Change::Grant { object: role.id, grant, is_given: false }));
        }
    }

    fn instant_of(&mut self, text: &str) -> Result<i64> {
        let value = self.coerce(Typed::untyped(Some(text.into())), SqlType::TimestampTz, Context::Explicit)?;
        as_integer(&value.expr)
            .map(|micros| micros as i64)
            .ok_or_else(|| Error::internal("a timestamp is not constant"))
    }

    /// Gives the token, which is never shown again.
    pub(super) fn add_token(&mut self, NewToken { user, name, expiry }: &NewToken) -> Result<Relation> {
        self.set_tag("ALTER", Kind::Role);
        let (object, created_micros) = (self.find_exactly(Kind::Role, user)?, self.environment.statement_micros);
        let (mut role, secret) =
            (object.as_role().cloned().unwrap_or_default(), self.environment.host.new_token(object.id));
        let expires_micros = match expiry {
            Expiry::Days(days) => created_micros + i64::from(*days) * MICROS_PER_DAY,
            Expiry::At(text) => self.instant_of(text)?,
        };
        if role.tokens.len() >= MAX_TOKENS {
            bail!(ProgramLimitExceeded, "a user can have at most {MAX_TOKENS} tokens");
        }
        let token = Token { verifier: self.environment.host.verifier(&secret, &role)?, created_micros, expires_micros };
        if role.tokens.insert(name.clone(), token).is_some() {
            bail!(DuplicateObject, "token \"{name}\" already exists");
        }
        self.replace(object.with(Definition::Role(role)));
        let mut listing = Listing::new("token_name token_secret expires_at:timestamptz");
        listing.add(&[name, &secret, &Micros(expires_micros)]);
        self.listed_rows(&listing)
    }

    /// `SHOW TOKENS`: the role's own, and those of the users that it manages.
    pub(super) fn tokens(&self, user: Option<&RoleName>) -> Result<Listing> {
        let (wanted, rights) = (user.map(|name| self.role(name)).transpose()?, self.rights());
        let mut listing =
            Listing::new("user_name token_name created_at:timestamptz expires_at:timestamptz is_expired:bool");
        let is_shown = |user: &&Arc<Object>| {
            wanted.is_none_or(|id| id == user.id) && (user.id == rights.role || rights.owns(user))
        };
        for user in self.environment.catalog.children(ROOT, Kind::Role).filter(is_shown) {
            for (name, token) in user.as_role().into_iter().flat_map(|role| &role.tokens) {
                let is_expired = token.expires_micros <= self.environment.statement_micros;
                listing.add(&[
                    &user.name,
                    name,
                    &Micros(token.created_micros),
                    &Micros(token.expires_micros),
                    &is_expired,
                ]);
            }
        }
        Ok(listing)
    }
}
