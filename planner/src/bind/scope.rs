//! Typed expressions, and the columns that a name can refer to.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use sqlparser::ast;
use staddle_catalog::{Error, ObjectId, Result, SqlType, bail, error};
use staddle_engine::functions::cast::Context;
use staddle_storage::types::arrow_type;

use super::aggregate::AggregateCall;
use super::set_function::SetCall;
use super::subquery::Subquery;
use super::suggest::suggesting;
use super::window::WindowCall;
use super::{Binder, at_ident};
use crate::parse::normalize;
use crate::plans::{column, column_name};
use crate::{OutputColumn, Query, plans};

#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub sql_type: SqlType,
    /// Set while the context has yet to give it a type. It is text until then.
    pub untyped: Option<Untyped>,
    /// False only if it is known never to be NULL.
    pub nullable: bool,
    /// It was written as a path with a colon or a dot.
    pub is_colon_path: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Untyped {
    /// A quoted string or NULL.
    Literal,
    Parameter(usize),
}

impl Typed {
    pub fn new(expr: Expr, sql_type: SqlType) -> Self {
        let nullable = expr.as_literal().is_none_or(ScalarValue::is_null);
        Self { expr, sql_type, untyped: None, nullable, is_colon_path: false }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, SqlType::Bool)
    }

    pub fn literal(value: ScalarValue, sql_type: SqlType) -> Self {
        Self::new(Expr::Literal(value, None), sql_type)
    }

    pub fn null(sql_type: SqlType) -> Result<Self> {
        Ok(Self::literal(ScalarValue::try_new_null(&arrow_type(sql_type)).map_err(Error::internal)?, sql_type))
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::literal(ScalarValue::Utf8View(Some(text.into())), SqlType::Text)
    }

    pub fn untyped(text: Option<String>) -> Self {
        Self { untyped: Some(Untyped::Literal), ..Self::literal(ScalarValue::Utf8View(text), SqlType::Text) }
    }

    pub fn int4(value: i32) -> Self {
        Self::new(lit(value), SqlType::Int4)
    }

    pub fn int8(value: i64) -> Self {
        Self::new(lit(value), SqlType::Int8)
    }

    pub fn instant(micros: i64) -> Self {
        Self::literal(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())), SqlType::TimestampTz)
    }

    pub fn as_text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    /// Its name in the plan. Empty unless it is a column.
    pub fn column_name(&self) -> &str {
        column_name(&self.expr).unwrap_or_default()
    }

    pub fn is_null(&self) -> bool {
        self.expr.as_literal().is_some_and(ScalarValue::is_null)
    }

    /// The same value, held in the column `name`.
    pub fn in_column(&self, name: &str) -> Self {
        Self { expr: column(name), untyped: None, is_colon_path: false, ..*self }
    }

    /// A column of an enclosing query, as a subquery sees it.
    pub fn seen_from_subquery(&self) -> Self {
        let Some(name) = column_name(&self.expr) else { return self.clone() };
        let field = Arc::new(Field::new(name, arrow_type(self.sql_type), true));
        Self { expr: Expr::OuterReferenceColumn(field, Column::new_unqualified(name)), ..*self }
    }
}

#[derive(Clone, Debug)]
pub struct Named {
    pub name: String,
    /// The alias or name of its table, last, after the schema and database if those can be written too.
    pub table: Arc<[String]>,
    /// A column. In a select list it may be any expression.
    pub value: Typed,
    pub declared: SqlType,
    pub origin: Option<(ObjectId, i16)>,
    /// `USING` has merged it with another, so it is reached only through its table.
    pub merged: bool,
    /// It is on the side of an outer join that is filled with NULLs.
    pub may_be_padding: bool,
    /// It is all that a function in `FROM` gives, so its table's name means it too.
    pub stands_for_table: bool,
    /// Set if the role may not read it.
    pub refusal: Option<Error>,
}

impl Named {
    pub fn new(name: impl Into<String>, value: Typed) -> Self {
        Self {
            name: name.into(),
            table: Arc::new([]),
            declared: value.sql_type,
            value,
            origin: None,
            merged: false,
            may_be_padding: false,
            stands_for_table: false,
            refusal: None,
        }
    }

    pub fn is_in(&self, table: &[String]) -> bool {
        if table.is_empty() { !self.merged } else { self.table.ends_with(table) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scope(pub Vec<Named>);

impl Scope {
    pub fn find(&self, table: &[String], name: &str) -> Result<Option<&Named>> {
        let mut found = self.0.iter().filter(|column| column.name == name && column.is_in(table));
        let is_table = |column: &&Named| {
            column.stands_for_table && table.is_empty() && column.table.last().is_some_and(|own| own == name)
        };
        match (found.next().or_else(|| self.0.iter().find(is_table)), found.next()) {
            (_, Some(_)) => bail!(AmbiguousColumn, "column reference \"{name}\" is ambiguous"),
            (found, None) => Ok(found),
        }
    }

    pub fn has_table(&self, table: &[String]) -> bool {
        self.0.iter().any(|column| column.table.ends_with(table))
    }

    pub fn has_plan_column(&self, name: &str) -> bool {
        self.0.iter().any(|column| column_name(&column.value.expr) == Some(name))
    }

    /// The same columns, as those of a table with this name.
    pub fn of_table(mut self, table: &[String]) -> Self {
        let table: Arc<[String]> = table.into();
        self.0.iter_mut().for_each(|column| column.table = Arc::clone(&table));
        self
    }

    pub fn and(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    pub fn make_nullable(&mut self) {
        self.0.iter_mut().for_each(|column| (column.value.nullable, column.may_be_padding) = (true, true));
    }
}

/// A plan, and those of its columns that SQL can name.
#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub scope: Scope,
}

impl Relation {
    /// One row with no columns.
    pub fn unit() -> Self {
        Self { plan: plans::single_row(), scope: Scope::default() }
    }

    pub fn values(&self) -> Vec<Typed> {
        self.scope.0.iter().map(|column| column.value.clone()).collect()
    }
}

/// One level of a query: its columns, and the calls and subqueries met in its expressions. Each of
/// those has been given a column, which a later step adds to the plan.
#[derive(Default)]
pub struct Frame {
    pub scope: Scope,
    /// While `FROM` is bound: the columns to the left, which only a lateral item sees.
    pub lateral: Scope,
    pub aggregates: Vec<AggregateCall>,
    pub aggregate_outputs: Vec<Typed>,
    /// Each `GROUPING()`: its column and its arguments.
    pub groupings: Vec<(String, Vec<Expr>)>,
    pub windows: Vec<WindowCall>,
    pub named_windows: Vec<(String, ast::WindowSpec)>,
    pub subqueries: Vec<Subquery>,
    pub output_subqueries: Vec<(ast::Query, Vec<Typed>)>,
    pub set_calls: Vec<SetCall>,
    /// Where columns are named outside any aggregate.
    pub bare_columns: Vec<(Expr, sqlparser::tokenizer::Location)>,
    /// Whether a set-returning function may be called here.
    pub allows_sets: bool,
    /// What `merge_action()` gives.
    pub merge_action: Option<Typed>,
    /// Whether its `FROM` has the latest rows of a recursion.
    pub is_recursive: bool,
    /// It is one expression, with no plan to add columns to.
    pub is_standalone: bool,
    /// Earlier items of the select list, which a name may mean if no column has it.
    pub aliases: Vec<Named>,
    /// The clause being bound, if it allows no aggregates, and if it allows no window functions.
    pub bans_aggregates: Option<&'static str>,
    pub bans_windows: Option<&'static str>,
}

impl Binder<'_> {
    /// Binds something in a level of its own, which can see the current one.
    pub(super) fn in_frame<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.outer.push(std::mem::replace(&mut self.frame, Frame { scope, ..Frame::default() }));
        let bound = self.nested(bind);
        self.frame = self.outer.pop().unwrap_or_default();
        bound
    }

    /// Binds a clause that allows neither aggregates nor window functions.
    pub(super) fn in_clause<T>(
        &mut self,
        clause: &'static str,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let before = (self.frame.bans_aggregates.replace(clause), self.frame.bans_windows.replace(clause));
        let allows_sets = self.frame.allows_sets;
        self.frame.allows_sets &= clause == "GROUP BY";
        let bound = bind(self);
        ((self.frame.bans_aggregates, self.frame.bans_windows), self.frame.allows_sets) = (before, allows_sets);
        bound
    }

    /// Binds an expression that is part of no query, such as a default.
    pub(super) fn standalone(&mut self, expr: &ast::Expr, scope: Scope, clause: &'static str) -> Result<Typed> {
        self.in_frame(scope, |binder| {
            binder.frame.is_standalone = true;
            let value = binder.in_clause(clause, |binder| binder.expr(expr))?;
            if !binder.frame.subqueries.is_empty() {
                bail!(FeatureNotSupported, "cannot use subquery in {clause}");
            }
            Ok(value)
        })
    }

    pub(super) fn resolve_column(&mut self, idents: &[ast::Ident]) -> Result<Named> {
        let found = self.find_column(idents)?;
        self.note_use(&found);
        if self.frame.bans_aggregates.is_none() {
            self.frame.bare_columns.push((found.value.expr.clone(), idents[0].span.start));
        }
        Ok(found)
    }

    pub(super) fn find_column(&self, idents: &[ast::Ident]) -> Result<Named> {
        let mut table: Vec<String> = idents.iter().map(normalize).collect();
        let name = table.pop().unwrap_or_default();
        let located = |error| at_ident(error, &idents[0]);
        for (level, frame) in [&self.frame].into_iter().chain(self.outer.iter().rev()).enumerate() {
            match frame.scope.find(&table, &name).map_err(located)? {
                Some(found) if level == 0 => return Ok(found.clone()),
                Some(found) => return Ok(Named { value: found.value.seen_from_subquery(), ..found.clone() }),
                None if !table.is_empty() && frame.scope.has_table(&table) => {
                    let missing = error!(UndefinedColumn, "column {}.{name} does not exist", table.join("."));
                    let names =
                        frame.scope.0.iter().filter(|column| column.is_in(&table)).map(|column| column.name.as_str());
                    return Err(located(suggesting(missing, &name, names)));
                }
                None => {}
            }
        }
        if !table.is_empty() {
            return Err(located(missing_table(&table)));
        }
        let alias = self.frame.aliases.iter().rev().find(|alias| alias.name == name).cloned();
        if alias.as_ref().is_some_and(|alias| alias.value.expr.is_volatile()) {
            let refusal = Error::unsupported(format_args!("reusing \"{name}\", which has a new value each time,"));
            return Err(located(refusal.hint("Compute it in a subquery.")));
        }
        let names =
            self.outer.iter().chain([&self.frame]).flat_map(|frame| &frame.scope.0).map(|column| column.name.as_str());
        alias.ok_or_else(|| {
            located(suggesting(error!(UndefinedColumn, "column \"{name}\" does not exist"), &name, names))
        })
    }

    /// The relation's values must be columns.
    pub(super) fn as_query(&self, relation: Relation) -> Query {
        let describe = |Named { name, value, declared, origin, .. }| {
            (value.expr, OutputColumn { name, sql_type: value.sql_type, declared, origin })
        };
        let (outputs, columns) = relation.scope.0.into_iter().map(describe).unzip();
        Query { plan: relation.plan, outputs, columns, drawn: Arc::clone(&self.drawn) }
    }

    /// Clients get a row, or the name behind an OID, as text.
    pub(super) fn for_client(&mut self, mut relation: Relation) -> Result<Query> {
        for output in &mut relation.scope.0 {
            if matches!(output.value.sql_type, SqlType::Record(_) | SqlType::Oid(_))
                && output.value.sql_type != SqlType::OID
            {
                output.value = self.coerce(output.value.clone(), SqlType::Text, Context::Explicit)?;
                output.declared = SqlType::Text;
            }
        }
        Ok(self.as_query(relation))
    }

    /// Gives every value a new column, even two that are the same.
    pub(super) fn own_columns<'v>(
        &mut self,
        plan: LogicalPlan,
        values: impl IntoIterator<Item = &'v mut Named>,
    ) -> Result<LogicalPlan> {
        let mut computed = Vec::new();
        for named in values {
            let name = self.fresh_name(&format!("{}#", named.name));
            computed.push(named.value.expr.clone().alias(&name));
            named.value = named.value.in_column(&name);
        }
        plans::extend(self.attach_subqueries(plan, &plans::columns_in(&computed))?, computed)
    }

    /// Makes each value a column of the plan, if it is not one.
    pub(super) fn materialize<'v>(
        &mut self,
        plan: LogicalPlan,
        values: impl IntoIterator<Item = &'v mut Expr>,
    ) -> Result<LogicalPlan> {
        let values: Vec<&mut Expr> = values.into_iter().collect();
        let plan = self.attach_subqueries(plan, &plans::columns_in(values.iter().map(|value| &**value)))?;
        let mut computed: Vec<(Expr, String)> = Vec::new();
        for value in values.into_iter().filter(|value| column_name(value).is_none()) {
            // DataFusion takes a constant with a time zone to equal one without.
            let has_type_of = |other: &Expr| other.get_type(plan.schema()).ok() == value.get_type(plan.schema()).ok();
            let known = computed.iter().position(|(expr, _)| expr == value && !expr.is_volatile() && has_type_of(expr));
            let index = known.unwrap_or_else(|| {
                let label = crate::explain::label(value);
                computed.push((value.clone(), self.fresh_name(&format!("{label}#"))));
                computed.len() - 1
            });
            *value = column(&computed[index].1);
        }
        plans::extend(plan, computed.into_iter().map(|(expr, name)| expr.alias(name)).collect())
    }
}

pub fn missing_table(table: &[String]) -> Error {
    error!(UndefinedTable, "missing FROM-clause entry for table \"{}\"", table.join("."))
}
