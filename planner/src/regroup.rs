//! Aggregates that can be worked out from the results of finer groups.

use std::sync::Arc;

use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::AggregateUDF;

/// The function that combines results of `function`, if there is one. A count's gives NULL for no groups.
pub fn combiner(function: &Arc<AggregateUDF>) -> Option<Arc<AggregateUDF>> {
    match function.name() {
        "count" => Some(sum_udaf()),
        "exact_sum" | "float_sum" | "sum" | "min" | "max" | "any_value" | "bool_and" | "bool_or" | "bit_and"
        | "bit_or" => Some(Arc::clone(function)),
        _ => None,
    }
}
