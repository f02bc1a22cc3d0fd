//! Names and types, by PostgreSQL's rules.
//!
//! DataFusion's own SQL front end is not used: its coercions, literals and arithmetic give other
//! answers than PostgreSQL's, and it can read and write the server's files. Here every cast is explicit
//! and every operator is one of the engine's functions, so DataFusion has no type left to decide.

mod access;
mod aggregate;
mod alter;
mod array;
mod as_of;
mod audit;
mod call;
mod clone;
mod coerce;
mod compare;
mod conflict;
pub(crate) mod constant_path;
mod constraint;
mod cte;
mod decorrelate;
mod definition;
mod design;
mod document;
mod draw;
mod expr;
mod flatten;
mod from;
mod grant;
mod grouping;
mod grouping_sets;
mod iceberg;
mod insert;
mod keys;
mod lineage;
mod load;
mod materialized;
mod merge;
mod names;
mod ordered;
mod overload;
mod parts;
mod pipe;
mod policy;
mod privileges;
mod query;
mod record;
mod recursion;
mod relation;
mod reshape;
mod restore;
mod role;
mod scope;
mod select;
mod sequence;
mod set_function;
mod set_operation;
mod signal;
mod spool;
mod stage;
mod staged;
mod subquery;
mod substitute;
mod suggest;
mod system;
mod system_views;
mod travel;
mod types;
mod unload;
mod update;
mod view;
mod warehouse;
mod window;
mod window_frame;
mod write;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use sqlparser::ast;
use sqlparser::ast::Spanned;
use staddle_catalog::{Catalog, Change, ColumnId, Error, Object, ObjectId, ROOT, Result, Rights, SqlType, bail};
use staddle_engine::Expression;
use staddle_engine::functions::cast::Context;
use staddle_engine::values::Zone;
use staddle_storage::manifest::Manifests;

use self::cte::Cte;
use self::draw::PendingDraw;
use self::relation::Reading;
use self::scope::{Frame, Scope};
use crate::host::Host;
use crate::parse::{IfExists, Statement, too_complex};
use crate::program::Drawn;
use crate::resources::{Need, Resources};
use crate::source::Movement;
use crate::{Lock, Program, Query, Signal, Step, Tag};

pub use self::access::{FIRST_NAME, lacks};
pub use self::call::POSTGRES_VERSION;
pub use self::keys::bind_key_check;
pub use self::materialized::bind_upkeep;
pub use self::restore::bind_compaction;
pub use self::suggest::suggesting;
pub use self::types::bind_type;
pub use self::write::bind_repacking;

/// Of expressions, queries and views within one another.
const MAX_DEPTH: usize = 1000;
/// Each use of a view or CTE is bound afresh, so a short text can stand for an enormous plan.
const MAX_SCANS: usize = 10_000;

/// Everything outside a statement that its meaning depends on.
pub struct Environment<'a> {
    pub catalog: &'a Catalog,
    pub manifests: &'a Manifests,
    /// The warehouse's own storage, which no stage may reach.
    pub storage_url: &'a url::Url,
    pub database: ObjectId,
    pub identity: Identity,

    /// What `pg_backend_pid()` gives.
    pub session_number: i32,
    pub search_path: &'a [String],
    /// The name of the session's own schema, which is made when first needed.
    pub temporary_schema: &'a str,
    pub zone: Zone,
    pub transaction_micros: i64,
    pub statement_micros: i64,
    pub input: Input<'a>,
    pub host: &'a dyn Host,
}

/// What a client sends besides a statement's text.
#[derive(Clone, Copy, Default)]
pub struct Input<'a> {
    pub parameters: &'a [Parameter],
    /// For a statement that [inserts one row](Statement::inserts_one_row): the parameters of further rows.
    pub more_parameters: &'a [Vec<Parameter>],
    /// The rows of a `COPY FROM STDIN`.
    pub copied_rows: &'a [RecordBatch],
}

impl<'a> Input<'a> {
    pub fn of(parameters: &'a [Parameter]) -> Self {
        Self { parameters, ..Self::default() }
    }
}

pub struct Identity {
    /// The role that logged in.
    pub login: ObjectId,
    /// Those of the current role, which `SET ROLE` may have made another.
    pub rights: Rights,
    pub is_by_token: bool,
}

impl<'a> Environment<'a> {
    pub fn role_name(&self, role: ObjectId) -> &'a str {
        self.catalog.get(role).map_or("", |role| &role.name)
    }

    pub fn user(&self) -> &'a str {
        self.role_name(self.identity.rights.role)
    }
}

#[derive(Clone, Debug)]
pub enum Parameter {
    /// While a statement is only being described. A missing type is inferred.
    Unbound(Option<SqlType>),
    Value(SqlType, ScalarValue),
}

/// Binds a statement that is not about the session or its transaction.
pub async fn bind(statement: &Statement, environment: &Environment<'_>) -> Result<Program> {
    bind_with(environment, |binder| binder.statement(statement)).await
}

async fn bind_with(
    environment: &Environment<'_>,
    bind: impl Fn(&mut Binder<'_>) -> Result<Option<Query>>,
) -> Result<Program> {
    let mut resources = Resources::default();
    loop {
        let needs = {
            let mut binder = Binder::new(environment, &resources);
            let result = bind(&mut binder);
            if binder.needs.is_empty() {
                return binder.into_program(result);
            }
            binder.needs
        };
        resources.fetch(needs, environment).await?;
    }
}

/// The arguments of `EXECUTE`, as values of the prepared statement's parameters.
pub fn bind_arguments(
    arguments: &[ast::Expr],
    types: &[SqlType],
    environment: &Environment<'_>,
) -> Result<Vec<Parameter>> {
    if arguments.len() != types.len() {
        bail!(
            SyntaxError,
            "wrong number of parameters for prepared statement: expected {}, got {}",
            types.len(),
            arguments.len()
        );
    }
    let resources = Resources::default();
    let mut binder = Binder::new(environment, &resources);
    let bind_one = |(argument, sql_type): (&ast::Expr, &SqlType)| {
        let value = binder.standalone(argument, Scope::default(), "EXECUTE parameters")?;
        let value = binder.coerce_loosely(value, *sql_type, Context::Assignment)?;
        Ok(Parameter::Value(value.sql_type, Expression::evaluate_constant(&value.expr)?))
    };
    arguments.iter().zip(types).map(bind_one).collect()
}

struct Binder<'a> {
    environment: &'a Environment<'a>,
    resources: &'a Resources,
    needs: Vec<Need>,
    locks: Vec<(ObjectId, Lock)>,
    steps: Vec<Step>,
    tag: Option<Tag>,
    notices: Vec<Error>,
    parameters: &'a [Parameter],
    parameter_types: Vec<Option<SqlType>>,
    /// The objects that earlier steps create, which the catalog lacks.
    created: Vec<Arc<Object>>,
    ids_used: usize,
    names_made: usize,
    scans: usize,
    depth: usize,
    /// The query level being bound, and those around it, outermost first.
    frame: Frame,
    outer: Vec<Frame>,
    ctes: Vec<Cte>,
    correlated_recursions: Vec<recursion::Correlated>,
    /// The columns of the domains that subqueries have been given.
    domain_columns: crate::plans::Names,
    /// The hints of the enclosing `SELECT`, by alias, and the one that applies to what is being bound.
    hints: HashMap<String, Movement>,
    movement: Option<Movement>,
    /// The aliases that a hint has applied to.
    hinted: HashSet<String>,
    reading: Reading,
    /// The fields of each kind of row that has become a value.
    record_shapes: Vec<Vec<(String, SqlType)>>,
    draws: Vec<PendingDraw>,
    drawn: Arc<Drawn>,
    /// Inside a column's default: the sequence that `nextval` means.
    pinned_sequence: Option<Arc<Object>>,
    /// By table, the columns that the statement gives values.
    assigned: HashMap<ObjectId, BTreeSet<ColumnId>>,
    /// As [`signal::signals_in`] gives them.
    signals: Vec<(usize, Signal, usize)>,
}

impl<'a> Binder<'a> {
    fn new(environment: &'a Environment<'a>, resources: &'a Resources) -> Self {
        let declared = |parameter: &Parameter| match parameter {
            Parameter::Unbound(declared) => *declared,
            Parameter::Value(sql_type, _) => Some(*sql_type),
        };
        Self {
            environment,
            resources,
            needs: Vec::new(),
            locks: Vec::new(),
            steps: Vec::new(),
            tag: None,
            notices: Vec::new(),
            parameter_types: environment.input.parameters.iter().map(declared).collect(),
            parameters: environment.input.parameters,
            created: Vec::new(),
            ids_used: 0,
            names_made: 0,
            scans: 0,
            depth: 0,
            frame: Frame::default(),
            outer: Vec::new(),
            ctes: Vec::new(),
            correlated_recursions: Vec::new(),
            domain_columns: Default::default(),
            hints: HashMap::new(),
            movement: None,
            hinted: HashSet::new(),
            reading: Reading::default(),
            record_shapes: Vec::new(),
            draws: Vec::new(),
            drawn: Arc::default(),
            pinned_sequence: None,
            assigned: HashMap::new(),
            signals: Vec::new(),
        }
    }

    fn into_program(mut self, result: Result<Option<Query>>) -> Result<Program> {
        // A forbidden column is NULL in the plan, which may be why binding failed.
        let mut result = self.reading.refusal.take().map_or(result, Err)?;
        self.check_definitions()?;
        if let Some(query) = &mut result {
            for column in self.signals.iter().map(|(position, ..)| *position) {
                (query.columns[column].sql_type, query.columns[column].declared) = (SqlType::Bool, SqlType::Bool);
            }
        }
        let accesses = self.accesses();
        let Self { locks, steps, tag, parameter_types, notices, signals, reading, .. } = self;
        Ok(Program {
            locks,
            steps,
            result,
            tag,
            notices,
            accesses,
            parameter_types: parameter_types.iter().map(|inferred| inferred.unwrap_or(SqlType::Text)).collect(),
            guards: reading.guards.into_inner().into_iter().chain(reading.accessed.into_keys()).collect(),
            is_restricted: reading.is_restricted,
            reads_journals: reading.reads_journals,
            signals: signals.into_iter().map(|(position, signal, _)| (position, signal)).collect(),
            tables_read: reading.tables_read,
        })
    }

    /// Adds the statement's steps, and gives its rows if it has any.
    fn statement(&mut self, statement: &Statement) -> Result<Option<Query>> {
        self.signals = signal::signals_in(statement);
        self.reading.traces = !matches!(statement, Statement::Query(_));
        let rows = match statement {
            Statement::Query(query) | Statement::CopyTo { query, .. } => {
                Some(self.query(query).and_then(|rows| self.with_views_substituted(rows))?)
            }
            Statement::Show(shown) => Some(self.show(shown)?),
            Statement::AddToken(token) => Some(self.add_token(token)?),
            Statement::List { stage, pattern } => Some(self.list(stage, pattern.as_deref())?),
            Statement::Explain { statement, .. } => return self.statement(statement),
            Statement::Modifying(statement) => self.modifying(statement)?,
            Statement::CopyFrom { table, columns, .. } => self.copy_from(table, columns).map(|()| None)?,
            Statement::CopyInto(copy) => self.copy_into(copy).map(|()| None)?,
            Statement::Unload(unload) => self.unload(unload).map(|()| None)?,
            Statement::CreateTable(create) => self.create_table(create).map(|()| None)?,
            Statement::Definition(definition) => self.definition(definition).map(|()| None)?,
            Statement::Session(_) | Statement::Transaction(_) => {
                return Err(Error::unsupported("EXPLAIN of this statement"));
            }
        };
        match statement {
            Statement::Modifying(_) => self.trace_writes("INSERT", false),
            Statement::CopyInto(_) => self.trace_writes("COPY INTO", false),
            Statement::CreateTable(create) => {
                self.trace_writes("CREATE TABLE AS", create.if_exists == IfExists::Replace)
            }
            _ => {}
        }
        if !self.correlated_recursions.is_empty() {
            return Err(recursion::unsupported_correlation());
        }
        rows.map(|rows| self.for_client(rows)).transpose()
    }

    fn define(&mut self, changes: impl IntoIterator<Item = Change>) {
        let changes: Vec<Change> = changes.into_iter().collect();
        for change in &changes {
            if let Change::Create(object) | Change::Replace(object) = change {
                self.created.push(Arc::new(object.clone()));
            }
        }
        self.steps.extend((!changes.is_empty()).then_some(Step::Define(changes)));
    }

    fn lock(&mut self, table: &Object, lock: Lock) {
        self.locks.extend((table.as_table().is_some()).then_some((table.id, lock)));
    }

    /// A stand-in, if it has yet to be fetched.
    fn new_id(&mut self) -> ObjectId {
        self.ids_used += 1;
        self.resources.ids.get(self.ids_used - 1).copied().unwrap_or_else(|| {
            self.needs.push(Need::Id);
            ROOT.wrapping_sub(self.ids_used as ObjectId)
        })
    }

    /// A column name that nothing else in the statement has.
    fn fresh_name(&mut self, hint: &str) -> String {
        self.names_made += 1;
        format!("{}#{}", crate::plans::display_name(hint), self.names_made)
    }

    /// A value in a column of its own, which the caller is to add to the plan.
    fn fresh_column(&mut self, hint: &str, sql_type: SqlType) -> scope::Typed {
        scope::Typed::new(crate::plans::column(self.fresh_name(&format!("{hint}#"))), sql_type)
    }

    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH || self.scans > MAX_SCANS {
            let limits = format!(
                "With views and WITH queries expanded, the limits are {MAX_DEPTH} levels and {MAX_SCANS} scans."
            );
            return Err(too_complex().detail(limits));
        }
        self.depth += 1;
        let bound = bind(self);
        self.depth -= 1;
        bound
    }

    fn notice(&mut self, message: String) {
        self.notices.push(Error::new(staddle_catalog::SqlState::SuccessfulCompletion, message));
    }
}

/// Points the error at the start of `node` in the statement's text.
fn at(error: Error, node: &impl Spanned) -> Error {
    let start = node.span().start;
    error.at(start.line, start.column)
}

fn at_ident(error: Error, ident: &ast::Ident) -> Error {
    error.at(ident.span.start.line, ident.span.start.column)
}

/// Fails on the first clause that is present.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, clause)| Err(Error::unsupported(clause)))
}
