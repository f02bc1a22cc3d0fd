//! The aggregate functions in which DataFusion's own differ from PostgreSQL's.

mod sum;

use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;
pub use sum::exact_sum;

/// Aggregates reach workers by name, so each must be registered there.
pub fn all() -> Vec<Arc<AggregateUDF>> {
    vec![exact_sum()]
}
