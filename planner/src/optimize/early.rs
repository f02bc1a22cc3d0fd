//! Aggregates a fact table by its join keys before its dimensions' columns are fetched.
//!
//!   before                                   after
//!   Aggregate by c.name: sum(s.price)        Aggregate by c.name: sum(total)
//!     Join c.id = s.customer                   Join c.id = s.customer
//!       Scan customers c                         Scan customers c
//!       Scan sales s                             Early aggregate by s.customer: sum(s.price) total
//!                                                  Scan sales s
//!
//! Rows that agree on all that the joins and the grouping look at have the same fate, however many matches each finds.
//! The early step need not find every such row, so it needs no shuffle, and gives up where it does not pay.
//! `sum(CASE WHEN d.weekday = 1 THEN s.price END)` works too: the choice is made between totals.
//!
//! Declines calls that cannot be combined, and arguments that could fail on a row that a join would have dropped.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, Join, LogicalPlan};
use staddle_catalog::Result;
use staddle_engine::error::ForClient;

use super::estimate::Estimator;
use crate::plans::{self, Names, column, column_name, columns_in, has_column, join_conditions};
use crate::regroup::combiner;

// In nanoseconds for each row, roughly.
const JOIN_COST: f64 = 3.0;
/// With several workers, a join with so large a side moves the other.
const SHUFFLED_BUILD_ROWS: f64 = 1e6;
const SHUFFLE_COST: f64 = 25.0;
const KEY_COST: f64 = 1.5;
const STRING_KEY_COST: f64 = 6.0;
const CALL_COST: f64 = 1.5;
const UNCACHED_COST: f64 = 8.0;
const CACHED_GROUPS: f64 = 1e5;
/// Keys are often correlated, and finding that they are not costs little. So this much is always hoped for.
const HOPED_SHARE: f64 = 0.5;

fn call(function: &Arc<AggregateUDF>, argument: Expr, name: &str) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        Arc::clone(function),
        vec![argument],
        false,
        None,
        Vec::new(),
        None,
    ))
    .alias(name)
}

fn is_of(plan: &LogicalPlan, value: &Expr) -> bool {
    columns_in([value]).iter().all(|name| has_column(plan, name))
}

fn is_apart(plan: &LogicalPlan, value: &Expr) -> bool {
    !value.is_volatile() && !columns_in([value]).iter().any(|name| has_column(plan, name))
}

/// The aggregate, in terms of the columns of the joins below it.
struct Grouping {
    keys: Vec<(String, Expr)>,
    calls: Vec<(String, Arc<AggregateUDF>, Expr)>,
}

/// The aggregate in two steps, the first of them on `facts`.
#[derive(Default)]
struct Split {
    /// Function, argument and name.
    early: Vec<(Arc<AggregateUDF>, Expr, String)>,
    /// For each call, the argument of its combiner.
    arguments: Vec<Expr>,
}

impl Split {
    fn new(grouping: &Grouping, facts: &LogicalPlan) -> Option<Self> {
        let mut split = Self::default();
        for (name, function, argument) in &grouping.calls {
            let argument = split.argument(name, function, argument, facts)?;
            split.arguments.push(argument);
        }
        Some(split)
    }

    fn argument(
        &mut self,
        name: &str,
        function: &Arc<AggregateUDF>,
        value: &Expr,
        facts: &LogicalPlan,
    ) -> Option<Expr> {
        match value {
            _ if is_of(facts, value) && plans::is_harmless(value) && !value.is_volatile() => {
                let known = self.early.iter().position(|(other, argument, _)| (other, argument) == (function, value));
                let index = known.unwrap_or_else(|| {
                    self.early.push((
                        Arc::clone(function),
                        value.clone(),
                        format!("{name} early {}", self.early.len()),
                    ));
                    self.early.len() - 1
                });
                Some(column(&self.early[index].2))
            }
            // How often it sees a value makes no difference to these.
            _ if matches!(function.name(), "min" | "max" | "any_value") && is_apart(facts, value) => {
                Some(value.clone())
            }
            Expr::Case(case) if case.when_then_expr.iter().all(|(when, _)| is_apart(facts, when)) => {
                let branches = case
                    .when_then_expr
                    .iter()
                    .map(|(when, then)| Some((Expr::clone(when), self.argument(name, function, then, facts)?)));
                let branches = branches.collect::<Option<_>>()?;
                let otherwise =
                    case.else_expr.as_deref().filter(|value| !value.as_literal().is_some_and(|value| value.is_null()));
                Some(plans::case(
                    branches,
                    otherwise.map_or(Some(None), |value| self.argument(name, function, value, facts).map(Some))?,
                ))
            }
            _ => None,
        }
    }
}

fn grouping_cost(keys: &Names, plan: &LogicalPlan, calls: usize, groups: f64) -> f64 {
    let is_string = |name: &String| {
        plan.schema().fields().find(name).is_some_and(|(_, field)| field.data_type() == &DataType::Utf8View)
    };
    let keys: f64 = keys.iter().map(|name| if is_string(name) { STRING_KEY_COST } else { KEY_COST }).sum();
    keys + CALL_COST * calls as f64 + if groups > CACHED_GROUPS { UNCACHED_COST } else { 0.0 }
}

/// Also gives the joins, without the projections above them.
fn describe(aggregate: &Aggregate) -> Option<(Grouping, &LogicalPlan)> {
    let keys = aggregate.group_expr.iter().map(|key| Some((column_name(key)?.to_owned(), key.clone())));
    let calls = aggregate.aggr_expr.iter().map(|call| {
        let (name, call) = plans::as_aggregate(call).ok()?;
        let [argument] = &call.params.args[..] else { return None };
        combiner(&call.func)
            .filter(|_| !call.params.distinct)
            .map(|_| (name.to_owned(), Arc::clone(&call.func), argument.clone()))
    });
    let mut grouping = Grouping { keys: keys.collect::<Option<_>>()?, calls: calls.collect::<Option<_>>()? };
    let mut input = aggregate.input.as_ref();
    while let LogicalPlan::Projection(projection) = input {
        let definition = |part: &Expr| {
            projection.expr.iter().find_map(|expr| match expr {
                Expr::Alias(alias) if Some(alias.name.as_str()) == column_name(part) => {
                    Some(Expr::clone(&alias.expr).unalias_nested().data)
                }
                _ => None,
            })
        };
        let values = grouping
            .keys
            .iter_mut()
            .map(|(_, key)| key)
            .chain(grouping.calls.iter_mut().map(|(.., argument)| argument));
        for value in values {
            *value = plans::replace(value.clone(), definition).ok().filter(|value| !value.is_volatile())?;
        }
        input = &projection.input;
    }
    Some((grouping, input))
}

/// The aggregate's input has had its joins ordered. `None` if it is best as it is.
pub fn aggregate_early(aggregate: &Aggregate, estimator: &mut Estimator) -> Result<Option<Arc<LogicalPlan>>> {
    let Some((grouping, top)) = describe(aggregate) else { return Ok(None) };
    let (rows, used) = (estimator.of(top).rows, columns_in(grouping.keys.iter().map(|(_, key)| key)));
    let mut later_cost = grouping_cost(&used, top, grouping.calls.len(), estimator.groups(&used).min(rows));
    let (mut joins, mut below, mut wanted): (Vec<(&Join, f64)>, _, _) = (Vec::new(), top, used);
    let mut best: Option<(f64, usize, Names, Split)> = None;
    while let LogicalPlan::Join(join) = below
        && !join.filter.as_ref().is_some_and(Expr::is_volatile)
        && match join.join_type {
            JoinType::Inner | JoinType::RightSemi | JoinType::RightAnti | JoinType::Right => true,
            // A padded row must count for nothing.
            JoinType::Left => grouping.calls.iter().all(|(.., argument)| column_name(argument).is_some()),
            _ => false,
        }
    {
        joins.push((join, estimator.of(below).rows));
        below = &join.right;
        let is_shuffled = estimator.workers > 1 && estimator.of(&join.left).rows >= SHUFFLED_BUILD_ROWS;
        later_cost += JOIN_COST + if is_shuffled { SHUFFLE_COST } else { 0.0 };
        wanted.extend(columns_in(&join.filter));
        let keys: Names = wanted.iter().filter(|name| has_column(below, name)).cloned().collect();
        // The two zeros are one key, but an expression above could tell them apart.
        let is_float = |name: &String| {
            below.schema().fields().find(name).is_some_and(|(_, field)| field.data_type().is_floating())
        };
        let Some(split) = Split::new(&grouping, below).filter(|_| !keys.is_empty() && !keys.iter().any(is_float))
        else {
            continue;
        };
        // Joins' filters drop most of the rows that the joins above would.
        let (facts, groups) = (estimator.of(below).rows.min(rows), estimator.groups(&keys));
        let share = (2.0 * groups / facts).min(HOPED_SHARE);
        let own_cost = grouping_cost(&keys, below, split.early.len(), groups)
            * if share == HOPED_SHARE { HOPED_SHARE } else { 1.0 };
        let saving = rows * (1.0 - share) * later_cost - facts * (own_cost + KEY_COST);
        if saving > best.as_ref().map_or(0.0, |best| best.0) {
            best = Some((saving, joins.len(), keys, split));
        }
    }
    let Some((_, depth, keys, split)) = best else { return Ok(None) };
    rebuild(&grouping, &joins[..depth], &keys, split, estimator).map(Some)
}

fn rebuild(
    grouping: &Grouping,
    joins: &[(&Join, f64)],
    keys: &Names,
    split: Split,
    estimator: &mut Estimator,
) -> Result<Arc<LogicalPlan>> {
    let facts = Arc::clone(&joins[joins.len() - 1].0.right);
    let arguments = split.early.iter().map(|(_, argument, name)| argument.clone().alias(format!("{name} input")));
    let early = project(facts, keys.iter().map(column).chain(arguments).collect(), estimator)?;
    let calls = split.early.iter().map(|(function, _, name)| call(function, column(format!("{name} input")), name));
    let before = estimator.of(&early).rows;
    let mut plan = group(early, keys.iter().map(column).collect(), calls.collect(), estimator)?;
    estimator.note_early(&plan);
    let share = estimator.of(&plan).rows / before;
    for (join, rows) in joins.iter().rev() {
        let rows = rows * share;
        plan = estimator.note(plans::join(Arc::clone(&join.left), plan, join.join_type, join_conditions(join))?, rows);
    }
    let keys = grouping
        .keys
        .iter()
        .map(|(name, key)| if column_name(key) == Some(name) { key.clone() } else { key.clone().alias(name) });
    let arguments = grouping
        .calls
        .iter()
        .zip(split.arguments)
        .map(|((name, ..), argument)| argument.alias(format!("{name} parts")));
    let plan = project(plan, keys.chain(arguments).collect(), estimator)?;
    let (mut calls, mut outputs): (Vec<Expr>, Vec<Expr>) =
        (Vec::new(), grouping.keys.iter().map(|(name, _)| column(name)).collect());
    let keys = outputs.clone();
    for (name, function, _) in &grouping.calls {
        let total = if function.name() == "count" { format!("{name} total") } else { name.clone() };
        calls.extend(combiner(function).map(|combiner| call(&combiner, column(format!("{name} parts")), &total)));
        outputs.push(if total == *name { column(total) } else { plans::or_zero(column(total)).alias(name) });
    }
    let plan = group(plan, keys, calls, estimator)?;
    project(plan, outputs, estimator)
}

fn project(input: Arc<LogicalPlan>, exprs: Vec<Expr>, estimator: &mut Estimator) -> Result<Arc<LogicalPlan>> {
    estimator
        .estimate(LogicalPlan::Projection(datafusion::logical_expr::Projection::try_new(exprs, input).for_client()?))
}

fn group(
    input: Arc<LogicalPlan>,
    keys: Vec<Expr>,
    calls: Vec<Expr>,
    estimator: &mut Estimator,
) -> Result<Arc<LogicalPlan>> {
    estimator.estimate(LogicalPlan::Aggregate(Aggregate::try_new(input, keys, calls).for_client()?))
}
