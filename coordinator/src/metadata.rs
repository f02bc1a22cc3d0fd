//! The catalog, driven by the replicated log.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use staddle_catalog::{Catalog, Change, Command, Counter, Error, ObjectId, Result, error, format};
use staddle_consensus::{Failure, Node, StateMachine};
use uuid::Uuid;

const IDS_PER_RESERVATION: u32 = 512;

type Latest = Arc<RwLock<Arc<Catalog>>>;

struct Machine(Latest);

impl StateMachine for Machine {
    type Output = Result<Range<ObjectId>>;

    fn apply(&mut self, command: &[u8]) -> Result<Self::Output, Failure> {
        let mut catalog = Catalog::clone(&self.0.read());
        let output = catalog.execute(&format::decode(command, "an entry in the catalog's log")?);
        *self.0.write() = Arc::new(catalog);
        Ok(output)
    }

    fn snapshot(&self) -> Result<Vec<u8>, Failure> {
        Ok(format::encode(&**self.0.read())?)
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Failure> {
        *self.0.write() = Arc::new(format::decode(snapshot, "the catalog")?);
        Ok(())
    }
}

pub struct Metadata {
    log: Node<Machine>,
    latest: Latest,
    free_ids: tokio::sync::Mutex<Range<ObjectId>>,
}

impl Metadata {
    pub fn open(path: &Path) -> Result<Self> {
        let latest = Latest::default();
        let log = Node::open(path, Machine(Arc::clone(&latest)))
            .map_err(|cause| error!(IoError, "cannot open the catalog \"{}\": {cause}", path.display()))?;
        Ok(Self { log, latest, free_ids: Default::default() })
    }

    /// Has every commit that has been acknowledged.
    pub fn latest(&self) -> Arc<Catalog> {
        Arc::clone(&self.latest.read())
    }

    /// Returns the warehouse's identity, making one if it has none.
    pub async fn initialize(&self) -> Result<Uuid> {
        self.propose(&Command::Initialize { warehouse_id: Uuid::new_v4() }).await?;
        self.latest().warehouse_id().ok_or_else(|| Error::internal("the catalog has no identity"))
    }

    pub async fn new_id(&self) -> Result<ObjectId> {
        let mut free = self.free_ids.lock().await;
        if free.is_empty() {
            *free = self.propose(&Command::ReserveIds { count: IDS_PER_RESERVATION }).await?;
        }
        free.next().ok_or_else(|| Error::internal("no id was reserved"))
    }

    pub async fn move_counter(&self, counter: ObjectId, from: Option<Counter>, to: Counter) -> Result<()> {
        self.propose(&Command::MoveCounter { counter, from, to }).await.map(drop)
    }

    /// Returns once the changes are durable.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        self.propose(&Command::Commit { id: Uuid::new_v4(), changes }).await.map(drop)
    }

    async fn propose(&self, command: &Command) -> Result<Range<ObjectId>> {
        self.log.propose(format::encode(command)?).await.map_err(|_| {
            error!(
                StatementCompletionUnknown,
                "the catalog's log has stopped, and the commit may or may not have happened"
            )
            .hint("See the server's log, and restart it.")
        })?
    }
}
