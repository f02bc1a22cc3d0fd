//! Which versions of the catalog are still being read, or written from, on this coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<BTreeMap<u64, usize>>>);

/// While it lives, the collector spares every file that its version or a later one reaches, and every new upload.
pub struct Pin {
    pins: Pins,
    pub version: u64,
}

impl Pins {
    /// The version is read under the lock, so none is pinned that is older than an answer of [`Self::oldest`].
    pub fn pin(&self, latest: impl FnOnce() -> u64) -> Pin {
        let mut counts = self.0.lock();
        let version = latest();
        *counts.entry(version).or_default() += 1;
        Pin { pins: self.clone(), version }
    }

    pub fn oldest(&self, latest: impl FnOnce() -> u64) -> u64 {
        let counts = self.0.lock();
        counts.keys().next().copied().unwrap_or_else(latest)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut counts = self.pins.0.lock();
        if *counts.entry(self.version).and_modify(|count| *count -= 1).or_default() == 0 {
            counts.remove(&self.version);
        }
    }
}
