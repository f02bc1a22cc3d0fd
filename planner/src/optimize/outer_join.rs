//! Uses the conditions above an outer join to make it cheaper.
//!
//!   a LEFT JOIN b ON a.k = b.k WHERE b.x = c.x      an inner join: a padded row cannot pass
//!   a LEFT JOIN b ON a.k = b.k WHERE b.k IS NULL    an anti join: only a padded row can
//!   a LEFT JOIN b ON a.k = b.k WHERE a.k = 7        b is filtered by b.k = 7 too
//!
//! Going down, it carries what is *required* of a step's rows: one that fails can be left out without changing the
//! answer. That does not hold below a limit or a window, nor on a side that may be padded, where leaving a row out
//! makes a padded one appear.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator};
use staddle_catalog::Result;
use staddle_engine::error::{ForClient, ForDataFusion};

use super::estimate::equated_columns;
use crate::plans::{self, Names, as_binary, column, column_name, has_column, join_conditions, operands};

#[derive(Clone)]
enum Demand {
    NotNull,
    Null,
    Equal(Expr),
}

type Required = Vec<(String, Demand)>;

/// The columns that make a value NULL if they are.
fn nulled_by(value: &Expr) -> Names {
    use Operator::*;
    match value {
        Expr::Column(column) => Names::from([column.name.clone()]),
        Expr::ScalarFunction(call) if call.func.is_strict() => call.args.iter().flat_map(nulled_by).collect(),
        Expr::BinaryExpr(binary) if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) => {
            &nulled_by(&binary.left) | &nulled_by(&binary.right)
        }
        Expr::InList(list) if !list.list.is_empty() => nulled_by(&list.expr),
        Expr::Not(operand) => nulled_by(operand),
        _ => Names::new(),
    }
}

/// The columns that are not NULL wherever a condition is true.
fn present_for(condition: &Expr) -> Names {
    match (condition, as_binary(condition)) {
        (_, Some((left, Operator::And, right))) => &present_for(left) | &present_for(right),
        (_, Some((left, Operator::Or, right))) => &present_for(left) & &present_for(right),
        (Expr::IsNotNull(operand), _) => nulled_by(operand),
        _ => nulled_by(condition),
    }
}

fn demands(conditions: &[Expr]) -> Required {
    let exact = |condition: &Expr| match (condition, as_binary(condition)) {
        (Expr::IsNull(operand), _) => Some((column_name(operand)?.to_owned(), Demand::Null)),
        (_, Some((left, Operator::Eq, right @ Expr::Literal(..)))) => {
            Some((column_name(left)?.to_owned(), Demand::Equal(right.clone())))
        }
        _ => None,
    };
    let present = conditions.iter().flat_map(present_for).map(|name| (name, Demand::NotNull));
    present.chain(conditions.iter().filter_map(exact)).collect()
}

fn of(side: &LogicalPlan, required: &Required) -> Required {
    required.iter().filter(|(name, _)| has_column(side, name)).cloned().collect()
}

pub fn simplify(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_outer = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Join(Join { join_type: JoinType::Left | JoinType::Full, .. })))
    };
    if plan.exists(is_outer).for_client()? { under(plan, Vec::new()) } else { Ok(plan) }
}

fn under(plan: LogicalPlan, required: Required) -> Result<LogicalPlan> {
    let through = |outputs: &[Expr]| -> Required {
        let source = |name: &String| {
            outputs
                .iter()
                .find(|output| output.qualified_name().1 == *name)?
                .clone()
                .unalias()
                .try_as_col()
                .map(|source| source.name.clone())
        };
        required.iter().filter_map(|(name, demand)| Some((source(name)?, demand.clone()))).collect()
    };
    let below = match &plan {
        LogicalPlan::Join(join) => return under_join(join, required),
        LogicalPlan::Filter(filter) => [required, demands(&operands(filter.predicate.clone(), Operator::And))].concat(),
        LogicalPlan::Projection(projection) => through(&projection.expr),
        LogicalPlan::Aggregate(aggregate) => through(&aggregate.group_expr),
        LogicalPlan::Sort(_) | LogicalPlan::Union(_) => required,
        _ => Vec::new(),
    };
    let rewritten = plan.map_children(|input| under(input, below.clone()).map(Transformed::yes).for_datafusion());
    rewritten.map(|rewritten| rewritten.data).for_client()
}

fn under_join(join: &Join, required: Required) -> Result<LogicalPlan> {
    let (conditions, [left, right]) =
        (join_conditions(join), [&join.left, &join.right].map(|side| LogicalPlan::clone(side)));
    let (own, [on_left, on_right]) = (demands(&conditions), [&left, &right].map(|side| of(side, &required)));
    let is_present = |required: &Required| required.iter().any(|(_, demand)| matches!(demand, Demand::NotNull));
    let is_unmatched = on_right.iter().any(|(name, demand)| {
        matches!(demand, Demand::Null)
            && own.iter().any(|(other, demand)| other == name && matches!(demand, Demand::NotNull))
    });
    let outputs = || join.schema.fields().iter();
    let kind = match (join.join_type, is_present(&on_left), is_present(&on_right)) {
        (JoinType::Left, _, true) | (JoinType::Full, true, true) => JoinType::Inner,
        (JoinType::Full, true, false) => JoinType::Left,
        (JoinType::Full, false, true) => {
            let swapped = Join { left: Arc::new(right), right: Arc::new(left), ..join.clone() };
            return plans::project(
                under_join(&swapped, required)?,
                outputs().map(|field| column(field.name())).collect(),
            );
        }
        (JoinType::Left, ..) if is_unmatched => JoinType::LeftAnti,
        (kind, ..) => kind,
    };
    let (left_required, right_required) = match kind {
        JoinType::Inner | JoinType::LeftSemi => {
            ([on_left, of(&left, &own)].concat(), [on_right, of(&right, &own)].concat())
        }
        JoinType::Left | JoinType::LeftAnti => (on_left, of(&right, &own)),
        _ => (Vec::new(), Vec::new()),
    };
    let implied = conditions
        .iter()
        .filter_map(equated_columns)
        .flat_map(|[first, second]| [[first, second], [second, first]])
        .filter_map(|[ours, theirs]| {
            left_required.iter().find_map(|(name, demand)| match demand {
                Demand::Equal(constant) if kind == JoinType::Left && name == ours && has_column(&right, theirs) => {
                    Some(column(theirs).eq(constant.clone()))
                }
                _ => None,
            })
        });
    let right = plans::filter(right.clone(), implied.collect())?;
    let joined = plans::join(under(left, left_required)?, under(right, right_required)?, kind, conditions)?;
    if (join.join_type, kind) != (JoinType::Left, JoinType::LeftAnti) {
        return Ok(joined);
    }
    let padded = outputs().map(|field| match has_column(&joined, field.name()) {
        true => Ok(column(field.name())),
        false => plans::null_of(field.data_type()).map(|null| null.alias(field.name())),
    });
    let padded = padded.collect::<Result<_>>()?;
    plans::project(joined, padded)
}
