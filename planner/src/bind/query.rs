//! What surrounds a `SELECT`: `ORDER BY` and `LIMIT`; and `VALUES`.

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, SortExpr, lit};
use sqlparser::ast;
use sqlparser::ast::{LimitClause, OrderByKind, SetExpr};
use staddle_catalog::{Error, Result, SqlState, SqlType, bail};
use staddle_engine::Expression;
use staddle_engine::error::ForClient;
use staddle_engine::functions::cast::Context;
use staddle_storage::BATCH_ROWS;

use super::coerce::common_type;
use super::scope::{Named, Relation, Scope, Typed};
use super::{Binder, refuse};
use crate::plans;
use crate::plans::{as_integer, case, column, single_row};
use crate::source::{Origin, schema_of};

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
            (query.locks.iter().any(|lock| lock.nonblock.is_some()), "NOWAIT or SKIP LOCKED"),
            (
                query.for_clause.is_some() || query.settings.is_some() || query.format_clause.is_some(),
                "this clause after a query",
            ),
            (!query.pipe_operators.is_empty(), "pipe syntax"),
        ])?;
        let outside = self.ctes.len();
        query.with.iter().try_for_each(|with| self.declare_with(with))?;
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(order)) => order.as_slice(),
            Some(OrderByKind::All(_)) => return Err(Error::unsupported("ORDER BY ALL")),
            None => &[],
        };
        let was_locking = self.reading.locks_rows;
        self.reading.locks_rows |= !query.locks.is_empty();
        let unsorted = match query.body.as_ref() {
            SetExpr::Select(select) => self.select(select, order)?,
            body => {
                let relation = self.set_expr(body)?;
                self.order_outputs(relation, order)?
            }
        };
        let relation = self.in_frame(Scope::default(), |binder| binder.sort_and_limit(unsorted, query));
        let relation = relation.and_then(|rows| self.stop_recursion_early(&rows.plan, outside).map(|()| rows));
        self.ctes.truncate(outside);
        self.reading.locks_rows = was_locking;
        relation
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
        let with_ties = query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties);
        if let Some(fetch) = &query.fetch {
            refuse([(fetch.percent, "FETCH with PERCENT"), (limit.is_some(), "FETCH together with LIMIT")])?;
            limit = if fetch.quantity.is_some() {
                self.row_count(fetch.quantity.as_ref(), "LIMIT")?
            } else {
                Some(Typed::int8(1))
            };
        }
        if with_ties && order.is_empty() {
            bail!(SyntaxError, "WITH TIES cannot be specified without ORDER BY clause");
        }
        let constant =
            |count: &Option<Typed>| count.as_ref().and_then(|count| as_integer(&count.expr)).map(|count| count as i64);
        let (mut skip, mut fetch) = (constant(&offset), constant(&limit));
        if with_ties || skip.is_some() != offset.is_some() || fetch.is_some() != limit.is_some() {
            let skipped = self.coalesce(offset.into_iter().chain([Typed::int8(0)]).collect())?;
            let (plan, number) = self.number_rows(relation.plan, Vec::new(), order.clone(), with_ties)?;
            let past_offset = self.call("-", vec![Typed::new(number, SqlType::Int8), skipped])?.expr;
            let within =
                limit.map_or(lit(true), |limit| limit.expr.clone().is_null().or(past_offset.clone().lt_eq(limit.expr)));
            // Tied rows share a rank, so a constant offset is left to count them off.
            let is_skipped_later = with_ties && skip.is_some();
            relation.plan =
                self.filter(plan, if is_skipped_later { within } else { within.and(past_offset.gt(lit(0i64))) })?;
            (skip, fetch) = (skip.filter(|_| is_skipped_later), None);
        }
        relation.plan = plans::sort(relation.plan, order);
        if skip.is_some() || fetch.is_some() {
            relation.plan = plans::limit(relation.plan, skip, fetch);
        }
        Ok(relation)
    }

    /// `None` if it is absent or NULL.
    fn row_count(&mut self, count: Option<&ast::Expr>, clause: &'static str) -> Result<Option<Typed>> {
        let Some(count) = count else { return Ok(None) };
        let count = self.in_clause(clause, |binder| binder.expr(count))?;
        refuse([(self.has_draws(&count.expr), &format!("a sequence's value in {clause}"))])?;
        let count = self.coerce(count, SqlType::Int8, Context::Assignment)?;
        let state = match clause {
            "LIMIT" => SqlState::InvalidRowCountInLimitClause,
            _ => SqlState::InvalidRowCountInResultOffsetClause,
        };
        let failure = self.failure(state, format!("{clause} must not be negative"), Typed::untyped(None))?;
        let checked =
            case(vec![(case(vec![(count.expr.clone().lt(lit(0i64)), failure)], Some(lit(true))), count.expr)], None);
        if checked.any_column_refs() || checked.contains_outer() {
            return Ok(Some(Typed::new(checked, SqlType::Int8)));
        }
        let value = Expression::evaluate_constant(&checked)?;
        Ok((!value.is_null()).then(|| Typed::literal(value, SqlType::Int8)))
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
        // A union has no order, and the rows of `VALUES` keep theirs.
        let (position, is_single) = (self.fresh_name("position"), rows.len() == 1);
        let computed = |(row, number): (Vec<Typed>, i64)| {
            let mut exprs: Vec<Expr> =
                row.into_iter().zip(&fields).map(|(value, (field, _))| value.expr.alias(field)).collect();
            exprs.push(lit(number).alias(&position));
            plans::project(self.attach_subqueries(single_row(), &plans::columns_in(&exprs))?, exprs)
        };
        let plan = plans::union(rows.into_iter().zip(0..).map(computed).collect::<Result<_>>()?)?;
        let order = Vec::from_iter((!is_single).then(|| column(&position).sort(true, false)));
        Ok(Relation { plan: plans::sort(plan, order), scope: Scope(named) })
    }
}
