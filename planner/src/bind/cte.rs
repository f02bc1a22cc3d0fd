//! `WITH`.
//!
//! A query there is bound afresh for each use, so that filters reach into it. It is computed once, in an
//! earlier step, if it is recursive, changes data, or is used twice and could give other rows the second time.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};
use staddle_catalog::{Error, Numeric, NumericStyle, Result, SqlType, bail, error};
use staddle_engine::functions::cast::Context;

use super::coerce::UNKNOWN_NUMERIC;
use super::decorrelate::{is_volatile, outer_columns};
use super::from::alias_columns;
use super::scope::{Named, Relation, Typed};
use super::spool::{Spooled, reads, spool_of};
use super::{Binder, refuse};
use crate::parse::{name_parts, normalize};
use crate::plans::{self, not_distinct};
use crate::resources::Need;
use crate::source::{Origin, Source};
use crate::{Recursion, Step};

#[derive(Clone)]
pub struct Cte {
    name: String,
    columns: Vec<String>,
    state: State,
    /// How many levels of enclosing queries, and how many entries of the list of these, it can see.
    levels: usize,
    visible: usize,
    uses: usize,
}

#[derive(Clone)]
enum State {
    Written(Arc<ast::Query>),
    /// Being bound, where its own name is not allowed.
    Open,
    /// Being bound, where its own name means the latest round's rows.
    Recursing(Spooled),
    /// Absent for a change that has no `RETURNING`.
    Computed(Option<Spooled>),
}

fn mentions(query: &ast::Query, name: &str) -> bool {
    let is_it = |relation: &ast::ObjectName| name_parts(relation) == [name];
    ast::visit_relations(
        query,
        |relation| if is_it(relation) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
    )
    .is_break()
}

/// A column of a recursion must have room for whatever later rounds give.
fn widened(column: &Named) -> SqlType {
    match column.declared {
        SqlType::Numeric(numeric) if numeric.style != NumericStyle::Declared => {
            SqlType::Numeric(Numeric { precision: Numeric::MAX_PRECISION, ..numeric })
        }
        other => other,
    }
}

impl Binder<'_> {
    /// `group` is where the entries of this `WITH` start in the list.
    fn declare(&mut self, group: usize, name: String, columns: Vec<String>, state: State) -> Result<()> {
        if self.ctes[group..].iter().any(|other| other.name == name) {
            bail!(DuplicateAlias, "WITH query name \"{name}\" specified more than once");
        }
        self.ctes.push(Cte { name, columns, state, levels: self.outer.len() + 1, visible: self.ctes.len(), uses: 0 });
        Ok(())
    }

    pub(super) fn declare_query(&mut self, group: usize, cte: &ast::Cte, is_recursive: bool) -> Result<()> {
        if matches!(*cte.query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)) {
            bail!(FeatureNotSupported, "WITH clause containing a data-modifying statement must be at the top level");
        }
        let state = State::Written(Arc::new(cte.query.as_ref().clone()));
        self.declare(group, normalize(&cte.alias.name), alias_columns(&cte.alias)?, state)?;
        let count = self.ctes.len();
        self.ctes[group..].iter_mut().filter(|_| is_recursive).for_each(|cte| cte.visible = count);
        Ok(())
    }

    pub(super) fn declare_result(&mut self, name: &str, columns: &[String], rows: Option<Spooled>) -> Result<()> {
        self.declare(0, name.into(), columns.to_vec(), State::Computed(rows))
    }

    pub(super) fn cte(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(index) = self.ctes.iter().rposition(|cte| cte.name == name) else { return Ok(None) };
        self.ctes[index].uses += 1;
        let cte = self.ctes[index].clone();
        let rows = match &cte.state {
            State::Open => bail!(InvalidRecursion, "recursive reference to query \"{name}\" must not appear here"),
            State::Recursing(_) if cte.uses > 1 => {
                bail!(InvalidRecursion, "recursive reference to query \"{name}\" must not appear more than once")
            }
            State::Recursing(latest) => {
                self.frame.is_recursive = true;
                self.read_spool(latest)?
            }
            State::Computed(Some(rows)) => self.read_spool(rows)?,
            State::Computed(None) => {
                bail!(FeatureNotSupported, "WITH query \"{name}\" does not have a RETURNING clause")
            }
            State::Written(query) => {
                self.ctes[index].state = State::Open;
                let hidden = self.ctes.split_off(cte.visible);
                let bound = self.at_level(cte.levels, |binder| binder.written_cte(index, &cte, query));
                self.ctes.splice(cte.visible.., hidden);
                let (rows, state) = bound?;
                self.ctes[index] = Cte { state, ..cte.clone() };
                rows
            }
        };
        rows.renamed(vec![cte.name], &cte.columns).map(Some)
    }

    /// Also gives the entry's state from now on.
    fn written_cte(&mut self, index: usize, cte: &Cte, query: &ast::Query) -> Result<(Relation, State)> {
        let spooled = if cte.visible > index && mentions(query, &cte.name) {
            self.recursion(index, query)?
        } else {
            let steps = self.steps.len();
            let rows = self.query(query)?;
            let has_limit = rows.plan.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_)))).unwrap_or(true);
            let must_be_shared = is_volatile(&rows.plan)
                || (has_limit || self.steps.len() > steps) && outer_columns(&rows.plan).is_empty();
            if !(must_be_shared && self.resources.shared.contains(&cte.name)) {
                self.needs.extend((must_be_shared && cte.uses > 1).then(|| Need::Sharing(cte.name.clone())));
                return Ok((rows, cte.state.clone()));
            }
            self.spool(&cte.name, rows)?
        };
        Ok((self.read_spool(&spooled)?, State::Computed(Some(spooled))))
    }

    fn recursion(&mut self, index: usize, query: &ast::Query) -> Result<Spooled> {
        let name = self.ctes[index].name.clone();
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
            .map(|column| Named::new(&column.name, Typed::new(column.value.expr.clone(), widened(column))))
            .map(|column| Named { value: Typed { nullable: true, ..column.value }, ..column })
            .collect();
        let steps = self.steps.len();
        let (latest, next) = loop {
            let latest = Spooled::empty(&name, columns.clone());
            (self.ctes[index].state, self.ctes[index].uses) = (State::Recursing(latest.clone()), 0);
            let next = self.set_expr(right)?;
            if !make_room(&name, &mut columns, &next)? {
                break (latest, next);
            }
        };
        self.ctes.truncate(group);
        let in_rounds = |step: &Step| matches!(step, Step::Spool(write, _) if reads(&write.plan, &latest.spool));
        refuse([(self.steps[steps..].iter().any(in_rounds), "nextval or a shared WITH query in a recursive term")])?;
        let is_recursive = self.ctes[index].uses > 0;
        let (mut first, mut next) = (self.conform_to(first, &columns)?, self.conform_to(next, &columns)?);
        let all = Spooled::empty(&name, columns);
        if !is_recursive {
            first = self.union(vec![first, next.clone()])?;
            next.plan = plans::filter(next.plan, vec![datafusion::logical_expr::lit(false)])?;
        }
        if *set_quantifier != SetQuantifier::All {
            (first, next) = (self.distinct(first, &[])?, self.distinct(next, &[])?);
            next = self.unseen(next, &all)?;
        }
        self.recurse(first, next, &latest, &all)?;
        Ok(all)
    }

    /// Adds a step that fills `all` with `first`, and then with `next` for as long as that has rows.
    pub(super) fn recurse(&mut self, first: Relation, next: Relation, latest: &Spooled, all: &Spooled) -> Result<()> {
        let (first, next) = (self.spool_write(all, first)?, self.spool_write(all, next)?);
        let (latest, all) = (Arc::clone(&latest.spool), Arc::clone(&all.spool));
        self.steps.push(Step::Recurse(Box::new(Recursion { first, next, latest, all, enough: None })));
        Ok(())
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

    /// A recursion that has no end of its own can be given one by a `LIMIT` on the statement.
    pub(super) fn stop_recursion_early(&mut self, plan: &LogicalPlan) -> Result<()> {
        let (LogicalPlan::Limit(limit), Some(Step::Recurse(recursion))) = (plans::unprojected(plan), self.steps.last())
        else {
            return Ok(());
        };
        let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(Some(fetch)))) =
            (limit.get_skip_type(), limit.get_fetch_type())
        else {
            return Ok(());
        };
        let Some(of_round) = of_latest_round(&limit.input, recursion)?.filter(|plan| !is_volatile(plan)) else {
            return Ok(());
        };
        let count = self.verification(of_round)?;
        if let Some(Step::Recurse(recursion)) = self.steps.last_mut() {
            recursion.enough = Some((count, skip.saturating_add(fetch) as u64));
        }
        Ok(())
    }

    /// Rows that a round has yet to find could change what these parts of a recursive term give.
    pub(super) fn check_not_recursive(&self, plan: &LogicalPlan, place: &str) -> Result<()> {
        match self.ctes.iter().find(|cte| matches!(&cte.state, State::Recursing(latest) if reads(plan, &latest.spool)))
        {
            Some(cte) => {
                bail!(InvalidRecursion, "recursive reference to query \"{}\" must not appear within {place}", cte.name)
            }
            None => Ok(()),
        }
    }

    pub(super) fn declare_with(&mut self, with: &ast::With) -> Result<()> {
        let group = self.ctes.len();
        with.cte_tables.iter().try_for_each(|cte| self.declare_query(group, cte, with.recursive))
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
        LogicalPlan::TableScan(scan) if spool_of(plan).is_some_and(|spool| Arc::ptr_eq(spool, &recursion.all)) => {
            let (origin, columns) = (Origin::Spool(Arc::clone(&recursion.latest)), Source::of(scan)?.columns.clone());
            Source { origin, columns, movement: None }.into_plan().map(Some)
        }
        _ => Ok(None),
    }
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
        let roomier = match (ours, common) {
            (SqlType::Numeric(ours), SqlType::Numeric(common))
                if common.scale > ours.scale && ours.scale < UNKNOWN_NUMERIC.scale =>
            {
                SqlType::Numeric(UNKNOWN_NUMERIC)
            }
            (SqlType::Numeric(numeric), SqlType::Numeric(common))
                if common.integer_digits() > numeric.integer_digits() =>
            {
                SqlType::Numeric(Numeric::computed(Numeric::MAX_PRECISION, numeric.scale))
            }
            (SqlType::Varchar(Some(_)) | SqlType::Char(Some(_)), _) => common,
            _ => ours,
        };
        has_changed |= roomier != ours;
        (column.value.sql_type, column.declared) = (roomier, roomier);
    }
    Ok(has_changed)
}

fn mismatch(name: &str, number: usize, first: SqlType, overall: SqlType) -> Error {
    error!(
        DatatypeMismatch,
        "recursive query \"{name}\" column {number} has type {first} in non-recursive term but type {overall} overall"
    )
    .hint("Cast the output of the non-recursive term to the correct type.")
}
