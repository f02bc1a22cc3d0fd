//! The coordinator: protocols, sessions, transactions, scheduling and upkeep.
//!
//! It never reads a micro-partition. Rows pass through it only on their way to or from a client, in
//! bounded buffers. [`session`] is the one statement layer; a protocol such as [`wire`] is a skin over it.

mod activity;
mod admission;
mod backup;
mod copy;
mod execution;
mod flight;
mod http;
mod journals;
mod kubernetes;
mod locks;
mod login;
mod membership;
mod metadata;
mod metrics;
mod password;
mod peers;
mod pins;
mod pipes;
mod result_cache;
mod scaling;
mod sequences;
pub mod session;
mod startup;
mod tls;
mod upkeep;
mod vault;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::{Stream, StreamExt};
use staddle_catalog::{DEFAULT_WAREHOUSE, Error, Result};
pub use staddle_planner::FIRST_NAME;
use staddle_storage::bucket::Bucket;
use staddle_storage::manifest::Manifests;
use staddle_worker::{Channels, Worker};
use tokio::net::TcpListener;

pub use self::backup::restore;
pub use self::kubernetes::Kubernetes;
use self::metadata::Metadata;
pub use self::scaling::WantedWorkers;
pub use self::startup::Place;
pub use self::tls::Tls;

const CATALOG_FILE: &str = "catalog.redb";
/// The address of a coordinator that no other can reach.
pub const NO_ADDRESS: &str = "local";
/// When stopping: for open transactions to end, and then for its last duties.
const STOP_WAIT: Duration = Duration::from_secs(4);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Coordinator {
    metadata: Metadata,
    /// That of its catalog and its bucket.
    identity: uuid::Uuid,
    bucket: Arc<Bucket>,
    manifests: Manifests,
    starter: Starter,
    workers: membership::Workers,
    has_been_ready: AtomicBool,
    admission: admission::Admission,
    channels: Channels,
    upkeep: upkeep::Upkeep,
    locks: locks::Queues,
    counters: sequences::Counters,
    /// For its own files.
    folder: std::path::PathBuf,
    tls: Option<Tls>,
    vault: vault::Vault,
    failures: login::Failures,
    backends: activity::Backends,
    journals: journals::Journals,
    metrics: metrics::Metrics,
    results: result_cache::ResultCache,
    sessions_opened: AtomicU64,
    /// Each has a clone.
    open_transactions: Arc<()>,
}

/// Who starts workers.
#[derive(Clone, Copy, PartialEq)]
pub enum Starter {
    Operator,
    /// This process, which follows [`Coordinator::wanted_workers`].
    Server,
    Kubernetes,
}

pub struct Listeners {
    pub postgres: TcpListener,
    pub flight: TcpListener,
    pub http: TcpListener,
}

impl Coordinator {
    /// Uses a worker in this process, to which plans go without being encoded, while the default warehouse has no other.
    pub fn embed(&self, worker: &Worker) -> Result<()> {
        self.workers.embed(DEFAULT_WAREHOUSE, worker)
    }

    /// Now, and after every change to the catalog.
    pub fn wanted_workers(&self) -> impl Stream<Item = WantedWorkers> + use<> {
        let mut changes = self.metadata.changes();
        changes.mark_changed();
        let next = futures::stream::unfold(changes, |mut changes| async move {
            changes.changed().await.ok()?;
            let wanted = scaling::wanted_workers(&changes.borrow_and_update());
            Some((wanted, changes))
        });
        next.fuse()
    }

    /// What keeps queries from running, if anything does.
    fn obstacle(&self) -> Option<&'static str> {
        let status = self.metadata.status();
        let lacks_workers = match self.starter {
            Starter::Operator => self.workers.is_empty(),
            Starter::Kubernetes => false,
            Starter::Server => {
                let wanted = scaling::wanted_workers(&self.metadata.latest()).remove(DEFAULT_WAREHOUSE);
                let is_ready = self.workers.count_in(DEFAULT_WAREHOUSE).all >= wanted.unwrap_or(0);
                !(self.has_been_ready.fetch_or(is_ready, Ordering::Relaxed) || is_ready)
            }
        };
        match () {
            () if status.has_stopped => Some("the catalog's log has stopped"),
            () if status.leader.is_none() => Some("waiting for a majority of the coordinators"),
            () => lacks_workers.then_some("waiting for workers"),
        }
    }

    pub async fn wait_until_ready(&self) {
        while self.obstacle().is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Serves until a listener or the log fails, or the bucket is lost.
    pub async fn serve(self: Arc<Self>, listeners: Listeners, kubernetes: Option<Kubernetes>) -> Result<()> {
        let follow = async {
            match kubernetes {
                Some(kubernetes) => kubernetes.follow(&self).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = http::serve(listeners.http, Arc::clone(&self)) => match never {},
            failure = flight::serve(listeners.flight, Arc::clone(&self)) => failure,
            failure = self.lose_bucket() => Err(failure),
            failure = self.lose_log() => Err(failure),
            never = wire::serve(listeners.postgres, Arc::clone(&self)) => match never {},
            never = self.keep_scaling() => match never {},
            never = self.keep_copying_catalog() => match never {},
            never = self.keep_piping() => match never {},
            never = self.keep_archiving() => match never {},
            never = self.keep_up_tables() => match never {},
            never = self.keep_collecting() => match never {},
            never = self.keep_storing_records() => match never {},
            never = follow => match never {},
        }
    }

    /// After a failed write, only opening the log again can tell what it holds.
    async fn lose_log(&self) -> Error {
        let _ = self.metadata.log.status().wait_for(|status| status.has_stopped).await;
        // For those who are waiting to be told.
        tokio::time::sleep(STOP_WAIT / 2).await;
        staddle_catalog::error!(IoError, "the catalog's log has stopped")
            .hint("Make room on its disk, and start again.")
    }

    /// After `serve` has been dropped, so that no new client comes.
    pub async fn stop(self: &Arc<Self>) {
        let idle = async {
            while Arc::strong_count(&self.open_transactions) > 1 {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let _ = tokio::time::timeout(STOP_WAIT, idle).await;
        let duties = async {
            let _ = self.report_usage().await;
            let _ = self.store_records().await;
            if self.metadata.is_leader() {
                let _ = tokio::join!(self.copy_catalog(), self.metadata.log.hand_over());
            }
        };
        let _ = tokio::time::timeout(STOP_WAIT, duties).await;
        // Clients are told, so that a stop does not look like a crash.
        let farewell = async {
            while self.backends.end_all(wire::PROTOCOL) {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let _ = tokio::time::timeout(STOP_WAIT, farewell).await;
    }
}
