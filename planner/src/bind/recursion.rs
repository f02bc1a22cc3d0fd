//! `WITH RECURSIVE`: a step that fills a spool, round by round, before the query that reads it.
//!
//! One that refers to the outer row runs once for all outer rows. Its spools hold the outer values beside each
//! row, and each read keeps the rows of the current ones. Its step waits until the outer plan is known.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, bail, error};
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_engine::functions::cast::Context;

use super::coerce::UNKNOWN_NUMERIC;
use super::cte::{Cte, State};
use super::decorrelate::{is_volatile, outer_columns};
use super::scope::{Named, Relation, Scope, Typed};
use super::spool::{Spooled, reads, spool_of};
use super::{Binder, refuse};
use crate::plans::{self, Names, column, not_distinct};
use crate::source::{Origin, Source};
use crate::{Query, Recursion, SmallRounds, Step};

/// The last is as many as a product keeps.
const SCALE_STEPS: [u8; 2] = [UNKNOWN_NUMERIC.scale, 20];

pub struct Correlated {
    names: Names,
    terms: [Relation; 2],
    latest: Spooled,
    all: Spooled,
}

/// A column of a recursion must have room for whatever later rounds give.
fn widened(declared: SqlType) -> SqlType {
    match declared {
        SqlType::Array(_) if let Some(element) = declared.element() => widened(element).array(),
        SqlType::Numeric(numeric) if numeric.style != NumericStyle::Declared => {
            SqlType::Numeric(Numeric { precision: Numeric::MAX_PRECISION, ..numeric })
        }
        other => other,
    }
}

impl Binder<'_> {
    pub(super) fn recursion(&mut self, index: usize, query: &ast::Query) -> Result<Spooled> {
        let name = self.ctes[index].name.clone();
        if let (SetExpr::Query(inner), None, None, None, None) =
            (query.body.as_ref(), &query.with, &query.order_by, &query.limit_clause, &query.fetch)
        {
            return self.recursion(index, inner);
        }
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = query.body.as_ref() else {
            bail!(
                InvalidRecursion,
                "recursive query \"{name}\" does not have the form non-recursive-term UNION [ALL] recursive-term"
            );
        };
        refuse([(
            query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some(),
            "ORDER BY or LIMIT in a recursive query",
        )])?;
        let group = self.ctes.len();
        query.with.iter().try_for_each(|with| self.declare_with(with))?;
        let first = self.set_expr(left)?;
        let mut columns: Vec<Named> = first
            .scope
            .0
            .iter()
            .map(|column| Named::new(&column.name, Typed::new(column.value.expr.clone(), widened(column.declared))))
            .map(|column| Named { value: Typed { nullable: true, ..column.value }, ..column })
            .collect();
        let steps = self.steps.len();
        let mut names = outer_columns(&first.plan);
        let (latest, next) = loop {
            let latest = Spooled::correlated(&name, columns.clone(), self.outer_values(&names)?);
            (self.ctes[index].state, self.ctes[index].uses) = (State::Recursing(latest.clone()), 0);
            let (next, known) = (self.set_expr(right)?, names.len());
            names.extend(outer_columns(&next.plan));
            if !make_room(&name, &mut columns, &next)? && names.len() == known {
                break (latest, next);
            }
        };
        self.ctes.truncate(group);
        let in_rounds = |step: &Step| match step {
            Step::Spool(write, _) => reads(&write.plan, &latest.spool),
            Step::Recurse(inner) => reads(&inner.first.plan, &latest.spool),
            _ => false,
        };
        refuse([(self.steps[steps..].iter().any(in_rounds), "nextval or a shared WITH query in a recursive term")])?;
        let is_recursive = self.ctes[index].uses > 0;
        let (mut first, mut next) = (self.conform_to(first, &columns)?, self.conform_to(next, &columns)?);
        let all = Spooled::correlated(&name, columns, latest.outer_values.clone());
        if !is_recursive {
            first = self.union(vec![first, next.clone()])?;
            next.plan = plans::filter(next.plan, vec![datafusion::logical_expr::lit(false)])?;
        }
        let is_distinct = *set_quantifier != SetQuantifier::All;
        // A round that is dropped is run again, which must not give chance a second try.
        let can_loop = names.is_empty() && !all.columns.is_empty() && !is_volatile(&next.plan);
        let small_rounds = can_loop.then(|| self.small_rounds(next.clone(), &latest, &all, is_distinct)).transpose()?;
        if is_distinct {
            (first, next) = (self.distinct(first, &[])?, self.distinct(next, &[])?);
            next = self.unseen(next, &all)?;
        }
        if names.is_empty() {
            self.recurse(first, next, &latest, &all, small_rounds)?;
        } else {
            self.correlated_recursions.push(Correlated { names, terms: [first, next], latest, all: all.clone() });
        }
        Ok(all)
    }

    /// References to these columns of enclosing queries.
    fn outer_values(&self, names: &Names) -> Result<Vec<Typed>> {
        let known =
            || self.outer.iter().chain([&self.frame]).flat_map(|frame| &frame.scope.0).map(|named| &named.value);
        let find = |name: &String| known().find(|value| value.expr == column(name)).map(Typed::seen_from_subquery);
        names.iter().map(find).collect::<Option<_>>().ok_or_else(unsupported_correlation)
    }

    /// Adds the steps of the recursions in `inner` that have waited for this outer plan.
    pub(super) fn start_recursions(&mut self, outer: &LogicalPlan, inner: &LogicalPlan) -> Result<()> {
        let is_ready = |waiting: &mut Correlated| {
            reads(inner, &waiting.all.spool) && waiting.names.iter().all(|name| plans::has_column(outer, name))
        };
        let ready: Vec<Correlated> = self.correlated_recursions.extract_if(.., is_ready).collect();
        for Correlated { names, terms, latest, all } in ready {
            let [first, next] = terms.map(|Relation { plan, mut scope }| {
                let (plan, copy) = self.for_each_combination(outer, &plan, names.clone())?;
                let beside = copy.into_iter().zip(&all.outer_values);
                scope.0.extend(beside.map(|(expr, value)| Named::new("", Typed::new(expr, value.sql_type))));
                Ok::<_, Error>(Relation { plan, scope })
            });
            self.recurse(first?, next?, &latest, &all, None)?;
        }
        Ok(())
    }

    /// Adds a step that fills `all` with `first`, and then with `next` for as long as that has rows.
    pub(super) fn recurse(
        &mut self,
        first: Relation,
        next: Relation,
        latest: &Spooled,
        all: &Spooled,
        small_rounds: Option<SmallRounds>,
    ) -> Result<()> {
        let (first, next) = (self.spool_write(all, first)?, self.spool_write(all, next)?);
        let (latest, all) = (Arc::clone(&latest.spool), Arc::clone(&all.spool));
        self.steps.push(Step::Recurse(Box::new(Recursion { first, next, latest, all, enough: None, small_rounds })));
        Ok(())
    }

    fn small_rounds(
        &mut self,
        next: Relation,
        latest: &Spooled,
        all: &Spooled,
        is_distinct: bool,
    ) -> Result<SmallRounds> {
        let from_round = |node: LogicalPlan| match spool_of(&node) {
            Some(spool) if Arc::ptr_eq(spool, &latest.spool) => {
                with_origin(&node, Origin::Round).map(Transformed::yes).for_datafusion()
            }
            _ => Ok(Transformed::no(node)),
        };
        let term = Relation { plan: next.plan.transform_up(from_round).for_client()?.data, ..next };
        let start = self.read_spool(latest)?;
        let start = self.spool_write(all, start)?;
        if !is_distinct {
            return Ok(SmallRounds { start, term: self.as_query(term), seen: None });
        }
        let (values, seen) = (term.scope.0.clone(), self.read_spool(all)?);
        Ok(SmallRounds { start, term: self.keys_after(values, term)?, seen: Some(self.keys_after(Vec::new(), seen)?) })
    }

    /// Gives `columns`, and then values whose bytes are equal exactly when the rows are.
    fn keys_after(&mut self, mut columns: Vec<Named>, rows: Relation) -> Result<Query> {
        for value in rows.values() {
            columns.push(Named::new("", self.sortable(value)?));
        }
        let plan = self.own_columns(rows.plan, &mut columns)?;
        Ok(self.as_query(Relation { plan, scope: Scope(columns) }))
    }

    fn conform_to(&mut self, mut rows: Relation, columns: &[Named]) -> Result<Relation> {
        for (column, wanted) in rows.scope.0.iter_mut().zip(columns) {
            column.value = self.coerce(column.value.clone(), wanted.value.sql_type, Context::Assignment)?;
        }
        Ok(Relation { plan: self.own_columns(rows.plan, &mut rows.scope.0)?, scope: rows.scope })
    }

    fn unseen(&mut self, rows: Relation, all: &Spooled) -> Result<Relation> {
        let seen = self.read_spool(all)?;
        let same = |(ours, theirs)| Ok(not_distinct(self.comparable(ours)?.expr, self.comparable(theirs)?.expr));
        let conditions = rows.values().into_iter().zip(seen.values()).map(same).collect::<Result<_>>()?;
        Ok(Relation { plan: plans::join(rows.plan, seen.plan, JoinType::LeftAnti, conditions)?, ..rows })
    }

    /// A recursion that has no end of its own can be given one by a `LIMIT` on its only use. `plan` is of the query
    /// whose `WITH` starts at `group`.
    pub(super) fn stop_recursion_early(&mut self, plan: &LogicalPlan, group: usize) -> Result<()> {
        let Some(Step::Recurse(recursion)) = self.steps.last() else { return Ok(()) };
        let is_it = |cte: &Cte| {
            cte.uses == 1 && matches!(&cte.state, State::Computed(Some(all)) if Arc::ptr_eq(&all.spool, &recursion.all))
        };
        let mut found = None;
        if self.ctes[group..].iter().any(is_it) {
            let look = |node: &LogicalPlan| {
                let LogicalPlan::Limit(limit) = node else { return Ok(false) };
                let of_round = of_latest_round(&limit.input, recursion).for_datafusion()?;
                found = of_round.zip(Some(plans::skip_and_fetch(limit).for_datafusion()?));
                Ok(found.is_some())
            };
            plan.exists(look).for_client()?;
        }
        let is_settled = |plan: &LogicalPlan| !is_volatile(plan) && outer_columns(plan).is_empty();
        let Some((of_round, (skip, Some(fetch)))) = found.filter(|(plan, _)| is_settled(plan)) else { return Ok(()) };
        let count = self.verification(of_round)?;
        if let Some(Step::Recurse(recursion)) = self.steps.last_mut() {
            recursion.enough = Some((count, skip.saturating_add(fetch) as u64));
        }
        Ok(())
    }
}

/// The same plan over one round's rows, if it only filters and computes on the recursion's.
fn of_latest_round(plan: &LogicalPlan, recursion: &Recursion) -> Result<Option<LogicalPlan>> {
    let below = |input| of_latest_round(input, recursion);
    match plan {
        LogicalPlan::Projection(node) => {
            below(&node.input)?.map(|input| plans::project(input, node.expr.clone())).transpose()
        }
        LogicalPlan::Filter(node) => {
            below(&node.input)?.map(|input| plans::filter(input, vec![node.predicate.clone()])).transpose()
        }
        _ if spool_of(plan).is_some_and(|spool| Arc::ptr_eq(spool, &recursion.all)) => {
            with_origin(plan, Origin::Spool(Arc::clone(&recursion.latest))).map(Some)
        }
        _ => Ok(None),
    }
}

/// A scan of other rows with the same columns.
fn with_origin(scan: &LogicalPlan, origin: Origin) -> Result<LogicalPlan> {
    let LogicalPlan::TableScan(scan) = scan else { return Err(Error::internal("not a scan")) };
    Source { origin, columns: Source::of(scan)?.columns.clone(), movement: None }.into_plan()
}

/// Checks the recursive term's types against the columns'. Returns whether it had to give one more digits.
fn make_room(name: &str, columns: &mut [Named], next: &Relation) -> Result<bool> {
    if columns.len() != next.scope.0.len() {
        bail!(SyntaxError, "each UNION query must have the same number of columns");
    }
    let mut has_changed = false;
    for (number, (column, later)) in (1..).zip(columns.iter_mut().zip(next.values())) {
        let (ours, common) = (column.value.sql_type, super::coerce::common_type([&column.value, &later], "UNION")?);
        if !(common.same_base(ours) || ours == SqlType::Text && common.is_text()) {
            return Err(mismatch(name, number, ours, common));
        }
        let roomier = with_room(ours, common);
        has_changed |= roomier != ours;
        (column.value.sql_type, column.declared) = (roomier, roomier);
    }
    Ok(has_changed)
}

/// Decimals are added in steps, since a product has more of them each round, and they cost digits before the point.
fn with_room(ours: SqlType, common: SqlType) -> SqlType {
    let step = |scale: &u8| {
        ours.as_numeric().zip(common.as_numeric()).is_some_and(|(ours, common)| ours.scale < common.scale.min(*scale))
    };
    match (ours, common) {
        _ if let Some((ours, common)) = ours.element().zip(common.element()) => with_room(ours, common).array(),
        (SqlType::Numeric(_), _) if let Some(scale) = SCALE_STEPS.into_iter().find(step) => {
            SqlType::Numeric(Numeric { scale, ..UNKNOWN_NUMERIC })
        }
        (SqlType::Numeric(numeric), SqlType::Numeric(common)) if common.integer_digits() > numeric.integer_digits() => {
            SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, numeric.scale))
        }
        (SqlType::Varchar(Some(_)) | SqlType::Char(Some(_)), _) => common,
        _ => ours,
    }
}

pub fn unsupported_correlation() -> Error {
    Error::unsupported("a recursive query that refers to a grouped row, or to two levels of outer rows,")
}

fn mismatch(name: &str, number: usize, first: SqlType, overall: SqlType) -> Error {
    error!(
        DatatypeMismatch,
        "recursive query \"{name}\" column {number} has type {first} in non-recursive term but type {overall} overall"
    )
    .hint("Cast the output of the non-recursive term to the correct type.")
}
