//! Subqueries in expressions, and their attachment to the plan as joins.
//!
//! Binding one gives it result columns and leaves it in the frame. It joins the plan only when an
//! expression that uses those columns does, which may be before or after the grouping.

use datafusion::common::{JoinType, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, lit};
use sqlparser::ast;
use staddle_catalog::{Error, Result, SqlType, bail};
use staddle_engine::aggregate::any_value;

use super::Binder;
use super::aggregate::{AggregateCall, is_count};
use super::compare::negate;
use super::decorrelate::{Unnested, correlation, localize};
use super::scope::{Relation, Typed};
use crate::plans::{self, Names, as_binary, case, column, column_name, combine, has_column, operands, or_zero};

#[derive(Clone)]
pub struct Subquery {
    /// Values of the outer query that the plan refers to by these names.
    pub inputs: Vec<(String, Expr)>,
    pub plan: LogicalPlan,
    result: Outcome,
}

#[derive(Clone)]
enum Outcome {
    /// A boolean column: whether the plan has a row.
    Exists(String),
    /// Aggregates over all the plan's rows, by name. Even `count` is NULL if there are none.
    Aggregates(Vec<(String, Expr)>),
    /// The inputs themselves. The plan is not run.
    Inputs,
}

impl Subquery {
    pub fn outputs(&self) -> impl Iterator<Item = &String> {
        let (exists, values) = match &self.result {
            Outcome::Exists(name) => (Some(name), &[][..]),
            Outcome::Aggregates(calls) => (None, calls.as_slice()),
            Outcome::Inputs => (None, self.inputs.as_slice()),
        };
        exists.into_iter().chain(values.iter().map(|(name, _)| name))
    }
}

fn unknown() -> Expr {
    lit(ScalarValue::Boolean(None))
}

fn named(call: AggregateCall) -> (String, Expr) {
    (call.name.clone(), call.into_expr())
}

impl Binder<'_> {
    pub(super) fn exists(&mut self, query: &ast::Query) -> Result<Expr> {
        let plan = self.subquery(query)?.plan;
        Ok(self.has_rows(plan, Vec::new()))
    }

    fn has_rows(&mut self, plan: LogicalPlan, inputs: Vec<(String, Expr)>) -> Expr {
        let name = self.fresh_name("exists");
        self.frame.subqueries.push(Subquery { inputs, plan, result: Outcome::Exists(name.clone()) });
        column(name)
    }

    /// For a value that an expression is about to repeat. A volatile one gets a column, or each copy would differ.
    pub(super) fn evaluated_once(&mut self, value: Typed) -> Typed {
        if self.frame.is_standalone || !value.expr.is_volatile() {
            return value;
        }
        let name = self.fresh_name("value");
        let inputs = vec![(name.clone(), value.expr.clone())];
        self.frame.subqueries.push(Subquery { inputs, plan: plans::single_row(), result: Outcome::Inputs });
        Typed { expr: column(name), ..value }
    }

    /// `left operator ANY (query)`: true if it holds for some row, else NULL if it might have.
    pub(super) fn any(&mut self, left: &ast::Expr, operator: Operator, query: &ast::Query) -> Result<Expr> {
        let (left, relation) = (self.row(left)?, self.subquery(query)?);
        let right = relation.values();
        if left.len() != right.len() {
            bail!(SyntaxError, "subquery has too {} columns", if left.len() < right.len() { "many" } else { "few" });
        }
        // A path takes its type first, so that JSON's null is counted as a NULL below.
        let is_one_value = left.len() == 1;
        let pairs = left.into_iter().zip(right).map(|(left, right)| self.typed_pairs(left, right));
        let (left, right): (Vec<Typed>, Vec<Typed>) = pairs.collect::<Result<Vec<_>>>()?.into_iter().flatten().unzip();
        let mut inputs = Vec::new();
        let pass_in = |value: &Typed| match &value.expr {
            Expr::Literal(..) | Expr::OuterReferenceColumn(..) => value.clone(),
            Expr::Column(own) if self.frame.scope.has_plan_column(&own.name) => value.seen_from_subquery(),
            other => {
                let name = self.fresh_name("value");
                inputs.push((name.clone(), other.clone()));
                value.in_column(&name).seen_from_subquery()
            }
        };
        let passed: Vec<Typed> = left.iter().map(pass_in).collect();
        let test = self.compare_rows(&passed, operator, &right)?;
        let found = self.has_rows(plans::filter(relation.plan.clone(), vec![test.clone()])?, inputs.clone());
        let might_have = match (left.as_slice(), right.as_slice()) {
            _ if left.iter().chain(&right).all(|value| !value.nullable) => return Ok(found),
            // Counting the NULLs once saves comparing every pair of rows.
            ([left, ..], [right, ..]) if is_one_value => {
                let [rows, values] = ["rows", "values"].map(|hint| self.fresh_name(hint));
                let mut counted =
                    AggregateCall { arguments: vec![right.expr.clone()], ..AggregateCall::count_rows(values.clone()) };
                let plan = self.materialize(relation.plan, counted.inputs())?;
                let result = Outcome::Aggregates(vec![named(AggregateCall::count_rows(rows.clone())), named(counted)]);
                self.frame.subqueries.push(Subquery { inputs: Vec::new(), plan, result });
                let [rows, values] = [rows, values].map(|name| or_zero(column(name)));
                rows.clone().gt(values).or(rows.gt(lit(0i64)).and(left.expr.clone().is_null()))
            }
            _ => self.has_rows(plans::filter(relation.plan, vec![test.is_null()])?, inputs),
        };
        Ok(found.or(might_have.and(unknown())))
    }

    /// The values of a subquery that must give at most one row.
    pub(super) fn row_subquery(&mut self, query: &ast::Query) -> Result<Vec<Typed>> {
        // One that is written again in `ORDER BY` or `GROUP BY` must be the same value.
        let is_output = self.frame.allows_sets;
        if let Some((_, values)) = self.frame.output_subqueries.iter().find(|(known, _)| is_output && known == query) {
            return Ok(values.clone());
        }
        let relation = self.subquery(query)?;
        let is_repeatable = is_output && !super::decorrelate::is_volatile(&relation.plan);
        let values = self.single_row_of(relation)?;
        self.frame.output_subqueries.extend(is_repeatable.then(|| (query.clone(), values.clone())));
        Ok(values)
    }

    pub(super) fn subquery(&mut self, query: &ast::Query) -> Result<Relation> {
        let relation = self.query(query)?;
        self.check_not_recursive(&relation.plan, "a subquery").map(|()| relation)
    }

    pub(super) fn single_row_of(&mut self, relation: Relation) -> Result<Vec<Typed>> {
        if let Some(values) = self.ungrouped_aggregate(&relation)? {
            return Ok(values);
        }
        let rows = self.fresh_name("rows");
        let is_single = self.call("$at_most_one_row", vec![Typed::new(column(&rows), SqlType::Int8)])?.expr;
        let (mut calls, mut values) = (vec![named(AggregateCall::count_rows(rows))], Vec::new());
        for output in &relation.scope.0 {
            let name = self.fresh_name(&output.name);
            // Checked where the value is used, so that a `CASE` can guard it.
            values.push(Typed::new(case(vec![(is_single.clone(), column(&name))], None), output.value.sql_type));
            calls.push(named(AggregateCall::new(name, any_value(), vec![output.value.expr.clone()])));
        }
        self.frame.subqueries.push(Subquery {
            inputs: Vec::new(),
            plan: relation.plan,
            result: Outcome::Aggregates(calls),
        });
        Ok(values)
    }

    /// `(SELECT 2 * max(x) ...)` has exactly one row already. Its arithmetic moves to the outer query.
    fn ungrouped_aggregate(&mut self, relation: &Relation) -> Result<Option<Vec<Typed>>> {
        let (mut plan, mut values) = (&relation.plan, relation.values());
        let substitute = |values: Vec<Typed>, replacement: &dyn Fn(&Expr) -> Option<Expr>| -> Result<Vec<Typed>> {
            values
                .into_iter()
                .map(|value| Ok(Typed::new(plans::replace(value.expr, replacement)?, value.sql_type)))
                .collect()
        };
        while let LogicalPlan::Projection(projection) = plan {
            let definition = |part: &Expr| {
                projection.expr.iter().find_map(|expr| match expr {
                    Expr::Alias(alias) if Some(alias.name.as_str()) == column_name(part) => {
                        Some(alias.expr.as_ref().clone())
                    }
                    _ => None,
                })
            };
            (values, plan) = (substitute(values, &definition)?, &projection.input);
        }
        let LogicalPlan::Aggregate(aggregate) = plan else { return Ok(None) };
        if !aggregate.group_expr.is_empty()
            || values.iter().any(|value| value.expr.contains_outer() || value.expr.is_volatile())
        {
            return Ok(None);
        }
        let calls: Vec<(String, Expr)> =
            plans::column_names(plan).cloned().zip(aggregate.aggr_expr.iter().cloned()).collect();
        let is_counted =
            |part: &Expr| calls.iter().any(|(name, call)| Some(name.as_str()) == column_name(part) && counts(call));
        let values = substitute(values, &|part| is_counted(part).then(|| or_zero(part.clone())))?;
        self.frame.subqueries.push(Subquery {
            inputs: Vec::new(),
            plan: aggregate.input.as_ref().clone(),
            result: Outcome::Aggregates(calls),
        });
        Ok(Some(values))
    }

    /// The subqueries that give one of `names`, which the plan does not have yet.
    fn unattached(&self, plan: &LogicalPlan, names: &Names) -> Vec<Subquery> {
        let is_needed =
            |subquery: &&Subquery| subquery.outputs().any(|output| names.contains(output) && !has_column(plan, output));
        self.frame.subqueries.iter().filter(is_needed).cloned().collect()
    }

    pub(super) fn attach_subqueries(&mut self, mut plan: LogicalPlan, names: &Names) -> Result<LogicalPlan> {
        plan = self.attach_draws(plan, names)?;
        for subquery in self.unattached(&plan, names) {
            if subquery.outputs().any(|output| has_column(&plan, output)) {
                continue;
            }
            plan = self.add_inputs(plan, &subquery)?;
            plan = match subquery.result {
                Outcome::Inputs => plan,
                Outcome::Aggregates(calls) => {
                    self.join_aggregates(plan, subquery.plan, calls.into_iter().map(|(_, call)| call).collect())?
                }
                Outcome::Exists(name) => {
                    let (rows, mut inner) = (self.fresh_name("rows"), subquery.plan);
                    if correlation(&plan, &inner).is_empty() {
                        inner = plans::limit(inner, None, Some(1));
                    }
                    let joined =
                        self.join_aggregates(plan, inner, vec![AggregateCall::count_rows(rows.clone()).into_expr()])?;
                    plans::extend(joined, vec![or_zero(column(rows)).gt(lit(0i64)).alias(name)])?
                }
            };
        }
        Ok(plan)
    }

    fn add_inputs(&mut self, plan: LogicalPlan, subquery: &Subquery) -> Result<LogicalPlan> {
        let missing = subquery.inputs.iter().filter(|(name, _)| !has_column(&plan, name));
        let missing: Vec<Expr> = missing.map(|(name, value)| value.clone().alias(name)).collect();
        plans::extend(self.attach_subqueries(plan, &plans::columns_in(&missing))?, missing)
    }

    fn join_aggregates(&mut self, outer: LogicalPlan, inner: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
        let Unnested { plan, conditions } = self.unnest(&outer, inner, true)?;
        let (mut keys, mut renamed, mut matches) = (Vec::new(), Vec::new(), Vec::new());
        for (outer_value, operator, key) in conditions.iter().filter_map(as_binary) {
            // Under new names, since the same subquery may be joined twice.
            let name = self.fresh_name(column_name(key).unwrap_or("key"));
            renamed.push(key.clone().alias(&name));
            matches.push(datafusion::logical_expr::binary_expr(outer_value.clone(), operator, column(&name)));
            keys.push(column(name));
        }
        let kind = if keys.is_empty() { JoinType::Inner } else { JoinType::Left };
        plans::join(outer, plans::aggregate(plans::extend(plan, renamed)?, keys, calls)?, kind, matches)
    }

    /// Keeps the rows for which `condition` is true. `[NOT] EXISTS` and `[NOT] IN` become semi and anti joins.
    pub(super) fn filter(&mut self, mut plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
        plan = self.attach_draws(plan, &plans::columns_in([&condition]))?;
        let (plain, others): (Vec<Expr>, _) = conjuncts(condition)
            .into_iter()
            .partition(|part| self.unattached(&plan, &plans::columns_in([part])).is_empty());
        plan = self.filter_in_place(plan, plain)?;
        for part in others {
            let (tested, kind) = if matches!(part, Expr::Not(_)) {
                (negate(part.clone()), JoinType::LeftAnti)
            } else {
                (part.clone(), JoinType::LeftSemi)
            };
            let names = plans::columns_in([&part]);
            plan = match self.unattached(&plan, &names).pop() {
                Some(subquery) if matches!(&subquery.result, Outcome::Exists(name) if column_name(&tested) == Some(name)) =>
                {
                    let outer = self.add_inputs(plan, &subquery)?;
                    let Unnested { plan: inner, conditions } = self.unnest(&outer, subquery.plan, false)?;
                    plans::join(outer, inner, kind, conditions)?
                }
                _ => {
                    let attached = self.attach_subqueries(plan, &names)?;
                    self.filter_in_place(attached, vec![part])?
                }
            };
        }
        Ok(plan)
    }

    /// A volatile condition is put in a column. DataFusion would move it below a join, a grouping or a series, where
    /// one toss decides for many rows. One that refers to the outer row is left to become a join's condition.
    fn filter_in_place(&mut self, plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let (volatile, others): (Vec<Expr>, Vec<Expr>) =
            conditions.into_iter().partition(|condition| condition.is_volatile() && !condition.contains_outer());
        let plan = plans::filter(plan, others)?;
        if volatile.is_empty() {
            return Ok(plan);
        }
        let mut verdict = combine(volatile, Operator::And);
        let plan = self.materialize(plan, [&mut verdict])?;
        plans::filter(plan, vec![verdict])
    }

    /// A left join whose conditions are tested inside its right side, as if that were lateral.
    fn join_laterally(&mut self, left: LogicalPlan, right: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let as_outer = |part: &Expr| {
            let (_, field) = left.schema().fields().find(column_name(part)?)?;
            Some(Expr::OuterReferenceColumn(field.clone(), part.try_as_col()?.clone()))
        };
        let (condition, names) = (combine(conditions.clone(), Operator::And), plans::columns_in(&conditions));
        let used =
            self.frame.subqueries.iter_mut().filter(|subquery| subquery.outputs().any(|output| names.contains(output)));
        for (_, input) in used.flat_map(|subquery| &mut subquery.inputs) {
            *input = plans::replace(input.clone(), as_outer)?;
        }
        let matching = self.filter(right, plans::replace(condition, as_outer)?)?;
        let Unnested { plan, conditions } = self.unnest(&left, matching, false)?;
        plans::join(left, plan, JoinType::Left, conditions)
    }

    /// Joins two items of `FROM`. The right may be lateral, and the conditions may hold subqueries.
    pub(super) fn join_plans(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        kind: JoinType,
        mut conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let mut lateral = Vec::new();
        if !correlation(&left, &right).is_empty() {
            if matches!(kind, JoinType::Right | JoinType::Full) {
                bail!(InvalidColumnReference, "the combining JOIN type must be INNER or LEFT for a LATERAL reference");
            }
            if kind == JoinType::Inner
                && let Some(plan) = localize(&left, &right)?
            {
                return self.filter(plan, combine(conditions, Operator::And));
            }
            Unnested { plan: right, conditions: lateral } = self.unnest(&left, right, false)?;
        }
        if kind == JoinType::Inner {
            return self.filter(plans::join(left, right, kind, lateral)?, combine(conditions, Operator::And));
        }
        for subquery in self.unattached(&right, &plans::columns_in(&conditions)) {
            let mut used = plans::columns_in(subquery.inputs.iter().map(|(_, value)| value));
            used.extend(super::decorrelate::outer_columns(&subquery.plan));
            let outputs = subquery.outputs().cloned().collect();
            match [&left, &right].map(|side| used.iter().any(|name| has_column(side, name))) {
                [true, true] if kind == JoinType::Full => {
                    return Err(Error::unsupported("a subquery in a full join's condition that uses both sides"));
                }
                [true, true] => {
                    let (kept, other) = if kind == JoinType::Left { (left, right) } else { (right, left) };
                    return self.join_laterally(kept, other, [conditions, lateral].concat());
                }
                [true, false] => left = self.attach_subqueries(left, &outputs)?,
                [false, _] => right = self.attach_subqueries(right, &outputs)?,
            }
        }
        conditions.extend(lateral);
        let conditions = conjuncts(combine(conditions, Operator::And));
        if kind == JoinType::Right {
            plans::join(right, left, JoinType::Left, conditions)
        } else {
            plans::join(left, right, kind, conditions)
        }
    }
}

pub fn counts(call: &Expr) -> bool {
    matches!(call.clone().unalias(), Expr::AggregateFunction(call) if is_count(&call.func))
}

/// Conditions that are all true exactly when `condition` is.
///
/// `(a AND b) OR (a AND c)` gives `a` and `b OR c`, so that a join key repeated in every branch is found.
fn conjuncts(condition: Expr) -> Vec<Expr> {
    let split = |part: Expr| {
        let branches = operands(part, Operator::Or).into_iter().map(|branch| operands(branch, Operator::And));
        // A branch with a NULL in it is never true.
        let mut branches: Vec<Vec<Expr>> = branches.filter(|branch| !branch.contains(&unknown())).collect();
        let is_common = |term: &&Expr| !term.is_volatile() && branches.iter().all(|branch| branch.contains(term));
        let mut common: Vec<Expr> = branches.first().into_iter().flatten().filter(is_common).cloned().collect();
        branches.iter_mut().for_each(|branch| branch.retain(|term| !common.contains(term)));
        common.push(combine(branches.into_iter().map(|branch| combine(branch, Operator::And)).collect(), Operator::Or));
        common
    };
    operands(condition, Operator::And)
        .into_iter()
        .flat_map(split)
        .filter(|part| plans::as_bool(part) != Some(true))
        .collect()
}
