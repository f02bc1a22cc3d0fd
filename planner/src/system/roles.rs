//! Roles, their members, and who has been granted what.

use std::collections::BTreeMap;

use staddle_catalog::{Grant, Kind, Object, ObjectId, PUBLIC, Power, Privilege};

use super::relation::{Rows, SystemRelation, relation};
use super::standard::{listed, yes_or_no};
use super::{System, derived_oid};
use crate::quote_identifier;

const ROLES: &str = "rolname rolsuper:bool rolinherit:bool=t rolcreaterole:bool rolcreatedb:bool rolcanlogin:bool
    rolreplication:bool=f rolconnlimit:int4=-1 rolpassword=******** rolvaliduntil:timestamptz=null rolbypassrls:bool=f
    rolconfig:text[]=null oid:oid";
const GRANTS: &str =
    "grantor grantee table_catalog=$database table_schema table_name privilege_type is_grantable with_hierarchy";

pub(super) fn all() -> Vec<SystemRelation> {
    vec![
        relation(1260, "pg_authid", ROLES, roles),
        relation(12000, "pg_roles", ROLES, roles),
        relation(
            12014,
            "pg_user",
            "usename usesysid:oid usecreatedb:bool usesuper:bool userepl:bool=f usebypassrls:bool=f passwd=********
             valuntil:timestamptz=null useconfig:text[]=null",
            users,
        ),
        relation(
            1261,
            "pg_auth_members",
            "oid:oid roleid:oid member:oid grantor:oid admin_option:bool=f inherit_option:bool=t set_option:bool=t",
            |system, rows| {
                for (role, member) in memberships(system) {
                    rows.add(&[&derived_oid((role.id << 12) ^ member), &role.id, &member, &system.owner(Some(role)).0]);
                }
            },
        ),
        relation(13357, "applicable_roles", "grantee role_name is_grantable=NO", |system, rows| {
            for (role, member) in memberships(system).filter(|(_, member)| system.is_enabled(*member)) {
                rows.add(&[&system.environment.role_name(member), &role.name]);
            }
        }),
        relation(13445, "enabled_roles", "role_name", |system, rows| {
            system
                .all_of(Kind::Role)
                .filter(|role| system.is_enabled(role.id))
                .for_each(|role| rows.add(&[&role.name]));
        }),
        relation(13536, "table_privileges", GRANTS, |system, rows| table_grants(system, rows, true)),
        relation(13541, "role_table_grants", GRANTS, |system, rows| table_grants(system, rows, false)),
    ]
}

fn has(role: &Object, power: Power) -> bool {
    role.as_role().is_some_and(|role| role.powers.contains(&power))
}

fn roles(system: &System<'_>, rows: &mut Rows) {
    for role in system.all_of(Kind::Role) {
        let [login, superuser, roles, databases] = Power::ALL.map(|power| has(role, power));
        rows.add(&[&role.name, &superuser, &roles, &databases, &login, &role.id]);
    }
}

fn users(system: &System<'_>, rows: &mut Rows) {
    for user in system.all_of(Kind::Role).filter(|role| has(role, Power::Login)) {
        rows.add(&[&user.name, &user.id, &has(user, Power::CreateDatabase), &has(user, Power::Superuser)]);
    }
}

fn memberships<'a>(system: &System<'a>) -> impl Iterator<Item = (&'a Object, ObjectId)> {
    system.all_of(Kind::Role).flat_map(|role| role.grants.iter().map(move |grant| (role.as_ref(), grant.grantee)))
}

/// The owner's privileges, then the others'.
fn held(object: &Object) -> impl Iterator<Item = Grant> {
    let own = Privilege::of(object.kind()).iter().map(|&privilege| Grant { grantee: object.owner, privilege });
    own.chain(object.grants.iter().copied().filter(|grant| grant.grantee != object.owner))
}

fn table_grants(system: &System<'_>, rows: &mut Rows, with_public: bool) {
    for class in listed(system, &["r", "v"]) {
        let Some(object) = class.object() else { continue };
        let concerns = |grant: &Grant| {
            system.is_enabled(object.owner)
                || system.is_enabled(grant.grantee)
                || with_public && grant.grantee == PUBLIC
        };
        for Grant { grantee, privilege } in held(object).filter(concerns) {
            rows.add(&[
                &system.owner(Some(object)).1,
                &if grantee == PUBLIC { "PUBLIC" } else { system.environment.role_name(grantee) },
                &class.schema.name,
                &class.name,
                &privilege.name(),
                &yes_or_no(grantee == object.owner),
                &yes_or_no(privilege == Privilege::Select),
            ]);
        }
    }
}

impl System<'_> {
    fn is_enabled(&self, role: ObjectId) -> bool {
        self.environment.identity.rights.acts_for(role)
    }

    /// Whether the current role has any privilege on it.
    pub(super) fn is_open(&self, object: &Object) -> bool {
        Privilege::of(object.kind()).iter().any(|privilege| self.environment.identity.rights.may(*privilege, object))
    }

    /// Items such as `reader=r/owner`, or `None` if nothing has been granted.
    pub(super) fn acl(&self, object: Option<&Object>) -> Option<Vec<String>> {
        let object = object.filter(|object| !object.grants.is_empty())?;
        let mut letters = BTreeMap::<_, String>::new();
        for Grant { grantee, privilege } in held(object) {
            letters.entry((grantee != object.owner, grantee)).or_default().push(privilege.letter());
        }
        let name =
            |role| if role == PUBLIC { String::new() } else { quote_identifier(self.environment.role_name(role)) };
        Some(
            letters
                .iter()
                .map(|((_, role), letters)| format!("{}={letters}/{}", name(*role), name(object.owner)))
                .collect(),
        )
    }
}
