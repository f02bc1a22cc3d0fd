//! Pipes: the leader runs each one's `COPY INTO`, as its owner, for the files that are new.
//!
//! Nothing here is needed for a file to load exactly once. That is the load history's doing, and holds even if two
//! coordinators both think that they lead. What is kept here only decides when to try, and a new leader starts afresh.
//!
//! A load is all or nothing, so one bad file would hold up the rest. A load that fails is therefore tried again with
//! half the files, until one fails alone. That one is set aside.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use staddle_catalog::{Change, Error, Kind, Object, ObjectId, Pipe, ROOT, Result, SqlState};
use staddle_planner::parse::{CopyInto, Statement, parse};
use staddle_storage::stage::StagedFile;
use tokio::task::{AbortHandle, JoinSet};

use crate::Coordinator;
use crate::activity::Peer;
use crate::login::Credential;
use crate::session::{Session, Settings};

/// Also how long a file must stay as it is, since one in a folder can be seen while it is written.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Between polls that fail.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For a file that failed through no fault in its rows. It doubles each time, so that a warehouse gets to suspend.
const FIRST_RETRY: Duration = Duration::from_secs(10);

impl Coordinator {
    /// Keeps a task for each pipe that is not paused. A task ends itself when its pipe changes.
    pub(crate) async fn keep_piping(self: &Arc<Self>) -> Infallible {
        let (mut tasks, mut running) = (JoinSet::<()>::new(), HashMap::<ObjectId, AbortHandle>::new());
        loop {
            tokio::time::sleep(POLL_INTERVAL / 2).await;
            while tasks.try_join_next().is_some() {}
            running.retain(|_, task| !task.is_finished());
            let catalog = self.metadata.latest();
            for database in catalog.children(ROOT, Kind::Database).filter(|_| self.metadata.is_leader()) {
                for object in catalog.pipes(database.id) {
                    let Some(pipe) = object.as_pipe().filter(|pipe| !pipe.is_paused) else { continue };
                    let run = || Arc::clone(self).run_pipe(database.id, Arc::clone(object), pipe.clone());
                    running.entry(object.id).or_insert_with(|| tasks.spawn(run()));
                }
            }
        }
    }

    async fn run_pipe(self: Arc<Self>, database: ObjectId, object: Arc<Object>, pipe: Pipe) {
        let mut feed = match Feed::open(&self, database, &object, &pipe) {
            Ok(feed) => feed,
            Err(error) => return self.note_pipe_error(object.id, Some(error.to_string())).await,
        };
        let mut pause = Duration::ZERO;
        while self.runs_pipe(&object) {
            let outcome = feed.poll(&self, &object).await;
            pause = match outcome {
                Ok(true) => Duration::ZERO,
                Ok(false) => POLL_INTERVAL,
                Err(_) => pause.saturating_mul(2).clamp(POLL_INTERVAL, LONGEST_PAUSE),
            };
            let error = outcome.err().map(|error| error.to_string()).or_else(|| feed.latest_failure());
            self.note_pipe_error(object.id, error).await;
            // In steps, so that RESUME need not wait.
            for _ in 0..pause.as_secs() {
                if self.runs_pipe(&object) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        }
    }

    fn runs_pipe(&self, pipe: &Object) -> bool {
        self.metadata.is_leader()
            && self.metadata.latest().get(pipe.id).is_some_and(|now| now.revision == pipe.revision)
    }

    /// It goes in the catalog, for every coordinator to show. If that fails, the next poll does it.
    async fn note_pipe_error(&self, pipe: ObjectId, error: Option<String>) {
        let catalog = self.metadata.latest();
        if catalog.get(pipe).and_then(|object| object.as_pipe()).is_some_and(|known| known.last_error != error) {
            let _ = self.metadata.commit(vec![Change::PipeError { pipe, error }]).await;
        }
    }
}

/// One pipe's run.
struct Feed {
    session: Session,
    copy: Box<CopyInto>,
    waiting: HashMap<StagedFile, Waiting>,
    /// The most files for the next load.
    batch: usize,
}

/// A file that has yet to load. One that changes counts as another.
struct Waiting {
    /// Absent if trying again would not help.
    due: Option<Instant>,
    retry: Duration,
    failure: Option<(Instant, String)>,
}

fn class(error: &Error) -> &'static str {
    &error.state.code()[..2]
}

/// Whether any other file would have met it too.
fn is_general(error: &Error) -> bool {
    use SqlState::*;
    matches!(class(error), "08" | "40" | "55" | "57")
        || matches!(error.state, InsufficientPrivilege | InsufficientResources | UndefinedObject | UndefinedTable)
}

impl Feed {
    fn open(coordinator: &Arc<Coordinator>, database: ObjectId, object: &Object, pipe: &Pipe) -> Result<Self> {
        let Some(Statement::CopyInto(copy)) = parse(&pipe.statement)?.pop().map(|it| it.parsed) else {
            return Err(Error::internal("a pipe is not a COPY INTO"));
        };
        let mut settings = Settings::default();
        pipe.settings.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        let session = Session::admitted(
            Arc::clone(coordinator),
            Credential::of(object.owner),
            database,
            settings,
            Peer::INTERNAL,
        );
        Ok(Self { session, copy, waiting: HashMap::new(), batch: usize::MAX })
    }

    /// Returns whether there was anything to load.
    async fn poll(&mut self, coordinator: &Coordinator, pipe: &Object) -> Result<bool> {
        let started = Instant::now();
        let new = self.session.new_files(&self.copy).await?;
        let due = self.due_among(new, started);
        // Asked after listing, so that no file that came after a PAUSE is loaded.
        if due.is_empty() || !coordinator.runs_pipe(pipe) {
            self.batch = usize::MAX;
            return Ok(false);
        }
        let (count, first) = (due.len(), due[0].clone());
        let files: HashSet<StagedFile> = due.into_iter().collect();
        match self.session.load_files(pipe.as_pipe().map_or("", |it| &it.statement), &self.copy, files).await {
            Ok(()) => self.batch = self.batch.saturating_mul(2),
            Err(error) if is_general(&error) => return Err(error),
            Err(_) if count > 1 => self.batch = count / 2,
            Err(error) => self.set_aside(&first, &error),
        }
        Ok(true)
    }

    /// Also forgets the files that are no longer `new`.
    fn due_among(&mut self, mut new: Vec<StagedFile>, listed: Instant) -> Vec<StagedFile> {
        let (mut known, settled) = (std::mem::take(&mut self.waiting), Instant::now() + POLL_INTERVAL);
        new.retain(|file| {
            let waiting =
                known.remove(file).unwrap_or(Waiting { due: Some(settled), retry: FIRST_RETRY, failure: None });
            let is_due = waiting.due.is_some_and(|due| due <= listed);
            self.waiting.insert(file.clone(), waiting);
            is_due
        });
        new.truncate(self.batch);
        new
    }

    fn set_aside(&mut self, file: &StagedFile, error: &Error) {
        let Some(waiting) = self.waiting.get_mut(file) else { return };
        let (now, may_pass) = (Instant::now(), matches!(class(error), "53" | "58" | "XX"));
        let place = error.context.clone().unwrap_or_else(|| format!("loading \"{}\"", file.url()));
        *waiting = Waiting {
            due: now.checked_add(waiting.retry).filter(|_| may_pass),
            retry: waiting.retry.saturating_mul(2),
            failure: Some((now, format!("{place}: {error}"))),
        };
    }

    fn latest_failure(&self) -> Option<String> {
        self.waiting.values().filter_map(|waiting| waiting.failure.as_ref()).max().map(|(_, text)| text.clone())
    }
}
