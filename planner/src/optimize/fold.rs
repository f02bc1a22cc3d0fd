//! Settles the conditions that use no column, which pushing a filter into a union's branches leaves, and removes
//! what can then give no rows.
//!
//!   before                              after
//!   Union                               Scan store
//!     Scan store, filter: 's' = 's'
//!     Scan web, filter: 'w' = 's'
//!
//! A condition that is volatile, or fails, stays: it may never be reached.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, ScalarValue};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Operator};
use staddle_catalog::Result;
use staddle_engine::Expression;
use staddle_engine::error::{ForClient, ForDataFusion};

use super::monotone;
use crate::plans::{self, operands};

pub fn nothing(like: &LogicalPlan) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: Arc::clone(like.schema()) })
}

fn is_nothing(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row)
}

fn verdict(condition: &Expr) -> Option<bool> {
    let is_constant = !condition.any_column_refs() && !condition.is_volatile();
    is_constant
        .then(|| Expression::evaluate_constant(condition).ok())?
        .map(|value| value == ScalarValue::Boolean(Some(true)))
}

/// Those that are left, or `None` if one is never true.
fn unsettled(conditions: Vec<Expr>) -> Option<Vec<Expr>> {
    let keep = |condition: Expr| match verdict(&condition) {
        None => Some(Some(condition)),
        Some(true) => None,
        Some(false) => Some(None),
    };
    conditions.into_iter().filter_map(keep).collect()
}

pub fn fold(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up(|node| fold_node(node).map(Transformed::yes).for_datafusion())
        .map(|folded| folded.data)
        .for_client()
}

fn fold_node(plan: LogicalPlan) -> Result<LogicalPlan> {
    let none = nothing(&plan);
    Ok(match plan {
        LogicalPlan::TableScan(mut scan) => match unsettled(std::mem::take(&mut scan.filters)) {
            Some(filters) => {
                scan.filters = filters.into_iter().flat_map(|filter| monotone::as_ranges(filter, &scan)).collect();
                LogicalPlan::TableScan(scan)
            }
            None => none,
        },
        LogicalPlan::Filter(filter) => match unsettled(operands(filter.predicate, Operator::And)) {
            Some(conditions) if !is_nothing(&filter.input) => {
                plans::filter(Arc::unwrap_or_clone(filter.input), conditions)?
            }
            _ => none,
        },
        LogicalPlan::Union(mut union) => {
            union.inputs.retain(|input| !is_nothing(input));
            match union.inputs.len() {
                0 => none,
                1 => Arc::unwrap_or_clone(union.inputs.remove(0)),
                _ => LogicalPlan::Union(union),
            }
        }
        LogicalPlan::Join(ref join) => match (join.join_type, is_nothing(&join.left), is_nothing(&join.right)) {
            (JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti, true, _)
            | (JoinType::Inner | JoinType::LeftSemi, _, true) => none,
            _ => plan,
        },
        _ if !super::is_ungrouped_aggregate(&plan) && plan.inputs().first().is_some_and(|input| is_nothing(input)) => {
            none
        }
        _ => plan,
    })
}
