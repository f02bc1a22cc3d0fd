//! Tables: their columns, constraints and layout, and the pointers to their rows.

use serde::{Deserialize, Serialize};

use crate::{ColumnId, ObjectId, SqlType, View};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    /// The highest id that any column has had.
    pub last_column: ColumnId,
    pub constraints: Vec<Constraint>,
    pub distribution: Distribution,
    pub cluster_by: Vec<ColumnId>,
    /// SQL text. No file holds rows with two values of it.
    pub partition_by: Option<String>,
    pub on_commit: OnCommit,
    /// Set for a materialized view.
    pub materializes: Option<Materialization>,
    pub data: TableData,
}

/// What writes change, and `ALTER TABLE` leaves alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableData {
    /// The table's rows are those in the files that these list, less those that they delete.
    pub manifests: Vec<ManifestRef>,
    /// How many commits have changed the rows.
    pub writes: u64,
    /// How many of those removed rows.
    pub edits: u64,
    /// How many of those loaded from a stage, so that two at once cannot load one file twice.
    pub loads: u64,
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

    /// The enforced ones, each with its name.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &Key)> {
        self.constraints.iter().filter_map(|constraint| match &constraint.rule {
            Rule::Key(key) if constraint.is_enforced => Some((constraint.name.as_str(), key)),
            _ => None,
        })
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
    pub filling: Filling,
    /// The sequence that the filling draws on.
    pub sequence: Option<ObjectId>,
    /// As text, its value in the files that were written before it was added.
    pub backfill: Option<String>,
    pub comment: Option<String>,
}

impl Column {
    pub fn new(id: ColumnId, name: impl Into<String>, sql_type: SqlType) -> Self {
        let (second_digits, sequence, backfill, comment) = Default::default();
        let (name, filling) = (name.into(), Filling::Null);
        Self { id, name, sql_type, second_digits, not_null: false, filling, sequence, backfill, comment }
    }
}

/// What a column gets when a write gives it no value. Expressions are SQL text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Filling {
    #[default]
    Null,
    Default(String),
    Identity {
        always: bool,
    },
    /// From the row's other columns, on every write.
    Generated(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    pub rule: Rule,
    pub is_enforced: bool,
    pub comment: Option<String>,
}

/// Columns, expressions and conditions are SQL text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    Check(String),
    Key(Key),
    /// Recorded for tools, and never enforced.
    Foreign {
        columns: Vec<ColumnId>,
        table: ObjectId,
        referenced: Vec<ColumnId>,
    },
    /// Only a name: nothing is built.
    Index(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub kind: KeyKind,
    pub parts: Vec<String>,
    /// Only the rows that pass it must differ.
    pub condition: Option<String>,
    pub nulls_are_distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyKind {
    Primary,
    Unique,
    Index,
}

impl Constraint {
    /// Whether `CREATE INDEX` made it.
    pub fn is_index(&self) -> bool {
        matches!(self.rule, Rule::Index(_) | Rule::Key(Key { kind: KeyKind::Index, .. }))
    }
}

impl Rule {
    /// The SQL in it that may name the table's columns.
    pub fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Check(condition) => vec![condition],
            Self::Key(key) => key.parts.iter_mut().chain(&mut key.condition).collect(),
            Self::Index(parts) => parts.iter_mut().collect(),
            Self::Foreign { .. } => Vec::new(),
        }
    }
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

/// What becomes of a temporary table when a transaction ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OnCommit {
    #[default]
    PreserveRows,
    DeleteRows,
    Drop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Materialization {
    pub view: View,
    /// Sums up everything that the stored rows were computed from. Absent `WITH NO DATA`.
    pub fingerprint: Option<u64>,
}

/// Points to a list of files in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManifestRef {
    pub path: String,
    pub files: u64,
    /// Random for a write, and the sum of its parts' for a merged manifest. So the sum over a table
    /// changes exactly when its rows do.
    pub stamp: u64,
}

impl ManifestRef {
    pub fn stamp_of(manifests: &[Self]) -> u64 {
        manifests.iter().fold(0, |sum, manifest| sum.wrapping_add(manifest.stamp))
    }
}
