//! The common window functions. Each operator gives its input's columns, then one for each call.

mod held;
mod marks;
mod moving;
mod over_frames;
mod running;
mod totals;

pub use held::HeldRows;
pub use moving::{End, INFINITE_KEY, MovingCall, MovingWindow};
pub use over_frames::OverFrame;
pub use running::{Running, RunningCall, RunningWindow};
pub use totals::WindowTotals;
