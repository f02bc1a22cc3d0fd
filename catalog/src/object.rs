//! The things a catalog holds.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Grant, Role, Sequence, SqlState, SqlType, Table, Warehouse};

/// Also the object's OID. Never reused.
pub type ObjectId = u32;
/// Unique within a table and never reused. It is the column's field id in Parquet files.
pub type ColumnId = u32;

/// The parent of databases, roles, warehouses and storage integrations.
pub const ROOT: ObjectId = 0;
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
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.definition {
            Definition::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The query of a view or a materialized view.
    pub fn as_view(&self) -> Option<&View> {
        match &self.definition {
            Definition::View(view) => Some(view),
            Definition::Table(table) => table.materializes.as_ref().map(|materialization| &materialization.view),
            _ => None,
        }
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
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub columns: Vec<(String, SqlType)>,
    /// By the column's position from 1.
    pub column_comments: BTreeMap<ColumnId, String>,
    pub sources: Vec<Source>,
    /// `WITH NO SCHEMA BINDING`: its names are looked up each time it is read, in these schemas.
    pub late_binding: Option<Vec<String>>,
}

/// What a name in a view's text meant when the view was made. It keeps that meaning whatever is renamed
/// or added, and whatever the reader's search path is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub written_as: Vec<String>,
    pub id: ObjectId,
    pub columns: Vec<SourceColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    /// Of a view, its position from 1.
    pub id: ColumnId,
    pub name: String,
    pub is_used: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub url: String,
    pub integration: Option<ObjectId>,
    pub format: Option<crate::FileFormat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipe {
    /// A `COPY INTO`, whose names are looked up each time it runs.
    pub statement: String,
    /// The ones that it runs with, from the session that made it.
    pub settings: BTreeMap<String, String>,
    pub is_paused: bool,
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Integration {
    pub allowed_locations: Vec<String>,
    pub access: S3Access,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct S3Access {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Azure's storage account.
    #[serde(default)]
    pub account: Option<String>,
    /// Without them, requests are anonymous.
    pub keys: Option<Credentials>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Credentials {
    /// Key id and secret key.
    Aws(Secret, Secret),
    /// A service account's key, as JSON.
    Google(Secret),
    /// The storage account's key.
    Azure(Secret),
}

/// Text that must not reach a log or a plan.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
