//! Warehouses: how many workers each should have, and what it has used.
//!
//! Any coordinator adds clusters, by reporting that it needs them. Only the leader takes them away, when
//! no report has counted in `demand` for a while.

use serde::{Deserialize, Serialize};

use crate::{ObjectId, Result, bail};

pub const DEFAULT_WAREHOUSE: &str = "default";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warehouse {
    /// In each cluster. A statement runs on one cluster.
    pub workers: u16,
    pub min_clusters: u16,
    pub max_clusters: u16,
    /// Zero for never.
    pub auto_suspend_seconds: u32,
    pub auto_resume: bool,
    /// How many long statements each coordinator runs on a cluster at once.
    pub concurrency: u16,
}

impl Warehouse {
    pub const ALWAYS_ON: Self = Self {
        workers: 1,
        min_clusters: 1,
        max_clusters: 1,
        auto_suspend_seconds: 0,
        auto_resume: true,
        concurrency: 8,
    };

    /// The name goes into the names of folders and of Kubernetes workloads.
    pub fn check_name(name: &str) -> Result<()> {
        if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-')) {
            bail!(InvalidParameterValue, "a warehouse's name may only have lower-case letters, digits, _ and -");
        }
        Ok(())
    }

    /// The nearest number that it may have. Zero stays zero.
    pub(crate) fn allowed_clusters(&self, clusters: u16) -> u16 {
        if clusters == 0 { 0 } else { clusters.clamp(self.min_clusters, self.max_clusters) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Zero while it is suspended.
    pub clusters: u16,
    /// How many reports have needed its last cluster.
    pub demand: u64,
    pub worker_millis: u64,
    pub bytes_scanned: u64,
}

/// What one coordinator has seen since its last report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub busy_clusters: u16,
    /// By statements that are waiting.
    pub wanted_clusters: u16,
    pub worker_millis: u64,
    pub bytes_scanned: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scaling {
    Report(ObjectId, Activity),
    /// Takes a cluster away, or suspends a warehouse that has its fewest. Does nothing if `demand` has moved on.
    Shrink {
        warehouse: ObjectId,
        demand: u64,
    },
}

impl Usage {
    pub(crate) fn add(&mut self, warehouse: &Warehouse, activity: Activity) {
        if self.clusters > 0 || warehouse.auto_resume {
            self.clusters = warehouse.allowed_clusters(self.clusters.max(activity.wanted_clusters));
        }
        let needed = warehouse.allowed_clusters(activity.busy_clusters.max(activity.wanted_clusters));
        self.demand += u64::from(needed >= self.clusters.max(1));
        self.worker_millis += activity.worker_millis;
        self.bytes_scanned += activity.bytes_scanned;
    }

    pub(crate) fn shrink(&mut self, warehouse: &Warehouse) {
        self.clusters = if self.clusters > warehouse.min_clusters { self.clusters - 1 } else { 0 };
        self.demand += 1;
    }
}
