//! Transactions. Until it commits, one is only a list of changes in its session, and files that
//! nothing refers to; so rolling back is forgetting.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use staddle_catalog::{
    Append, Catalog, Change, Error, Expectation, ObjectId, Result, SqlState, TableData, bail, error,
};
use staddle_planner::Lock;
use staddle_planner::parse::{TransactionCommand, TransactionModes};
use staddle_storage::manifest::Held;

use super::Session;
use super::settings::Settings;
use crate::locks::{Holder, Purpose};
use crate::metadata::now_micros;
use crate::pins::Pin;

/// A version of a table names the first of the statements that made it, and the last.
const MAX_NAMED_STATEMENTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    /// Outside `BEGIN`. Statements sent together still commit together.
    Idle,
    InBlock,
    Failed,
}

pub(super) struct Transaction {
    pub status: Status,
    pub started_micros: i64,
    pub read_only: bool,
    pub repeatable_read: bool,
    pub changes: Vec<Change>,
    /// What must still be so of the tables it changes.
    pub expectations: Vec<Expectation>,
    /// The manifests of its writes.
    pub held: Vec<Held>,
    /// For each table, the committed catalog that its first write's keys were checked against.
    pub keys_checked_at: HashMap<ObjectId, Arc<Catalog>>,
    /// By table, what its statements have done.
    pub work: BTreeMap<ObjectId, (String, Vec<uuid::Uuid>)>,
    /// From its first snapshot on.
    pub pin: Option<Arc<Pin>>,
    pub locks: Holder,
    _open: Arc<()>,
    /// The committed catalog that was last read, and the same with `changes` applied.
    view: Option<(Arc<Catalog>, Arc<Catalog>)>,
    /// Its start, then its savepoints.
    marks: Vec<Mark>,
    /// Once `SET LOCAL` is used: the settings to keep after a commit.
    pub lasting_settings: Option<Settings>,
    pub cursors_declared: u64,
}

#[derive(Clone)]
struct Mark {
    name: Option<String>,
    changes: usize,
    expectations: usize,
    locks: usize,
    cursors_declared: u64,
    read_only: bool,
    work: BTreeMap<ObjectId, (String, Vec<uuid::Uuid>)>,
    settings: Settings,
    lasting_settings: Option<Settings>,
}

impl Session {
    /// The open transaction, which is begun if there is none.
    pub(super) fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction {
            status: Status::Idle,
            started_micros: now_micros(),
            read_only: self.settings.starts_read_only,
            repeatable_read: self.settings.starts_repeatable_read,
            changes: Vec::new(),
            expectations: Vec::new(),
            held: Vec::new(),
            keys_checked_at: HashMap::new(),
            work: BTreeMap::new(),
            pin: None,
            locks: Holder::new(&self.coordinator, Purpose::Tables),
            _open: Arc::clone(&self.coordinator.open_transactions),
            view: None,
            marks: vec![Mark {
                name: None,
                changes: 0,
                expectations: 0,
                locks: 0,
                cursors_declared: 0,
                read_only: self.settings.starts_read_only,
                work: BTreeMap::new(),
                settings: self.settings.clone(),
                lasting_settings: None,
            }],
            lasting_settings: None,
            cursors_declared: 0,
        })
    }

    pub fn status(&self) -> Status {
        self.transaction.as_ref().map_or(Status::Idle, |transaction| transaction.status)
    }

    /// The catalog as the next statement sees it.
    pub(super) fn snapshot(&mut self) -> Result<Arc<Catalog>> {
        if self.transaction().pin.is_none() {
            self.transaction().pin = Some(Arc::new(self.coordinator.metadata.pin()));
        }
        let latest = self.coordinator.metadata.latest();
        let transaction = self.transaction();
        match &transaction.view {
            Some((base, view)) if transaction.repeatable_read || Arc::ptr_eq(base, &latest) => Ok(Arc::clone(view)),
            _ => transaction.view_over(latest),
        }
    }

    /// The catalog as the running statement saw it, with what that has changed so far.
    pub(super) fn current_view(&mut self) -> Result<Arc<Catalog>> {
        match &self.transaction().view {
            Some((_, view)) => Ok(Arc::clone(view)),
            None => self.snapshot(),
        }
    }

    /// Waits for the locks. Returns false if the snapshot that asked for them is no longer the latest.
    pub(super) async fn lock(&mut self, wanted: &[(ObjectId, Lock)]) -> Result<bool> {
        let mut strongest = BTreeMap::new();
        for &(table, lock) in wanted {
            self.check_writable()?;
            strongest.entry(table).and_modify(|known: &mut Lock| *known = lock.max(*known)).or_insert(lock);
        }
        let (timeout, mut is_new) = (self.settings.lock_timeout.unwrap_or(std::time::Duration::MAX), false);
        for (&table, &lock) in &strongest {
            let granted = tokio::time::timeout(timeout, self.transaction().locks.acquire(table, lock)).await;
            is_new |= granted.map_err(|_| error!(LockNotAvailable, "canceling statement due to lock timeout"))??;
        }
        if is_new {
            self.coordinator.metadata.catch_up().await?;
        }
        let (latest, transaction) = (self.coordinator.metadata.latest(), self.transaction());
        if is_new && !transaction.repeatable_read && transaction.base().is_none_or(|base| !Arc::ptr_eq(base, &latest)) {
            return Ok(false);
        }
        // Rows that have only moved are still those of a snapshot that is kept.
        let moved = |table: &ObjectId| transaction.base()?.with_files_of(&latest, *table);
        if let Some(base) = strongest.keys().filter(|_| transaction.repeatable_read).find_map(moved) {
            return transaction.view_over(Arc::new(base)).map(|_| false);
        }
        for (table, lock) in strongest {
            transaction.expect(table, |data, expectation| {
                expectation.edits = (lock >= Lock::Edit).then_some(data.edits);
                expectation.writes = (lock == Lock::Exclusive).then_some(data.writes);
            });
        }
        // A snapshot that is kept for the whole transaction may already be too old to write from.
        if is_new && transaction.repeatable_read {
            latest.with(&transaction.expectations.iter().cloned().map(Change::Expect).collect::<Vec<_>>())?;
        }
        Ok(true)
    }

    pub(super) fn check_writable(&mut self) -> Result<()> {
        if self.transaction().read_only {
            bail!(ReadOnlySqlTransaction, "cannot change anything in a read-only transaction");
        }
        Ok(())
    }

    /// Adds a statement's changes to the transaction, all or none.
    pub(super) fn record(&mut self, changes: Vec<Change>) -> Result<()> {
        let after = Arc::new(self.current_view()?.with(&changes)?);
        let (operation, statement) = (self.operation.clone(), self.recording.as_ref().map(|it| it.id));
        let transaction = self.transaction();
        for (table, _) in changes.iter().filter_map(Change::effect_on_table) {
            let (latest, statements) = transaction.work.entry(table).or_default();
            latest.clone_from(&operation);
            statements.truncate(MAX_NAMED_STATEMENTS - 1);
            statements.extend(statement.filter(|id| statements.last() != Some(id)));
        }
        transaction.view.iter_mut().for_each(|(_, view)| *view = Arc::clone(&after));
        transaction.changes.extend(changes);
        Ok(())
    }

    /// Commits what was done outside `BEGIN`. A protocol calls this before it acknowledges.
    pub async fn commit_implicit(&mut self) -> Result<()> {
        let commits = self.transaction.as_ref().is_some_and(|it| it.status == Status::Idle && !it.changes.is_empty());
        let outcome = if self.status() == Status::Idle { self.commit().await } else { Ok(()) };
        self.recording.take().filter(|_| commits).inspect(|recording| recording.end(outcome.as_ref().copied()));
        outcome
    }

    /// A protocol calls this after any error.
    pub fn fail(&mut self, error: &Error) {
        self.recording.take().inspect(|recording| recording.end(Err(error)));
        match &mut self.transaction {
            Some(transaction) if transaction.status != Status::Idle => {
                transaction.status = Status::Failed;
                // With no savepoint to go back to, it will never commit.
                if transaction.marks.len() == 1 {
                    transaction.locks.keep_first(0);
                }
            }
            _ => self.rollback(),
        }
        self.publish_state();
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        let lasting_settings = transaction.lasting_settings.take();
        if !transaction.changes.is_empty() {
            Box::pin(self.commit_changes()).await.inspect_err(|_| self.rollback())?;
        }
        self.transaction = None;
        lasting_settings.into_iter().for_each(|settings| self.settings = settings);
        self.cursors.retain(|_, cursor| cursor.with_hold);
        self.cursors.values_mut().for_each(|cursor| cursor.is_held = true);
        Ok(())
    }

    fn rollback(&mut self) {
        if let Some(mut transaction) = self.transaction.take() {
            self.settings = transaction.marks.swap_remove(0).settings;
        }
        self.cursors.retain(|_, cursor| cursor.is_held);
    }

    /// Returns the command tag.
    pub(super) async fn control(&mut self, command: &TransactionCommand) -> Result<&'static str> {
        use TransactionCommand::*;
        let status = self.status();
        match command {
            Savepoint(_) | RollbackTo(_) | Release(_) if status == Status::Idle => {
                bail!(NoActiveSqlTransaction, "savepoints can only be used in transaction blocks");
            }
            Begin(_) if status == Status::InBlock => {
                self.warn(SqlState::ActiveSqlTransaction, "there is already a transaction in progress")
            }
            Commit | Rollback | SetModes(_) if status == Status::Idle => {
                self.warn(SqlState::NoActiveSqlTransaction, "there is no transaction in progress")
            }
            _ => {}
        }
        Ok(match command {
            Begin(modes) => {
                self.transaction().status = Status::InBlock;
                self.transaction().set_modes(*modes).map(|()| "BEGIN")?
            }
            SetModes(modes) => self.transaction().set_modes(*modes).map(|()| "SET")?,
            Commit if status != Status::Failed => self.commit().await.map(|()| "COMMIT")?,
            Commit | Rollback => {
                self.rollback();
                "ROLLBACK"
            }
            Savepoint(name) => {
                let (settings, transaction) = (self.settings.clone(), self.transaction());
                let lasting_settings = transaction.lasting_settings.clone();
                transaction.marks.push(Mark {
                    name: Some(name.clone()),
                    changes: transaction.changes.len(),
                    expectations: transaction.expectations.len(),
                    locks: transaction.locks.count(),
                    cursors_declared: transaction.cursors_declared,
                    read_only: transaction.read_only,
                    work: transaction.work.clone(),
                    settings,
                    lasting_settings,
                });
                "SAVEPOINT"
            }
            Release(name) => {
                let transaction = self.transaction();
                let position = transaction.savepoint(name)?;
                transaction.read_only = transaction.marks[position].read_only;
                transaction.marks.truncate(position);
                "RELEASE"
            }
            RollbackTo(name) => {
                self.settings = self.transaction().return_to(name)?;
                let declared = self.transaction().cursors_declared;
                self.cursors.retain(|_, cursor| cursor.is_held || cursor.number <= declared);
                "ROLLBACK"
            }
        })
    }

    fn warn(&mut self, state: SqlState, message: &str) {
        self.notices.push(Error::new(state, message));
    }
}

impl Transaction {
    /// The committed catalog that was last read.
    pub fn base(&self) -> Option<&Arc<Catalog>> {
        self.view.as_ref().map(|(base, _)| base)
    }

    /// The same with its own changes.
    pub fn view(&self) -> Option<&Arc<Catalog>> {
        self.view.as_ref().map(|(_, view)| view)
    }

    /// Notes that the commit rests on a table as it was last read: on its definition, and on what `counts` sets.
    pub fn expect(&mut self, table: ObjectId, counts: impl FnOnce(&TableData, &mut Expectation)) {
        let Some(object) = self.base().and_then(|base| base.get(table)) else { return };
        let mut expectation = Expectation { table, revision: object.revision, writes: None, edits: None, loads: None };
        object.as_table().into_iter().zip([counts]).for_each(|(table, counts)| counts(&table.data, &mut expectation));
        if !self.expectations.contains(&expectation) {
            self.expectations.push(expectation);
        }
    }

    /// Those that a rollback or a commit would go back to.
    pub fn saved_settings(&mut self) -> impl Iterator<Item = &mut Settings> {
        self.marks.iter_mut().map(|mark| &mut mark.settings).chain(&mut self.lasting_settings)
    }

    pub fn changes_before_last_mark(&self) -> usize {
        self.marks.last().map_or(0, |mark| mark.changes)
    }

    /// Its writes to a table, from its change `since` on.
    pub fn appends(&self, table: ObjectId, since: usize) -> impl Iterator<Item = &Append> {
        self.changes[since..].iter().filter_map(Change::as_append).filter(move |append| append.table == table)
    }

    pub fn forget_appends(&mut self, table: ObjectId, since: usize) {
        let is_own = |change: &mut Change| matches!(change, Change::Append(append) if append.table == table);
        self.changes.extract_if(since.., is_own).for_each(drop);
        // A clone may have the same write.
        let paths = self.changes.iter().filter_map(Change::as_append).map(|append| &append.manifest.path);
        let used: HashSet<&String> = paths.collect();
        self.held.retain(|held| used.contains(&held.reference.path));
    }

    /// After `changes` has been edited.
    pub fn refresh_view(&mut self) -> Result<()> {
        self.view.take().map(|(base, _)| self.view_over(base)).transpose().map(drop)
    }

    pub fn view_over(&mut self, base: Arc<Catalog>) -> Result<Arc<Catalog>> {
        let view = if self.changes.is_empty() { Arc::clone(&base) } else { Arc::new(base.with(&self.changes)?) };
        self.view = Some((base, Arc::clone(&view)));
        Ok(view)
    }

    fn set_modes(&mut self, modes: TransactionModes) -> Result<()> {
        if self.view.is_some() && modes.repeatable_read.is_some_and(|wanted| wanted != self.repeatable_read) {
            bail!(ActiveSqlTransaction, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        self.repeatable_read = modes.repeatable_read.unwrap_or(self.repeatable_read);
        self.read_only = modes.read_only.unwrap_or(self.read_only);
        Ok(())
    }

    fn savepoint(&self, name: &str) -> Result<usize> {
        let position = self.marks.iter().rposition(|mark| mark.name.as_deref() == Some(name));
        position.ok_or_else(|| error!(InvalidSavepointSpecification, "savepoint \"{name}\" does not exist"))
    }

    /// Returns the settings as they were then.
    fn return_to(&mut self, name: &str) -> Result<Settings> {
        let position = self.savepoint(name)?;
        self.marks.truncate(position + 1);
        let mark = self.marks[position].clone();
        self.changes.truncate(mark.changes);
        self.expectations.truncate(mark.expectations);
        self.locks.keep_first(mark.locks);
        (self.cursors_declared, self.read_only, self.work) = (mark.cursors_declared, mark.read_only, mark.work);
        (self.status, self.lasting_settings) = (Status::InBlock, mark.lasting_settings);
        self.refresh_view()?;
        Ok(mark.settings)
    }
}
