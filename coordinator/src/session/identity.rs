//! Who a session is: who may start one, and which role it acts as.

use staddle_catalog::{Catalog, Kind, ObjectId, Power, Privilege, ROOT, Result, Rights, bail, error};
use staddle_planner::{Identity, Program, lacks};

use super::Session;
use crate::login::Credential;

/// Gives the database's id.
pub(super) fn admit(catalog: &Catalog, credential: &Credential, database: &str) -> Result<ObjectId> {
    credential.check(catalog)?;
    let found = catalog.get(credential.role);
    let Some(login) = found.filter(|user| user.as_role().is_some_and(|role| role.powers.contains(&Power::Login)))
    else {
        bail!(
            InvalidAuthorizationSpecification,
            "role \"{}\" is not permitted to log in",
            found.map_or("", |it| &it.name)
        );
    };
    let database = catalog.find(ROOT, Kind::Database, database).ok_or_else(|| Kind::Database.missing(database))?;
    if !Rights::of(login.id, catalog).may(Privilege::Connect, database) {
        return Err(lacks(Privilege::Connect, database));
    }
    Ok(database.id)
}

impl Session {
    /// A `REPEATABLE READ` transaction keeps its rows, but not what has been taken from its user since.
    pub(super) fn check_access_holds(&mut self, program: &Program) -> Result<()> {
        let (latest, transaction) = (self.coordinator.metadata.latest(), self.transaction());
        let Some(base) = transaction.base().filter(|_| transaction.repeatable_read).cloned() else { return Ok(()) };
        self.credential.check(&latest)?;
        // The transaction may have made the role that it uses.
        let rights = self.identity(&base).map_or_else(|_| Rights::of(self.credential.role, &base), |it| it.rights);
        // A view reads with its owner's rights.
        let owners =
            program.guards.iter().filter_map(|id| base.get(*id)).filter(|it| it.as_view().is_some()).map(|it| it.owner);
        let mut roles = owners.chain([self.credential.role, rights.role]);
        if roles.any(|role| Rights::of(role, &base) != Rights::of(role, &latest))
            || program.guards.iter().any(|id| latest.has_narrowed(&base, *id, &rights))
        {
            bail!(SerializationFailure, "privileges or policies have changed since the transaction began");
        }
        Ok(())
    }

    /// Worked out for each statement, so that a revoke holds from the next.
    pub(super) fn identity(&self, catalog: &Catalog) -> Result<Identity> {
        self.credential.check(catalog)?;
        let own = Rights::of(self.credential.role, catalog);
        let rights = match self.settings.get("role")?.1 {
            "none" => own,
            name => {
                let missing = || error!(InvalidParameterValue, "role \"{name}\" does not exist");
                let role = catalog.find(ROOT, Kind::Role, name).ok_or_else(missing)?;
                if !own.acts_for(role.id) {
                    bail!(InsufficientPrivilege, "permission denied to set role \"{name}\"");
                }
                Rights::of(role.id, catalog)
            }
        };
        Ok(Identity { login: self.credential.role, rights, is_by_token: self.credential.token.is_some() })
    }
}
