//! Tables: their columns, constraints and layout, and the pointers to their rows.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ColumnId, Lineage, ObjectId, SqlType, View};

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
    /// `CLUSTER BY AUTO`: its key follows the filters of recent queries.
    pub clusters_itself: bool,
    /// Its files are not rewritten in the background.
    pub is_upkeep_suspended: bool,
    /// Absent for the default.
    pub retention_days: Option<u16>,
    pub protections: Vec<Protection>,
    /// The last mask that was taken off each column. Once the column is dropped, it hides the column's history again.
    pub former_masks: Vec<Protection>,
    /// The query of a materialized view.
    pub materializes: Option<View>,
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
    pub lineage: Arc<Lineage>,
    /// Of a materialized view. Absent `WITH NO DATA`.
    pub contents: Option<Arc<Contents>>,
}

impl Table {
    /// The same for two states of a table only if they have the same rows.
    pub fn stamp(&self) -> u64 {
        ManifestRef::stamp_of(&self.data.manifests)
    }

    /// The columns and layout of its files.
    pub fn stored(&self) -> &Self {
        match self.data.contents.as_ref().map(|contents| &contents.form) {
            Some(Form::Parts { stored, .. }) => stored,
            _ => self,
        }
    }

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

/// A policy, as one table uses it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Protection {
    /// It may have been dropped while the table was. The table then cannot be read.
    pub policy: ObjectId,
    pub is_mask: bool,
    /// Its arguments. A mask hides the first.
    pub columns: Vec<ColumnId>,
}

/// What a materialized view's files hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub form: Form,
    /// Sums up everything that they were computed from, but the tables' rows.
    pub fingerprint: u64,
    /// For each scan of a table in its query.
    pub basis: Vec<Basis>,
    /// The time zone that it was computed in.
    pub zone: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// The view's rows, which depend on the time, the user or chance and so stay as they are.
    Snapshot,
    /// The view's rows.
    Rows,
    /// What the view's rows are made from, in a form that can be added to.
    Parts {
        /// The columns and layout of the files.
        stored: Arc<Table>,
        /// If a group may be in several rows: how many rows there were when last none was.
        tidy_rows: Option<u64>,
    },
    /// Nothing, since a policy makes the rows differ between readers.
    Unstored,
}

/// A table's rows at one time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    pub table: ObjectId,
    /// They are those of this version, or a later one.
    pub version: u64,
    pub stamp: u64,
}

/// Points to a list of files in the bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ManifestRef {
    pub path: String,
    /// How many it lists, or deletes from.
    pub files: u64,
    /// Random for a write, and the sum of its parts' for a merged manifest. So the sum over a table
    /// changes exactly when its rows do.
    pub stamp: u64,
}

impl ManifestRef {
    /// Whether the rows that it adds are the ones that it removes.
    pub fn only_rearranges(&self) -> bool {
        self.stamp == 0
    }

    pub fn stamp_of(manifests: &[Self]) -> u64 {
        manifests.iter().fold(0, |sum, manifest| sum.wrapping_add(manifest.stamp))
    }
}
