//! What surrounds a `SELECT`: `WITH`, `ORDER BY` and `LIMIT`; and `VALUES`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, Sort, SortExpr, lit};
use sqlparser::ast::{self, LimitClause, OrderByKind, SetExpr};
use staddle_catalog::{Error, Result, SqlState, SqlType, bail};
use staddle_engine::Expression;
use staddle_engine::error::ForClient;
use staddle_engine::functions::cast::Context;
use staddle_storage::BATCH_ROWS;

use super::coerce::common_type;
use super::decorrelate::is_volatile;
use super::from::alias_columns;
use super::scope::{Named, Relation, Scope, Typed};
use super::{Binder, refuse};
use crate::parse::normalize;
use crate::plans::{self, as_integer, column, single_row};
use crate::source::{Origin, schema_of};

#[derive(Clone)]
pub struct Cte {
    name: String,
    columns: Vec<String>,
    /// Absent while a recursive one is bound, in which its own name is not allowed.
    query: Option<Arc<ast::Query>>,
    is_recursive: bool,
    /// How many levels of enclosing queries it can see.
    levels: usize,
    uses: usize,
}

/// A relation whose plan is yet to be put in order.
pub struct Unsorted {
    pub relation: Relation,
    pub order: Vec<SortExpr>,
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &ast::Query) -> Result<Relation> {
        let mut relation = self.untyped_query(query)?;
        for column in &mut relation.scope.0 {
            column.value = self.settle(column.value.clone())?;
        }
        relation.plan =
            self.materialize(relation.plan, relation.scope.0.iter_mut().map(|column| &mut column.value.expr))?;
        // Two outputs are two columns even if they are equal: a grouping set may keep one and not the other.
        let (mut seen, mut copies) = (std::collections::HashSet::new(), Vec::new());
        for output in relation.scope.0.iter_mut().filter(|output| !seen.insert(output.value.expr.clone())) {
            let name = self.fresh_name(&output.name);
            copies.push(std::mem::replace(&mut output.value.expr, column(&name)).alias(name));
        }
        Ok(Relation { plan: plans::extend(relation.plan, copies)?, ..relation })
    }

    /// Leaves an output that is an untyped literal as it is, for `UNION` or `INSERT` to give it a type.
    pub(super) fn untyped_query(&mut self, query: &ast::Query) -> Result<Relation> {
        refuse([
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (
                query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some(),
                "this clause after a query",
            ),
            (!query.pipe_operators.is_empty(), "pipe syntax"),
        ])?;
        let outside = self.ctes.len();
        query.with.iter().try_for_each(|with| self.declare_ctes(with))?;
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(order)) => order.as_slice(),
            Some(OrderByKind::All(_)) => return Err(Error::unsupported("ORDER BY ALL")),
            None => &[],
        };
        let unsorted = match query.body.as_ref() {
            SetExpr::Select(select) => self.select(select, order)?,
            body => {
                let relation = self.set_expr(body)?;
                self.order_outputs(relation, order)?
            }
        };
        let relation = self.sort_and_limit(unsorted, query);
        self.ctes.truncate(outside);
        relation
    }

    fn declare_ctes(&mut self, with: &ast::With) -> Result<()> {
        let outside = self.ctes.len();
        for cte in &with.cte_tables {
            let name = normalize(&cte.alias.name);
            if self.ctes[outside..].iter().any(|other| other.name == name) {
                bail!(DuplicateAlias, "WITH query name \"{name}\" specified more than once");
            }
            let changes_data = matches!(
                *cte.query.body,
                SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)
            );
            refuse([(changes_data, "a statement that changes data in WITH")])?;
            let (columns, query) = (alias_columns(&cte.alias)?, Some(Arc::new(cte.query.as_ref().clone())));
            self.ctes.push(Cte {
                name,
                columns,
                query,
                is_recursive: with.recursive,
                levels: self.outer.len() + 1,
                uses: 0,
            });
        }
        Ok(())
    }

    /// Binds a CTE's query afresh for each use.
    pub(super) fn cte(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(index) = self.ctes.iter().rposition(|cte| cte.name == name) else { return Ok(None) };
        self.ctes[index].uses += 1;
        let cte = self.ctes[index].clone();
        let query = cte.query.clone().ok_or_else(|| Error::unsupported("a recursive query"))?;
        let hidden = self.ctes.split_off(index);
        self.ctes.extend(cte.is_recursive.then(|| Cte { query: None, ..cte.clone() }));
        let relation = self.at_level(cte.levels, |binder| binder.query(&query));
        self.ctes.splice(index.., hidden);
        let relation = relation?;
        refuse([(
            cte.uses > 1 && is_volatile(&relation.plan),
            "using a WITH query that has a volatile function more than once",
        )])?;
        relation.renamed(vec![cte.name], &cte.columns).map(Some)
    }

    /// Binds as if only the outermost `levels` were being bound.
    pub(super) fn at_level<T>(&mut self, levels: usize, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.outer.push(std::mem::take(&mut self.frame));
        let hidden = self.outer.split_off(levels);
        let bound = self.nested(bind);
        self.outer.extend(hidden);
        self.frame = self.outer.pop().unwrap_or_default();
        bound
    }

    /// `ORDER BY` after a set operation or `VALUES`, which sees only the outputs.
    fn order_outputs(&mut self, mut relation: Relation, order: &[ast::OrderByExpr]) -> Result<Unsorted> {
        self.in_frame(relation.scope.clone(), |binder| {
            let mut order = binder.in_clause("ORDER BY", |binder| binder.sort_keys(order, &relation.scope.0))?;
            relation.plan = binder.materialize(relation.plan, order.iter_mut().map(|key| &mut key.expr))?;
            Ok(Unsorted { relation, order })
        })
    }

    fn sort_and_limit(&mut self, Unsorted { mut relation, order }: Unsorted, query: &ast::Query) -> Result<Relation> {
        let (mut limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => (
                self.row_count(limit.as_ref(), "LIMIT")?,
                self.row_count(offset.as_ref().map(|offset| &offset.value), "OFFSET")?,
            ),
            Some(_) => return Err(Error::unsupported("this form of LIMIT")),
        };
        if let Some(fetch) = &query.fetch {
            refuse([(fetch.percent, "FETCH with PERCENT"), (limit.is_some(), "FETCH together with LIMIT")])?;
            limit = if fetch.quantity.is_some() { self.row_count(fetch.quantity.as_ref(), "LIMIT")? } else { Some(1) };
            if let Some(count) = limit.take_if(|_| fetch.with_ties) {
                if order.is_empty() {
                    bail!(SyntaxError, "WITH TIES cannot be specified without ORDER BY clause");
                }
                let (plan, rank) = self.number_rows(relation.plan, Vec::new(), order.clone(), true)?;
                relation.plan = plans::filter(plan, vec![rank.lt_eq(lit(count.saturating_add(offset.unwrap_or(0))))])?;
            }
        }
        if !order.is_empty() {
            relation.plan = LogicalPlan::Sort(Sort { expr: order, input: Arc::new(relation.plan), fetch: None });
        }
        if limit.is_some() || offset.is_some() {
            let [fetch, skip] = [limit, offset].map(|count| count.map(|count| Box::new(lit(count))));
            relation.plan = LogicalPlan::Limit(Limit { skip, fetch, input: Arc::new(relation.plan) });
        }
        Ok(relation)
    }

    fn row_count(&mut self, count: Option<&ast::Expr>, clause: &'static str) -> Result<Option<i64>> {
        let Some(count) = count else { return Ok(None) };
        let count = self.at_level(0, |binder| binder.standalone(count, Scope::default(), clause))?;
        let count = self.coerce(count, SqlType::Int8, Context::Assignment)?;
        match as_integer(&lit(Expression::evaluate_constant(&count.expr)?)) {
            Some(..0) => {
                let state = if clause == "LIMIT" {
                    SqlState::InvalidRowCountInLimitClause
                } else {
                    SqlState::InvalidRowCountInResultOffsetClause
                };
                Err(Error::new(state, format!("{clause} must not be negative")))
            }
            count => Ok(count.map(|count| count as i64)),
        }
    }

    pub(super) fn values(&mut self, values: &ast::Values) -> Result<Relation> {
        self.in_frame(Scope::default(), |binder| {
            let rows =
                binder.in_clause("VALUES", |binder| values.rows.iter().map(|row| binder.exprs(&row.content)).collect());
            let rows: Vec<Vec<Typed>> = rows?;
            if rows.iter().any(|row| row.len() != rows[0].len()) {
                bail!(SyntaxError, "VALUES lists must all be the same length");
            }
            let types = (0..rows[0].len()).map(|column| common_type(rows.iter().map(|row| &row[column]), "VALUES"));
            let types: Vec<SqlType> = types.collect::<Result<_>>()?;
            let convert = |row: Vec<Typed>| {
                row.into_iter().zip(&types).map(|(value, to)| binder.coerce(value, *to, Context::Implicit)).collect()
            };
            let rows = rows.into_iter().map(convert).collect::<Result<_>>()?;
            binder.rows(rows, (1..).map(|number| format!("column{number}")).zip(types).collect())
        })
    }

    /// A relation of rows whose values already have the columns' types.
    pub(super) fn rows(&mut self, rows: Vec<Vec<Typed>>, columns: Vec<(String, SqlType)>) -> Result<Relation> {
        let fields: Vec<(String, SqlType)> =
            columns.iter().map(|(name, sql_type)| (self.fresh_name(name), *sql_type)).collect();
        let named = columns
            .iter()
            .zip(&fields)
            .map(|((name, _), (field, sql_type))| Named::new(name, Typed::new(column(field), *sql_type)));
        let named: Vec<Named> = named.collect();
        if !fields.is_empty() && rows.iter().flatten().all(|value| value.expr.as_literal().is_some()) {
            let batch = |rows: &[Vec<Typed>]| {
                let array = |index: usize| {
                    ScalarValue::iter_to_array(rows.iter().filter_map(|row| row[index].expr.as_literal().cloned()))
                };
                RecordBatch::try_new(
                    schema_of(&fields),
                    (0..fields.len()).map(array).collect::<Result<_, _>>().for_client()?,
                )
                .for_client()
            };
            return self.scan(Origin::Rows(rows.chunks(BATCH_ROWS).map(batch).collect::<Result<_>>()?), named, false);
        }
        let computed = |row: Vec<Typed>| {
            let exprs: Vec<Expr> =
                row.into_iter().zip(&fields).map(|(value, (field, _))| value.expr.alias(field)).collect();
            plans::project(self.attach_subqueries(single_row(), &plans::columns_in(&exprs))?, exprs)
        };
        Ok(Relation {
            plan: plans::union(rows.into_iter().map(computed).collect::<Result<_>>()?)?,
            scope: Scope(named),
        })
    }
}
