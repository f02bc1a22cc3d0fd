//! Rewrites of the logical plan: DataFusion's pushdown rules, then our join ordering.

mod estimate;
mod join_graph;
mod join_order;

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use staddle_catalog::Result;
use staddle_engine::error::ForClient;

pub use self::estimate::Estimator;

/// DataFusion's expression simplifier is left out: it rewrites `CASE` so that a guarded division runs.
static PUSHDOWN: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownFilter::new()),
        Arc::new(CommonSubexprEliminate::new()),
    ])
});

/// In the result, every join builds its table from its left input, and every node has an estimate.
pub fn optimize(plan: LogicalPlan, workers: usize) -> Result<(Arc<LogicalPlan>, Estimator)> {
    let plan = PUSHDOWN
        .optimize(plan.transform_up(fence_ungrouped_aggregate).for_client()?.data, &OptimizerContext::new(), |_, _| {})
        .for_client()?;
    let mut estimator = Estimator::new(workers);
    let plan = join_order::order_joins(&Arc::new(plan), &mut estimator)?;
    Ok((plan, estimator))
}

/// DataFusion would push a filter that uses no column, such as `HAVING false`, below an aggregate
/// without keys, which gives a row even for no input. It pushes nothing below a limit.
fn fence_ungrouped_aggregate(plan: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    Ok(match is_ungrouped_aggregate(&plan) {
        true => Transformed::yes(crate::plans::limit(plan, None, Some(1))),
        false => Transformed::no(plan),
    })
}

pub fn is_ungrouped_aggregate(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty())
}
