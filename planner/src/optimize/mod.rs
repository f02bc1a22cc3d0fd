//! Rewrites of the logical plan: DataFusion's pushdown rules between ours, then the ordering of joins.

mod early;
mod estimate;
mod flattened;
mod fold;
mod join_graph;
mod join_order;
mod monotone;
mod outer_join;
mod paths;
mod share;

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};
use staddle_catalog::Result;
use staddle_engine::error::ForClient;

use crate::barrier::Barrier;
use crate::bind::constant_path::fuse_paths;

pub use self::estimate::{Estimator, equated_columns};
pub use self::share::{Kept, is_shared_if_repeated};

/// Every join builds its table from its left input, and every node has an estimate.
pub struct Optimized {
    pub plan: Arc<LogicalPlan>,
    /// What each [`Kept`] stands for, by its id. One reads only those after it.
    pub kept: Vec<Arc<LogicalPlan>>,
    pub estimator: Estimator,
}

/// Unless `rewrites`, it only pushes filters down and orders joins.
pub fn optimize(plan: LogicalPlan, workers: usize, rewrites: bool) -> Result<Optimized> {
    let plan = plan.transform_up(fence_ungrouped_aggregate).for_client()?.data;
    let plans = if rewrites { share::share(outer_join::simplify(plan)?)? } else { vec![plan] };
    let (mut estimator, mut pushed) = (Estimator::new(workers, rewrites), Vec::new());
    for (index, plan) in plans.into_iter().enumerate() {
        let plan = match index.checked_sub(1).map(|id| share::narrowed(plan.clone(), id, &pushed)).transpose()? {
            None => plan,
            Some(Some(narrowed)) => narrowed,
            Some(None) => fold::nothing(&plan),
        };
        pushed.push(push_down(plan, rewrites)?);
    }
    let mut kept = Vec::new();
    while let Some(plan) = pushed.pop() {
        let plan = join_order::order_joins(&Arc::new(plan), &mut estimator)?;
        pushed.len().checked_sub(1).into_iter().for_each(|id| estimator.note_kept(id, &plan));
        kept.insert(0, plan);
    }
    Ok(Optimized { plan: kept.remove(0), kept, estimator })
}

/// DataFusion's expression simplifier is left out: it rewrites `CASE` so that a guarded division runs. So is its
/// driver, which hashes the whole plan after each rule.
fn push_down(plan: LogicalPlan, rewrites: bool) -> Result<LogicalPlan> {
    static CONTEXT: LazyLock<OptimizerContext> = LazyLock::new(OptimizerContext::new);
    let plan = plan
        .transform_down(|node| {
            Barrier::let_through(&node).unwrap_or_else(|| PushDownFilter::new().rewrite(node, &*CONTEXT))
        })
        .for_client()?
        .data;
    let plan = plan.transform_down(fuse_paths).for_client()?.data;
    let plan = match rewrites {
        true => fold::fold(paths::scan_paths(plan.transform_down(flattened::read_items_in_place).for_client()?.data)?)?,
        false => plan,
    };
    Ok(CommonSubexprEliminate::new().rewrite(plan, &*CONTEXT).for_client()?.data)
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
