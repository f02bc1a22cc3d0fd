//! One session, shared by calls that may overlap or vanish at any moment.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use staddle_catalog::{Error, Result, SqlState, bail, error};
use staddle_planner::parse::{Statement, TransactionCommand, TransactionModes};
use tokio::sync::oneshot;

use super::handles::{Handles, new_handle};
use crate::session::{Session, Status, guard};

pub struct Client {
    session: Arc<tokio::sync::Mutex<Session>>,
    pub handles: Mutex<Handles>,
    /// Of the block that `BeginTransaction` opened.
    transaction_id: Mutex<Option<Bytes>>,
    transactions_ended: AtomicU64,
}

/// Decides what happens to a call whose caller has gone.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// It stops, and its transaction goes on: drivers cancel every result that is not read to its end.
    Reads,
    /// It stops, and its transaction fails.
    Writes,
    /// It is seen through, or nobody would know whether a commit happened.
    Controls,
}

impl Effect {
    pub fn of(statement: &Statement) -> Self {
        match statement {
            Statement::Query(_) | Statement::List { .. } | Statement::Explain { analyze: false, .. } => Self::Reads,
            Statement::Transaction(_) => Self::Controls,
            _ => Self::Writes,
        }
    }
}

pub fn caller_gone() -> Error {
    error!(ConnectionDoesNotExist, "the client canceled the call")
}

impl Client {
    pub fn new(session: Session) -> Self {
        Self {
            session: Arc::new(tokio::sync::Mutex::new(session)),
            handles: Mutex::default(),
            transaction_id: Mutex::default(),
            transactions_ended: AtomicU64::new(0),
        }
    }

    /// Gives `work` its turn at the session, then commits or fails.
    ///
    /// gRPC cancels a call by dropping its future, so this runs in a task that decides when to stop.
    pub async fn run<T, F>(self: &Arc<Self>, effect: Effect, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Session) -> BoxFuture<'a, Result<T>> + Send + 'static,
    {
        let mut turn = Arc::clone(&self.session).lock_owned().await;
        let (client, (mut reply, answer)) = (Arc::clone(self), oneshot::channel::<Result<T>>());
        tokio::spawn(async move {
            let session: &mut Session = &mut turn;
            let timeout = session.settings.statement_timeout;
            let outcome = if effect == Effect::Controls {
                guard(None, pending(), work(&mut *session)).await
            } else {
                guard(timeout, reply.closed().map(|()| caller_gone()), work(&mut *session)).await
            };
            let outcome = match outcome {
                Ok(value) => guard(None, pending(), session.commit_implicit()).await.map(|()| value),
                failure => failure,
            };
            if let Err(error) = &outcome {
                let is_harmless = effect == Effect::Reads && error.state == SqlState::ConnectionDoesNotExist;
                if !is_harmless || session.status() == Status::Idle {
                    session.fail();
                }
            }
            if session.status() == Status::Idle {
                client.transactions_ended.fetch_add(1, Ordering::Relaxed);
            }
            // The protocol has no way to send them.
            session.notices.clear();
            let _ = reply.send(outcome);
        });
        answer.await.map_err(Error::internal)?
    }

    /// Read during a turn, this tells the open transaction from all later ones.
    pub fn transaction_number(&self) -> u64 {
        self.transactions_ended.load(Ordering::Relaxed)
    }

    /// For an error outside a turn. Does nothing if that transaction is already over.
    pub async fn fail(&self, transaction_number: u64) {
        let mut session = self.session.lock().await;
        if self.transaction_number() == transaction_number {
            session.fail();
        }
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
        session.execute(&Statement::Transaction(TransactionCommand::Begin(TransactionModes::default())), &[]).await?;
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
        session.execute(&Statement::Transaction(command), &[]).await?;
        // PostgreSQL says this with a command tag. Here, success would pass for a commit.
        if commits && has_failed {
            bail!(InFailedSqlTransaction, "the transaction was rolled back, because one of its statements failed");
        }
        Ok(())
    }
}
