//! The aggregate functions in which DataFusion's own differ from PostgreSQL's.

mod any_value;
mod collected;
mod framed;
mod ignoring_nulls;
mod recomputed;
mod sum;

use std::sync::{Arc, LazyLock};

pub use any_value::any_value;
pub use collected::{Collected, Outcome};
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::{AggregateUDF, WindowUDF};
pub(crate) use framed::bucket;
pub use framed::{Exclusion, Framed, FramedCall};
pub use ignoring_nulls::ignoring_nulls;
pub use recomputed::{for_groups, for_windows};
pub use sum::{exact_sum, float_sum};

/// Aggregates reach workers by name, so each must be registered there.
pub fn all() -> &'static [Arc<AggregateUDF>] {
    static ALL: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
        let plain = [
            all_default_aggregate_functions(),
            vec![any_value(), exact_sum(), float_sum(), Collected::function(false), Collected::function(true)],
        ]
        .concat();
        plain.iter().cloned().map(for_windows).chain(plain.clone()).collect()
    });
    &ALL
}

pub fn window_functions() -> Vec<Arc<WindowUDF>> {
    static ALL: LazyLock<Vec<Arc<WindowUDF>>> = LazyLock::new(|| {
        let plain = all_default_window_functions();
        plain.iter().cloned().map(ignoring_nulls).chain(plain.clone()).chain([Framed::function()]).collect()
    });
    ALL.clone()
}
