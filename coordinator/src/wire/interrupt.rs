//! Cancel requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use staddle_catalog::{Error, Result, error};
use tokio::sync::Notify;

use crate::session::guard;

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
    pub fn register(registry: Arc<Cancellers>, session_number: i32) -> Self {
        let (key, signal) = ((session_number, rand::random()), Arc::new(Notify::new()));
        registry.0.lock().insert(key, Arc::clone(&signal));
        Self { key, signal, registry }
    }

    /// Like [`guard`], but a cancel request also stops the work.
    pub async fn guard<T>(
        &self,
        timeout: Option<Duration>,
        gone: impl Future<Output = Error>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            () = self.signal.notified() => Err(error!(QueryCanceled, "canceling statement due to user request")),
            outcome = guard(timeout, gone, work) => outcome,
        }
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        self.registry.0.lock().remove(&self.key);
    }
}
