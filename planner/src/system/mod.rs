//! `pg_catalog` and `information_schema`: the catalog as PostgreSQL's clients expect to find it.
//!
//! Nothing is stored. When a statement names one of these relations, its rows are made from the catalog
//! that the statement sees, and so include the session's own open transaction. From then on they are
//! constant rows like those of `VALUES`, which any query can join.
//!
//! The columns are PostgreSQL 17's. An object's id is its OID, and a column's id is its `attnum`.
//! What has an OID there and no id here (an index, a default, a view's rule) gets one from [`derived_oid`].
//!
//! No password verifier, stage or storage integration ever reaches a row.

mod absent;
pub mod answers;
mod class;
mod constraint;
mod functions;
mod links;
mod listings;
mod relation;
mod roles;
mod server;
mod standard;
mod tables;
mod types;
pub mod views;

use std::sync::{Arc, LazyLock};

use staddle_catalog::{Catalog, Kind, Object, ObjectId, ROOT, TEMPORARY_PREFIX};

pub use self::class::Body;
pub use self::relation::{Cell, Micros, SystemColumn, SystemRelation};
pub use self::server::keywords;
use crate::{Environment, FIRST_NAME};

const PG_CATALOG: Namespace<'static> = Namespace { oid: 11, name: "pg_catalog" };
const INFORMATION_SCHEMA: Namespace<'static> = Namespace { oid: 13328, name: "information_schema" };
pub const SYSTEM_SCHEMA: &str = "system";
const SYSTEM: Namespace<'static> = Namespace { oid: 15000, name: SYSTEM_SCHEMA };
const FIRST_DERIVED_OID: ObjectId = 1 << 30;

static RELATIONS: LazyLock<Vec<SystemRelation>> = LazyLock::new(|| {
    let families = [
        tables::all().into_iter().map(SystemRelation::remembered).collect(),
        links::all(),
        types::all(),
        server::all(),
        roles::all(),
        functions::all(),
        listings::all(),
        standard::all(),
        absent::all(),
        views::all(),
    ];
    families.into_iter().flatten().collect()
});

/// Above the ids of objects, and below 2^31 because drivers read OIDs as signed integers.
fn derived_oid(seed: u32) -> ObjectId {
    FIRST_DERIVED_OID + seed % FIRST_DERIVED_OID
}

/// A schema of the current database, or one of the three that every database has.
#[derive(Clone, Copy)]
pub struct Namespace<'a> {
    pub oid: ObjectId,
    pub name: &'a str,
}

impl<'a> Namespace<'a> {
    fn of(schema: &'a Arc<Object>) -> Self {
        Self { oid: schema.id, name: &schema.name }
    }

    fn is_temporary(self) -> bool {
        self.name.starts_with(TEMPORARY_PREFIX)
    }
}

/// The current database, as one statement sees it.
pub struct System<'a> {
    environment: &'a Environment<'a>,
    catalog: &'a Catalog,
    /// Where a bare name is looked for, in order.
    path: Vec<Namespace<'a>>,
}

impl<'a> System<'a> {
    pub fn new(environment: &'a Environment<'a>) -> Self {
        let mut system = Self { environment, catalog: environment.catalog, path: Vec::new() };
        system.path = system.search_path(true);
        system
    }

    /// The session's temporary schema and `pg_catalog` implicitly come first, unless the setting places them.
    /// `system` is never searched: a stored view does not pin a name in it, so a bare one could change its meaning.
    pub fn search_path(&self, with_implicit: bool) -> Vec<Namespace<'a>> {
        let listed: Vec<&str> = self.environment.search_path.iter().map(String::as_str).collect();
        let implicit = ["pg_temp", PG_CATALOG.name].into_iter().filter(|name| with_implicit && !listed.contains(name));
        let mut path: Vec<Namespace<'a>> = Vec::new();
        for name in implicit.chain(listed.iter().copied()) {
            if let Some(schema) = self.namespace(if name == "$user" { self.environment.user() } else { name })
                && schema.oid != SYSTEM.oid
                && path.iter().all(|earlier| earlier.oid != schema.oid)
            {
                path.push(schema);
            }
        }
        path
    }

    pub fn namespace(&self, name: &str) -> Option<Namespace<'a>> {
        let name = match name {
            "pg_catalog" => return Some(PG_CATALOG),
            "information_schema" => return Some(INFORMATION_SCHEMA),
            SYSTEM_SCHEMA => return Some(SYSTEM),
            "pg_temp" => self.environment.temporary_schema,
            other => other,
        };
        self.catalog.find(self.environment.database, Kind::Schema, name).map(Namespace::of)
    }

    fn namespaces(&self) -> Vec<Namespace<'a>> {
        let mut schemas: Vec<Namespace<'a>> = vec![PG_CATALOG, INFORMATION_SCHEMA, SYSTEM];
        schemas.extend(self.catalog.dependents(self.environment.database).map(Namespace::of));
        schemas
    }

    fn belongs_to_another_session(&self, schema: Namespace<'_>) -> bool {
        schema.is_temporary() && schema.name != self.environment.temporary_schema
    }

    pub fn database_name(&self) -> &'a str {
        self.catalog.get(self.environment.database).map_or("", |database| database.name.as_str())
    }

    /// Databases or roles.
    fn all_of(&self, kind: Kind) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        self.catalog.children(ROOT, kind)
    }

    /// The first user owns what is built in.
    fn owner(&self, object: Option<&Object>) -> (ObjectId, &'a str) {
        let owner = object.and_then(|object| self.catalog.get(object.owner));
        let owner = owner.or_else(|| self.catalog.find(ROOT, Kind::Role, FIRST_NAME));
        owner.map_or((0, FIRST_NAME), |owner| (owner.id, owner.name.as_str()))
    }
}
