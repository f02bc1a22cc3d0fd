//! One session, shared by calls that may overlap or vanish at any moment.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use staddle_catalog::{Error, Result, SqlState, error};
use staddle_planner::parse::{Statement, Written, parse};
use tokio::sync::oneshot;

use super::{Session, Status, guard};
use crate::activity::Backend;

pub struct Shared {
    session: Arc<tokio::sync::Mutex<Session>>,
    pub backend: Arc<Backend>,
    transactions_ended: Arc<AtomicU64>,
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
            Statement::Query(_)
            | Statement::List { .. }
            | Statement::Show(_)
            | Statement::Explain { analyze: false, .. } => Self::Reads,
            Statement::Transaction(_) => Self::Controls,
            _ => Self::Writes,
        }
    }
}

pub fn caller_gone() -> Error {
    error!(ConnectionDoesNotExist, "the client canceled the call")
}

impl Shared {
    pub fn new(session: Session) -> Self {
        Self {
            backend: Arc::clone(&session.backend),
            session: Arc::new(tokio::sync::Mutex::new(session)),
            transactions_ended: Arc::default(),
        }
    }

    /// Gives `work` its turn at the session, then commits or fails.
    ///
    /// A call is canceled by dropping its future, so this runs in a task that decides when to stop.
    pub async fn run<T, F>(&self, effect: Effect, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Session) -> BoxFuture<'a, Result<T>> + Send + 'static,
    {
        let mut turn = Arc::clone(&self.session).lock_owned().await;
        let (backend, ended) = (Arc::clone(&self.backend), Arc::clone(&self.transactions_ended));
        let (mut reply, answer) = oneshot::channel::<Result<T>>();
        tokio::spawn(async move {
            let session: &mut Session = &mut turn;
            let timeout = session.settings.statement_timeout;
            let outcome = if effect == Effect::Controls {
                guard(None, pending(), work(&mut *session)).await
            } else {
                backend.guard(timeout, reply.closed().map(|()| caller_gone()), work(&mut *session)).await
            };
            let outcome = match outcome {
                Ok(value) => guard(None, pending(), session.commit_implicit()).await.map(|()| value),
                failure => failure,
            };
            if let Err(error) = &outcome {
                let is_harmless = effect == Effect::Reads && error.state == SqlState::ConnectionDoesNotExist;
                if !is_harmless || session.status() == Status::Idle {
                    session.fail(error);
                }
            }
            if session.status() == Status::Idle {
                ended.fetch_add(1, Ordering::Relaxed);
            }
            // Those that `work` has not taken have no way to the client.
            session.notices.clear();
            session.recording = None;
            let _ = reply.send(outcome);
        });
        answer.await.map_err(Error::internal)?
    }

    /// Read during a turn, this tells the open transaction from all later ones.
    pub fn transaction_number(&self) -> u64 {
        self.transactions_ended.load(Ordering::Relaxed)
    }

    /// For an error outside a turn. Does nothing if that transaction is already over.
    pub async fn fail(&self, transaction_number: u64, error: &Error) {
        let mut session = self.session.lock().await;
        if self.transaction_number() == transaction_number {
            session.fail(error);
        }
    }

    /// Takes a turn only to record a text that cannot be read.
    pub async fn parse(&self, sql: &str) -> Result<Vec<Written<Statement>>> {
        let error = match parse(sql) {
            Ok(statements) => return Ok(statements),
            Err(error) => error,
        };
        let mut session = self.session.lock().await;
        let error = session.refuse(sql, None, error);
        session.fail(&error);
        Err(error)
    }
}
