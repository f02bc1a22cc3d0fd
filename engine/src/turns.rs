//! Letting a thread's other tasks run: other queries, and in `staddle start` the coordinator's clients too.
//!
//! Tokio's own budget counts batches, of which a hundred can take a second.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Too short for a person to notice, and long enough that the pauses cost nothing.
pub const TURN: Duration = Duration::from_millis(4);

thread_local! {
    static TURN_START: Cell<Instant> = Cell::new(Instant::now());
}

/// Also lets a query be cancelled.
pub async fn pause_after(turn: Duration) {
    if TURN_START.get().elapsed() > turn {
        TURN_START.set(Instant::now());
        tokio::task::yield_now().await;
    }
}
