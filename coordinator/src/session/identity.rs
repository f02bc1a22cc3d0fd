//! Who a session is: who may start one, and which role it acts as.

use staddle_catalog::{Catalog, Kind, ObjectId, Power, Privilege, ROOT, Result, Rights, bail, error};
use staddle_planner::{Identity, lacks};

use super::Session;

/// The ids of the user and the database.
pub(super) fn admit(catalog: &Catalog, user: &str, database: &str) -> Result<(ObjectId, ObjectId)> {
    let found = catalog.find(ROOT, Kind::Role, user);
    let Some(login) = found.filter(|user| user.as_role().is_some_and(|role| role.powers.contains(&Power::Login)))
    else {
        bail!(InvalidAuthorizationSpecification, "role \"{user}\" is not permitted to log in");
    };
    let database = catalog.find(ROOT, Kind::Database, database).ok_or_else(|| Kind::Database.missing(database))?;
    if !Rights::of(login.id, catalog).may(Privilege::Connect, database) {
        return Err(lacks(Privilege::Connect, database));
    }
    Ok((login.id, database.id))
}

impl Session {
    /// Worked out for each statement, so that a revoke holds from the next.
    pub(super) fn identity(&self, catalog: &Catalog) -> Result<Identity> {
        if catalog.get(self.login).is_none() {
            bail!(InvalidAuthorizationSpecification, "the session's user has been dropped");
        }
        let own = Rights::of(self.login, catalog);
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
        Ok(Identity { login: self.login, rights })
    }
}
