//! Stopping a statement: on a cancel request, a timeout or a panic.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use staddle_catalog::{Error, Result, error};
use staddle_engine::error::from_panic;
use tokio::sync::Notify;

/// By the process id and secret key that each client was given.
#[derive(Default)]
pub struct Cancellers(Mutex<HashMap<(i32, i32), Arc<Notify>>>);

impl Cancellers {
    /// Does nothing unless a statement is running.
    pub fn cancel(&self, key: (i32, i32)) {
        self.0.lock().get(&key).inspect(|signal| signal.notify_waiters());
    }
}

pub struct Interrupts {
    pub key: (i32, i32),
    signal: Arc<Notify>,
    registry: Arc<Cancellers>,
}

impl Interrupts {
    pub fn register(registry: Arc<Cancellers>) -> Self {
        let (key, signal) = ((rand::random_range(1..i32::MAX), rand::random()), Arc::new(Notify::new()));
        registry.0.lock().insert(key, Arc::clone(&signal));
        Self { key, signal, registry }
    }

    /// Drops `work` if it is interrupted, or if `gone` comes first, which stops its fragments on every worker.
    pub async fn guard<T>(
        &self,
        timeout: Option<Duration>,
        gone: impl Future<Output = Error>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let expired = async { tokio::time::sleep(timeout?).map(Some).await };
        tokio::select! {
            biased;
            () = self.signal.notified() => Err(error!(QueryCanceled, "canceling statement due to user request")),
            Some(()) = expired => Err(error!(QueryCanceled, "canceling statement due to statement timeout")),
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome.map_err(from_panic)?,
            error = gone => Err(error),
        }
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.registry.0.lock().remove(&self.key);
    }
}
