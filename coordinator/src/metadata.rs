//! The catalog, driven by the replicated log.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use staddle_catalog::{Author, Catalog, Change, Command, Counter, Error, ObjectId, Result, Scaling, error, format};
use staddle_consensus::{Failure, Node, Origin, StateMachine, Status, Transport, Unanswered};
use tokio::sync::watch;

use crate::pins::{Pin, Pins};

const IDS_PER_RESERVATION: u32 = 512;

pub fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

type Latest = watch::Sender<Arc<Catalog>>;

pub struct Machine(Latest);

impl StateMachine for Machine {
    type Output = Result<Range<ObjectId>>;

    fn apply(&mut self, command: &[u8]) -> Result<Self::Output, Failure> {
        let mut catalog = Catalog::clone(&self.0.borrow());
        let output = catalog.execute(&format::decode(command, "an entry in the catalog's log")?);
        self.0.send_replace(Arc::new(catalog));
        Ok(output)
    }

    fn snapshot(&self) -> Result<Vec<u8>, Failure> {
        Ok(format::encode(&**self.0.borrow())?)
    }

    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Failure> {
        self.0.send_replace(Arc::new(format::decode(snapshot, "the catalog")?));
        Ok(())
    }
}

pub struct Metadata {
    pub log: Node<Machine>,
    latest: Latest,
    pins: Pins,
    free_ids: tokio::sync::Mutex<Range<ObjectId>>,
}

impl Metadata {
    /// `first` is what a log that is founded now starts from.
    pub fn open(path: &Path, address: &str, origin: Origin, first: Catalog, transport: impl Transport) -> Result<Self> {
        let latest = Latest::new(Arc::new(first));
        let log = Node::open(path, address, origin, Machine(latest.clone()), transport)
            .map_err(|cause| error!(IoError, "cannot open the catalog \"{}\": {cause}", path.display()))?;
        Ok(Self { log, latest, pins: Pins::default(), free_ids: Default::default() })
    }

    /// Has every commit that this coordinator has acknowledged, and after [`Self::catch_up`] any other's too.
    pub fn latest(&self) -> Arc<Catalog> {
        Arc::clone(&self.latest.borrow())
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Catalog>> {
        self.latest.subscribe()
    }

    pub async fn catch_up(&self) -> Result<()> {
        self.log.catch_up().await.map_err(|_| self.unanswered(Unanswered::NotDone))
    }

    pub fn status(&self) -> Status {
        self.log.status().borrow().clone()
    }

    pub fn is_leader(&self) -> bool {
        let status = self.log.status();
        let Status { id, leader, .. } = *status.borrow();
        leader == Some(id)
    }

    pub fn unanswered(&self, outcome: Unanswered) -> Error {
        let (cause, hint) = match self.status().has_stopped {
            true => ("the catalog's log has stopped", "See the server's log, and restart it."),
            false => ("this coordinator cannot reach a majority of the coordinators", "Connect to another."),
        };
        match outcome {
            Unanswered::NotDone => error!(CannotConnectNow, "{cause}"),
            Unanswered::Unknown => {
                error!(StatementCompletionUnknown, "{cause}, and the commit may or may not have happened")
            }
        }
        .hint(hint)
    }

    pub async fn scale(&self, scaling: Scaling) -> Result<()> {
        self.propose(&Command::Scale(scaling)).await.map(drop)
    }

    pub async fn new_id(&self) -> Result<ObjectId> {
        let mut free = self.free_ids.lock().await;
        if free.is_empty() {
            *free = self.propose(&Command::ReserveIds { count: IDS_PER_RESERVATION }).await?;
        }
        free.next().ok_or_else(|| Error::internal("no id was reserved"))
    }

    pub async fn move_counter(&self, counter: ObjectId, moves: u64, to: Counter) -> Result<()> {
        self.propose(&Command::MoveCounter { counter, moves, to }).await.map(drop)
    }

    /// Before the catalog is read by anything that will use files.
    pub fn pin(&self) -> Pin {
        self.pins.pin(|| self.latest.borrow().version())
    }

    /// No later pin will be older.
    pub async fn oldest_pin(&self) -> Result<u64> {
        self.catch_up().await.map(|()| self.pins.oldest(|| self.latest.borrow().version()))
    }

    /// For changes that refer to no file. Returns once they are durable.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<()> {
        self.commit_from(None, changes, Author::default()).await
    }

    pub async fn commit_from(&self, pin: Option<&Pin>, changes: Vec<Change>, author: Author) -> Result<()> {
        let (author, snapshot) = (Author { micros: now_micros(), ..author }, pin.map(|pin| pin.version));
        self.propose(&Command::Commit { changes, author, snapshot }).await.map(drop)
    }

    pub async fn propose(&self, command: &Command) -> Result<Range<ObjectId>> {
        self.log.propose(format::encode(command)?).await.map_err(|outcome| self.unanswered(outcome))?
    }
}
