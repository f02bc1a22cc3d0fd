//! Checking constraints with queries, which fail on the first row that breaks one.
//!
//! A key is checked after a write: its new files against one another, and against those of the table's
//! other files whose ranges they overlap. Loading ever greater keys so reads none of the old rows.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use staddle_catalog::{Key, Object, Result, SqlState, SqlType};
use staddle_engine::aggregate::any_value;
use staddle_engine::functions::cast::Context;
use staddle_storage::manifest::Manifest;
use staddle_storage::prune::Condition;
use staddle_storage::stats::ColumnStats;

use super::aggregate::AggregateCall;
use super::scope::{Named, Relation, Scope, Typed};
use super::write::table_of;
use super::{Binder, Environment};
use crate::plans::{self, column, combine, not_distinct};
use crate::resources::Resources;
use crate::{Query, quote_identifier};

/// Each failure has its own copy of the row's text, so a wide table's would make a huge plan.
const MAX_SHOWN_COLUMNS: usize = 16;

/// Rows, with their values of a key.
pub struct KeyColumns {
    pub plan: LogicalPlan,
    /// Columns that are equal where the key is.
    pub parts: Vec<Expr>,
    /// A column: whether the row must differ from others at all.
    pub applies: Expr,
    /// Columns, for messages.
    shown: Vec<Typed>,
    key: Key,
}

impl KeyColumns {
    /// The conditions on which one of these rows and one of `other`'s may not both be stored.
    pub fn matches(&self, other: &Self) -> Vec<Expr> {
        let same = |(ours, theirs): (&Expr, &Expr)| match self.key.nulls_are_distinct {
            true => ours.clone().eq(theirs.clone()),
            false => not_distinct(ours.clone(), theirs.clone()),
        };
        let both_apply =
            [self, other].into_iter().filter(|_| self.key.condition.is_some()).map(|side| side.applies.clone());
        self.parts.iter().zip(&other.parts).map(same).chain(both_apply).collect()
    }
}

/// Queries that fail if a row of `new` has the key of one of `others`, or if `among_new`, of another new row.
pub fn bind_key_check(
    object: &Arc<Object>,
    new: Arc<Manifest>,
    others: &Manifest,
    among_new: bool,
    environment: &Environment<'_>,
) -> Result<Vec<Query>> {
    let resources = Resources::default();
    let (mut binder, mut queries) = (Binder::new(environment, &resources), Vec::new());
    for (name, key) in table_of(object)?.keys() {
        let message = format!("duplicate key value violates unique constraint \"{name}\"");
        if among_new && new.rows() > 1 {
            let rows = binder.table_files(object, Arc::clone(&new), &object.name)?;
            queries.push(binder.duplicates(rows, key, message.clone(), "already exists")?);
        }
        let overlapping = overlapping(object, key, &new, others)?;
        if new.rows() > 0 && overlapping.rows() > 0 {
            let [ours, theirs] = [Arc::clone(&new), Arc::new(overlapping)].map(|files| {
                binder.table_files(object, files, &object.name).and_then(|rows| binder.key_columns(rows, key))
            });
            let (ours, theirs) = (ours?, theirs?);
            let clashing =
                plans::join(ours.plan.clone(), theirs.plan.clone(), JoinType::LeftSemi, ours.matches(&theirs))?;
            let failure = binder.key_failure(key, &ours.shown, message, "already exists")?;
            let plan = binder.unless_any(clashing, vec![(ours.applies, failure)])?;
            queries.push(binder.verification(plan)?);
        }
    }
    Ok(queries)
}

/// The files of `others` that may share a key with `new`.
fn overlapping(object: &Object, key: &Key, new: &Manifest, others: &Manifest) -> Result<Manifest> {
    let is_in_key = |name: &str| key.nulls_are_distinct && key.parts.contains(&quote_identifier(name));
    let mut ranges = Vec::new();
    for column in table_of(object)?.columns.iter().filter(|column| is_in_key(&column.name)) {
        let mut all = ColumnStats::default();
        let stats: Option<Vec<_>> = new.partitions.iter().map(|partition| partition.columns.get(&column.id)).collect();
        stats.iter().flatten().for_each(|stats| all.merge(stats));
        ranges.extend(all.bounds.map(|(low, high)| Condition::Between {
            column: column.id,
            low: Some(low),
            high: Some(high),
        }));
    }
    let ranges = Condition::All(ranges);
    Ok(others.retaining(|partition| ranges.may_hold(&|column| partition.columns.get(&column).cloned())))
}

impl Binder<'_> {
    pub(super) fn key_columns(&mut self, mut rows: Relation, key: &Key) -> Result<KeyColumns> {
        // Two scans of a table may hold a numeric with different digits.
        for column in &mut rows.scope.0 {
            column.value = self.coerce(column.value.clone(), column.declared, Context::Assignment)?;
        }
        let mut shown = Vec::new();
        for text in &key.parts {
            shown.push(self.formula(text, &rows.scope, "keys").and_then(|part| self.settle(part))?);
        }
        let mut parts: Vec<Expr> =
            shown.iter().map(|part| Ok(self.sortable(part.clone())?.expr)).collect::<Result<_>>()?;
        let may_be_null = shown.iter().filter(|part| key.nulls_are_distinct && part.nullable);
        let mut conditions: Vec<Expr> = may_be_null.map(|part| part.expr.clone().is_not_null()).collect();
        if let Some(text) = &key.condition {
            let condition = self.formula(text, &rows.scope, "keys")?;
            conditions.push(not_distinct(self.condition(condition, "WHERE")?, lit(true)));
        }
        let mut applies = combine(conditions, Operator::And);
        let values = parts.iter_mut().chain(shown.iter_mut().map(|part| &mut part.expr)).chain([&mut applies]);
        Ok(KeyColumns { plan: self.materialize(rows.plan, values)?, parts, applies, shown, key: key.clone() })
    }

    /// A query that fails if two of the rows have the same key.
    pub(super) fn duplicates(&mut self, rows: Relation, key: &Key, message: String, verdict: &str) -> Result<Query> {
        let KeyColumns { plan, mut parts, applies, mut shown, .. } = self.key_columns(rows, key)?;
        let count = self.fresh_name("rows");
        let mut calls = vec![AggregateCall::count_rows(count.clone()).into_expr()];
        for part in shown.iter_mut().filter(|part| !parts.contains(&part.expr)) {
            let name = self.fresh_name("key");
            calls.push(
                AggregateCall::new(name.clone(), any_value(), vec![std::mem::replace(&mut part.expr, column(name))])
                    .into_expr(),
            );
        }
        parts.dedup();
        let groups = plans::aggregate(plans::filter(plan, vec![applies])?, parts, calls)?;
        let failure = self.key_failure(key, &shown, message, verdict)?;
        let repeated = plans::filter(groups, vec![column(count).gt(lit(1i64))])?;
        let plan = self.unless_any(repeated, vec![(lit(true), failure)])?;
        self.verification(plan)
    }

    fn key_failure(&mut self, key: &Key, values: &[Typed], message: String, verdict: &str) -> Result<Expr> {
        let detail = self.listed(&format!("Key ({})=(", key.parts.join(", ")), values, &format!(") {verdict}."))?;
        self.failure(SqlState::UniqueViolation, message, detail)
    }

    fn listed(&mut self, before: &str, values: &[Typed], after: &str) -> Result<Typed> {
        let mut parts = vec![Typed::text(", ")];
        for value in values {
            let text = self.coerce(value.clone(), SqlType::Text, Context::Explicit)?;
            parts.push(self.coalesce(vec![text, Typed::text("null")])?);
        }
        let list = self.call("concat_ws", parts)?;
        self.call("concat", vec![Typed::text(before), list, Typed::text(after)])
    }

    /// The same rows, failing on one that breaks a `NOT NULL` or a `CHECK`. They may be the table's stored ones.
    pub(super) fn valid_rows(&mut self, object: &Object, rows: Relation, are_stored: bool) -> Result<LogicalPlan> {
        let (table, relation, mut failures) = (table_of(object)?, &object.name, Vec::new());
        let mut fail = |binder: &mut Self, condition: Expr, state, stored: String, new: String| {
            let detail = if are_stored || table.columns.len() > MAX_SHOWN_COLUMNS {
                Typed::untyped(None)
            } else {
                binder.listed("Failing row contains (", &rows.values(), ").")?
            };
            binder
                .failure(state, if are_stored { stored } else { new }, detail)
                .map(|failure| failures.push((condition, failure)))
        };
        for (Named { name, value, .. }, _) in
            rows.scope.0.iter().zip(&table.columns).filter(|(named, column)| column.not_null && named.value.nullable)
        {
            let stored = format!("column \"{name}\" of relation \"{relation}\" contains null values");
            let new =
                format!("null value in column \"{name}\" of relation \"{relation}\" violates not-null constraint");
            fail(self, value.expr.clone().is_null(), SqlState::NotNullViolation, stored, new)?;
        }
        for (name, verdict) in self.checks(table, &rows.scope)? {
            let stored = format!("check constraint \"{name}\" of relation \"{relation}\" is violated by some row");
            let new = format!("new row for relation \"{relation}\" violates check constraint \"{name}\"");
            fail(self, !verdict, SqlState::CheckViolation, stored, new)?;
        }
        self.unless_any(rows.plan, failures)
    }

    /// A query that runs the plan for its failures, and gives next to nothing.
    pub(super) fn verification(&mut self, plan: LogicalPlan) -> Result<Query> {
        let count = self.fresh_column("rows", SqlType::Int8);
        let plan = plans::aggregate(
            plan,
            Vec::new(),
            vec![AggregateCall::count_rows(count.column_name().into()).into_expr()],
        )?;
        Ok(self.as_query(Relation { plan, scope: Scope(vec![Named::new("", count)]) }))
    }
}
