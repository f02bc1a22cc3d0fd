//! The common window functions. Each operator gives its input's columns, then one for each call.

mod held;
mod moving;
mod running;
mod totals;

pub use held::HeldRows;
pub use moving::{MAX_PRECEDING_ROWS, can_move};
pub use running::{Running, RunningCall, RunningWindow};
pub use totals::WindowTotals;
