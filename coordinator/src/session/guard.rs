//! Stopping a statement from outside.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use staddle_catalog::{Error, Result, error};
use staddle_engine::error::from_panic;

/// Drops `work` when its time is up or `stop` comes, which stops its fragments on every worker. A panic in it
/// becomes an error.
pub async fn guard<T>(
    timeout: Option<Duration>,
    stop: impl Future<Output = Error>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let expired = async { tokio::time::sleep(timeout?).map(Some).await };
    tokio::select! {
        biased;
        Some(()) = expired => Err(error!(QueryCanceled, "canceling statement due to statement timeout")),
        outcome = AssertUnwindSafe(work).catch_unwind() => outcome.map_err(from_panic)?,
        error = stop => Err(error),
    }
}
