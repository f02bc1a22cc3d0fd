//! The things a catalog holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    Error, Grant, Integration, Lineage, Pipe, Protection, Result, Role, Sequence, SqlState, SqlType, Stage, Table,
    Warehouse, bail,
};

/// Also the object's OID. Never reused.
pub type ObjectId = u32;
/// Unique within a table and never reused. It is the column's field id in Parquet files.
pub type ColumnId = u32;

/// The parent of databases, roles, warehouses and storage integrations.
pub const ROOT: ObjectId = 0;
pub const TABLES_FOLDER: &str = "tables";
pub const JOURNALS_FOLDER: &str = "journals";
/// For the rows that a statement keeps between its steps.
pub const SCRATCH_FOLDER: &str = "scratch";
/// Starts the name of the schema that holds one session's temporary objects.
pub const TEMPORARY_PREFIX: &str = "pg_temp_";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub parent: ObjectId,
    pub name: String,
    pub comment: Option<String>,
    /// [`ROOT`] if only superusers own it.
    pub owner: ObjectId,
    pub grants: BTreeSet<Grant>,
    /// How many times it has been replaced.
    pub revision: u64,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "most objects are tables, and each is in an Arc of its own")]
pub enum Definition {
    Database,
    Schema,
    Table(Table),
    View(View),
    Sequence(Sequence),
    Stage(Stage),
    Integration(Integration),
    Role(Role),
    Warehouse(Warehouse),
    Pipe(Pipe),
    Policy(Policy),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Database,
    Schema,
    Table,
    View,
    MaterializedView,
    Sequence,
    Stage,
    Integration,
    Role,
    Warehouse,
    Pipe,
    MaskingPolicy,
    RowPolicy,
}

impl Object {
    pub fn new(id: ObjectId, parent: ObjectId, name: impl Into<String>, definition: Definition) -> Self {
        Self {
            id,
            parent,
            name: name.into(),
            comment: None,
            owner: ROOT,
            grants: BTreeSet::new(),
            revision: 0,
            definition,
        }
    }

    pub fn owned_by(self, owner: ObjectId) -> Self {
        Self { owner, ..self }
    }

    /// The same object, to replace this one.
    pub fn with(&self, definition: Definition) -> Self {
        Self {
            name: self.name.clone(),
            comment: self.comment.clone(),
            grants: self.grants.clone(),
            definition,
            ..*self
        }
    }

    pub fn is_temporary_schema(&self) -> bool {
        self.kind() == Kind::Schema && self.name.starts_with(TEMPORARY_PREFIX)
    }

    pub fn kind(&self) -> Kind {
        match &self.definition {
            Definition::Database => Kind::Database,
            Definition::Schema => Kind::Schema,
            Definition::Table(table) if table.materializes.is_some() => Kind::MaterializedView,
            Definition::Table(_) => Kind::Table,
            Definition::Sequence(_) => Kind::Sequence,
            Definition::View(_) => Kind::View,
            Definition::Stage(_) => Kind::Stage,
            Definition::Integration(_) => Kind::Integration,
            Definition::Role(_) => Kind::Role,
            Definition::Warehouse(_) => Kind::Warehouse,
            Definition::Pipe(_) => Kind::Pipe,
            Definition::Policy(policy) if policy.is_mask => Kind::MaskingPolicy,
            Definition::Policy(_) => Kind::RowPolicy,
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.definition {
            Definition::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The query of a view, a materialized view or a policy.
    pub fn as_view(&self) -> Option<&View> {
        match &self.definition {
            Definition::View(view) | Definition::Policy(Policy { body: view, .. }) => Some(view),
            Definition::Table(table) => table.materializes.as_ref(),
            _ => None,
        }
    }

    pub fn view_mut(&mut self) -> Option<&mut View> {
        match &mut self.definition {
            Definition::View(view) | Definition::Policy(Policy { body: view, .. }) => Some(view),
            Definition::Table(table) => table.materializes.as_mut(),
            _ => None,
        }
    }

    pub fn as_policy(&self) -> Option<&Policy> {
        match &self.definition {
            Definition::Policy(policy) => Some(policy),
            _ => None,
        }
    }

    pub fn protections(&self) -> &[Protection] {
        self.as_table().map_or(&[], |table| &table.protections)
    }

    /// The ids and names of a table's or a view's columns.
    pub fn column_names(&self) -> Vec<(ColumnId, &str)> {
        match &self.definition {
            Definition::Table(table) => table.columns.iter().map(|column| (column.id, column.name.as_str())).collect(),
            Definition::View(view) => (1..).zip(view.columns.iter().map(|(name, _)| name.as_str())).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether it is one of the tables in which coordinators record what happens.
    pub fn is_journal(&self) -> bool {
        self.parent == ROOT && self.as_table().is_some()
    }

    /// Where a table's files are, in the bucket.
    pub fn folder(&self) -> String {
        format!("{}/{}", if self.is_journal() { JOURNALS_FOLDER } else { TABLES_FOLDER }, self.id)
    }

    pub fn as_sequence(&self) -> Option<&Sequence> {
        match &self.definition {
            Definition::Sequence(sequence) => Some(sequence),
            _ => None,
        }
    }

    pub fn as_role(&self) -> Option<&Role> {
        match &self.definition {
            Definition::Role(role) => Some(role),
            _ => None,
        }
    }

    pub fn as_warehouse(&self) -> Option<&Warehouse> {
        match &self.definition {
            Definition::Warehouse(warehouse) => Some(warehouse),
            _ => None,
        }
    }

    pub fn as_pipe(&self) -> Option<&Pipe> {
        match &self.definition {
            Definition::Pipe(pipe) => Some(pipe),
            _ => None,
        }
    }

    pub fn as_integration(&self) -> Option<&Integration> {
        match &self.definition {
            Definition::Integration(integration) => Some(integration),
            _ => None,
        }
    }

    /// The objects, other than its parent and roles, without which this one cannot exist.
    pub fn dependencies(&self) -> Vec<ObjectId> {
        match &self.definition {
            _ if let Some(view) = self.as_view() => view.sources.iter().map(|source| source.id).collect(),
            Definition::Sequence(sequence) => sequence.owner.iter().map(|(table, _)| *table).collect(),
            Definition::Stage(stage) => stage.integration.into_iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl Kind {
    /// In a grant on several objects, "tables" means views too.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::Table && matches!(other, Self::View | Self::MaterializedView)
    }

    /// Kinds with the same namespace cannot share a name.
    pub fn namespace(self) -> Self {
        if matches!(self, Self::View | Self::MaterializedView | Self::Sequence) { Self::Table } else { self }
    }

    pub fn missing(self, name: &str) -> Error {
        let state = match self.namespace() {
            Self::Database => SqlState::InvalidCatalogName,
            Self::Schema => SqlState::InvalidSchemaName,
            Self::Table => SqlState::UndefinedTable,
            _ => SqlState::UndefinedObject,
        };
        Error::new(state, format!("{} \"{name}\" does not exist", self.namespace_name()))
    }

    pub fn duplicate(self, name: &str) -> Error {
        let state = match self.namespace() {
            Self::Database => SqlState::DuplicateDatabase,
            Self::Schema => SqlState::DuplicateSchema,
            Self::Table => SqlState::DuplicateTable,
            _ => SqlState::DuplicateObject,
        };
        Error::new(state, format!("{} \"{name}\" already exists", self.namespace_name()))
    }

    fn namespace_name(self) -> String {
        if self.namespace() == Self::Table { "relation".into() } else { self.to_string() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Sequence => "sequence",
            Self::Stage => "stage",
            Self::Integration => "storage integration",
            Self::Role => "role",
            Self::Warehouse => "warehouse",
            Self::Pipe => "pipe",
            Self::MaskingPolicy => "masking policy",
            Self::RowPolicy => "row access policy",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub columns: Vec<(String, SqlType)>,
    /// By the column's position from 1.
    pub column_comments: BTreeMap<ColumnId, String>,
    pub sources: Vec<Source>,
    /// `WITH NO SCHEMA BINDING`: its names are looked up each time it is read, in these schemas.
    pub late_binding: Option<Vec<String>>,
    pub lineage: Lineage,
}

/// A function of some of a row's columns: the value to show for the first, or whether to show the row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub is_mask: bool,
    /// Its text is an expression, and its columns are the parameters. It reads tables with its owner's rights.
    pub body: View,
}

/// What a name in a view's text meant when the view was made. It keeps that meaning whatever is renamed
/// or added, and whatever the reader's search path is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub written_as: Vec<String>,
    pub id: ObjectId,
    pub columns: Vec<SourceColumn>,
}

impl Source {
    /// From the table `old` to the columns of `new` that have the same names.
    pub(crate) fn repoint(&mut self, old: &Object, new: &Object) -> Result<()> {
        let (before, after) = (old.column_names(), new.column_names());
        for column in &mut self.columns {
            let name = before.iter().find(|(id, _)| *id == column.id).map_or(column.name.as_str(), |(_, name)| name);
            column.id = match after.iter().find(|(_, other)| *other == name) {
                Some((id, _)) => *id,
                None if column.is_used => {
                    bail!(UndefinedColumn, "a view uses column \"{name}\", which table \"{}\" lacks", new.name)
                }
                None => 0,
            };
        }
        self.id = new.id;
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    /// Of a view, its position from 1.
    pub id: ColumnId,
    pub name: String,
    pub is_used: bool,
}
