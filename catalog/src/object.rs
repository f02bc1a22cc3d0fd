//! The things a catalog holds.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, SqlState, SqlType};

/// Also the object's OID. Never reused.
pub type ObjectId = u32;
/// Unique within a table and never reused. It is the column's field id in Parquet files.
pub type ColumnId = u32;

/// The parent of databases, users and storage integrations.
pub const ROOT: ObjectId = 0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub parent: ObjectId,
    pub name: String,
    pub definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    Database,
    Schema,
    Table(Table),
    View(View),
    Stage(Stage),
    Integration(Integration),
    User(PasswordVerifier),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Database,
    Schema,
    Table,
    View,
    Stage,
    Integration,
    User,
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self.definition {
            Definition::Database => Kind::Database,
            Definition::Schema => Kind::Schema,
            Definition::Table(_) => Kind::Table,
            Definition::View(_) => Kind::View,
            Definition::Stage(_) => Kind::Stage,
            Definition::Integration(_) => Kind::Integration,
            Definition::User(_) => Kind::User,
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.definition {
            Definition::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn as_integration(&self) -> Option<&Integration> {
        match &self.definition {
            Definition::Integration(integration) => Some(integration),
            _ => None,
        }
    }

    /// The objects, other than its parent, without which this one cannot exist.
    pub fn dependencies(&self) -> Vec<ObjectId> {
        match &self.definition {
            Definition::View(view) => view.sources.iter().map(|source| source.id).collect(),
            Definition::Stage(stage) => stage.integration.into_iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl Kind {
    /// Kinds with the same namespace cannot share a name.
    pub fn namespace(self) -> Self {
        if self == Self::View { Self::Table } else { self }
    }

    pub fn missing(self, name: &str) -> Error {
        let state = match self {
            Self::Database => SqlState::InvalidCatalogName,
            Self::Schema => SqlState::InvalidSchemaName,
            Self::Table | Self::View => SqlState::UndefinedTable,
            _ => SqlState::UndefinedObject,
        };
        Error::new(state, format!("{} \"{name}\" does not exist", self.namespace_name()))
    }

    pub fn duplicate(self, name: &str) -> Error {
        let state = match self {
            Self::Database => SqlState::DuplicateDatabase,
            Self::Schema => SqlState::DuplicateSchema,
            Self::Table | Self::View => SqlState::DuplicateTable,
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
            Self::Stage => "stage",
            Self::Integration => "storage integration",
            Self::User => "role",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub checks: Vec<Check>,
    pub distribution: Distribution,
    pub cluster_by: Vec<ColumnId>,
    /// The table's rows are those in the files that these list.
    pub manifests: Vec<ManifestRef>,
    /// How many loads from stages have committed, so that two at once cannot load one file twice.
    pub loads: u64,
    /// How many writes have added rows.
    pub appends: u64,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Where each of these columns is.
    pub fn positions(&self, ids: &[ColumnId]) -> Vec<usize> {
        ids.iter().filter_map(|id| self.columns.iter().position(|column| column.id == *id)).collect()
    }

    pub fn distribution_key(&self) -> &[ColumnId] {
        match &self.distribution {
            Distribution::Key(columns) => columns,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub sql_type: SqlType,
    /// The `p` of `timestamp(p)` or `time(p)`.
    pub second_digits: Option<u8>,
    pub not_null: bool,
    /// SQL text.
    pub default: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    /// SQL text.
    pub condition: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    /// Any row may be in any file.
    #[default]
    Any,
    /// Each file holds one range of the hash of these columns.
    Key(Vec<ColumnId>),
    /// Sent whole to every worker that joins it.
    Replicated,
}

/// Points to a list of files in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestRef {
    pub path: String,
    pub files: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub query: String,
    pub columns: Vec<(String, SqlType)>,
    pub sources: Vec<Source>,
}

/// What a name in a view's text meant when the view was made. It keeps that meaning whatever the
/// reader's search path is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub written_as: Vec<String>,
    pub id: ObjectId,
    /// How many columns it had, so that `*` does not grow.
    pub columns: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub url: String,
    pub integration: Option<ObjectId>,
    /// Without one, a file's extension decides.
    pub format: Option<FileFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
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
    /// Key id and secret key. Without them, requests are anonymous.
    pub keys: Option<(Secret, Secret)>,
}

/// Text that must not reach a log or a plan.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// SCRAM-SHA-256: enough to check a password, not enough to log in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasswordVerifier {
    pub salt: Vec<u8>,
    pub iterations: usize,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}
