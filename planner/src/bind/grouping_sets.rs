//! Computing several grouping sets. Either way the keys get new columns, and a number says which set a row is of.

use datafusion::common::JoinType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use staddle_catalog::{Result, SqlType};

use super::Binder;
use super::aggregate::AggregateCall;
use super::decorrelate::{is_volatile, outer_columns};
use super::scope::Typed;
use crate::optimize::is_shared_if_repeated;
use crate::plans::{self, Names, case, column, column_name, columns_in, or_zero};
use crate::regroup::combiner;

/// Each set is a branch of the plan, with a copy of the input.
const MAX_ROLLED_UP_SETS: usize = 16;
const MAX_COPIED_STEPS: usize = 2000;

/// Groups, and the columns that hold the calls' results.
#[derive(Clone)]
struct Level {
    plan: LogicalPlan,
    keys: Names,
    results: Vec<String>,
}

impl Binder<'_> {
    pub(super) fn can_roll_up(
        &self,
        plan: &LogicalPlan,
        sets: &[Vec<usize>],
        keys: &[Expr],
        calls: &[AggregateCall],
    ) -> bool {
        sets.len() <= MAX_ROLLED_UP_SETS
            && !keys.is_empty()
            && keys.iter().all(|key| column_name(key).is_some())
            && calls.iter().all(|call| !call.distinct && combiner(&call.function).is_some())
            && self.can_copy(plan, sets.len())
    }

    /// Whether so many copies of a plan are affordable, and will agree.
    pub(super) fn can_copy(&self, plan: &LogicalPlan, copies: usize) -> bool {
        let mut steps = 0;
        let is_too_large = |_: &LogicalPlan| {
            steps += copies;
            Ok(steps > MAX_COPIED_STEPS)
        };
        plan.exists(is_too_large).is_ok_and(|is_too_large| !is_too_large)
            && is_shared_if_repeated(plan)
            && !is_volatile(plan)
            && outer_columns(plan).is_empty()
            && self.environment.host.setting("native_operators").is_ok_and(|setting| setting == "on")
    }

    /// Groups by all the keys, and makes each set's groups from those of the smallest set that has its keys. The
    /// optimizer sees the repeated steps, and computes each once.
    pub(super) fn roll_up(
        &mut self,
        plan: LogicalPlan,
        sets: &[Vec<usize>],
        keys: &mut [Expr],
        calls: &[AggregateCall],
    ) -> Result<(LogicalPlan, Expr)> {
        let all = columns_in(&*keys);
        let results: Vec<String> = calls.iter().map(|call| self.fresh_name(&call.name)).collect();
        let finest = calls
            .iter()
            .zip(&results)
            .map(|(call, name)| AggregateCall { name: name.clone(), ..call.clone() }.into_expr());
        let finest = plans::aggregate(plan, all.iter().map(column).collect(), finest.collect())?;
        let mut levels = vec![Level { plan: finest, keys: all, results }];
        let outputs: Vec<String> =
            keys.iter().map(|key| self.fresh_name(column_name(key).unwrap_or_default())).collect();
        let (number, mut branches) = (self.fresh_name("set"), Vec::new());
        let mut numbered: Vec<(i32, Names)> =
            (0..).zip(sets.iter().map(|set| columns_in(set.iter().map(|&key| &keys[key])))).collect();
        numbered.sort_by_key(|(_, set)| std::cmp::Reverse(set.len()));
        for (index, set) in numbered {
            let mut level = levels.iter().rfind(|level| level.keys.is_superset(&set)).unwrap_or(&levels[0]).clone();
            if level.keys != set {
                let results: Vec<String> = calls.iter().map(|call| self.fresh_name(&call.name)).collect();
                let combined =
                    calls.iter().zip(level.results.iter().zip(&results)).filter_map(|(call, (part, name))| {
                        Some(
                            AggregateCall::new(name.clone(), combiner(&call.function)?, vec![column(part)]).into_expr(),
                        )
                    });
                let plan = plans::aggregate(level.plan, set.iter().map(column).collect(), combined.collect())?;
                level = Level { plan, keys: set, results };
                levels.push(level.clone());
            }
            let mut values = vec![lit(index).alias(&number)];
            for (key, output) in keys.iter().zip(&outputs) {
                let is_in_set = column_name(key).is_some_and(|name| level.keys.contains(name));
                values
                    .push(if is_in_set { key.clone() } else { plans::null_like(key, &levels[0].plan)? }.alias(output));
            }
            let result = |(call, name): (&AggregateCall, &String)| {
                if call.counts() { or_zero(column(name)) } else { column(name) }.alias(&call.name)
            };
            values.extend(calls.iter().zip(&level.results).map(result));
            branches.push(plans::project(level.plan, values)?);
        }
        keys.iter_mut().zip(outputs).for_each(|(key, output)| *key = column(output));
        Ok((plans::union(branches)?, column(number)))
    }

    /// Repeats each row for each set, with NULL for the keys that the set leaves out.
    pub(super) fn expand_sets(
        &mut self,
        plan: LogicalPlan,
        sets: &[Vec<usize>],
        keys: &mut [Expr],
        calls: &mut [AggregateCall],
    ) -> Result<(LogicalPlan, Expr)> {
        let numbers = self.rows(
            (0..sets.len() as i32).map(|set| vec![Typed::int4(set)]).collect(),
            vec![("set".into(), SqlType::Int4)],
        )?;
        let number = numbers.scope.0[0].value.expr.clone();
        for (position, key) in keys.iter_mut().enumerate() {
            let including =
                (0..).zip(sets).filter(|(_, set)| set.contains(&position)).map(|(set, _): (i32, _)| lit(set));
            *key = case(vec![(number.clone().in_list(including.collect(), false), key.clone())], None);
        }
        let mut inputs: Vec<&mut Expr> =
            keys.iter_mut().chain(calls.iter_mut().flat_map(AggregateCall::values)).collect();
        let plan = self.materialize(
            plans::join(plan, numbers.plan, JoinType::Inner, Vec::new())?,
            inputs.iter_mut().map(|input| &mut **input),
        )?;
        // The empty set has a row even if the input has none. A row of NULLs makes it and changes no aggregate.
        let used = plans::columns_in(inputs.iter().map(|input| &**input).chain([&number]));
        let mut branches = vec![plans::project(plan, used.iter().map(column).collect())?];
        for set in (0..).zip(sets).filter(|(_, set)| set.is_empty()).map(|(set, _): (i32, _)| set) {
            let value = |name: &String| match column(name) {
                column if column == number => Ok(lit(set).alias(name)),
                column => plans::null_like(&column, &branches[0]).map(|null| null.alias(name)),
            };
            let row = used.iter().map(value).collect::<Result<_>>()?;
            branches.push(plans::project(plans::single_row(), row)?);
        }
        Ok((plans::union(branches)?, number))
    }
}
