//! One client's session: the statement layer that every protocol shares.

mod results;
mod script;
mod settings;
mod transaction;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use staddle_catalog::{Append, Catalog, Change, Error, Kind, ObjectId, ROOT, Result, SqlType, bail, error};
use staddle_planner::parse::{Definition, SessionCommand, Statement, TransactionCommand};
use staddle_planner::{Action, Bound, Environment, OutputColumn, Parameter, Write, bind, bind_arguments, bind_type};
use staddle_storage::manifest::Manifest;

use self::results::{LOAD_COLUMNS, PLAN_COLUMN, describe, strings};
pub use self::results::{Outcome, Rows};
pub use self::settings::Settings;
pub use self::transaction::Status;
use self::transaction::Transaction;
use crate::Coordinator;
use crate::execution::{Executor, Running, Work};

pub struct Session {
    coordinator: Arc<Coordinator>,
    user: String,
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
}

pub struct Prepared {
    /// Absent if the text was empty.
    pub statement: Option<Arc<Statement>>,
    pub parameter_types: Vec<SqlType>,
    /// Absent if it gives no rows.
    pub columns: Option<Vec<OutputColumn>>,
}

impl Session {
    /// The caller has checked who the user is.
    pub fn open(coordinator: Arc<Coordinator>, user: &str, database: &str, settings: Settings) -> Result<Self> {
        let database = coordinator
            .metadata
            .latest()
            .find(ROOT, Kind::Database, database)
            .ok_or_else(|| Kind::Database.missing(database))?
            .id;
        let (first_settings, prepared, notices) = (settings.clone(), HashMap::new(), Vec::new());
        Ok(Self {
            coordinator,
            user: user.into(),
            database,
            settings,
            first_settings,
            transaction: None,
            prepared,
            notices,
            copying_into: ROOT,
        })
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
        let columns = match statement.as_ref() {
            Statement::Session(SessionCommand::Show(name)) => {
                Some(describe(&[(&self.setting(name)?.0, SqlType::Text)]))
            }
            Statement::Session(SessionCommand::Execute { name, .. }) => self.prepared_statement(name)?.columns.clone(),
            Statement::CopyInto(_) => Some(describe(&LOAD_COLUMNS)),
            Statement::Session(_) | Statement::Transaction(_) | Statement::Definition(_) => None,
            other => {
                let bound =
                    self.bind(other, &declared.into_iter().map(Parameter::Unbound).collect::<Vec<_>>(), &[]).await?;
                parameter_types = bound.parameter_types;
                match (other, bound.action) {
                    (Statement::Explain { .. }, _) => Some(describe(&PLAN_COLUMN)),
                    (Statement::Query(_) | Statement::List { .. }, Action::Query(query)) => Some(query.columns),
                    _ => None,
                }
            }
        };
        Ok(Prepared { statement: Some(statement), parameter_types, columns })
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
            Statement::Session(command) => return Box::pin(self.session_command(command)).await,
            _ => {}
        }
        let Bound { action, parameter_types, notices } = self.bind(statement, parameters, &[]).await?;
        if parameter_types.len() > parameters.len() {
            bail!(UndefinedParameter, "there is no parameter ${}", parameter_types.len());
        }
        self.notices.extend(notices);
        match (statement, action) {
            (Statement::Explain { analyze, json, .. }, action) => self.explain(&action, *analyze, *json).await,
            (_, Action::Query(query)) => {
                let batches = self.executor(false).start(Work::Query(&query)).await?.batches;
                let rows = Rows { columns: query.columns, batches, tag: None };
                Ok(if let Statement::CopyTo { options, .. } = statement {
                    Outcome::CopyOut(rows, options.clone())
                } else {
                    Outcome::Rows(rows)
                })
            }
            (Statement::CopyFrom { options, .. }, Action::Write(write)) => {
                self.copying_into = write.table.id;
                self.check_writable().map(|()| Outcome::CopyIn(write.targets, options.clone()))
            }
            (Statement::CopyInto(_), Action::Write(write)) => {
                self.write(&write, false).await.and_then(|_| Outcome::loaded(&write.staged))
            }
            (_, Action::Write(write)) => {
                let (rows, _) = self.write(&write, false).await?;
                Ok(Outcome::Done(if write.is_new { format!("SELECT {rows}") } else { format!("INSERT 0 {rows}") }))
            }
            (_, Action::Define { changes, tag }) => {
                if !changes.is_empty() {
                    self.check_writable()?;
                }
                self.record(changes).map(|()| Outcome::Done(tag))
            }
        }
    }

    /// Adds some of the rows of a `COPY FROM STDIN` to the transaction.
    pub async fn copy_in(&mut self, statement: &Statement, rows: &[RecordBatch]) -> Result<()> {
        match self.bind(statement, &[], rows).await?.action {
            Action::Write(write) if write.table.id != self.copying_into => {
                bail!(SerializationFailure, "table \"{}\" was replaced during COPY", write.table.name)
            }
            Action::Write(write) => self.write(&write, false).await.map(drop),
            _ => Err(Error::internal("not a COPY")),
        }
    }

    async fn bind(
        &mut self,
        statement: &Statement,
        parameters: &[Parameter],
        copied_rows: &[RecordBatch],
    ) -> Result<Bound> {
        let inner = if let Statement::Explain { statement, .. } = statement { statement } else { statement };
        let creates = matches!(inner, Statement::CreateTable(_) | Statement::Definition(Definition::Create { .. }));
        let new_id = if creates { self.coordinator.metadata.new_id().await? } else { ROOT };
        let catalog = self.snapshot()?;
        let setting = |name: &str| self.setting(name).map(|(_, value)| value);
        bind(statement, &Environment { parameters, new_id, copied_rows, ..self.environment(&catalog, &setting) }).await
    }

    fn environment<'a>(
        &'a self,
        catalog: &'a Catalog,
        setting: &'a (dyn Fn(&str) -> Result<String> + Sync),
    ) -> Environment<'a> {
        Environment {
            catalog,
            manifests: &self.coordinator.manifests,
            storage_url: self.coordinator.bucket.url(),
            database: self.database,
            user: &self.user,
            search_path: &self.settings.search_path,
            zone: self.settings.zone,
            transaction_micros: self.transaction.as_ref().map_or(0, |transaction| transaction.started_micros),
            setting,
            parameters: &[],
            new_id: ROOT,
            copied_rows: &[],
        }
    }

    fn executor(&self, analyze: bool) -> Executor<'_> {
        Executor { coordinator: &self.coordinator, warehouse: self.settings.warehouse(), analyze }
    }

    /// When it returns, the files and their manifest are durable, and the transaction refers to them.
    async fn write(&mut self, write: &Write, analyze: bool) -> Result<(u64, Running)> {
        self.check_writable()?;
        let mut running = self.executor(analyze).start(Work::Write(write)).await?;
        let manifest = Manifest {
            loaded: write.staged.iter().map(|(file, _)| file.clone()).collect(),
            ..running.manifest().await?
        };
        let (rows, table) = (manifest.rows(), write.table.id);
        let mut changes = Vec::from_iter(write.is_new.then(|| Change::Create(write.table.as_ref().clone())));
        if rows > 0 || !manifest.loaded.is_empty() {
            let after_loads = write.table.as_table().filter(|_| !manifest.loaded.is_empty()).map(|table| table.loads);
            let manifest = self.coordinator.manifests.write(table, Arc::new(manifest)).await?;
            changes.push(Change::Append(Append { table, manifest, after_loads }));
        }
        self.record(changes).map(|()| (rows, running))
    }

    async fn explain(&mut self, action: &Action, analyze: bool, json: bool) -> Result<Outcome> {
        let explanation = match action {
            Action::Query(query) if analyze => self.executor(true).start(Work::Query(query)).await?.explain().await?,
            Action::Write(write) if analyze => self.write(write, true).await?.1.explain().await?,
            Action::Query(query) => self.executor(false).explain(Work::Query(query)).await?,
            Action::Write(write) => self.executor(false).explain(Work::Write(write)).await?,
            Action::Define { .. } => return Err(Error::unsupported("EXPLAIN of this statement")),
        };
        Outcome::table(
            &PLAN_COLUMN,
            vec![strings(if json { vec![explanation.json()] } else { explanation.lines() })],
            "EXPLAIN".into(),
        )
    }

    /// Its name as PostgreSQL spells it, and its value.
    fn setting(&self, name: &str) -> Result<(String, String)> {
        let is = |mode: fn(&Transaction) -> bool| self.transaction.as_ref().is_some_and(mode);
        let (name, value) = match name {
            "transaction_isolation" => {
                (name, if is(|modes| modes.repeatable_read) { "repeatable read" } else { "read committed" })
            }
            "transaction_read_only" => (name, if is(|modes| modes.read_only) { "on" } else { "off" }),
            _ => self.settings.get(name)?,
        };
        Ok((name.into(), value.into()))
    }

    async fn session_command(&mut self, command: &SessionCommand) -> Result<Outcome> {
        self.transaction();
        let tag = match command {
            SessionCommand::Set { name, value, local } => {
                let default = self.first_settings.get(name).map(|(_, value)| value.to_owned());
                self.set(name, &value.clone().or(default.ok()).unwrap_or_default(), *local)?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            SessionCommand::ResetAll | SessionCommand::DiscardAll => {
                (self.settings, self.transaction().lasting_settings) = (self.first_settings.clone(), None);
                let discards = matches!(command, SessionCommand::DiscardAll);
                self.prepared.retain(|_, _| !discards);
                if discards { "DISCARD ALL" } else { "RESET" }
            }
            SessionCommand::Show(name) => {
                let (name, value) = self.setting(name)?;
                return Outcome::table(&[(&name, SqlType::Text)], vec![strings([value])], "SHOW".into());
            }
            SessionCommand::Prepare { name, types, statement } => {
                let declared = types.iter().map(|name| bind_type(name).map(Some)).collect::<Result<_>>()?;
                let prepared = self.prepare(Arc::clone(statement), declared).await?;
                self.keep_prepared(name.clone(), prepared).map(|()| "PREPARE")?
            }
            SessionCommand::Execute { name, arguments } => {
                let (prepared, catalog) = (self.prepared_statement(name)?, self.snapshot()?);
                let setting = |name: &str| self.setting(name).map(|(_, value)| value);
                let parameters =
                    bind_arguments(arguments, &prepared.parameter_types, &self.environment(&catalog, &setting))?;
                return match prepared.statement.as_deref() {
                    None | Some(Statement::Session(_) | Statement::Transaction(_) | Statement::CopyFrom { .. }) => {
                        Err(Error::unsupported("EXECUTE of this statement"))
                    }
                    Some(statement) => self.execute(statement, &parameters).await,
                };
            }
            SessionCommand::Deallocate(Some(name)) => {
                self.prepared_statement(name)?;
                self.prepared.remove(name);
                "DEALLOCATE"
            }
            SessionCommand::Deallocate(None) => {
                self.prepared.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
        };
        Ok(Outcome::Done(tag.into()))
    }

    fn set(&mut self, name: &str, value: &str, local: bool) -> Result<()> {
        let before = self.settings.clone();
        self.settings.set(name, value)?;
        match &mut self.transaction().lasting_settings {
            lasting if local => _ = lasting.get_or_insert(before),
            Some(lasting) => lasting.set(name, value)?,
            None => {}
        }
        Ok(())
    }
}
