//! `GROUP BY`, with grouping sets.

use datafusion::common::JoinType;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use sqlparser::ast::{self, GroupByExpr};
use staddle_catalog::{Error, Result, bail, error};
use staddle_engine::aggregate::any_value;

use super::aggregate::AggregateCall;
use super::compare::needs_key;
use super::decorrelate::{outer_columns, rewrite_plan};
use super::expr::unparenthesized;
use super::scope::{Named, Typed};
use super::{Binder, refuse};
use crate::parse::{marker, name_parts, normalize};
use crate::plans::{self, Names, case, column, column_name, display_name, or_zero};
use crate::regroup::combiner;

const MAX_GROUPING_SETS: usize = 4096;

pub struct Grouping {
    keys: Vec<Typed>,
    /// Each lists positions in `keys`.
    sets: Vec<Vec<usize>>,
}

impl Default for Grouping {
    fn default() -> Self {
        Self { keys: Vec::new(), sets: vec![Vec::new()] }
    }
}

impl Grouping {
    pub fn by(keys: Vec<Typed>) -> Self {
        Self { sets: vec![(0..keys.len()).collect()], keys }
    }

    fn has_sets(&self) -> bool {
        self.sets.len() > 1
    }
}

/// What an expression of the input becomes above the grouping.
type Replacements = Vec<(Expr, Expr)>;

impl Binder<'_> {
    pub(super) fn grouping(&mut self, clause: &GroupByExpr, outputs: &mut [Named]) -> Result<Option<Grouping>> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = clause;
        refuse([(!modifiers.is_empty(), "WITH after GROUP BY")])?;
        let mut grouping = Grouping::default();
        let GroupByExpr::Expressions(elements, _) = clause else {
            let is_key =
                |output: &&Named| output.value.expr.as_literal().is_none() && !self.uses_aggregate(&output.value.expr);
            return Ok(Some(Grouping::by(outputs.iter().filter(is_key).map(|output| output.value.clone()).collect())));
        };
        let is_distinct = elements.first().and_then(marker).is_some();
        for element in &elements[usize::from(is_distinct)..] {
            let sets =
                self.in_clause("GROUP BY", |binder| binder.grouping_element(element, outputs, &mut grouping.keys))?;
            check_set_count(grouping.sets.len() * sets.len())?;
            grouping.sets = grouping
                .sets
                .iter()
                .flat_map(|left| sets.iter().map(move |right| [&left[..], right].concat()))
                .collect();
        }
        let mut seen = std::collections::HashSet::new();
        grouping.sets.retain(|set| !is_distinct || seen.insert(std::collections::BTreeSet::from_iter(set.clone())));
        Ok((!elements.is_empty()).then_some(grouping))
    }

    fn uses_aggregate(&self, expr: &Expr) -> bool {
        let names = plans::columns_in([expr]);
        self.frame
            .aggregates
            .iter()
            .map(|call| &call.name)
            .chain(self.frame.windows.iter().map(|call| &call.name))
            .chain(self.frame.groupings.iter().map(|(name, _)| name))
            .any(|name| names.contains(name))
    }

    /// The sets that one element stands for.
    fn grouping_element(
        &mut self,
        element: &ast::Expr,
        outputs: &mut [Named],
        keys: &mut Vec<Typed>,
    ) -> Result<Vec<Vec<usize>>> {
        let mut bind_lists = |lists: &[Vec<ast::Expr>]| -> Result<Vec<Vec<usize>>> {
            lists.iter().map(|list| list.iter().map(|key| self.group_key(key, outputs, keys)).collect()).collect()
        };
        match unparenthesized(element) {
            ast::Expr::GroupingSets(lists) => {
                let element =
                    |list: &Vec<ast::Expr>| nested_element(list).unwrap_or_else(|| ast::Expr::Tuple(list.clone()));
                let sets = lists.iter().map(|list| self.grouping_element(&element(list), outputs, keys));
                Ok(sets.collect::<Result<Vec<_>>>()?.concat())
            }
            ast::Expr::Rollup(lists) => {
                bind_lists(lists).map(|lists| (0..=lists.len()).rev().map(|count| lists[..count].concat()).collect())
            }
            ast::Expr::Cube(lists) => {
                check_set_count(1 << lists.len().min(32))?;
                let lists = bind_lists(lists)?;
                let subset = |mask: usize| {
                    lists
                        .iter()
                        .enumerate()
                        .filter(|(bit, _)| mask >> bit & 1 == 0)
                        .flat_map(|(_, list)| list.clone())
                        .collect()
                };
                Ok((0..1 << lists.len()).map(subset).collect())
            }
            ast::Expr::Tuple(list) => bind_lists(std::slice::from_ref(list)),
            key => bind_lists(&[vec![key.clone()]]),
        }
    }

    /// Unlike in `ORDER BY`, a name means an input column before it means an output.
    fn group_key(&mut self, key: &ast::Expr, outputs: &mut [Named], keys: &mut Vec<Typed>) -> Result<usize> {
        let is_input = matches!(key, ast::Expr::Identifier(name) if !matches!(self.frame.scope.find(&[], &normalize(name)), Ok(None)));
        let value = match Self::output_position(key, outputs, "GROUP BY").ok().flatten().filter(|_| !is_input) {
            Some(position) => {
                let output = self.settle(outputs[position].value.clone())?;
                // A constant key can be left out of a set, and so must be told from other constants.
                let expr = if output.expr.as_literal().is_some() {
                    case(vec![(lit(true), output.expr)], None)
                } else {
                    output.expr
                };
                outputs[position].value =
                    Typed { is_colon_path: output.is_colon_path, ..Typed::new(expr, output.sql_type) };
                outputs[position].value.clone()
            }
            None if matches!(key, ast::Expr::Value(_))
                && let Err(error) = Self::output_position(key, outputs, "GROUP BY") =>
            {
                return Err(error);
            }
            None => self.expr(key).and_then(|value| self.settle(value))?,
        };
        if self.uses_aggregate(&value.expr) {
            bail!(GroupingError, "aggregate functions are not allowed in GROUP BY");
        }
        Ok(keys.iter().position(|known| known.expr == value.expr).unwrap_or_else(|| {
            keys.push(value);
            keys.len() - 1
        }))
    }

    /// Adds the aggregation, and rewrites `late` and the frame's window calls to work on its output.
    pub(super) fn group(&mut self, plan: LogicalPlan, grouping: Grouping, late: Vec<&mut Expr>) -> Result<LogicalPlan> {
        let mut calls = std::mem::take(&mut self.frame.aggregates);
        let mut keys: Vec<Expr> =
            grouping.keys.iter().map(|key| Ok(self.comparable(key.clone())?.expr)).collect::<Result<_>>()?;
        let mut replacements = Replacements::new();
        // Such a value is grouped by its key, and any member says how the group's is written.
        let keyed = grouping.keys.iter().enumerate().filter(|(_, key)| needs_key(key.sql_type));
        let mut members = Vec::new();
        for (position, value) in
            keyed.map(|(position, key)| (Some(position), key.clone())).chain(self.determined_by(&grouping))
        {
            let name = self.fresh_name(value.column_name());
            members.push((position, value.expr.clone(), column(&name)));
            calls.push(AggregateCall::new(name, any_value(), vec![value.expr]));
        }
        let written = keys.clone();
        let plan = self.add_set_calls(plan, Some(&plans::columns_in(&keys)))?;
        let mut plan =
            self.materialize(plan, keys.iter_mut().chain(calls.iter_mut().flat_map(AggregateCall::inputs)))?;
        let mut set_number = lit(0);
        let rolls_up = grouping.has_sets() && self.can_roll_up(&plan, &grouping.sets, &keys, &calls);
        if rolls_up {
            (plan, set_number) = self.roll_up(plan, &grouping.sets, &mut keys, &calls)?;
        } else if grouping.has_sets() {
            (plan, set_number) = self.expand_sets(plan, &grouping.sets, &mut keys, &mut calls)?;
        }
        for (position, value, member) in members {
            let in_set = position.filter(|_| grouping.has_sets()).map(|position| keys[position].clone().is_not_null());
            replacements.push((value, in_set.map_or(member.clone(), |in_set| case(vec![(in_set, member)], None))));
        }
        // A constant key is the same above the grouping, and other constants must not be taken for it.
        replacements.extend(written.into_iter().zip(keys.clone()).filter(|(key, _)| key.as_literal().is_none()));
        for (name, arguments) in std::mem::take(&mut self.frame.groupings) {
            replacements.push((column(name), grouping_bits(&arguments, &grouping, &set_number)?));
        }
        keys.extend(grouping.has_sets().then_some(set_number));
        keys.sort_by(|left, right| column_name(left).cmp(&column_name(right)));
        keys.dedup();
        let plan = if rolls_up { plan } else { self.aggregate(plan, keys, calls)? };
        let mut available: Names = plans::column_names(&plan).cloned().collect();
        available.extend(self.frame.windows.iter().map(|call| call.name.clone()));
        available.extend(self.draws.iter().map(|draw| draw.name.clone()));
        let (mut windows, mut set_calls) =
            (std::mem::take(&mut self.frame.windows), std::mem::take(&mut self.frame.set_calls));
        available.extend(
            set_calls.iter().flat_map(|call| &call.outputs).map(|output| output.value.column_name().to_owned()),
        );
        let used = plans::columns_in(late.iter().map(|expr| &**expr));
        let mut draws = std::mem::take(&mut self.draws);
        let mut regroup = |expr: &mut Expr| self.regroup(expr, &replacements, &mut available);
        late.into_iter().try_for_each(&mut regroup)?;
        windows.iter_mut().flat_map(|call| call.exprs()).try_for_each(&mut regroup)?;
        set_calls
            .iter_mut()
            .flat_map(|call| &mut call.arguments)
            .try_for_each(|argument| regroup(&mut argument.expr))?;
        draws
            .iter_mut()
            .filter(|draw| used.contains(&draw.name))
            .flat_map(|draw| &mut draw.guard)
            .try_for_each(regroup)?;
        (self.frame.windows, self.frame.set_calls, self.draws) = (windows, set_calls, draws);
        Ok(plan)
    }

    /// The other columns of each table whose primary key is in every set. A group has one value of each.
    fn determined_by(&self, grouping: &Grouping) -> Vec<(Option<usize>, Typed)> {
        let is_key = |value: &Typed| grouping.keys.iter().any(|key| key.expr == value.expr);
        let is_in_every_set = |value: &Typed| {
            grouping.sets.iter().all(|set| set.iter().any(|&key| grouping.keys[key].expr == value.expr))
        };
        let tables = self.reading.keyed_scans.iter().filter(|(key, _)| key.iter().all(is_in_every_set));
        let others = tables.flat_map(|(_, columns)| columns).filter(|value| !is_key(value));
        others
            .filter(|value| self.frame.scope.has_plan_column(value.column_name()))
            .map(|value| (None, value.clone()))
            .collect()
    }

    fn aggregate(
        &mut self,
        mut plan: LogicalPlan,
        keys: Vec<Expr>,
        mut calls: Vec<AggregateCall>,
    ) -> Result<LogicalPlan> {
        let keys_and = |arguments: &[Expr]| {
            keys.iter().chain(arguments.iter().filter(|argument| !keys.contains(argument))).cloned().collect()
        };
        // Grouping by the one value that must be distinct, as well, leaves each of its values once.
        if let Some(value) = calls.iter().find(|call| call.distinct).map(|call| call.arguments.clone())
            && calls
                .iter()
                .all(|call| if call.distinct { call.arguments == value } else { combiner(&call.function).is_some() })
        {
            let (mut finer, mut counts) = (Vec::new(), Vec::new());
            for call in &mut calls {
                if let Some(function) = combiner(&call.function).filter(|_| !call.distinct) {
                    let [part, total] = [(); 2].map(|()| self.fresh_name(&call.name));
                    counts.extend(call.counts().then(|| or_zero(column(&total)).alias(&call.name)));
                    let combined = AggregateCall::new(
                        if call.counts() { total } else { call.name.clone() },
                        function,
                        vec![column(&part)],
                    );
                    finer.push(AggregateCall { name: part, ..std::mem::replace(call, combined) }.into_expr());
                }
                call.distinct = false;
            }
            let plan = plans::aggregate(plan, keys_and(&value), finer)?;
            return plans::extend(
                plans::aggregate(plan, keys, calls.into_iter().map(AggregateCall::into_expr).collect())?,
                counts,
            );
        }
        // Each value that must be distinct gets a pass over the input, and the results are joined.
        if let Some(value) = calls.iter().rfind(|call| call.distinct).map(|call| call.arguments.clone())
            && calls.iter().all(|call| call.distinct || combiner(&call.function).is_some())
            && keys.iter().all(|key| column_name(key).is_some())
            && self.can_copy(&plan, calls.iter().filter(|call| call.distinct).count())
            && !plans::has_limit(&plan)
        {
            let own: Vec<AggregateCall> =
                calls.extract_if(.., |call| call.distinct && call.arguments == value).collect();
            let renamed: Vec<String> = keys.iter().map(|_| self.fresh_name("key")).collect();
            let outputs = keys.iter().zip(&renamed).map(|(key, name)| key.clone().alias(name));
            let outputs = outputs.chain(own.iter().map(|call| column(&call.name))).collect();
            let own = plans::project(self.aggregate(plan.clone(), keys.clone(), own)?, outputs)?;
            let same =
                keys.iter().zip(renamed).map(|(key, name)| plans::not_distinct(key.clone(), column(name))).collect();
            return plans::join(self.aggregate(plan, keys, calls)?, own, JoinType::Inner, same);
        }
        // Only `count` can find distinct values itself. The others are shown just the first of each.
        for call in calls.iter_mut().filter(|call| call.distinct && !call.counts()) {
            let (numbered, copy) = self.number_rows(plan, keys_and(&call.arguments), Vec::new(), false)?;
            call.arguments[0] = case(vec![(copy.eq(lit(1i64)), call.arguments[0].clone())], None);
            call.distinct = false;
            plan = self.materialize(numbered, call.inputs())?;
        }
        plans::aggregate(plan, keys, calls.into_iter().map(AggregateCall::into_expr).collect())
    }

    /// Rewrites `expr` over the groups, and the subqueries it uses. It may use only `available` columns.
    fn regroup(&mut self, expr: &mut Expr, replacements: &Replacements, available: &mut Names) -> Result<()> {
        let replacement = |part: &Expr| replacements.iter().find(|(from, _)| from == part).map(|(_, to)| to.clone());
        *expr = plans::replace(std::mem::take(expr), replacement)?;
        for name in plans::columns_in([&*expr]) {
            if available.contains(&name) {
                continue;
            }
            let index =
                self.frame.subqueries.iter().position(|subquery| subquery.outputs().any(|output| *output == name));
            let index = index.ok_or_else(|| ungrouped(&name, &self.frame))?;
            let mut subquery = self.frame.subqueries[index].clone();
            subquery.inputs.iter_mut().try_for_each(|(_, input)| self.regroup(input, replacements, available))?;
            for name in outer_columns(&subquery.plan).into_iter().filter(|name| self.frame.scope.has_plan_column(name))
            {
                let key = replacement(&column(&name))
                    .filter(|key| column_name(key).is_some())
                    .ok_or_else(|| ungrouped(&name, &self.frame))?;
                subquery.plan = rewrite_plan(subquery.plan, &|part| match part {
                    Expr::OuterReferenceColumn(field, outer) if outer.name == name => {
                        Some(Expr::OuterReferenceColumn(field.clone(), key.try_as_col()?.clone()))
                    }
                    _ => None,
                })?;
            }
            available.extend(subquery.outputs().cloned());
            self.frame.subqueries[index] = subquery;
        }
        Ok(())
    }
}

pub fn has_grouping_sets(clause: &GroupByExpr) -> bool {
    let is_sets = |element| {
        matches!(unparenthesized(element), ast::Expr::GroupingSets(_) | ast::Expr::Rollup(_) | ast::Expr::Cube(_))
    };
    matches!(clause, GroupByExpr::Expressions(elements, _) if elements.iter().any(is_sets))
}

/// Inside `GROUPING SETS`, sqlparser reads `ROLLUP` and `CUBE` as functions.
fn nested_element(list: &[ast::Expr]) -> Option<ast::Expr> {
    let [ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(arguments), .. })] = list else {
        return None;
    };
    let key_list = |argument: &ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(ast::Expr::Tuple(keys))) => Some(keys.clone()),
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(key)) => Some(vec![key.clone()]),
        _ => None,
    };
    let lists = arguments.args.iter().map(key_list).collect::<Option<_>>()?;
    match name_parts(name).join(".").as_str() {
        "rollup" => Some(ast::Expr::Rollup(lists)),
        "cube" => Some(ast::Expr::Cube(lists)),
        _ => None,
    }
}

fn ungrouped(name: &str, frame: &super::scope::Frame) -> Error {
    let place = frame.bare_columns.iter().find(|(expr, _)| column_name(expr) == Some(name));
    let (line, position) = place.map_or((0, 0), |(_, place)| (place.line, place.column));
    error!(
        GroupingError,
        "column \"{}\" must appear in the GROUP BY clause or be used in an aggregate function",
        display_name(name)
    )
    .at(line, position)
}

fn check_set_count(count: usize) -> Result<()> {
    if count > MAX_GROUPING_SETS {
        bail!(StatementTooComplex, "too many grouping sets present (maximum {MAX_GROUPING_SETS})");
    }
    Ok(())
}

/// `GROUPING(arguments)`: a bit for each argument that the row's set leaves out.
fn grouping_bits(arguments: &[Expr], grouping: &Grouping, set_number: &Expr) -> Result<Expr> {
    let positions = arguments.iter().map(|argument| grouping.keys.iter().position(|key| key.expr == *argument));
    let Some(positions) = positions.collect::<Option<Vec<usize>>>().filter(|positions| positions.len() < 32) else {
        bail!(GroupingError, "arguments to GROUPING must be grouping expressions of the associated query level");
    };
    let bits = |set: &Vec<usize>| lit(positions.iter().fold(0, |bits, key| bits << 1 | i32::from(!set.contains(key))));
    Ok(case(
        (0..)
            .zip(&grouping.sets)
            .map(|(number, set): (i32, _)| (set_number.clone().eq(lit(number)), bits(set)))
            .collect(),
        None,
    ))
}
