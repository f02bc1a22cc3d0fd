//! The coordinator: protocols, sessions, transactions, scheduling and upkeep.
//!
//! It never reads a micro-partition. Rows pass through it only on their way to or from a client, in
//! bounded buffers. [`session`] is the one statement layer; a protocol such as [`wire`] is a skin over it.

mod copy;
mod execution;
mod flight;
mod http;
mod locks;
mod membership;
mod metadata;
mod password;
mod sequences;
pub mod session;
mod upkeep;
mod wire;

use std::path::Path;
use std::sync::Arc;

use staddle_catalog::{Change, Definition, Error, Grant, Kind, Object, PUBLIC, Power, Privilege, ROOT, Result, Role};
pub use staddle_planner::FIRST_NAME;
use staddle_storage::bucket::Bucket;
use staddle_storage::manifest::Manifests;
use staddle_worker::{Channels, ClusterSecret, Worker};
use tokio::net::TcpListener;

use self::membership::Workers;
use self::metadata::Metadata;

pub struct Coordinator {
    metadata: Metadata,
    bucket: Arc<Bucket>,
    manifests: Manifests,
    workers: Arc<Workers>,
    secret: ClusterSecret,
    channels: Channels,
    upkeep: upkeep::Upkeep,
    locks: Arc<locks::Locks>,
    /// Held while a commit to a table with keys checks what landed before it.
    commit_turns: Arc<locks::Locks>,
    counters: sequences::Counters,
    sessions_opened: std::sync::atomic::AtomicU64,
}

pub struct Listeners {
    pub postgres: TcpListener,
    pub flight: TcpListener,
    pub http: TcpListener,
    /// For workers in other processes.
    pub cluster: Option<TcpListener>,
}

impl Coordinator {
    /// Opens the catalog in `folder`, making it if there is none, and claims the bucket for it.
    pub async fn open(folder: &Path, bucket: Arc<Bucket>, secret: ClusterSecret) -> Result<Arc<Self>> {
        let metadata = Metadata::open(&folder.join("catalog.redb"))?;
        let warehouse_id = metadata.initialize().await?;
        let is_new = metadata.latest().objects().next().is_none();
        bucket.claim(warehouse_id, is_new).await?;
        // Their sessions ended with the last run.
        let ids: Vec<_> =
            metadata.latest().objects().filter(|object| object.is_temporary_schema()).map(|schema| schema.id).collect();
        if !ids.is_empty() {
            metadata.commit(vec![Change::Drop { ids, cascade: true }]).await?;
        }
        let (manifests, workers) = (Manifests::new(Arc::clone(&bucket)), Arc::new(Workers::new(warehouse_id)));
        Ok(Arc::new(Self {
            metadata,
            bucket,
            manifests,
            workers,
            channels: Channels::new(secret.clone()),
            secret,
            upkeep: Default::default(),
            locks: Arc::default(),
            commit_turns: Arc::default(),
            counters: Default::default(),
            sessions_opened: Default::default(),
        }))
    }

    pub fn has_first_user(&self) -> bool {
        self.metadata.latest().find(ROOT, Kind::Role, FIRST_NAME).is_some()
    }

    /// The first call also makes the first user and database.
    pub async fn set_first_password(&self, password: &str) -> Result<()> {
        let definition =
            Definition::Role(Role { password: Some(password::verifier(password)?), powers: Power::ALL.into() });
        let changes = match self.metadata.latest().find(ROOT, Kind::Role, FIRST_NAME) {
            Some(user) => vec![Change::Replace(user.with(definition))],
            None => {
                let user = Object::new(self.metadata.new_id().await?, ROOT, FIRST_NAME, definition);
                let ids = [self.metadata.new_id().await?, self.metadata.new_id().await?];
                let (database, grant) = (
                    Change::create_database(ids, FIRST_NAME, user.id),
                    Grant { grantee: PUBLIC, privilege: Privilege::Connect },
                );
                [vec![Change::Create(user)], database, vec![Change::Grant { object: ids[0], grant, is_given: true }]]
                    .concat()
            }
        };
        self.metadata.commit(changes).await
    }

    /// Uses a worker in this process, to which plans go without being encoded.
    pub fn embed(&self, worker: &Worker) -> Result<()> {
        self.workers.embed(worker)
    }

    pub async fn wait_for_workers(&self, count: usize) {
        self.workers.wait_for(count).await;
    }

    /// Serves until a listener fails. `/health` answers 200 once there are `ready_at` workers.
    pub async fn serve(self: Arc<Self>, listeners: Listeners, ready_at: usize) -> Result<()> {
        let membership = async {
            match listeners.cluster {
                Some(listener) => Arc::clone(&self.workers).serve(listener, self.secret.clone()).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            failure = membership => failure,
            failure = http::serve(listeners.http, Arc::clone(&self.workers), ready_at) => failure.map_err(Error::internal),
            failure = flight::serve(listeners.flight, Arc::clone(&self)) => failure,
            never = wire::serve(listeners.postgres, Arc::clone(&self)) => match never {},
        }
    }
}
