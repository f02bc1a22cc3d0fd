//! Statements about the session itself: its settings and its prepared statements.

use std::sync::Arc;

use staddle_catalog::{Error, Power, Result, SqlType, bail};
use staddle_planner::parse::{SessionCommand, Statement};
use staddle_planner::{Parameter, bind_arguments, bind_type};

use super::results::strings;
use super::transaction::Transaction;
use super::{Outcome, Session, Status};

fn isolation(repeatable_read: bool) -> &'static str {
    if repeatable_read { "repeatable read" } else { "read committed" }
}

impl Session {
    /// Its name as PostgreSQL spells it, and its value.
    pub(super) fn named_setting(&self, name: &str) -> Result<(String, String)> {
        let is = |mode: fn(&Transaction) -> bool| self.transaction.as_ref().is_some_and(mode);
        let (name, value) = match name {
            "transaction_isolation" => (name, isolation(is(|modes| modes.repeatable_read))),
            "transaction_read_only" => (name, if is(|modes| modes.read_only) { "on" } else { "off" }),
            "is_superuser" => {
                let is_superuser = self.identity(&self.coordinator.metadata.latest())?.rights.has(Power::Superuser);
                (name, if is_superuser { "on" } else { "off" })
            }
            _ => self.settings.get(name)?,
        };
        Ok((name.into(), value.into()))
    }

    pub(super) async fn session_command(
        &mut self,
        command: &SessionCommand,
        parameters: &[Parameter],
    ) -> Result<Outcome> {
        self.transaction();
        let tag = match command {
            SessionCommand::Set { name, value, local } => {
                self.set(name, value.as_deref(), *local)?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            SessionCommand::SetDefaultModes(modes) => {
                if let Some(repeatable_read) = modes.repeatable_read {
                    self.set("default_transaction_isolation", Some(isolation(repeatable_read)), false)?;
                }
                if let Some(read_only) = modes.read_only {
                    self.set("default_transaction_read_only", Some(&read_only.to_string()), false)?;
                }
                "SET"
            }
            SessionCommand::Needless(tag) => tag,
            SessionCommand::DiscardAll if self.status() == Status::InBlock => {
                bail!(ActiveSqlTransaction, "DISCARD ALL cannot run inside a transaction block")
            }
            SessionCommand::ResetAll | SessionCommand::DiscardAll => {
                let role = self.named_setting("role")?.1;
                (self.settings, self.transaction().lasting_settings) = (self.first_settings.clone(), None);
                let discards = matches!(command, SessionCommand::DiscardAll);
                if !discards {
                    self.settings.set("role", &role)?;
                } else {
                    (self.prepared, self.cursors, self.last_draws) = Default::default();
                    self.discard_temporary()?;
                }
                if discards { "DISCARD ALL" } else { "RESET" }
            }
            SessionCommand::DiscardTemporary => self.discard_temporary().map(|()| "DISCARD TEMP")?,
            SessionCommand::Declare { name, query, with_hold } => {
                self.declare(name, query, parameters, *with_hold).await?
            }
            SessionCommand::Fetch { name, count, skips } => return self.fetch(name, *count, *skips).await,
            SessionCommand::Close(name) => self.close(name.as_deref())?,
            SessionCommand::Collect => return self.collect().await.map(Outcome::Done),
            SessionCommand::UseWarehouse(name) => {
                self.coordinator.metadata.catch_up().await?;
                self.set("warehouse", Some(name), false).and_then(|()| self.warehouse()).map(|_| "USE WAREHOUSE")?
            }
            SessionCommand::DropCoordinator(address) => {
                self.drop_coordinator(address).await.map(|()| "ALTER SYSTEM")?
            }
            SessionCommand::Show(name) => {
                let (name, value) = self.named_setting(name)?;
                return Outcome::table(&[(&name, SqlType::Text)], vec![strings([value])], "SHOW".into());
            }
            SessionCommand::Prepare { name, types, statement } => {
                let declared = types.iter().map(|name| bind_type(name).map(Some)).collect::<Result<_>>()?;
                let prepared = self.describe(Arc::clone(statement), declared).await?;
                self.keep_prepared(name.clone(), prepared).map(|()| "PREPARE")?
            }
            SessionCommand::Execute { name, arguments } => {
                let (prepared, catalog) = (self.prepared_statement(name)?, self.snapshot()?);
                let parameters = bind_arguments(arguments, &prepared.parameter_types, &self.environment(&catalog)?)?;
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

    fn discard_temporary(&mut self) -> Result<()> {
        let catalog = self.snapshot()?;
        self.record(self.temporary_cleanup(&catalog).into_iter().collect())
    }

    /// From outside any statement, so that no rollback undoes it.
    pub(crate) fn set_for_good(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.set(name, value)?;
        self.transaction.iter_mut().flat_map(Transaction::saved_settings).try_for_each(|saved| saved.set(name, value))
    }

    /// No value means the one that the session began with.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let before = self.settings.clone();
        let value =
            &value.or(self.first_settings.get(name).ok().map(|(_, first)| first)).unwrap_or_default().to_owned();
        self.settings.set(name, value)?;
        if name == "role" {
            self.snapshot().and_then(|catalog| self.identity(&catalog))?;
        }
        match &mut self.transaction().lasting_settings {
            lasting if local => _ = lasting.get_or_insert(before),
            Some(lasting) => lasting.set(name, value)?,
            None => {}
        }
        Ok(())
    }
}
