//! Roles, their members, and who has been granted what.

use std::collections::{BTreeMap, BTreeSet};

use staddle_catalog::{Extent, Grant, Kind, Object, ObjectId, PUBLIC, Power, Privilege, ROOT};

use super::relation::{Micros, Rows, SystemRelation, relation};
use super::standard::{listed, yes_or_no};
use super::{System, derived_oid};
use crate::quote_identifier;

const ROLES: &str = "rolname rolsuper:bool rolinherit:bool=t rolcreaterole:bool rolcreatedb:bool rolcanlogin:bool
    rolreplication:bool=f rolconnlimit:int4=-1 rolpassword=******** rolvaliduntil:timestamptz rolbypassrls:bool=f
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
            "oid:oid roleid:oid member:oid grantor:oid admin_option:bool inherit_option:bool=t set_option:bool=t",
            |system, rows| {
                for (role, member) in memberships(system) {
                    rows.add(&[
                        &derived_oid((role.id << 12) ^ member),
                        &role.id,
                        &member,
                        &system.owner(Some(role)).0,
                        &role.grants.iter().any(|it| it.grantee == member && it.is_option),
                    ]);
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
        relation(
            826,
            "pg_default_acl",
            "oid:oid defaclrole:oid defaclnamespace:oid defaclobjtype defaclacl:text[]",
            default_privileges,
        ),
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
        rows.add(&[
            &role.name,
            &superuser,
            &roles,
            &databases,
            &login,
            &role.as_role().and_then(|it| it.valid_until_micros).map(Micros),
            &role.id,
        ]);
    }
}

fn users(system: &System<'_>, rows: &mut Rows) {
    for user in system.all_of(Kind::Role).filter(|role| has(role, Power::Login)) {
        rows.add(&[&user.name, &user.id, &has(user, Power::CreateDatabase), &has(user, Power::Superuser)]);
    }
}

fn memberships<'a>(system: &System<'a>) -> impl Iterator<Item = (&'a Object, ObjectId)> {
    system.all_of(Kind::Role).flat_map(|role| {
        role.grants.iter().filter(|grant| !grant.is_option).map(move |grant| (role.as_ref(), grant.grantee))
    })
}

/// The owner's privileges, then the others'. Each is there once, and says whether it may be passed on.
fn held(object: &Object, extent: Extent) -> impl Iterator<Item = Grant> {
    let own = Privilege::of(object.kind()).iter().filter(move |_| extent == Extent::Whole);
    let granted =
        Grant::listed(&object.grants).filter(move |grant| grant.extent == extent && grant.grantee != object.owner);
    own.map(|&privilege| Grant::new(object.owner, privilege)).chain(granted)
}

fn default_privileges(system: &System<'_>, rows: &mut Rows) {
    let database = system.environment.database;
    for object in system.catalog.get(database).into_iter().chain(system.catalog.children(database, Kind::Schema)) {
        for extent in BTreeSet::from_iter(object.grants.iter().map(|grant| grant.extent)) {
            let Extent::Future { kind, creator } = extent else { continue };
            let letter =
                [(Kind::Sequence, "S"), (Kind::Schema, "n"), (Kind::Table, "r")].into_iter().find(|it| it.0 == kind);
            let schema = if object.id == database { 0 } else { object.id };
            if let Some((_, letter)) = letter {
                let oid = derived_oid((object.id << 14) ^ (creator << 4) ^ kind as u32);
                let role = if creator == ROOT { object.owner } else { creator };
                rows.add(&[&oid, &role, &schema, &letter, &system.acl_of(object, extent)]);
            }
        }
    }
}

fn table_grants(system: &System<'_>, rows: &mut Rows, with_public: bool) {
    for class in listed(system, &["r", "v"]) {
        let Some(object) = class.object() else { continue };
        let concerns = |grant: &Grant| {
            system.is_enabled(object.owner)
                || system.is_enabled(grant.grantee)
                || with_public && grant.grantee == PUBLIC
        };
        for Grant { grantee, privilege, is_option, .. } in held(object, Extent::Whole).filter(concerns) {
            rows.add(&[
                &system.owner(Some(object)).1,
                &if grantee == PUBLIC { "PUBLIC" } else { system.environment.role_name(grantee) },
                &class.schema.name,
                &class.name,
                &privilege.name(),
                &yes_or_no(is_option || grantee == object.owner),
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
        self.environment.identity.rights.may_see(object)
    }

    /// Items such as `reader=r/owner`, or `None` if nothing has been granted.
    pub(super) fn acl(&self, object: Option<&Object>) -> Option<Vec<String>> {
        self.acl_of(object?, Extent::Whole)
    }

    pub(super) fn acl_of(&self, object: &Object, extent: Extent) -> Option<Vec<String>> {
        object.grants.iter().find(|grant| grant.extent == extent)?;
        let mut letters = BTreeMap::<_, String>::new();
        for Grant { grantee, privilege, is_option, grantor, .. } in held(object, extent) {
            let grantor = if grantor == ROOT { object.owner } else { grantor };
            let item = letters.entry((grantee != object.owner, grantee, grantor)).or_default();
            item.extend([privilege.letter()].into_iter().chain(is_option.then_some('*')));
        }
        let name =
            |role| if role == PUBLIC { String::new() } else { quote_identifier(self.environment.role_name(role)) };
        Some(
            letters.iter().map(|((_, role, by), letters)| format!("{}={letters}/{}", name(*role), name(*by))).collect(),
        )
    }
}
