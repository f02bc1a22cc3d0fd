//! Finding catalog objects by name.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use staddle_catalog::{Kind, Object, ObjectId, ROOT, Result, bail, error};

use super::{Binder, at};
use crate::parse::name_parts;

impl<'a> Binder<'a> {
    pub(super) fn database_name(&self) -> &'a str {
        self.environment.catalog.get(self.environment.database).map_or("", |database| &database.name)
    }

    pub(super) fn schemas_on_path(&self) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
        let environment = self.environment;
        environment.search_path.iter().filter_map(|name| {
            environment.catalog.find(
                environment.database,
                Kind::Schema,
                if name == "$user" { environment.user } else { name },
            )
        })
    }

    /// The objects that may hold a `kind` whose name starts with `qualifier`, in the order to search.
    fn parents(&self, kind: Kind, qualifier: &[String]) -> Result<Vec<ObjectId>> {
        Ok(match (kind, qualifier) {
            (Kind::Database | Kind::Integration | Kind::User, []) => vec![ROOT],
            (Kind::Schema, []) => vec![self.environment.database],
            (Kind::Schema, [_]) => vec![self.find(Kind::Database, qualifier)?.id],
            (Kind::Table | Kind::View | Kind::Stage, []) => self.schemas_on_path().map(|schema| schema.id).collect(),
            (Kind::Table | Kind::View | Kind::Stage, [_] | [_, _]) => vec![self.find(Kind::Schema, qualifier)?.id],
            _ => bail!(SyntaxError, "improper qualified name (too many dotted names): {}", qualifier.join(".")),
        })
    }

    /// Searches the namespace of `kind`, so a table may turn out to be a view.
    pub(super) fn find(&self, kind: Kind, parts: &[String]) -> Result<&'a Arc<Object>> {
        let missing = || kind.missing(&parts.join("."));
        let (name, qualifier) = parts.split_last().ok_or_else(missing)?;
        let parents = match self.parents(kind, qualifier) {
            Err(error) if error.state == staddle_catalog::SqlState::InvalidSchemaName => Vec::new(),
            parents => parents?,
        };
        parents.into_iter().find_map(|parent| self.environment.catalog.find(parent, kind, name)).ok_or_else(missing)
    }

    pub(super) fn find_exactly(&self, kind: Kind, name: &ObjectName) -> Result<&'a Arc<Object>> {
        let object = self.find(kind, &name_parts(name)).map_err(|error| at(error, name))?;
        if object.kind() != kind {
            bail!(WrongObjectType, "\"{}\" is not a {kind}", object.name);
        }
        Ok(object)
    }

    /// The parent and name of a new object.
    pub(super) fn place(&self, kind: Kind, name: &ObjectName) -> Result<(ObjectId, String)> {
        let mut qualifier = name_parts(name);
        let name =
            qualifier.pop().filter(|name| !name.is_empty()).ok_or_else(|| error!(SyntaxError, "zero-length name"))?;
        let parent = self.parents(kind, &qualifier)?.first().copied();
        Ok((parent.ok_or_else(|| error!(InvalidSchemaName, "no schema has been selected to create in"))?, name))
    }

    /// Database, schema and name.
    pub(super) fn full_name(&self, object: &Object) -> Vec<String> {
        let mut parts = self.environment.catalog.get(object.parent).map_or(Vec::new(), |parent| self.full_name(parent));
        parts.push(object.name.clone());
        parts
    }
}
