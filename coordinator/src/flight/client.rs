//! A Flight SQL client's session, and the transactions that its driver begins.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use staddle_catalog::{Result, bail, error};
use staddle_planner::parse::{Statement, TransactionCommand, TransactionModes};

use super::handles::{Handles, new_handle};
use crate::session::{Effect, Session, Shared, Status};

pub struct Client {
    session: Shared,
    pub handles: Mutex<Handles>,
    /// Of the block that `BeginTransaction` opened.
    transaction_id: Mutex<Option<Bytes>>,
}

impl std::ops::Deref for Client {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.session
    }
}

impl Client {
    pub fn new(session: Session) -> Self {
        Self { session: Shared::new(session), handles: Mutex::default(), transaction_id: Mutex::default() }
    }

    /// A call that names no transaction still runs in the session's open one.
    pub fn check_transaction(&self, id: Option<&Bytes>) -> Result<()> {
        if id.is_some() && id != self.transaction_id.lock().as_ref() {
            bail!(NoActiveSqlTransaction, "the transaction is not in progress");
        }
        Ok(())
    }

    /// If SQL ended a block that the driver opened, the driver's later statements would each commit unawares.
    pub fn check_allowed(&self, statement: &Statement) -> Result<()> {
        let ends =
            matches!(statement, Statement::Transaction(TransactionCommand::Commit | TransactionCommand::Rollback));
        if ends && self.transaction_id.lock().is_some() {
            return Err(error!(ActiveSqlTransaction, "SQL cannot end a transaction that the driver began")
                .hint("Use the driver's commit or rollback, or turn on its autocommit."));
        }
        Ok(())
    }

    pub async fn begin(self: &Arc<Self>) -> Result<Bytes> {
        let client = Arc::clone(self);
        self.run(Effect::Controls, move |session| client.begin_in(session).boxed()).await
    }

    async fn begin_in(self: Arc<Self>, session: &mut Session) -> Result<Bytes> {
        if session.status() != Status::Idle {
            bail!(ActiveSqlTransaction, "there is already a transaction in progress");
        }
        session
            .submit("BEGIN", &Statement::Transaction(TransactionCommand::Begin(TransactionModes::default())), &[])
            .await?;
        let id = new_handle();
        *self.transaction_id.lock() = Some(id.clone());
        Ok(id)
    }

    pub async fn end(self: &Arc<Self>, id: Bytes, commits: bool) -> Result<()> {
        self.check_transaction(Some(&id))?;
        let client = Arc::clone(self);
        self.run(Effect::Controls, move |session| client.end_in(session, commits).boxed()).await
    }

    async fn end_in(self: Arc<Self>, session: &mut Session, commits: bool) -> Result<()> {
        *self.transaction_id.lock() = None;
        let has_failed = session.status() == Status::Failed;
        let command = if commits { TransactionCommand::Commit } else { TransactionCommand::Rollback };
        session.submit(if commits { "COMMIT" } else { "ROLLBACK" }, &Statement::Transaction(command), &[]).await?;
        // PostgreSQL says this with a command tag. Here, success would pass for a commit.
        if commits && has_failed {
            bail!(InFailedSqlTransaction, "the transaction was rolled back, because one of its statements failed");
        }
        Ok(())
    }
}
