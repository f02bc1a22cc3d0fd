//! What a bound statement asks of the coordinator: some steps, then perhaps a query for the client.
//!
//! Most statements are one query or one write. The rest keep rows between steps in a [`Spool`]:
//!
//!   UPDATE ... RETURNING    spool the changed rows; write from the spool; query the spool
//!   WITH RECURSIVE          spool the first rows; spool what follows from them, until nothing does
//!   nextval(...) per row    spool the rows; draw that many values; number the rows by their position
//!
//! Every step reads tables as they were when the statement was bound.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use parking_lot::Mutex;
use staddle_catalog::{Change, Column, Error, Kind, Object, ObjectId, Result, SqlType};
use staddle_engine::values::Zone;
use staddle_storage::compaction::Job;
use staddle_storage::manifest::Manifest;
use staddle_storage::stage::{Load, StagedFile};
use staddle_storage::unload::Target;

pub struct Program {
    /// To be held before the statement's snapshot is taken.
    pub locks: Vec<(ObjectId, Lock)>,
    pub steps: Vec<Step>,
    pub result: Option<Query>,
    /// Absent if it is `SELECT` and the number of the result's rows.
    pub tag: Option<Tag>,
    pub parameter_types: Vec<SqlType>,
    pub notices: Vec<Error>,
    pub accesses: Vec<Access>,
    /// The objects whose privileges and policies it depends on.
    pub guards: Vec<ObjectId>,
    /// It reads a table of which the user may not see everything, and so may not see the statistics.
    pub is_restricted: bool,
    /// It should be bound again once coordinators have stored what they have recorded.
    pub reads_journals: bool,
    /// The result's columns that hold the numbers of sessions to stop.
    pub signals: Vec<(usize, Signal)>,
    /// Sums up the rows and definitions of the tables that it reads.
    pub(crate) tables_read: u64,
}

/// An entry for the audit trail.
pub struct Access {
    pub action: &'static str,
    pub kind: Kind,
    /// Database, schema and name, as far as it has them.
    pub path: Vec<String>,
    pub columns: Vec<String>,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Cancel,
    Terminate,
}

/// Each excludes more than the one before. Readers take none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// To add rows.
    Append,
    /// To remove rows, or to act on which rows there are.
    Edit,
    /// To change the table's definition, or all of its rows.
    Exclusive,
}

impl Lock {
    pub fn conflicts_with(self, other: Self) -> bool {
        self.max(other) == Self::Exclusive || self.min(other) == Self::Edit
    }
}

#[derive(Clone)]
pub enum Tag {
    Plain(String),
    /// Followed by the number of rows that the last write was given.
    Counted(&'static str),
}

impl Tag {
    pub fn text(&self, count: u64) -> String {
        match self {
            Self::Plain(text) => text.clone(),
            Self::Counted(verb) => format!("{verb} {count}"),
        }
    }
}

#[derive(Clone)]
pub enum Step {
    Define(Vec<Change>),
    Write(Box<Write>),
    Spool(Box<Write>, Arc<Spool>),
    Recurse(Box<Recursion>),
    Unload(Box<Unloading>),
    /// A query that fails if a constraint does not hold.
    Verify(Query),
    Draw(Draw),
    /// `pg_sleep`
    Sleep(std::time::Duration),
    /// `set_config`. No value means the default.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
}

#[derive(Clone)]
pub struct Query {
    pub(crate) plan: LogicalPlan,
    pub(crate) outputs: Vec<Expr>,
    pub(crate) drawn: Arc<Drawn>,
    pub columns: Vec<OutputColumn>,
}

#[derive(Clone, Debug)]
pub struct OutputColumn {
    pub name: String,
    /// How the values are held.
    pub sql_type: SqlType,
    /// What clients are told. Statistics may have let a numeric be held with fewer digits than this has.
    pub declared: SqlType,
    /// The table and column number that it comes straight from.
    pub origin: Option<(ObjectId, i16)>,
}

#[derive(Clone)]
pub struct Write {
    pub table: Arc<Object>,
    /// In the bucket.
    pub folder: String,
    pub staged: Loading,
    /// The columns that the statement gives values for.
    pub targets: Vec<Column>,
    /// Whether its rows could have the key of another.
    pub sets_keys: bool,
    /// Even a small file must go to the bucket.
    pub must_store: bool,
    /// The statement to blame if it removes one row twice.
    pub verb: &'static str,
    /// Set if it only moves the rows of these files into others.
    pub compaction: Option<Arc<Job>>,
    pub(crate) plan: LogicalPlan,
    pub(crate) drawn: Arc<Drawn>,
    /// A column of the plan for each of the table's, or none if it only deletes.
    pub(crate) values: Vec<Expr>,
    pub(crate) checks: Vec<(String, Expr)>,
    /// A column of the plan.
    pub(crate) partition: Option<Expr>,
    pub(crate) removal: Option<Removal>,
}

/// The staged files that a write loads.
#[derive(Clone, Default)]
pub struct Loading {
    /// The tallies of text files are empty until the workers report.
    pub files: Vec<Load>,
    /// What those reports must cover.
    pub text_bytes: u64,
    /// Loaded before.
    pub skipped: Vec<StagedFile>,
    /// New, but not among those that a pipe asked for.
    pub left_out: Vec<StagedFile>,
}

/// A query whose rows become files in a stage.
#[derive(Clone)]
pub struct Unloading {
    pub target: Target,
    pub overwrite: bool,
    pub(crate) query: Query,
    pub(crate) zone: Zone,
    pub(crate) label: String,
}

#[derive(Clone)]
pub(crate) struct Removal {
    /// Columns of the plan: the id of the row to remove, if any, and whether to add one.
    pub row_id: Expr,
    pub adds: Expr,
    /// What the ids are positions in.
    pub manifest: Arc<Manifest>,
}

/// Rows that one step writes and later ones read. They are micro-partitions, so a few stay in memory
/// and many never pass through the coordinator.
pub struct Spool {
    pub(crate) table: Arc<Object>,
    parts: Mutex<Vec<Arc<Manifest>>>,
}

impl Spool {
    pub(crate) fn new(table: Arc<Object>) -> Arc<Self> {
        Arc::new(Self { table, parts: Mutex::default() })
    }

    pub fn add(&self, part: Arc<Manifest>) {
        self.parts.lock().push(part);
    }

    pub fn replace(&self, rows: Arc<Manifest>) {
        *self.parts.lock() = vec![rows];
    }

    pub fn manifest(&self) -> Result<Arc<Manifest>> {
        let mut parts = self.parts.lock();
        if parts.len() != 1 {
            *parts = vec![Arc::new(Manifest::merge(&parts.iter().map(Arc::as_ref).collect::<Vec<_>>())?)];
        }
        Ok(Arc::clone(&parts[0]))
    }
}

#[derive(Clone)]
pub struct Recursion {
    pub first: Write,
    /// Reads `latest`, and perhaps `all`.
    pub next: Write,
    pub latest: Arc<Spool>,
    pub all: Arc<Spool>,
    /// A query that counts the rows of `latest` that the statement can use, and how many it needs in all.
    pub enough: Option<(Query, u64)>,
    /// Does what `next` does, many times over.
    pub small_rounds: Option<SmallRounds>,
}

/// What a worker needs to run a recursion's rounds by itself.
#[derive(Clone)]
pub struct SmallRounds {
    /// Would add the rows of `latest` to `all`. The rounds come between its plan and its writer.
    pub(crate) start: Write,
    /// Reads the round before. For `UNION`, its columns are followed by the keys that tell rows apart.
    pub(crate) term: Query,
    /// For `UNION`, those keys of the rows of `all`.
    pub(crate) seen: Option<Query>,
}

/// A use of a sequence, whose outcome later plans have a placeholder for.
#[derive(Clone)]
pub struct Draw {
    /// Absent for `lastval()`.
    pub sequence: Option<Arc<Object>>,
    pub kind: DrawKind,
    pub(crate) placeholder: String,
    pub(crate) drawn: Arc<Drawn>,
}

#[derive(Clone)]
pub enum DrawKind {
    /// A value for each row of the spool, or just one. The outcome is the first.
    Next(Option<Arc<Spool>>),
    Current,
    /// The query gives the value, and whether it counts as used.
    Set(Box<Query>),
}

impl Draw {
    pub fn settle(&self, value: i64) {
        self.drawn.0.lock().insert(self.placeholder.clone(), value);
    }
}

/// The values that a statement's sequences have given, by placeholder.
#[derive(Default)]
pub(crate) struct Drawn(Mutex<HashMap<String, i64>>);

impl Drawn {
    /// NULL if the step has not run, as under `EXPLAIN`.
    pub fn get(&self, placeholder: &str) -> ScalarValue {
        ScalarValue::Int64(self.0.lock().get(placeholder).copied())
    }
}
