//! What tells whether two queries give the same rows.
//!
//! The binder has applied the policies, and turned the time, the user and the settings into constants. So the plan and
//! the state of its tables say everything.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalTableSource, TableScan, TableSource};

use crate::Program;
use crate::source::{Origin, Source};

/// A guess at what a step, a column or a part of an expression takes in memory.
const PART_BYTES: usize = 256;

#[derive(Clone, PartialEq, Eq)]
pub struct ResultKey {
    tables: u64,
    /// Without its sources, which would keep their manifests in memory.
    plan: LogicalPlan,
    outputs: Vec<Expr>,
    hash: u64,
    pub memory_bytes: usize,
}

impl Hash for ResultKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.hash.hash(state);
    }
}

impl Program {
    /// `None` unless it is a query of tables, and nothing else, that gives the same rows each time.
    pub fn result_key(&self) -> Option<ResultKey> {
        static NOTHING: LazyLock<Arc<dyn TableSource>> =
            LazyLock::new(|| Arc::new(LogicalTableSource::new(Arc::new(Schema::empty()))));
        let is_plain =
            self.steps.is_empty() && self.locks.is_empty() && self.signals.is_empty() && !self.reads_journals;
        let query = self.result.as_ref().filter(|_| is_plain && self.tables_read != 0)?;
        let (mut memory_bytes, mut is_repeatable) = (0, true);
        let strip = |node: LogicalPlan| {
            memory_bytes += PART_BYTES * (1 + node.schema().fields().len());
            node.apply_expressions(|expr| {
                is_repeatable &= !expr.is_volatile();
                crate::plans::visit(expr, |part| {
                    memory_bytes += part.as_literal().map_or(0, |value| PART_BYTES + value.size())
                });
                Ok(TreeNodeRecursion::Continue)
            })?;
            let LogicalPlan::TableScan(scan) = node else { return Ok(Transformed::no(node)) };
            is_repeatable &= Source::of(&scan).is_ok_and(|source| matches!(source.origin, Origin::Table { .. }));
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source: Arc::clone(&NOTHING), ..scan })))
        };
        let plan = query.plan.clone().transform_up(strip).ok()?.data;
        let mut hasher = std::hash::DefaultHasher::new();
        (self.tables_read, &plan, &query.outputs).hash(&mut hasher);
        let (tables, outputs) = (self.tables_read, query.outputs.clone());
        let is_repeatable = is_repeatable && !outputs.iter().any(Expr::is_volatile);
        is_repeatable.then(|| ResultKey { tables, plan, outputs, hash: hasher.finish(), memory_bytes })
    }
}
