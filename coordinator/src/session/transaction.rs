//! Transactions. Until it commits, one is only a list of changes in its session, and files that
//! nothing refers to; so rolling back is forgetting.

use std::sync::Arc;

use staddle_catalog::{Catalog, Change, Error, Result, SqlState, bail, error};
use staddle_planner::parse::{TransactionCommand, TransactionModes};

use super::Session;
use super::settings::Settings;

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
    changes: Vec<Change>,
    /// The committed catalog that was last read, and the same with `changes` applied.
    view: Option<(Arc<Catalog>, Arc<Catalog>)>,
    /// Its start, then its savepoints.
    marks: Vec<Mark>,
    /// Once `SET LOCAL` is used: the settings to keep after a commit.
    pub lasting_settings: Option<Settings>,
}

#[derive(Clone)]
struct Mark {
    name: Option<String>,
    changes: usize,
    settings: Settings,
    lasting_settings: Option<Settings>,
}

impl Session {
    /// The open transaction, which is begun if there is none.
    pub(super) fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction {
            status: Status::Idle,
            started_micros: chrono::Utc::now().timestamp_micros(),
            read_only: false,
            repeatable_read: false,
            changes: Vec::new(),
            view: None,
            marks: vec![Mark { name: None, changes: 0, settings: self.settings.clone(), lasting_settings: None }],
            lasting_settings: None,
        })
    }

    pub fn status(&self) -> Status {
        self.transaction.as_ref().map_or(Status::Idle, |transaction| transaction.status)
    }

    /// The catalog as the next statement sees it.
    pub(super) fn snapshot(&mut self) -> Result<Arc<Catalog>> {
        let latest = self.coordinator.metadata.latest();
        let transaction = self.transaction();
        match &transaction.view {
            Some((base, view)) if transaction.repeatable_read || Arc::ptr_eq(base, &latest) => Ok(Arc::clone(view)),
            _ => transaction.view_over(latest),
        }
    }

    pub(super) fn check_writable(&mut self) -> Result<()> {
        if self.transaction().read_only {
            bail!(ReadOnlySqlTransaction, "cannot change anything in a read-only transaction");
        }
        Ok(())
    }

    /// Adds a statement's changes to the transaction, all or none.
    pub(super) fn record(&mut self, changes: Vec<Change>) -> Result<()> {
        let after = Arc::new(self.snapshot()?.with(&changes)?);
        let transaction = self.transaction();
        transaction.view.iter_mut().for_each(|(_, view)| *view = Arc::clone(&after));
        transaction.changes.extend(changes);
        Ok(())
    }

    /// Commits what was done outside `BEGIN`. A protocol calls this before it acknowledges.
    pub async fn commit_implicit(&mut self) -> Result<()> {
        if self.status() == Status::Idle { self.commit().await } else { Ok(()) }
    }

    /// A protocol calls this after any error.
    pub fn fail(&mut self) {
        match &mut self.transaction {
            Some(transaction) if transaction.status != Status::Idle => transaction.status = Status::Failed,
            _ => self.rollback(),
        }
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        let (changes, lasting_settings) =
            (std::mem::take(&mut transaction.changes), transaction.lasting_settings.take());
        let appended = changes
            .iter()
            .filter_map(|change| if let Change::Append(append) = change { Some(append.table) } else { None });
        let appended: std::collections::BTreeSet<_> = appended.collect();
        if !changes.is_empty() {
            self.coordinator.metadata.commit(changes).await.inspect_err(|_| self.rollback())?;
        }
        self.transaction = None;
        lasting_settings.into_iter().for_each(|settings| self.settings = settings);
        appended.into_iter().for_each(|table| self.coordinator.after_append(table));
        Ok(())
    }

    fn rollback(&mut self) {
        if let Some(mut transaction) = self.transaction.take() {
            self.settings = transaction.marks.swap_remove(0).settings;
        }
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
                    settings,
                    lasting_settings,
                });
                "SAVEPOINT"
            }
            Release(name) => {
                let position = self.transaction().savepoint(name)?;
                self.transaction().marks.truncate(position);
                "RELEASE"
            }
            RollbackTo(name) => {
                self.settings = self.transaction().return_to(name)?;
                "ROLLBACK"
            }
        })
    }

    fn warn(&mut self, state: SqlState, message: &str) {
        self.notices.push(Error::new(state, message));
    }
}

impl Transaction {
    fn view_over(&mut self, base: Arc<Catalog>) -> Result<Arc<Catalog>> {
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
        (self.status, self.lasting_settings) = (Status::InBlock, mark.lasting_settings);
        self.view.take().map(|(base, _)| self.view_over(base)).transpose()?;
        Ok(mark.settings)
    }
}
