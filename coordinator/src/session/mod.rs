//! One client's session: the statement layer that every protocol shares.

mod cluster;
mod commands;
mod commit;
mod cursors;
mod guard;
mod identity;
mod piping;
mod results;
mod script;
mod settings;
mod steps;
mod transaction;
mod violations;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use futures::FutureExt;
use futures::future::BoxFuture;
use staddle_catalog::{Catalog, Change, Error, Kind, ObjectId, ROOT, Result, SqlType, bail, error};
use staddle_engine::unload::Unload;
use staddle_planner::parse::{SessionCommand, Statement, TransactionCommand};
use staddle_planner::{Environment, Input, OutputColumn, Parameter, Program, Step, Write, bind};

pub use self::guard::guard;
use self::identity::admit;
use self::results::{LOAD_COLUMNS, PLAN_COLUMN, describe};
pub use self::results::{Outcome, Rows};
pub use self::settings::Settings;
pub use self::transaction::Status;
use self::transaction::Transaction;
use crate::Coordinator;
use crate::execution::Executor;
use crate::upkeep::temporary_prefix;

pub struct Session {
    coordinator: Arc<Coordinator>,
    /// The role that logged in.
    login: ObjectId,
    pub number: i32,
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
    /// If it came over the wire.
    pub text: Arc<str>,
    /// Absent if the text was empty.
    pub statement: Option<Arc<Statement>>,
    pub parameter_types: Vec<SqlType>,
    /// Absent if it gives no rows.
    pub columns: Option<Vec<OutputColumn>>,
}

impl Session {
    /// The caller has checked who the user is.
    pub fn open(coordinator: Arc<Coordinator>, user: &str, database: &str, settings: Settings) -> Result<Self> {
        let (login, database) = admit(&coordinator.metadata.latest(), user, database)?;
        Ok(Self::admitted(coordinator, login, database, settings))
    }

    pub(crate) fn admitted(
        coordinator: Arc<Coordinator>,
        login: ObjectId,
        database: ObjectId,
        settings: Settings,
    ) -> Self {
        let (first_settings, prepared, notices) = (settings.clone(), HashMap::new(), Vec::new());
        let number = coordinator.sessions_opened.fetch_add(1, Ordering::Relaxed) + 1;
        Self {
            cursors: HashMap::new(),
            last_draws: HashMap::new(),
            temporary_schema: format!("{}{number}", temporary_prefix(coordinator.metadata.status().id)),
            coordinator,
            login,
            number: number as i32,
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
    pub async fn prepare(&mut self, statement: Arc<Statement>, declared: Vec<Option<SqlType>>) -> Result<Prepared> {
        self.check_not_failed(&statement)?;
        let mut parameter_types: Vec<SqlType> =
            declared.iter().map(|declared| declared.unwrap_or(SqlType::Text)).collect();
        let unbound: Vec<Parameter> = declared.into_iter().map(Parameter::Unbound).collect();
        let columns = match statement.as_ref() {
            Statement::Session(SessionCommand::Show(name)) if let Some(rows) = self.listing(name).await? => {
                Some(rows.columns)
            }
            Statement::Session(SessionCommand::Show(name)) => {
                Some(describe(&[(&self.setting(name)?.0, SqlType::Text)]))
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

    /// Dropping the future cancels the statement, but must not be done to one that commits.
    pub async fn execute(&mut self, statement: &Statement, parameters: &[Parameter]) -> Result<Outcome> {
        self.check_not_failed(statement)?;
        match statement {
            Statement::Transaction(command) => return self.control(command).await.map(|tag| Outcome::Done(tag.into())),
            Statement::Session(command) => return Box::pin(self.session_command(command, parameters)).await,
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
        statement: &Statement,
        rows: &[Vec<Parameter>],
        inserted: &mut usize,
    ) -> Result<()> {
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
            let program = self.bind(statement, input).await?;
            if self.lock(&program.locks).await? {
                return Ok(program);
            }
        }
    }

    async fn bind(&mut self, statement: &Statement, input: Input<'_>) -> Result<Program> {
        self.coordinator.metadata.catch_up().await?;
        let catalog = self.snapshot()?;
        let services = self.services();
        bind(statement, &Environment { input, ..self.environment(&catalog, &services)? }).await
    }

    fn services(&self) -> Services<'_> {
        let new_id = || {
            let coordinator = Arc::clone(&self.coordinator);
            async move { coordinator.metadata.new_id().await }.boxed()
        };
        Services {
            setting: Box::new(|name| self.setting(name).map(|(_, value)| value)),
            settings: Box::new(|| self.settings.all()),
            cursors: Box::new(|| self.cursors.iter().map(|(name, cursor)| (name.clone(), cursor.with_hold)).collect()),
            new_id: Box::new(new_id),
        }
    }

    fn environment<'a>(&'a self, catalog: &'a Catalog, services: &'a Services<'a>) -> Result<Environment<'a>> {
        Ok(Environment {
            catalog,
            manifests: &self.coordinator.manifests,
            storage_url: self.coordinator.bucket.url(),
            database: self.database,
            identity: self.identity(catalog)?,
            verifier: crate::password::verifier,
            session_number: self.number,
            search_path: &self.settings.search_path,
            temporary_schema: &self.temporary_schema,
            zone: self.settings.zone,
            transaction_micros: self.transaction.as_ref().map_or(0, |transaction| transaction.started_micros),
            statement_micros: chrono::Utc::now().timestamp_micros(),
            setting: &*services.setting,
            settings: &*services.settings,
            input: Input::default(),
            new_id: &*services.new_id,
            cursors: &*services.cursors,
        })
    }

    fn executor(&self, analyze: bool) -> Executor<'_> {
        Executor {
            coordinator: &self.coordinator,
            warehouse: self.warehouse(),
            max_bytes_scanned: self.settings.max_bytes_scanned,
            options: staddle_planner::Options { analyze, native: self.settings.native_operators },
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
        let cleanup = self.temporary_cleanup(&self.coordinator.metadata.latest());
        if let (Some(cleanup), Ok(runtime)) = (cleanup, tokio::runtime::Handle::try_current()) {
            let coordinator = Arc::clone(&self.coordinator);
            // If this fails, the next start does it.
            runtime.spawn(async move { coordinator.metadata.commit(vec![cleanup]).await });
        }
    }
}

type SettingReader<'a> = dyn Fn(&str) -> Result<String> + Send + Sync + 'a;

/// What the binder calls back for.
struct Services<'a> {
    setting: Box<SettingReader<'a>>,
    settings: Box<dyn Fn() -> Vec<(String, String)> + Send + Sync + 'a>,
    cursors: Box<dyn Fn() -> Vec<(String, bool)> + Send + Sync + 'a>,
    new_id: Box<dyn Fn() -> BoxFuture<'static, Result<ObjectId>> + Send + Sync + 'a>,
}

fn last_write(program: &Program) -> Option<&Write> {
    program.steps.iter().rev().find_map(|step| if let Step::Write(write) = step { Some(write.as_ref()) } else { None })
}
