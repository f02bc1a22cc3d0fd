//! Building and inspecting DataFusion's logical plans and expressions.
//!
//! Every column in a statement has a name of its own, `hint#number`, and no qualifier. So a name says
//! which column is meant wherever it appears, and an operator can pass columns on without renaming.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality, ScalarValue};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, EmptyRelation, Expr, ExprSchemable, FetchType, Filter, Join, Limit, LogicalPlan, Operator,
    Projection, SkipType, Sort, SortExpr, Union, Window, binary_expr, lit,
};
use staddle_catalog::SqlType::{Date, Timestamp, TimestampTz};
use staddle_catalog::{Error, Result};
use staddle_engine::error::ForClient;
use staddle_engine::functions::Function;

pub type Names = BTreeSet<String>;

pub fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub fn column_name(expr: &Expr) -> Option<&str> {
    expr.try_as_col().map(|column| column.name.as_str())
}

/// The name as the user wrote it.
pub fn display_name(name: &str) -> &str {
    name.rsplit_once('#').map_or(name, |(hint, _)| hint)
}

pub fn has_column(plan: &LogicalPlan, name: &str) -> bool {
    plan.schema().fields().iter().any(|field| field.name() == name)
}

pub fn column_names(plan: &LogicalPlan) -> impl Iterator<Item = &String> {
    plan.schema().fields().iter().map(|field| field.name())
}

pub fn visit<'a>(expr: &'a Expr, mut visitor: impl FnMut(&'a Expr)) {
    let _ = expr.apply(|expr| {
        visitor(expr);
        Ok(TreeNodeRecursion::Continue)
    });
}

pub fn columns_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Names {
    let mut names = Names::new();
    exprs.into_iter().for_each(|expr| visit(expr, |expr| names.extend(column_name(expr).map(str::to_owned))));
    names
}

/// Replaces the outermost parts for which `replacement` gives something.
pub fn replace(expr: Expr, mut replacement: impl FnMut(&Expr) -> Option<Expr>) -> Result<Expr> {
    let step = |expr| {
        Ok(replacement(&expr).map_or(Transformed::no(expr), |new| Transformed::new(new, true, TreeNodeRecursion::Jump)))
    };
    expr.transform_down(step).map(|replaced| replaced.data).for_client()
}

pub fn as_function(expr: &Expr) -> Option<(&Function, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Function::of(&call.func).map(|function| (function, call.args.as_slice()))
}

/// An aggregate's call, and the name of its column.
pub fn as_aggregate(call: &Expr) -> Result<(&str, &AggregateFunction)> {
    let mut inner = call;
    while let Expr::Alias(alias) = inner {
        inner = &alias.expr;
    }
    match (call, inner) {
        (Expr::Alias(alias), Expr::AggregateFunction(function)) => Ok((&alias.name, function)),
        _ => Err(Error::internal(format_args!("{call} is not an aggregate"))),
    }
}

pub fn as_binary(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    Some((left, *op, right))
}

/// Like [`as_binary`], but a constant on the left changes sides.
pub fn with_constant_last(expr: &Expr) -> Option<(&Expr, Operator, &Expr)> {
    let (left, operator, right) = as_binary(expr)?;
    Some(if left.as_literal().is_some() { (right, operator.swap()?, left) } else { (left, operator, right) })
}

/// Whether it calls no function, and so is cheap and cannot fail.
pub fn is_simple(expr: &Expr) -> bool {
    !expr.exists(|expr| Ok(matches!(expr, Expr::ScalarFunction(_)))).unwrap_or(true)
}

/// Whether it does something that users guard with an earlier condition: dividing, casting, parsing or taking a root.
pub fn may_fail(expr: &Expr) -> bool {
    let fails = |part: &Expr| {
        as_function(part).is_some_and(|(function, arguments)| match function.name.as_str() {
            "/" | "%" | "div" | "mod" if arguments.last().and_then(as_integer).is_some_and(|divisor| divisor > 0) => {
                false
            }
            // These fail only past the year 290,000.
            "$cast" | "$assign"
                if [function.types[0], function.returns]
                    .iter()
                    .all(|it| matches!(it, Date | Timestamp | TimestampTz)) =>
            {
                false
            }
            "$cast" | "$assign" => !staddle_engine::functions::cast::is_lossless(function.types[0], function.returns),
            name => {
                matches!(name, "/" | "%" | "^" | "$at_most_one_row" | "$raise")
                    || matches!(name, "div" | "mod" | "ln" | "log" | "log10" | "sqrt" | "power" | "pow" | "exp")
                    || matches!(name, "acos" | "asin" | "to_date" | "to_number" | "to_timestamp" | "decode" | "chr")
                    || name.starts_with("make_")
                    || function.types.contains(&staddle_catalog::SqlType::Jsonb) && name.starts_with(['j', '$'])
            }
        })
    };
    expr.exists(|part| Ok(fails(part))).unwrap_or(true)
}

/// Whether it may be computed for rows that the query never asks about. A function that is not known to be is not.
pub fn is_harmless(expr: &Expr) -> bool {
    let is_known = |(function, arguments): (&Function, &[Expr])| match function.name.as_str() {
        // Numerics are wide enough for any real value.
        "+" | "-" | "*" | "/" | "%" | "abs" | "round" | "trunc" | "floor" | "ceil" => {
            matches!(function.returns, staddle_catalog::SqlType::Numeric(_))
        }
        // The planner's own are judged by `may_fail`.
        name => name.starts_with('$') || crate::barrier::is_total(function, arguments),
    };
    !may_fail(expr) && !expr.exists(|part| Ok(as_function(part).is_some_and(|call| !is_known(call)))).unwrap_or(true)
}

pub fn as_bool(expr: &Expr) -> Option<bool> {
    if let Expr::Literal(ScalarValue::Boolean(value), _) = expr { *value } else { None }
}

pub fn as_integer(expr: &Expr) -> Option<i128> {
    use ScalarValue::*;
    match *expr.as_literal()? {
        Int16(value) => value.map(Into::into),
        Int32(value) | Date32(value) => value.map(Into::into),
        Int64(value) | Decimal64(value, ..) | Time64Microsecond(value) | TimestampMicrosecond(value, _) => {
            value.map(Into::into)
        }
        Decimal128(value, ..) => value,
        _ => None,
    }
}

/// The operands of a tree of `AND`s or `OR`s, in order.
pub fn operands(expr: Expr, operator: Operator) -> Vec<Expr> {
    let (mut found, mut unvisited) = (Vec::new(), vec![expr]);
    while let Some(expr) = unvisited.pop() {
        match expr {
            Expr::BinaryExpr(binary) if binary.op == operator => unvisited.extend([*binary.right, *binary.left]),
            Expr::Alias(alias) => unvisited.push(*alias.expr),
            other => found.push(other),
        }
    }
    found
}

/// `AND` or `OR` of any number of operands, as a shallow tree.
pub fn combine(mut exprs: Vec<Expr>, operator: Operator) -> Expr {
    let neutral = operator == Operator::And;
    if exprs.iter().any(|expr| as_bool(expr) == Some(!neutral)) {
        return lit(!neutral);
    }
    exprs.retain(|expr| as_bool(expr) != Some(neutral));
    if exprs.len() <= 1 {
        return exprs.pop().unwrap_or(lit(neutral));
    }
    let right = exprs.split_off(exprs.len() / 2);
    binary_expr(combine(exprs, operator), operator, combine(right, operator))
}

pub fn not_distinct(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

pub fn null_of(data_type: &arrow::datatypes::DataType) -> Result<Expr> {
    ScalarValue::try_new_null(data_type).map(lit).for_client()
}

/// A NULL of the type that `value` has over the plan's rows.
pub fn null_like(value: &Expr, plan: &LogicalPlan) -> Result<Expr> {
    null_of(&value.get_type(plan.schema()).for_client()?)
}

/// A count that is NULL for want of a matching group is 0.
pub fn or_zero(count: Expr) -> Expr {
    case(vec![(count.clone().is_null(), lit(0i64))], Some(count))
}

pub fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(datafusion::logical_expr::Case::new(None, branches, otherwise.map(Box::new)))
}

/// One row with no columns.
pub fn single_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection).for_client()
}

/// Adds columns, keeping those there are.
pub fn extend(plan: LogicalPlan, added: Vec<Expr>) -> Result<LogicalPlan> {
    if added.is_empty() {
        return Ok(plan);
    }
    let exprs = column_names(&plan).map(column).chain(added).collect();
    project(plan, exprs)
}

pub fn filter(plan: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match combine(conditions, Operator::And) {
        always if as_bool(&always) == Some(true) => Ok(plan),
        condition => Filter::try_new(condition, Arc::new(plan)).map(LogicalPlan::Filter).for_client(),
    }
}

/// Equalities stay with the other conditions until the physical plan picks out its keys.
pub fn join(
    left: impl Into<Arc<LogicalPlan>>,
    right: impl Into<Arc<LogicalPlan>>,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let condition = Some(combine(conditions, Operator::And)).filter(|condition| as_bool(condition) != Some(true));
    Join::try_new(
        left.into(),
        right.into(),
        Vec::new(),
        condition,
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )
    .map(LogicalPlan::Join)
    .for_client()
}

pub fn join_conditions(join: &Join) -> Vec<Expr> {
    join.filter.clone().map_or(Vec::new(), |condition| operands(condition, Operator::And))
}

/// The keys, and the calls' arguments, must be columns. Each call needs an alias.
pub fn aggregate(plan: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    if keys.is_empty() && calls.is_empty() {
        return Ok(single_row());
    }
    Aggregate::try_new(Arc::new(plan), keys, calls).map(LogicalPlan::Aggregate).for_client()
}

pub fn window(plan: LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Window::try_new(calls, Arc::new(plan)).map(LogicalPlan::Window).for_client()
}

/// The keys must be columns.
pub fn sort(plan: LogicalPlan, order: Vec<SortExpr>) -> LogicalPlan {
    if order.is_empty() { plan } else { LogicalPlan::Sort(Sort { expr: order, input: Arc::new(plan), fetch: None }) }
}

pub fn limit(plan: LogicalPlan, skip: Option<i64>, fetch: Option<i64>) -> LogicalPlan {
    let [skip, fetch] = [skip, fetch].map(|count| count.map(|count| Box::new(lit(count))));
    LogicalPlan::Limit(Limit { skip, fetch, input: Arc::new(plan) })
}

pub fn has_limit(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::Limit(_)))).unwrap_or(true)
}

/// How many rows it skips, and the most that it gives.
pub fn skip_and_fetch(limit: &Limit) -> Result<(usize, Option<usize>)> {
    match (limit.get_skip_type().for_client()?, limit.get_fetch_type().for_client()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch)) => Ok((skip, fetch)),
        _ => Err(Error::internal("a limit that is not a constant")),
    }
}

/// What a chain of projections starts from.
pub fn unprojected(mut plan: &LogicalPlan) -> &LogicalPlan {
    while let LogicalPlan::Projection(projection) = plan {
        plan = &projection.input;
    }
    plan
}

/// The inputs must have the same columns, by name and type.
pub fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union).for_client()
}
