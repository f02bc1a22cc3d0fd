//! Opening a coordinator: founding or joining the group, and making what a new warehouse starts with.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use staddle_catalog::{
    Catalog, Change, DEFAULT_WAREHOUSE, Definition, Grant, Kind, Object, PUBLIC, Power, Privilege, ROOT, Result, Role,
    Secret, SqlState, Warehouse,
};
use staddle_consensus::Origin;
use staddle_proto::membership_server::MembershipServer;
use staddle_proto::peers_server::PeersServer;
use staddle_storage::bucket::Bucket;
use staddle_storage::manifest::Manifests;
use staddle_worker::{Channels, ClusterSecret, grpc_server};
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use url::Url;
use uuid::Uuid;

use crate::membership::Registry;
use crate::metadata::Metadata;
use crate::peers::Mail;
use crate::tls::Tls;
use crate::vault::Vault;
use crate::{CATALOG_FILE, Coordinator, FIRST_NAME, Starter, password, peers};

const CLAIM_POLL_INTERVAL: Duration = Duration::from_millis(200);
const CLAIM_POLLS_BEFORE_WARNING: u64 = 15;

/// Where a coordinator stands among the other nodes.
pub struct Place {
    /// For workers and other coordinators.
    pub listener: TcpListener,
    pub secret: ClusterSecret,
    /// How they reach it.
    pub address: String,
    /// Empty if it is alone. The first founds the group, unless the bucket is in use.
    pub peers: Vec<Url>,
    pub starter: Starter,
    /// For the keys of storage integrations.
    pub encryption_key: Secret,
    /// For clients, who must then use it.
    pub tls: Option<Tls>,
}

/// Other coordinators may be starting too, and doing the same, or be too few for now.
async fn persist<T, F: Future<Output = Result<T>>>(coordinator: &Coordinator, attempt: impl Fn() -> F) -> Result<T> {
    use SqlState::*;
    loop {
        match attempt().await {
            Err(error) if matches!(error.state, SerializationFailure | DuplicateObject | DuplicateTable) => {}
            Err(error)
                if matches!(error.state, CannotConnectNow | StatementCompletionUnknown)
                    && !coordinator.metadata.status().has_stopped =>
            {
                tracing::warn!(%error, "waiting to start");
            }
            outcome => return outcome,
        }
    }
}

/// That of its catalog, which the bucket must share. One that has yet to join takes the bucket's.
async fn identity(metadata: &Metadata, bucket: &Bucket) -> Result<Uuid> {
    let catalog = metadata.latest();
    if let Some(own) = catalog.identity() {
        let is_new = metadata.status().members.len() == 1 && catalog.objects().next().is_none();
        return bucket.claim(own, is_new).await.map(|()| own);
    }
    let mut polls = 0;
    loop {
        match bucket.owner().await? {
            Some(owner) => return Ok(owner),
            None => tokio::time::sleep(CLAIM_POLL_INTERVAL).await,
        }
        polls += 1;
        if polls == CLAIM_POLLS_BEFORE_WARNING {
            tracing::warn!(
                storage = %bucket.url(),
                "waiting for the first of --peers to claim this storage; its own address must be spelled as it is there"
            );
        }
    }
}

impl Coordinator {
    /// Opens the catalog in `folder`, making it if there is none. Returns once a majority has been reached.
    pub async fn open(folder: &Path, bucket: Arc<Bucket>, place: Place) -> Result<Arc<Self>> {
        let (Place { listener, secret, address, peers, starter, encryption_key, tls }, path) =
            (place, folder.join(CATALOG_FILE));
        let (channels, is_taken) = (Channels::new(secret.clone()), bucket.owner().await?.is_some());
        let origin = match peers.first() {
            None if is_taken && !path.exists() => return Err(bucket.taken()),
            Some(first) if is_taken || address.parse().as_ref() != Ok(first) => Origin::Join,
            _ => Origin::Found,
        };
        let group = Arc::new(OnceLock::new());
        let first =
            if origin == Origin::Found { Catalog::default().with_identity(Uuid::new_v4()) } else { Catalog::default() };
        let metadata = Metadata::open(&path, &address, origin, first, Mail::new(channels.clone(), Arc::clone(&group)))?;
        let identity = identity(&metadata, &bucket).await?;
        group.get_or_init(|| identity);
        let coordinator = Arc::new(Self {
            metadata,
            identity,
            manifests: Manifests::new(Arc::clone(&bucket)),
            bucket,
            starter,
            workers: Default::default(),
            has_been_ready: Default::default(),
            admission: Default::default(),
            channels,
            upkeep: Default::default(),
            locks: Default::default(),
            counters: Default::default(),
            folder: folder.into(),
            tls,
            vault: Vault::new(encryption_key),
            failures: Default::default(),
            backends: Default::default(),
            journals: Default::default(),
            metrics: Default::default(),
            results: Default::default(),
            sessions_opened: Default::default(),
            open_transactions: Arc::default(),
        });
        let peers_service = PeersServer::new(peers::Service(Arc::clone(&coordinator)));
        let server = grpc_server()
            .add_service(MembershipServer::with_interceptor(Registry(Arc::clone(&coordinator)), secret.clone()))
            .add_service(InterceptedService::new(
                peers_service.max_decoding_message_size(peers::MAX_MESSAGE_BYTES),
                secret.clone(),
            ));
        tokio::spawn(server.serve_with_incoming(secret.incoming(listener)));
        if !peers.is_empty() {
            coordinator.join_peers(&address, &peers).await;
        }
        persist(&coordinator, || coordinator.catch_up_with_copies()).await?;
        persist(&coordinator, || coordinator.drop_abandoned_schemas()).await?;
        persist(&coordinator, || coordinator.create_default_warehouse()).await?;
        persist(&coordinator, || coordinator.create_journals()).await?;
        Ok(coordinator)
    }

    async fn create_default_warehouse(&self) -> Result<()> {
        if self.metadata.latest().find(ROOT, Kind::Warehouse, DEFAULT_WAREHOUSE).is_some() {
            return Ok(());
        }
        let (id, grant) = (self.metadata.new_id().await?, Grant::new(PUBLIC, Privilege::Usage));
        let mut changes = Change::create_warehouse(id, DEFAULT_WAREHOUSE);
        changes.push(Change::Grant { object: id, grant, is_given: true });
        self.metadata.commit(changes).await
    }

    pub async fn size_default_warehouse(&self, workers: u16) -> Result<()> {
        let catalog = self.metadata.latest();
        let Some(object) = catalog.find(ROOT, Kind::Warehouse, DEFAULT_WAREHOUSE) else { return Ok(()) };
        let resized = Warehouse { workers, ..object.as_warehouse().copied().unwrap_or(Warehouse::ALWAYS_ON) };
        self.metadata.commit(vec![Change::Replace(object.with(Definition::Warehouse(resized)))]).await
    }

    pub fn has_first_user(&self) -> bool {
        self.metadata.latest().find(ROOT, Kind::Role, FIRST_NAME).is_some()
    }

    /// The first call also makes the first user and database.
    pub async fn set_first_password(&self, password: &str) -> Result<()> {
        persist(self, || self.try_first_password(password)).await
    }

    async fn try_first_password(&self, password: &str) -> Result<()> {
        let catalog = self.metadata.latest();
        let existing = catalog.find(ROOT, Kind::Role, FIRST_NAME);
        let old = existing.and_then(|user| user.as_role()).cloned().unwrap_or_default();
        let definition = Definition::Role(Role {
            password: Some(password::verifier(password, &old)?),
            powers: Power::ALL.into(),
            ..old.clone()
        });
        let changes = match existing {
            Some(_) if old.password.is_some_and(|known| password::Checker::new(password).matches(&known)) => {
                return Ok(());
            }
            Some(user) => vec![Change::Replace(user.with(definition))],
            None => {
                let user = Object::new(self.metadata.new_id().await?, ROOT, FIRST_NAME, definition);
                let ids = [self.metadata.new_id().await?, self.metadata.new_id().await?];
                let grant = Grant::new(PUBLIC, Privilege::Connect);
                let database = Change::create_database(ids, FIRST_NAME, user.id);
                [vec![Change::Create(user)], database, vec![Change::Grant { object: ids[0], grant, is_given: true }]]
                    .concat()
            }
        };
        self.metadata.commit(changes).await
    }
}
