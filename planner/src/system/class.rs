//! Everything that PostgreSQL calls a relation: tables, views, sequences, indexes and these relations themselves.

use staddle_catalog::{
    Catalog, Column, ColumnId, Definition, Filling, Kind, Object, ObjectId, Sequence, SqlType, Table, View,
};
use staddle_engine::functions::lookup::join_name;

use super::constraint::TableConstraint;
use super::{FIRST_DERIVED_OID, Namespace, RELATIONS, System, SystemRelation};
use crate::parse::rename_relations;

#[derive(Clone, Copy)]
pub struct Class<'a> {
    pub oid: ObjectId,
    pub name: &'a str,
    pub schema: Namespace<'a>,
    pub body: Body<'a>,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Object(&'a Object),
    Index(TableConstraint<'a>),
    System(&'static SystemRelation),
}

pub struct Attribute<'a> {
    pub number: ColumnId,
    pub name: &'a str,
    pub sql_type: SqlType,
    /// Set for a column of a table.
    pub column: Option<&'a Column>,
}

const SEQUENCE_COLUMNS: [(&str, SqlType); 3] =
    [("last_value", SqlType::Int8), ("log_cnt", SqlType::Int8), ("is_called", SqlType::Bool)];

fn numbered<'a>(columns: impl Iterator<Item = (&'a str, SqlType)>) -> Vec<Attribute<'a>> {
    columns.zip(1..).map(|((name, sql_type), number)| Attribute { number, name, sql_type, column: None }).collect()
}

impl<'a> Attribute<'a> {
    fn of(column: &'a Column) -> Self {
        Self { number: column.id, name: &column.name, sql_type: column.sql_type, column: Some(column) }
    }

    pub fn is_not_null(&self) -> bool {
        self.column.is_some_and(|column| column.not_null)
    }

    pub fn second_digits(&self) -> Option<u8> {
        self.column?.second_digits
    }

    /// As written, except that a lone string gets its type, as PostgreSQL prints it.
    pub fn default_text(&self) -> Option<String> {
        let Filling::Default(text) = &self.column?.filling else { return None };
        let inside = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        let is_string = inside.is_some_and(|inside| !inside.replace("''", "").contains('\''));
        Some(if is_string { format!("{text}::{}", self.sql_type.name()) } else { text.clone() })
    }

    pub fn generation(&self) -> Option<&'a str> {
        if let Filling::Generated(text) = &self.column?.filling { Some(text.as_str()) } else { None }
    }

    /// For an identity column, whether it is `GENERATED ALWAYS`.
    pub fn identity(&self) -> Option<bool> {
        if let Filling::Identity { always } = self.column?.filling { Some(always) } else { None }
    }
}

impl<'a> Class<'a> {
    fn of_object(schema: Namespace<'a>, object: &'a Object) -> Self {
        Self { oid: object.id, name: &object.name, schema, body: Body::Object(object) }
    }

    fn of_system(relation: &'static SystemRelation) -> Self {
        Self { oid: relation.oid, name: relation.name, schema: relation.schema(), body: Body::System(relation) }
    }

    pub fn object(&self) -> Option<&'a Object> {
        if let Body::Object(object) = self.body { Some(object) } else { None }
    }

    pub fn table(&self) -> Option<&'a Table> {
        self.object()?.as_table()
    }

    pub fn view(&self) -> Option<&'a View> {
        self.object()?.as_view()
    }

    pub fn sequence(&self) -> Option<&'a Sequence> {
        self.object()?.as_sequence()
    }

    /// As `relkind` has it.
    pub fn kind(&self) -> &'static str {
        match self.body {
            Body::Object(object) => match object.kind() {
                Kind::View => "v",
                Kind::MaterializedView => "m",
                Kind::Sequence => "S",
                _ => "r",
            },
            Body::Index(_) => "i",
            Body::System(relation) if relation.is_view() => "v",
            Body::System(_) => "r",
        }
    }

    pub fn attributes(&self) -> Vec<Attribute<'a>> {
        match self.body {
            Body::Object(object) => match &object.definition {
                Definition::Table(table) => table.columns.iter().map(Attribute::of).collect(),
                Definition::View(view) => {
                    numbered(view.columns.iter().map(|(name, sql_type)| (name.as_str(), *sql_type)))
                }
                _ => numbered(SEQUENCE_COLUMNS.into_iter()),
            },
            Body::Index(index) => numbered(index.columns().into_iter().map(|column| match column {
                Some(column) => (column.name.as_str(), column.sql_type),
                None => ("expr", SqlType::Text),
            })),
            Body::System(relation) => numbered(relation.columns.iter().map(|column| (column.name, column.sql_type))),
        }
    }

    pub fn has_index(&self) -> bool {
        self.constraints().iter().any(|constraint| constraint.index().is_some())
    }

    /// The query of a view, as PostgreSQL prints one. It names what it reads now, after any renaming or cloning.
    pub fn query(&self, catalog: &Catalog) -> Option<String> {
        let view = self.view()?;
        let new_name = |written: &[String]| {
            let source = catalog.get(view.sources.iter().find(|source| source.written_as == written)?.id);
            let path = std::iter::successors(source, |object| catalog.get(object.parent));
            let mut name: Vec<String> = path.take(written.len()).map(|object| object.name.clone()).collect();
            name.reverse();
            Some(name).filter(|name| name.len() == written.len() && name != written && written[0] != "pg_temp")
        };
        let is_stale = view.sources.iter().any(|source| new_name(&source.written_as).is_some());
        let renamed = is_stale.then(|| rename_relations(&view.query, new_name).ok()).flatten();
        Some(format!(" {};", renamed.as_ref().unwrap_or(&view.query)))
    }

    pub fn qualified_name(&self) -> String {
        join_name(&[self.schema.name, self.name])
    }
}

impl<'a> System<'a> {
    /// A table, view or sequence of any database.
    pub(super) fn class_of(&self, id: ObjectId) -> Option<Class<'a>> {
        let object = self.catalog.get(id).filter(|object| object.kind().namespace() == Kind::Table)?;
        Some(Class::of_object(Namespace::of(self.catalog.get(object.parent)?), object))
    }

    /// An index has its table's.
    pub(super) fn class_owner(&self, class: &Class<'_>) -> (ObjectId, &'a str) {
        let id = if let Body::Index(index) = class.body { index.table_oid } else { class.oid };
        self.owner(self.catalog.get(id).map(AsRef::as_ref))
    }

    /// The database's tables, views and sequences.
    pub(super) fn objects(&self) -> Vec<Class<'a>> {
        let mut classes = Vec::new();
        for schema in self.namespaces() {
            let inside = self.catalog.dependents(schema.oid).filter(|object| object.kind().namespace() == Kind::Table);
            classes.extend(inside.map(|object| Class::of_object(schema, object)));
        }
        classes
    }

    /// All of them, or `only` the one with that OID.
    pub(super) fn classes(&self, only: Option<ObjectId>) -> Vec<Class<'a>> {
        let mut classes: Vec<Class<'a>> = match only {
            Some(oid) => self.class_of(oid).into_iter().collect(),
            None => self.objects(),
        };
        if only.is_none_or(|oid| oid >= FIRST_DERIVED_OID) {
            classes.extend(self.constraints(only).iter().filter_map(TableConstraint::index));
        }
        let own = RELATIONS.iter().filter(|relation| only.is_none_or(|oid| oid == relation.oid));
        classes.extend(own.map(Class::of_system));
        classes
    }

    fn in_schema(&self, schema: Namespace<'a>, name: &str) -> Option<Class<'a>> {
        let own = RELATIONS.iter().find(|relation| relation.schema().oid == schema.oid && relation.name == name);
        match own {
            Some(relation) => Some(Class::of_system(relation)),
            None => self.catalog.find(schema.oid, Kind::Table, name).map(|object| Class::of_object(schema, object)),
        }
    }

    /// The schemas in which to look for a name of this database, and the name's last part.
    fn places<'n>(&self, parts: &'n [String]) -> Option<(Vec<Namespace<'a>>, &'n str)> {
        match parts {
            [name] => Some((self.path.clone(), name.as_str())),
            [schema, name] => Some((vec![self.namespace(schema)?], name.as_str())),
            [database, _, _] if database == self.database_name() => self.places(&parts[1..]),
            _ => None,
        }
    }

    /// What a name in `FROM` would mean, so never an index.
    pub fn find_relation(&self, parts: &[String]) -> Option<Class<'a>> {
        let (schemas, name) = self.places(parts)?;
        schemas.into_iter().find_map(|schema| self.in_schema(schema, name))
    }

    pub(super) fn find_class(&self, parts: &[String]) -> Option<Class<'a>> {
        self.find_relation(parts).or_else(|| {
            let (schemas, name) = self.places(parts)?;
            let mut indexes: Vec<Class<'a>> =
                self.constraints(None).iter().filter_map(TableConstraint::index).collect();
            indexes.retain(|index| index.name == name);
            schemas.iter().find_map(|schema| indexes.iter().find(|index| index.schema.oid == schema.oid).copied())
        })
    }

    /// Whether its bare name means it.
    pub(super) fn is_visible(&self, class: &Class<'_>) -> bool {
        let place = self.path.iter().position(|schema| schema.oid == class.schema.oid);
        place.is_some_and(|place| self.path[..place].iter().all(|schema| self.in_schema(*schema, class.name).is_none()))
    }

    /// With its schema only if that is needed.
    pub(super) fn short_name(&self, class: &Class<'_>) -> String {
        if self.is_visible(class) { join_name(&[class.name]) } else { class.qualified_name() }
    }

    /// Whether the sequence is that of an identity column.
    pub(super) fn is_identity(&self, sequence: &Sequence) -> bool {
        let column = sequence
            .owner
            .and_then(|(table, id)| self.catalog.get(table)?.as_table()?.columns.iter().find(|column| column.id == id));
        column.is_some_and(|column| matches!(column.filling, Filling::Identity { .. }))
    }
}
