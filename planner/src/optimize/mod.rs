//! Rewrites of the logical plan: DataFusion's pushdown rules, then our join ordering.

mod estimate;
mod join_graph;
mod join_order;

use std::sync::{Arc, LazyLock};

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
    let plan = PUSHDOWN.optimize(plan, &OptimizerContext::new(), |_, _| {}).for_client()?;
    let mut estimator = Estimator::new(workers);
    let plan = join_order::order_joins(&Arc::new(plan), &mut estimator)?;
    Ok((plan, estimator))
}
