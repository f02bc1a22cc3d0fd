//! Names and types, by PostgreSQL's rules.
//!
//! DataFusion's own SQL front end is not used: its coercions, literals and arithmetic give other
//! answers than PostgreSQL's, and it can read and write the server's files. Here every cast is explicit
//! and every operator is one of the engine's functions, so DataFusion has no type left to decide.

mod aggregate;
mod call;
mod coerce;
mod compare;
mod decorrelate;
mod definition;
mod expr;
mod from;
mod grouping;
mod insert;
mod names;
mod ordered;
mod query;
mod scope;
mod select;
mod set_operation;
mod stage;
mod subquery;
mod types;
mod window;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan};
use sqlparser::ast::{self, Spanned};
use staddle_catalog::{Catalog, Change, Error, Object, ObjectId, Result, SqlType, bail};
use staddle_engine::Expression;
use staddle_engine::functions::cast::Context;
use staddle_engine::values::Zone;
use staddle_storage::manifest::Manifests;
use staddle_storage::stage::StagedFile;

pub use self::call::POSTGRES_VERSION;
use self::query::Cte;
use self::scope::{Frame, Relation, Scope};
pub use self::types::bind_type;
use crate::parse::{Statement, too_complex};
use crate::resources::{Need, Resources};
use crate::source::Movement;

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
    pub user: &'a str,
    pub search_path: &'a [String],
    pub zone: Zone,
    pub transaction_micros: i64,
    pub setting: &'a (dyn Fn(&str) -> Result<String> + Sync),
    pub parameters: &'a [Parameter],
    /// The first of the ids for what the statement creates.
    pub new_id: ObjectId,
    /// The rows of a `COPY FROM STDIN`.
    pub copied_rows: &'a [RecordBatch],
}

#[derive(Clone, Debug)]
pub enum Parameter {
    /// While a statement is only being described. A missing type is inferred.
    Unbound(Option<SqlType>),
    Value(SqlType, ScalarValue),
}

pub struct Bound {
    pub action: Action,
    pub parameter_types: Vec<SqlType>,
    pub notices: Vec<Error>,
}

pub enum Action {
    Query(Query),
    Write(Box<Write>),
    Define { changes: Vec<Change>, tag: String },
}

#[derive(Clone)]
pub struct Query {
    pub(crate) plan: LogicalPlan,
    pub(crate) outputs: Vec<Expr>,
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

pub struct Write {
    pub table: Arc<Object>,
    /// The table is created in the same transaction.
    pub is_new: bool,
    /// The staged files being loaded, with the rows in each.
    pub staged: Vec<(StagedFile, u64)>,
    /// The columns that the statement gives values for.
    pub targets: Vec<staddle_catalog::Column>,
    pub(crate) plan: LogicalPlan,
    /// One for each of the table's columns.
    pub(crate) values: Vec<Expr>,
    pub(crate) checks: Vec<(String, Expr)>,
}

/// Binds a statement that is not about the session or its transaction.
pub async fn bind(statement: &Statement, environment: &Environment<'_>) -> Result<Bound> {
    let mut resources = Resources::default();
    loop {
        let needs = {
            let mut binder = Binder::new(environment, &resources);
            let action = binder.statement(statement);
            if binder.needs.is_empty() {
                let parameter_types =
                    binder.parameter_types.iter().map(|inferred| inferred.unwrap_or(SqlType::Text)).collect();
                return Ok(Bound { action: action?, parameter_types, notices: binder.notices });
            }
            binder.needs
        };
        resources.fetch(needs, environment.manifests).await?;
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
    notices: Vec<Error>,
    parameter_types: Vec<Option<SqlType>>,
    names_made: usize,
    scans: usize,
    depth: usize,
    /// The query level being bound, and those around it, outermost first.
    frame: Frame,
    outer: Vec<Frame>,
    ctes: Vec<Cte>,
    /// The columns of the domains that subqueries have been given.
    domain_columns: crate::plans::Names,
    /// The aliases that a hint has applied to.
    hinted: std::collections::HashSet<String>,
    /// The hints of the enclosing `SELECT`, by alias, and the one that applies to what is being bound.
    hints: HashMap<String, Movement>,
    movement: Option<Movement>,
    /// Inside a view: what its names mean.
    view_sources: Option<Vec<staddle_catalog::Source>>,
    /// What the statement's own text refers to.
    sources: Vec<staddle_catalog::Source>,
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
            notices: Vec::new(),
            parameter_types: environment.parameters.iter().map(declared).collect(),
            names_made: 0,
            scans: 0,
            depth: 0,
            frame: Frame::default(),
            outer: Vec::new(),
            ctes: Vec::new(),
            domain_columns: Default::default(),
            hinted: Default::default(),
            hints: HashMap::new(),
            movement: None,
            view_sources: None,
            sources: Vec::new(),
        }
    }

    fn statement(&mut self, statement: &Statement) -> Result<Action> {
        let write = |write| Action::Write(Box::new(write));
        match statement {
            Statement::Query(query) | Statement::CopyTo { query, .. } => {
                self.query(query).map(Relation::into_query).map(Action::Query)
            }
            Statement::List { stage, pattern } => {
                self.list(stage, pattern.as_deref()).map(Relation::into_query).map(Action::Query)
            }
            Statement::Explain { statement, .. } => self.statement(statement),
            Statement::Insert(insert) => self.insert(insert).map(write),
            Statement::CopyFrom { table, columns, .. } => self.copy_from(table, columns).map(write),
            Statement::CopyInto(copy) => self.copy_into(copy).map(write),
            Statement::CreateTable(create) => self.create_table(create),
            Statement::Definition(definition) => self.definition(definition),
            Statement::Session(_) | Statement::Transaction(_) => Err(Error::unsupported("EXPLAIN of this statement")),
        }
    }

    /// A column name that nothing else in the statement has.
    fn fresh_name(&mut self, hint: &str) -> String {
        self.names_made += 1;
        format!("{}#{}", crate::plans::display_name(hint), self.names_made)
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
