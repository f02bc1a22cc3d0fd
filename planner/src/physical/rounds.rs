//! Many small rounds of a recursion as one write, on one thread of one worker.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use staddle_catalog::Result;
use staddle_engine::error::{ForClient, ForDataFusion};
use staddle_engine::operator::OperatorExec;
use staddle_engine::rounds::Rounds;

use super::exchange::one_partition;
use super::{Cluster, Distributed, Options, Planner, Rows};
use crate::SmallRounds;
use crate::plans::columns_in;
use crate::source::{Origin, Source, settle};

/// Larger tables are better scanned by every thread of every worker, though that takes a plan for each round.
const MAX_TABLE_ROWS: f64 = 1e6;

impl SmallRounds {
    /// Whether one thread soon gets through whatever else a round reads.
    pub fn reads_little(&self) -> Result<bool> {
        let mut rows = 0.0;
        let count = |node: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = node {
                let source = Source::of(scan).for_datafusion()?;
                rows += if matches!(source.origin, Origin::Stage(_)) { f64::INFINITY } else { source.rows() };
            }
            Ok(TreeNodeRecursion::Continue)
        };
        settle(self.term.plan.clone(), &self.term.drawn)?.apply(count).for_client()?;
        Ok(rows <= MAX_TABLE_ROWS)
    }
}

/// The plan gives what a write's does, with files of up to `inline_bytes` in the manifest.
pub fn distribute_rounds(
    rounds: &SmallRounds,
    limits: Rounds,
    inline_bytes: usize,
    cluster: &Cluster,
    options: Options,
) -> Result<Distributed> {
    let alone = Cluster { workers: cluster.workers[..1].to_vec(), partitions: 1 };
    let SmallRounds { start, term, seen } = rounds;
    let (logical, mut planner) = Planner::new(settle(start.plan.clone(), &start.drawn)?, &alone, options)?;
    let rows = planner.plan(&logical, &columns_in(&start.values), &[])?;
    let rows = planner.compute(rows, Vec::new(), start.values.clone(), false)?;
    let mut inputs = vec![Arc::clone(&rows.plan)];
    for query in std::iter::once(term).chain(seen) {
        // With a planner of its own, so that what runs once shares nothing with what runs for each round.
        let (input, mut own) = Planner::query(query.clone(), &alone, options)?;
        inputs.push(own.after_keeping(one_partition(input))?.plan);
        planner.cost.add(own.cost);
    }
    let plan = OperatorExec::plan(limits, inputs, rows.plan.schema(), 1);
    planner.write(Rows { estimate: 1.0, ..rows.then(plan) }, start, inline_bytes)
}
