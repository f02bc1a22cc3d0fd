//! One client's session: the statement layer that every protocol shares.

mod background;
mod cluster;
mod commands;
mod commit;
mod cursors;
mod guard;
mod host;
mod identity;
mod piping;
mod recording;
mod recursion;
mod results;
mod script;
mod settings;
mod shared;
mod steps;
mod transaction;
mod violations;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use staddle_catalog::{Catalog, Change, Error, Kind, ObjectId, ROOT, Result, SqlType, bail, error};
use staddle_engine::unload::Unload;
use staddle_planner::parse::{IfExists, SessionCommand, Statement, TransactionCommand};
use staddle_planner::{Environment, Input, Lock, OutputColumn, Parameter, Program, Step, Tag, Write, bind, parse};

use self::background::SNAPSHOTS;
use self::identity::admit;
use self::results::{LOAD_COLUMNS, PLAN_COLUMN, describe};
use self::transaction::Transaction;
use crate::activity::{Backend, Peer};
use crate::execution::Executor;
use crate::login::Credential;
use crate::upkeep::temporary_prefix;
use crate::{Coordinator, FIRST_NAME};

pub use self::guard::guard;
pub use self::recording::Recording;
pub use self::results::{Outcome, Rows};
pub use self::settings::Settings;
pub use self::shared::{Effect, Shared, caller_gone};
pub use self::transaction::Status;

pub struct Session {
    coordinator: Arc<Coordinator>,
    credential: Credential,
    pub(crate) backend: Arc<Backend>,
    /// Of the latest statement, until its transaction's fate is known.
    recording: Option<Arc<Recording>>,
    /// Of the statement before the latest, and of the latest.
    query_ids: [Option<uuid::Uuid>; 2],
    /// What the latest statement does, for the history of the tables that it changes.
    operation: String,
    is_background: bool,
    database: ObjectId,
    pub settings: Settings,
    /// What `RESET` goes back to.
    first_settings: Settings,
    transaction: Option<Transaction>,
    /// SQL's `PREPARE` and the wire's share one namespace.
    pub prepared: HashMap<String, Arc<Prepared>>,
    /// For the protocol to send on.
    pub notices: Vec<Error>,
    /// The table of the latest `COPY FROM STDIN`.
    copying_into: ObjectId,
    cursors: HashMap<String, cursors::Cursor>,
    /// The value that each sequence last gave this session, and under `None` the last of all.
    last_draws: HashMap<Option<ObjectId>, i64>,
    temporary_schema: String,
}

pub struct Prepared {
    pub text: Arc<str>,
    /// Absent if the text was empty.
    pub statement: Option<Arc<Statement>>,
    pub parameter_types: Vec<SqlType>,
    /// Absent if it gives no rows.
    pub columns: Option<Vec<OutputColumn>>,
}

impl Session {
    pub(crate) fn open(
        coordinator: Arc<Coordinator>,
        credential: Credential,
        database: &str,
        settings: Settings,
        peer: Peer,
    ) -> Result<Self> {
        let database = admit(&coordinator.metadata.latest(), &credential, database)?;
        Ok(Self::admitted(coordinator, credential, database, settings, peer))
    }

    /// For a caller in this process.
    pub fn of_first_user(coordinator: Arc<Coordinator>) -> Result<Self> {
        let user = coordinator.metadata.latest().find(ROOT, Kind::Role, FIRST_NAME).map(|user| user.id);
        Self::open(coordinator, Credential::of(user.unwrap_or(ROOT)), FIRST_NAME, Settings::default(), Peer::INTERNAL)
    }

    pub(crate) fn admitted(
        coordinator: Arc<Coordinator>,
        credential: Credential,
        database: ObjectId,
        settings: Settings,
        peer: Peer,
    ) -> Self {
        let (first_settings, prepared, notices) = (settings.clone(), HashMap::new(), Vec::new());
        let number = coordinator.sessions_opened.fetch_add(1, Ordering::Relaxed) + 1;
        Self {
            cursors: HashMap::new(),
            last_draws: HashMap::new(),
            temporary_schema: format!("{}{number}", temporary_prefix(coordinator.metadata.status().id)),
            backend: coordinator.backends.register(number as i32, credential.role, database, peer),
            coordinator,
            credential,
            recording: None,
            query_ids: [None; 2],
            operation: String::new(),
            is_background: false,
            database,
            settings,
            first_settings,
            transaction: None,
            prepared,
            notices,
            copying_into: ROOT,
        }
    }

    fn check_not_failed(&self, statement: &Statement) -> Result<()> {
        use TransactionCommand::*;
        if self.status() == Status::Failed
            && !matches!(statement, Statement::Transaction(Commit | Rollback | RollbackTo(_)))
        {
            bail!(
                InFailedSqlTransaction,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// Works out the types of a statement's parameters and results, without running it.
    pub async fn prepare(
        &mut self,
        text: Arc<str>,
        statement: Arc<Statement>,
        declared: Vec<Option<SqlType>>,
    ) -> Result<Prepared> {
        let prepared = self
            .describe(Arc::clone(&statement), declared)
            .await
            .map_err(|error| self.refuse(&text, Some(&statement), error))?;
        Ok(Prepared { text, ..prepared })
    }

    pub(crate) async fn describe(
        &mut self,
        statement: Arc<Statement>,
        declared: Vec<Option<SqlType>>,
    ) -> Result<Prepared> {
        self.check_not_failed(&statement)?;
        let mut parameter_types: Vec<SqlType> =
            declared.iter().map(|declared| declared.unwrap_or(SqlType::Text)).collect();
        let unbound: Vec<Parameter> = declared.into_iter().map(Parameter::Unbound).collect();
        let columns = match statement.as_ref() {
            Statement::Session(SessionCommand::Show(name)) => {
                Some(describe(&[(&self.named_setting(name)?.0, SqlType::Text)]))
            }
            Statement::Session(SessionCommand::Execute { name, .. }) => self.prepared_statement(name)?.columns.clone(),
            Statement::Session(SessionCommand::Fetch { name, skips: false, .. }) => {
                Some(self.cursor_columns(name)?.to_vec())
            }
            Statement::Session(SessionCommand::Declare { query, .. }) => {
                parameter_types = self.bind(query, Input::of(&unbound)).await?.parameter_types;
                None
            }
            Statement::CopyInto(_) => Some(describe(&LOAD_COLUMNS)),
            Statement::Session(_) | Statement::Transaction(_) | Statement::Definition(_) => None,
            other => {
                let program = self.bind(other, Input::of(&unbound)).await?;
                parameter_types = program.parameter_types;
                match other {
                    Statement::Explain { .. } => Some(describe(&PLAN_COLUMN)),
                    Statement::Unload(_) => Some(describe(&Unload::COLUMNS)),
                    Statement::CopyTo { .. } => None,
                    _ => program.result.map(|query| query.columns),
                }
            }
        };
        Ok(Prepared { text: Arc::default(), statement: Some(statement), parameter_types, columns })
    }

    pub fn prepared_statement(&self, name: &str) -> Result<Arc<Prepared>> {
        self.prepared
            .get(name)
            .cloned()
            .ok_or_else(|| error!(InvalidSqlStatementName, "prepared statement \"{name}\" does not exist"))
    }

    /// The empty name is the wire's unnamed statement, which is simply replaced.
    pub fn keep_prepared(&mut self, name: String, prepared: Prepared) -> Result<()> {
        if !name.is_empty() && self.prepared.contains_key(&name) {
            bail!(DuplicatePreparedStatement, "prepared statement \"{name}\" already exists");
        }
        self.prepared.insert(name, Arc::new(prepared));
        Ok(())
    }

    /// As part of a statement that is being recorded, or for the server's own purposes.
    pub(crate) async fn execute(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Outcome> {
        self.check_not_failed(statement)?;
        match statement {
            Statement::Transaction(command) => return self.control(command).await.map(|tag| Outcome::Done(tag.into())),
            Statement::Session(command) => return Box::pin(self.session_command(command, parameters)).await,
            Statement::Definition(parse::Definition::Optimize(_)) => self.coordinator.choose_cluster_keys().await?,
            Statement::Explain { analyze: false, json, .. } => {
                let program = self.bind(statement, Input::of(parameters)).await?;
                return self.explain(program, false, *json).await;
            }
            _ => {}
        }
        let (coordinator, outcome) = (Arc::clone(&self.coordinator), self.bind_and_run(statement, parameters));
        if matches!(statement, Statement::Query(_)) {
            coordinator.admission.paced(Box::pin(outcome)).await
        } else {
            outcome.await
        }
    }

    async fn bind_and_run(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Outcome> {
        let mut program = self.bind_and_lock(statement, Input::of(parameters)).await?;
        if program.reads_journals {
            self.coordinator.store_all_records().await;
            program = self.bind_and_lock(statement, Input::of(parameters)).await?;
        }
        if program.parameter_types.len() > parameters.len() {
            bail!(UndefinedParameter, "there is no parameter ${}", program.parameter_types.len());
        }
        self.notices.append(&mut program.notices);
        match (statement, last_write(&program)) {
            (Statement::Explain { json, .. }, _) => self.explain(program, true, *json).await,
            (Statement::CopyFrom { options, .. }, Some(write)) => {
                self.copying_into = write.table.id;
                self.check_writable().map(|()| Outcome::CopyIn(write.targets.clone(), options.clone()))
            }
            (Statement::CopyInto(_), Some(write)) => self.load(&program, &write.staged.skipped).await,
            (Statement::Unload(_), _) => self.unload(&program).await,
            _ => Ok(match (statement, self.run(program).await?) {
                (Statement::CopyTo { options, .. }, Outcome::Rows(rows)) => Outcome::CopyOut(rows, options.clone()),
                (_, outcome) => outcome,
            }),
        }
    }

    /// Runs a statement that [inserts one row](Statement::inserts_one_row) for each list of parameters, all at once.
    /// If a row is refused, `inserted` ends up as the number before it.
    pub async fn insert_each(
        &mut self,
        text: &str,
        statement: &Statement,
        rows: &[Vec<Parameter>],
        inserted: &mut usize,
    ) -> Result<()> {
        let recording = self.begin_recording(text, Some(statement));
        self.check_not_failed(statement)?;
        let mut count = rows.len();
        while let Some((parameters, more_parameters)) = rows[*inserted..rows.len().min(*inserted + count)].split_first()
        {
            let (changes, input) =
                (self.transaction().changes.len(), Input { more_parameters, ..Input::of(parameters) });
            match async {
                let program = self.bind_and_lock(statement, input).await?;
                self.run(program).await
            }
            .await
            {
                Ok(_) => *inserted += 1 + more_parameters.len(),
                Err(error) if count > 1 && matches!(&error.state.code()[..2], "22" | "23") => {
                    self.transaction().changes.truncate(changes);
                    self.transaction().refresh_view()?;
                    count = count.div_ceil(2);
                }
                Err(error) => return Err(error),
            }
        }
        recording.end(Ok(()));
        Ok(())
    }

    /// Adds some of the rows of a `COPY FROM STDIN` to the transaction.
    pub async fn copy_in(&mut self, statement: &Statement, rows: &[RecordBatch]) -> Result<()> {
        let program = self.bind_and_lock(statement, Input { copied_rows: rows, ..Input::default() }).await?;
        if let Some(write) = last_write(&program).filter(|write| write.table.id != self.copying_into) {
            bail!(SerializationFailure, "table \"{}\" was replaced during COPY", write.table.name);
        }
        self.run(program).await.map(drop)
    }

    /// A statement's snapshot must not be older than its locks, and only binding says which those are.
    async fn bind_and_lock(&mut self, statement: &Statement, input: Input<'_>) -> Result<Program> {
        loop {
            let mut program = self.bind(statement, input).await?;
            if self.lock(&program.locks).await? {
                self.recording.iter().for_each(|recording| recording.note_program(&mut program));
                self.operation = operation(statement, &program);
                return Ok(program);
            }
        }
    }

    async fn bind(&mut self, statement: &Statement, input: Input<'_>) -> Result<Program> {
        let transaction = self.transaction();
        if transaction.repeatable_read && !transaction.read_only && transaction.view().is_none() {
            transaction.locks.acquire(SNAPSHOTS, Lock::Append).await?;
        }
        self.coordinator.metadata.catch_up().await?;
        let catalog = self.snapshot()?;
        let program = bind(statement, &Environment { input, ..self.environment(&catalog)? }).await?;
        self.check_access_holds(&program).map(|()| program)
    }

    fn executor(&self, analyze: bool) -> Executor<'_> {
        Executor {
            coordinator: &self.coordinator,
            warehouse: self.warehouse(),
            max_bytes_scanned: self.settings.max_bytes_scanned,
            options: staddle_planner::Options {
                analyze: analyze || self.settings.is_on("query_profile"),
                native: self.settings.is_on("native_operators"),
            },
            recording: self.recording.as_ref(),
            is_background: self.is_background,
        }
    }

    /// The change that drops the session's temporary objects, if it has any.
    fn temporary_cleanup(&self, catalog: &Catalog) -> Option<Change> {
        let schema = catalog.find(self.database, Kind::Schema, &self.temporary_schema)?;
        Some(Change::Drop { ids: vec![schema.id], cascade: true })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.coordinator.backends.forget(self.backend.number);
        let cleanup = self.temporary_cleanup(&self.coordinator.metadata.latest());
        if let (Some(cleanup), Ok(runtime)) = (cleanup, tokio::runtime::Handle::try_current()) {
            let coordinator = Arc::clone(&self.coordinator);
            // If this fails, the next start does it.
            runtime.spawn(async move { coordinator.metadata.commit(vec![cleanup]).await });
        }
    }
}

fn operation(statement: &Statement, program: &Program) -> String {
    match (statement, &program.tag) {
        (Statement::CreateTable(create), _) if create.if_exists == IfExists::Replace => "CREATE OR REPLACE".into(),
        (Statement::CreateTable(_), _) => "CREATE TABLE".into(),
        (Statement::CopyInto(_) | Statement::CopyFrom { .. }, _) => "COPY".into(),
        (_, Some(Tag::Plain(text))) => text.clone(),
        _ => last_write(program).map_or("", |write| write.verb.trim_end_matches(" 0")).into(),
    }
}

fn last_write(program: &Program) -> Option<&Write> {
    program.steps.iter().rev().find_map(|step| if let Step::Write(write) = step { Some(write.as_ref()) } else { None })
}
