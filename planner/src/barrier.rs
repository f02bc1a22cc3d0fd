//! The plan node that keeps a user's expressions from the rows that are dropped below it.
//!
//!   before                                    after pushing filters down
//!   Filter day = '2030-01-01' AND 1/x > 2     Filter 1/x > 2
//!     Barrier                                   Barrier
//!       Filter rep = 'ann'                        Scan sales, filter: rep = 'ann' AND day = '2030-01-01'
//!         Scan sales
//!
//! An expression that fails tells of its row, if only that there is one. So a filter passes only if it cannot fail,
//! and no join is reordered across. When the plan runs, the node is gone.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, Operator, UserDefinedLogicalNodeCore};
use staddle_engine::error::ForDataFusion;
use staddle_engine::functions::Function;

use crate::plans;
use crate::plans::{as_function, operands};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Barrier(pub Arc<LogicalPlan>);

/// Whether it gives a value for any row.
pub fn is_total(function: &Function, arguments: &[Expr]) -> bool {
    match function.name.as_str() {
        "$cast" | "$assign" => staddle_engine::functions::cast::is_lossless(function.types[0], function.returns),
        "lower" | "upper" | "starts_with" | "$coalesce" => true,
        // With a unit that is the same for every row, they fail on all rows or none.
        "date_trunc" | "$extract" | "date_part" => arguments[0].as_literal().is_some(),
        _ => false,
    }
}

fn cannot_fail(condition: &Expr) -> bool {
    let may_fail = |part: &Expr| as_function(part).is_some_and(|(function, arguments)| !is_total(function, arguments));
    !condition.exists(|part| Ok(may_fail(part))).unwrap_or(true)
}

impl Barrier {
    pub fn over(input: impl Into<Arc<LogicalPlan>>) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self(input.into())) })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }

    /// Of filters that stand on a barrier: its input, and their conditions from the lowest up.
    fn under_filters(plan: &LogicalPlan) -> Option<(&Arc<LogicalPlan>, Vec<Expr>)> {
        let LogicalPlan::Filter(filter) = plan else { return None };
        let (input, mut conditions) = match Self::of(&filter.input) {
            Some(Self(input)) => (input, Vec::new()),
            None => Self::under_filters(&filter.input)?,
        };
        conditions.extend(operands(filter.predicate.clone(), Operator::And));
        Some((input, conditions))
    }

    /// If the plan is filters on a barrier, moves below it what may go there. DataFusion must not get such a plan:
    /// it would move any condition that names no column, though it may fail.
    pub fn let_through(plan: &LogicalPlan) -> Option<datafusion::common::Result<Transformed<LogicalPlan>>> {
        let (input, conditions) = Self::under_filters(plan)?;
        let (below, above) = conditions.into_iter().partition(cannot_fail);
        let moved =
            plans::filter(LogicalPlan::clone(input), below).and_then(|rows| plans::filter(Self::over(rows), above));
        Some(moved.map(Transformed::yes).for_datafusion())
    }
}

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        "Barrier"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        plans::column_names(&self.0).cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Barrier")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> datafusion::common::Result<Self> {
        Ok(Self(Arc::new(inputs.remove(0))))
    }
}
