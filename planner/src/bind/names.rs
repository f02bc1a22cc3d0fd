//! Finding catalog objects by name.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{
    Change, Constraint, Definition, Grant, Kind, Object, ObjectId, PUBLIC, Privilege, ROOT, Result, Rule, bail, error,
};

use super::{Binder, Environment, at};
use crate::parse::name_parts;

impl<'a> Binder<'a> {
    pub(super) fn database_name(&self) -> &'a str {
        self.environment.catalog.get(self.environment.database).map_or("", |database| &database.name)
    }

    /// Inside a view with no schema binding, the path is the one it was made with.
    pub(super) fn schemas_on_path(&self) -> std::vec::IntoIter<&'a Arc<Object>> {
        let environment = self.environment;
        let path =
            self.reading.view.as_ref().and_then(|view| view.late_binding.as_deref()).unwrap_or(environment.search_path);
        let schema = |name: &String| {
            environment.catalog.find(
                environment.database,
                Kind::Schema,
                if name == "$user" { environment.role_name(self.rights().role) } else { name },
            )
        };
        let is_open =
            |schema: &&Arc<Object>| !schema.is_temporary_schema() && self.rights().may(Privilege::Usage, schema);
        path.iter().filter_map(schema).filter(is_open).collect::<Vec<_>>().into_iter()
    }

    /// Hidden inside a view, or its reader could put a table of their own in place of its owner's.
    fn temporary_schema(&self) -> Option<&'a Arc<Object>> {
        let Environment { catalog, database, temporary_schema, .. } = self.environment;
        catalog.find(*database, Kind::Schema, temporary_schema).filter(|_| self.reading.view.is_none())
    }

    /// As the statement's earlier steps leave it.
    pub(super) fn object(&self, id: ObjectId) -> Option<Arc<Object>> {
        self.created.iter().rfind(|object| object.id == id).or_else(|| self.environment.catalog.get(id)).cloned()
    }

    pub(super) fn is_temporary(&self, object: &Object) -> bool {
        self.object(object.parent).is_some_and(|parent| parent.is_temporary_schema())
    }

    /// Whether a table, or an index of one, has the name.
    pub(super) fn is_relation_name(&self, schema: ObjectId, name: &str) -> bool {
        self.environment.catalog.find(schema, Kind::Table, name).is_some()
            || self.created.iter().any(|object| object.parent == schema && object.name == name)
            || self.index_in(schema, name).is_some()
    }

    /// The table with a key or index of this name.
    pub(super) fn index_in(&self, schema: ObjectId, name: &str) -> Option<&'a Arc<Object>> {
        let is_it = |constraint: &Constraint| {
            constraint.name == name && matches!(constraint.rule, Rule::Key(_) | Rule::Index(_))
        };
        self.environment
            .catalog
            .dependents(schema)
            .find(|object| object.as_table().is_some_and(|table| table.constraints.iter().any(is_it)))
    }

    /// The objects that may hold a `kind` whose name starts with `qualifier`, in the order to search.
    pub(super) fn parents(&self, kind: Kind, qualifier: &[String]) -> Result<Vec<ObjectId>> {
        Ok(match (kind.namespace(), qualifier) {
            (Kind::Database | Kind::Integration | Kind::Role | Kind::Warehouse, []) => vec![ROOT],
            (Kind::Schema, []) => vec![self.environment.database],
            (Kind::Schema, [_]) => vec![self.enter(Kind::Database, qualifier)?],
            (Kind::Table | Kind::Stage | Kind::Pipe | Kind::MaskingPolicy | Kind::RowPolicy, []) => {
                self.temporary_schema().into_iter().chain(self.schemas_on_path()).map(|schema| schema.id).collect()
            }
            (Kind::Table | Kind::Stage | Kind::Pipe | Kind::MaskingPolicy | Kind::RowPolicy, [name] | [_, name])
                if name == "pg_temp" =>
            {
                self.temporary_schema().map(|schema| schema.id).into_iter().collect()
            }
            (Kind::Table | Kind::Stage | Kind::Pipe | Kind::MaskingPolicy | Kind::RowPolicy, [_] | [_, _]) => {
                vec![self.enter(Kind::Schema, qualifier)?]
            }
            _ => bail!(SyntaxError, "improper qualified name (too many dotted names): {}", qualifier.join(".")),
        })
    }

    /// A database or schema, to look for a name in.
    fn enter(&self, kind: Kind, parts: &[String]) -> Result<ObjectId> {
        let parent = self.find(kind, parts)?;
        if parent.id != self.environment.database && !parent.is_temporary_schema() {
            self.require(if kind == Kind::Database { Privilege::Connect } else { Privilege::Usage }, parent)?;
        }
        Ok(parent.id)
    }

    /// Searches the namespace of `kind`, so a table may turn out to be a view.
    pub(super) fn find(&self, kind: Kind, parts: &[String]) -> Result<&'a Arc<Object>> {
        let missing = || kind.missing(&parts.join("."));
        let (name, qualifier) = parts.split_last().ok_or_else(missing)?;
        let parents = match self.parents(kind, qualifier) {
            Err(error) if error.state == staddle_catalog::SqlState::InvalidSchemaName => Vec::new(),
            parents => parents?,
        };
        let is_visible =
            |object: &&Arc<Object>| !object.is_temporary_schema() || object.name == self.environment.temporary_schema;
        let found = parents.into_iter().find_map(|parent| self.environment.catalog.find(parent, kind, name));
        found.filter(is_visible).ok_or_else(missing)
    }

    pub(super) fn find_exactly(&self, kind: Kind, name: &ObjectName) -> Result<&'a Arc<Object>> {
        let parts = name_parts(name);
        let object = self.find(kind, &parts).map_err(|error| at(self.suggest_relation(error, &parts), name))?;
        if object.kind() != kind {
            bail!(WrongObjectType, "\"{}\" is not a {kind}", object.name);
        }
        Ok(object)
    }

    /// The parent and name of a new object.
    pub(super) fn place(&mut self, kind: Kind, name: &ObjectName, temporary: bool) -> Result<(ObjectId, String)> {
        let mut qualifier = name_parts(name);
        let name =
            qualifier.pop().filter(|name| !name.is_empty()).ok_or_else(|| error!(SyntaxError, "zero-length name"))?;
        let own = self.environment.temporary_schema;
        let names_temporary = qualifier.last().is_some_and(|schema| schema == "pg_temp" || schema == own);
        if temporary && !qualifier.is_empty() && !names_temporary {
            bail!(InvalidTableDefinition, "cannot create temporary relation in non-temporary schema");
        }
        if temporary || names_temporary {
            let schema = self.temporary_schema().map(|schema| schema.id).unwrap_or_else(|| {
                let id = self.new_id();
                let schema = Object::new(id, self.environment.database, own, Definition::Schema);
                // Any role that the session takes may use it, and no other session can see it.
                let grants = [Privilege::Usage, Privilege::Create].map(|privilege| Grant::new(PUBLIC, privilege));
                self.define([Change::Create(Object { grants: grants.into(), ..schema.owned_by(self.rights().role) })]);
                id
            });
            return Ok((schema, name));
        }
        let is_lasting = |parent: &ObjectId| self.temporary_schema().is_none_or(|schema| schema.id != *parent);
        let parent = self.parents(kind, &qualifier)?.into_iter().find(is_lasting);
        Ok((parent.ok_or_else(|| error!(InvalidSchemaName, "no schema has been selected to create in"))?, name))
    }

    /// Database, schema and name.
    pub(super) fn full_name(&self, object: &Object) -> Vec<String> {
        let mut parts = self.environment.catalog.get(object.parent).map_or(Vec::new(), |parent| self.full_name(parent));
        parts.push(object.name.clone());
        parts
    }
}
