//! Turning a subquery that refers to the outer row into one that does not, plus join conditions.
//!
//! First the correlated conditions are *lifted* out, if only filters hold them:
//!
//!   EXISTS (SELECT FROM o WHERE o.cust = c.id AND o.total > 5)
//!   becomes a semi join with (SELECT FROM o WHERE o.total > 5) on o.cust = c.id
//!
//! Where that cannot be done (a limit, a window or an aggregate is in the way), the subquery is run for
//! the *domain*: every distinct combination of the outer values it uses. The domain is pushed down to
//! where the references are, each operator on the way learns to keep the combinations apart, and the
//! result is joined back on them. This is Neumann and Kemper's method, and works for any shape.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Join, Limit, LogicalPlan, Operator, lit};
use staddle_catalog::{Error, Result};
use staddle_engine::error::ForClient;

use super::Binder;
use super::subquery::counts;
use crate::expansion::Expansion;
use crate::plans::or_zero;
use crate::plans::{self, Names, as_binary, case, column, has_column, join_conditions, not_distinct, operands};

pub struct Unnested {
    pub plan: LogicalPlan,
    /// Over the outer plan's columns and this one's.
    pub conditions: Vec<Expr>,
}

fn each_expr(plan: &LogicalPlan, mut visitor: impl FnMut(&Expr)) {
    let _ = plan.apply(|node| {
        node.apply_expressions(|expr| {
            visitor(expr);
            Ok(TreeNodeRecursion::Continue)
        })
    });
}

fn outer_name(expr: &Expr) -> Option<&String> {
    if let Expr::OuterReferenceColumn(_, column) = expr { Some(&column.name) } else { None }
}

/// The columns of enclosing queries that a plan refers to.
pub fn outer_columns(plan: &LogicalPlan) -> Names {
    let mut names = Names::new();
    each_expr(plan, |expr| plans::visit(expr, |part| names.extend(outer_name(part).cloned())));
    names
}

/// The columns of `outer` that `inner` refers to.
pub fn correlation(outer: &LogicalPlan, inner: &LogicalPlan) -> Names {
    outer_columns(inner).into_iter().filter(|name| has_column(outer, name)).collect()
}

pub fn is_volatile(plan: &LogicalPlan) -> bool {
    let mut found = false;
    // A failure is only volatile so as to stay where it is put.
    let varies = |part: &Expr| {
        part.is_volatile_node() && plans::as_function(part).is_none_or(|(function, _)| function.name != "$raise")
    };
    each_expr(plan, |expr| plans::visit(expr, |part| found |= varies(part)));
    found
}

/// Replaces parts of every expression in a plan by others of the same type.
pub fn rewrite_plan(plan: LogicalPlan, replacement: &dyn Fn(&Expr) -> Option<Expr>) -> Result<LogicalPlan> {
    let rewrite =
        |expr: Expr| expr.transform_up(|part| Ok(replacement(&part).map_or(Transformed::no(part), Transformed::yes)));
    plan.transform_up(|node| node.map_expressions(rewrite)).map(|rewritten| rewritten.data).for_client()
}

fn refers_to(expr: &Expr, names: &Names) -> bool {
    expr.exists(|part| Ok(outer_name(part).is_some_and(|name| names.contains(name)))).unwrap_or(true)
}

fn is_correlated(plan: &LogicalPlan, names: &Names) -> bool {
    !outer_columns(plan).is_disjoint(names)
}

/// Makes references to the outer columns `names` into the plain columns `columns`.
fn substitute(expr: Expr, names: &Names, columns: &[Expr]) -> Result<Expr> {
    plans::replace(expr, |part| {
        names.iter().position(|name| Some(name) == outer_name(part)).map(|index| columns[index].clone())
    })
}

fn as_columns(names: &Names) -> Vec<Expr> {
    names.iter().map(column).collect()
}

/// If `inner` only computes values from the outer row, the same computation on top of `outer`.
pub fn localize(outer: &LogicalPlan, inner: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let names = correlation(outer, inner);
    let local = |exprs: &[Expr]| {
        exprs.iter().map(|expr| substitute(expr.clone(), &names, &as_columns(&names))).collect::<Result<Vec<_>>>()
    };
    let below = |input| localize(outer, input);
    match (inner, Expansion::of(inner)) {
        (LogicalPlan::EmptyRelation(empty), _) if empty.produce_one_row => Ok(Some(outer.clone())),
        (LogicalPlan::Projection(projection), _) => {
            let computed: Vec<Expr> =
                projection.expr.iter().filter(|expr| matches!(expr, Expr::Alias(_))).cloned().collect();
            below(&projection.input)?.map(|input| plans::extend(input, local(&computed)?)).transpose()
        }
        (_, Some(expansion)) => {
            below(&expansion.input)?.map(|input| expansion.over(input, local(&expansion.arguments)?)).transpose()
        }
        _ => Ok(None),
    }
}

/// The plan without its references to `names`, having added the conditions that held them to `lifted`.
fn lift(plan: &LogicalPlan, names: &Names, lifted: &mut Vec<Expr>) -> Result<Option<LogicalPlan>> {
    if !is_correlated(plan, names) {
        return Ok(Some(plan.clone()));
    }
    let mut keep_local = |conditions: Vec<Expr>| {
        let (correlated, local): (Vec<Expr>, _) =
            conditions.into_iter().partition(|condition| refers_to(condition, names));
        lifted.extend(correlated);
        local
    };
    match plan {
        LogicalPlan::Filter(filter) => {
            let local = keep_local(operands(filter.predicate.clone(), Operator::And));
            lift(&filter.input, names, lifted)?.map(|input| plans::filter(input, local)).transpose()
        }
        // What may fail must not be computed for rows that no outer row asks for.
        LogicalPlan::Projection(projection)
            if !projection.expr.iter().any(|expr| refers_to(expr, names) || !plans::is_harmless(expr)) =>
        {
            let computed = projection.expr.iter().filter(|expr| matches!(expr, Expr::Alias(_))).cloned().collect();
            lift(&projection.input, names, lifted)?.map(|input| plans::extend(input, computed)).transpose()
        }
        LogicalPlan::Sort(sort) => lift(&sort.input, names, lifted),
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            let local = keep_local(join_conditions(join));
            let sides = lift(&join.left, names, lifted)?.zip(lift(&join.right, names, lifted)?);
            sides.map(|(left, right)| plans::join(left, right, JoinType::Inner, local)).transpose()
        }
        LogicalPlan::Join(join)
            if join.join_type != JoinType::Full
                && !is_correlated(&join.right, names)
                && !join.filter.iter().any(|on| refers_to(on, names)) =>
        {
            lift(&join.left, names, lifted)?
                .map(|left| plans::join(left, Arc::clone(&join.right), join.join_type, join_conditions(join)))
                .transpose()
        }
        _ => Ok(None),
    }
}

/// The condition as `outer value = inner value`, if it can be written so.
fn oriented(condition: &Expr, names: &Names) -> Option<Expr> {
    let (left, operator @ (Operator::Eq | Operator::IsNotDistinctFrom), right) = as_binary(condition)? else {
        return None;
    };
    let is_split = |(outer, inner): &(&Expr, &Expr)| !outer.any_column_refs() && !refers_to(inner, names);
    let (outer, inner) = [(left, right), (right, left)].into_iter().find(is_split)?;
    Some(datafusion::logical_expr::binary_expr(outer.clone(), operator, inner.clone()))
}

/// The outer values that a subquery uses, and a plan that has every combination of them.
struct Domain {
    names: Names,
    source: LogicalPlan,
}

impl Domain {
    /// The domain is computed apart from the outer query, so it must not depend on chance, as a limit
    /// or a random value does. It may have extra combinations, so it is taken from below such steps.
    /// It is also taken from below other subqueries' domains, or the plan would double with each.
    fn new(mut source: &LogicalPlan, names: Names, other_domains: &Names) -> Result<Self> {
        let is_domain =
            |node: &LogicalPlan| plans::column_names(node).next().is_some_and(|name| other_domains.contains(name));
        let depends_on_chance = |plan: &LogicalPlan| is_volatile(plan) || plans::has_limit(plan);
        while depends_on_chance(source) || source.exists(|node| Ok(is_domain(node))).for_client()? {
            let inputs = match source {
                LogicalPlan::Join(join) if join.join_type == JoinType::Full => Vec::new(),
                LogicalPlan::Join(join) if join.join_type != JoinType::Inner => vec![join.left.as_ref()],
                LogicalPlan::Union(_) => Vec::new(),
                other => other.inputs(),
            };
            match inputs.into_iter().find(|input| names.iter().all(|name| has_column(input, name))) {
                Some(input) => source = input,
                None if is_volatile(source) => {
                    return Err(Error::unsupported("a subquery of this shape on a volatile value"));
                }
                None => break,
            }
        }
        Ok(Self { names, source: source.clone() })
    }
}

/// A plan that holds a copy of the domain, in these columns.
type WithDomain = (LogicalPlan, Vec<Expr>);

fn same_values(left: &[Expr], right: &[Expr]) -> Vec<Expr> {
    left.iter().zip(right).map(|(left, right)| not_distinct(left.clone(), right.clone())).collect()
}

impl Binder<'_> {
    /// If `keyed`, each condition is an equality between an outer value and an inner one, in that order.
    pub(super) fn unnest(&mut self, outer: &LogicalPlan, inner: LogicalPlan, keyed: bool) -> Result<Unnested> {
        self.start_recursions(outer, &inner)?;
        let (names, mut lifted) = (correlation(outer, &inner), Vec::new());
        if let Some(plan) = lift(&inner, &names, &mut lifted)?
            && let Some(lifted) =
                if keyed { lifted.iter().map(|condition| oriented(condition, &names)).collect() } else { Some(lifted) }
        {
            let conditions = lifted.into_iter().map(|condition| substitute(condition, &names, &as_columns(&names)));
            return Ok(Unnested { plan, conditions: conditions.collect::<Result<_>>()? });
        }
        let (plan, copy) = self.for_each_combination(outer, &inner, names.clone())?;
        Ok(Unnested { plan, conditions: same_values(&as_columns(&names), &copy) })
    }

    /// `inner` for every combination of the columns `names` in `outer`, and the columns that say which.
    pub(super) fn for_each_combination(
        &mut self,
        outer: &LogicalPlan,
        inner: &LogicalPlan,
        names: Names,
    ) -> Result<WithDomain> {
        let domain = Domain::new(outer, names, &self.domain_columns)?;
        self.push(inner, &domain)
    }

    fn new_names(&mut self, domain: &Domain) -> Vec<String> {
        domain.names.iter().map(|name| self.fresh_name(name)).collect()
    }

    fn copy_of(&mut self, domain: &Domain) -> Result<WithDomain> {
        self.scans += 1;
        let names = self.new_names(domain);
        self.domain_columns.extend(names.clone());
        let renamed = plans::project(
            domain.source.clone(),
            domain.names.iter().zip(&names).map(|(old, new)| column(old).alias(new)).collect(),
        )?;
        let copy: Vec<Expr> = names.into_iter().map(column).collect();
        Ok((plans::aggregate(renamed, copy.clone(), Vec::new())?, copy))
    }

    /// `plan` for every combination in the domain at once.
    fn push(&mut self, plan: &LogicalPlan, domain: &Domain) -> Result<WithDomain> {
        if !is_correlated(plan, &domain.names) {
            let (values, copy) = self.copy_of(domain)?;
            return Ok((plans::join(values, plan.clone(), JoinType::Inner, Vec::new())?, copy));
        }
        match plan {
            LogicalPlan::Join(join) => return self.push_into_join(join, domain),
            LogicalPlan::Limit(limit) => return self.push_into_limit(limit, domain),
            LogicalPlan::Union(union) => {
                let names = self.new_names(domain);
                let branch = |input: &Arc<LogicalPlan>| {
                    let (input, copy) = self.push(input, domain)?;
                    let renamed = copy.into_iter().zip(&names).map(|(value, name)| value.alias(name));
                    plans::project(input, plans::column_names(plan).map(column).chain(renamed).collect())
                };
                let plan = plans::union(union.inputs.iter().map(branch).collect::<Result<_>>()?)?;
                return Ok((plan, names.into_iter().map(column).collect()));
            }
            _ => {}
        }
        let (input, copy) =
            self.push(plan.inputs().first().ok_or_else(|| Error::internal("a correlated leaf"))?, domain)?;
        let local = |exprs: &[Expr]| {
            exprs.iter().map(|expr| substitute(expr.clone(), &domain.names, &copy)).collect::<Result<Vec<_>>>()
        };
        let pushed = match (plan, Expansion::of(plan)) {
            (LogicalPlan::Filter(filter), _) => plans::filter(input, local(std::slice::from_ref(&filter.predicate))?)?,
            (LogicalPlan::Projection(projection), _) => {
                plans::project(input, [local(&projection.expr)?, copy.clone()].concat())?
            }
            (LogicalPlan::Sort(_), _) => input,
            (LogicalPlan::Aggregate(aggregate), _) if aggregate.group_expr.is_empty() => {
                return self.aggregate_each(input, copy, &aggregate.aggr_expr, domain);
            }
            (LogicalPlan::Aggregate(aggregate), _) => {
                plans::aggregate(input, [&aggregate.group_expr[..], &copy].concat(), aggregate.aggr_expr.clone())?
            }
            (LogicalPlan::Window(window), _) => {
                let partitioned = |part: &Expr| {
                    let Expr::WindowFunction(mut call) = part.clone() else { return None };
                    call.params.partition_by.extend_from_slice(&copy);
                    Some(Expr::WindowFunction(call))
                };
                plans::window(
                    input,
                    window
                        .window_expr
                        .iter()
                        .map(|call| plans::replace(call.clone(), partitioned))
                        .collect::<Result<_>>()?,
                )?
            }
            (_, Some(expansion)) => expansion.over(input, local(&expansion.arguments)?)?,
            _ => return Err(Error::unsupported("a correlated subquery of this shape")),
        };
        Ok((pushed, copy))
    }

    /// An aggregate without `GROUP BY` has a row for every combination, even one that matches no input.
    fn aggregate_each(
        &mut self,
        input: LogicalPlan,
        keys: Vec<Expr>,
        calls: &[Expr],
        domain: &Domain,
    ) -> Result<WithDomain> {
        let (mut renamed, mut restored) = (Vec::new(), Vec::new());
        for call in calls {
            let (name, partial) = (call.qualified_name().1, self.fresh_name("partial"));
            restored.push(if counts(call) { or_zero(column(&partial)) } else { column(&partial) }.alias(name));
            renamed.push(call.clone().unalias().alias(partial));
        }
        let (values, copy) = self.copy_of(domain)?;
        let conditions = same_values(&copy, &keys);
        let joined = plans::join(values, plans::aggregate(input, keys, renamed)?, JoinType::Left, conditions)?;
        Ok((plans::extend(joined, restored)?, copy))
    }

    fn push_into_limit(&mut self, limit: &Limit, domain: &Domain) -> Result<WithDomain> {
        let (skip, fetch) = plans::skip_and_fetch(limit)?;
        let order = if let LogicalPlan::Sort(sort) = limit.input.as_ref() { sort.expr.clone() } else { Vec::new() };
        let (input, copy) = self.push(&limit.input, domain)?;
        let (numbered, number) = self.number_rows(input, copy.clone(), order, false)?;
        let within = fetch.map(|fetch| number.clone().lt_eq(lit((skip as i64).saturating_add(fetch as i64))));
        Ok((plans::filter(numbered, within.into_iter().chain([number.gt(lit(skip as i64))]).collect())?, copy))
    }

    fn push_into_join(&mut self, join: &Join, domain: &Domain) -> Result<WithDomain> {
        let (mut left, mut right) = (&join.left, &join.right);
        if join.join_type == JoinType::Inner && !is_correlated(left, &domain.names) {
            std::mem::swap(&mut left, &mut right);
        }
        let (left, copy) = self.push(left, domain)?;
        let mut conditions: Vec<Expr> =
            join_conditions(join).into_iter().map(|on| substitute(on, &domain.names, &copy)).collect::<Result<_>>()?;
        if join.join_type != JoinType::Full && !is_correlated(right, &domain.names) {
            return Ok((plans::join(left, Arc::clone(right), join.join_type, conditions)?, copy));
        }
        let (right, right_copy) = self.push(right, domain)?;
        conditions.extend(same_values(&copy, &right_copy));
        let joined = plans::join(left, right, join.join_type, conditions)?;
        if join.join_type != JoinType::Full {
            return Ok((joined, copy));
        }
        let either = |(left, right): (Expr, Expr)| case(vec![(left.clone().is_null(), right)], Some(left));
        let mut merged: Vec<Expr> = copy.into_iter().zip(right_copy).map(either).collect();
        Ok((self.materialize(joined, &mut merged)?, merged))
    }
}
