//! One client's connection, and the simple query protocol.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::CopyInResponse;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use staddle_catalog::{Column, Result, SqlState, bail, error};
use staddle_planner::Parameter;
use staddle_planner::parse::{CopyOptions, SessionCommand, Statement};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::extended::Portal;
use super::inserts::Inserts;
use super::login::log_in;
use super::rows::{Cursor, Formats, row_description};
use super::socket::{Inbox, Outbox, negotiate};
use crate::Coordinator;
use crate::activity::Backend;
use crate::copy::{COPY_CHUNK_BYTES, CopyReader};
use crate::session::{Outcome, Rows, Session, Status};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// After reading this much of a `COPY`, the tasks that pass its rows on get a turn.
const YIELD_BYTES: usize = 4096;

pub(super) struct Connection {
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub session: Session,
    pub backend: Arc<Backend>,
    pub portals: HashMap<String, Portal>,
    pub inserts: Option<Inserts>,
    /// The settings' values as the client was last told them.
    reported: HashMap<&'static str, String>,
    /// After an error in the extended protocol, until the next `Sync`.
    is_skipping: bool,
}

/// What the protocols go on with, once a statement has run and any `COPY` is over.
pub(super) enum Reply {
    Tag(String),
    Rows(Rows),
}

pub async fn run(
    stream: TcpStream,
    peer: SocketAddr,
    coordinator: Arc<Coordinator>,
    stranger: OwnedSemaphorePermit,
    slots: Arc<Semaphore>,
) {
    let deadline = tokio::time::Instant::now() + LOGIN_TIMEOUT;
    let Ok(Ok((mut inbox, mut outbox))) =
        tokio::time::timeout_at(deadline, negotiate(stream, coordinator.tls.as_ref())).await
    else {
        return;
    };
    let login = tokio::time::timeout_at(deadline, log_in(&mut inbox, &mut outbox, coordinator, peer)).await;
    drop(stranger);
    let slot = slots.try_acquire_owned();
    let error = match login.unwrap_or_else(|_| Err(error!(QueryCanceled, "canceling authentication due to timeout"))) {
        Ok(None) => return,
        Ok(Some(_)) if slot.is_err() => error!(TooManyConnections, "sorry, too many clients already"),
        Ok(Some(session)) => {
            let (backend, portals, reported) = (Arc::clone(&session.backend), HashMap::new(), HashMap::new());
            let mut connection =
                Connection { inbox, outbox, session, backend, portals, inserts: None, reported, is_skipping: false };
            let Err(error) = connection.serve().await else { return };
            outbox = connection.outbox;
            error
        }
        Err(error) => error,
    };
    if outbox.send_error("FATAL", &error, "").is_ok() {
        let _ = tokio::time::timeout(LOGIN_TIMEOUT, outbox.flush()).await;
    }
}

impl Connection {
    /// An error here ends the connection.
    async fn serve(&mut self) -> Result<()> {
        self.outbox.send(BackendKeyData::new(self.backend.number, SecretKey::I32(self.backend.secret)))?;
        self.ready().await?;
        loop {
            let limit = self.session.settings.idle_timeout.filter(|_| self.session.status() != Status::Idle);
            let message = tokio::select! {
                biased;
                message = self.inbox.next(), if !self.backend.is_terminated() => message?,
                error = self.backend.ended() => return Err(error),
                Some(()) = async { tokio::time::sleep(limit?).map(Some).await } => {
                    bail!(IdleInTransactionSessionTimeout, "terminating connection due to idle-in-transaction timeout")
                }
            };
            let settled = self.settle_inserts(&message).await;
            self.is_skipping |= settled.is_err();
            self.report(settled, "")?;
            match message {
                Frontend::Terminate(_) => return Ok(()),
                Frontend::Sync(_) => {
                    self.is_skipping = false;
                    let committed = self.session.commit_implicit().await;
                    self.report(committed, "")?;
                    self.ready().await?;
                }
                Frontend::Flush(_) => self.outbox.flush().await?,
                // These can still be on their way after a COPY has failed.
                Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => {}
                _ if self.is_skipping => {}
                Frontend::Query(query) => {
                    let outcome = self.simple_query(&query.query).await;
                    self.report(outcome, &query.query)?;
                    self.ready().await?;
                }
                message => {
                    let sql = if let Frontend::Parse(parse) = &message { parse.query.clone() } else { String::new() };
                    let outcome = self.extended(message).await;
                    self.is_skipping = outcome.is_err();
                    self.report(outcome, &sql)?;
                    if self.is_skipping || self.outbox.is_full() && self.inserts.is_none() {
                        self.outbox.flush().await?;
                    }
                }
            }
        }
    }

    /// Tells the client of a statement's error, or returns it if the connection cannot go on.
    fn report(&mut self, outcome: Result<()>, sql: &str) -> Result<()> {
        let Err(error) = outcome else { return Ok(()) };
        self.session.fail(&error);
        if self.inbox.is_garbled || matches!(error.state, SqlState::ConnectionDoesNotExist | SqlState::AdminShutdown) {
            return Err(error);
        }
        if error.state == SqlState::InternalError {
            tracing::error!(%error, "a statement failed");
        }

        self.portals.clear();
        self.inserts = None;
        self.send_notices()?;
        self.outbox.send_error("ERROR", &error, sql)
    }

    fn send_notices(&mut self) -> Result<()> {
        let mut shown = self.session.notices.drain(..).filter(|notice| self.session.settings.shows(notice));
        shown.try_for_each(|notice| self.outbox.send_notice(&notice))
    }

    async fn ready(&mut self) -> Result<()> {
        for (name, value) in self.session.settings.reported() {
            if self.reported.get(name).is_none_or(|known| known != value) {
                self.reported.insert(name, value.into());
                self.outbox.send(ParameterStatus::new(name.into(), value.into()))?;
            }
        }
        let status = match self.session.status() {
            Status::Idle => TransactionStatus::Idle,
            Status::InBlock => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        };
        self.portals.retain(|_, _| status != TransactionStatus::Idle);
        self.outbox.send(ReadyForQuery::new(status))?;
        self.outbox.flush().await
    }

    async fn simple_query(&mut self, sql: &str) -> Result<()> {
        self.inbox.check_text()?;
        let statements = self.session.parse(sql)?;
        if statements.is_empty() {
            return self.outbox.send(EmptyQueryResponse::new());
        }
        for (index, statement) in statements.iter().enumerate() {
            let started = std::time::Instant::now();
            let tag = match self.execute(&statement.text, &statement.parsed, &[]).await? {
                Reply::Tag(tag) => tag,
                Reply::Rows(rows) => {
                    self.outbox.send(row_description(&rows.columns, &Formats::default()))?;
                    let mut cursor = Cursor::new(rows, Formats::default(), self.session.settings.zone);
                    self.send_rows(&mut cursor, usize::MAX, started).await?.unwrap_or_default()
                }
            };
            // The last statement's tag acknowledges them all.
            if index + 1 == statements.len() {
                self.session.commit_implicit().await?;
            }
            self.outbox.send(CommandComplete::new(tag))?;
        }
        Ok(())
    }

    pub async fn execute(&mut self, text: &str, statement: &Statement, parameters: &[Parameter]) -> Result<Reply> {
        let (timeout, zone) = (self.session.settings.statement_timeout, self.session.settings.zone);
        if let Statement::Session(SessionCommand::Fetch { name, count, skips: true }) = statement
            && self.portals.contains_key(name)
        {
            return Box::pin(self.move_portal(name, *count)).await.map(Reply::Tag);
        }
        let work = self.session.submit(text, statement, parameters);
        // A commit must be seen through, or nobody would know whether it happened.
        let outcome = if matches!(statement, Statement::Transaction(_)) {
            work.await?
        } else {
            self.backend.guard(timeout, self.inbox.closed(), work).await?
        };
        self.send_notices()?;
        Ok(match outcome {
            Outcome::Done(tag) => Reply::Tag(tag),
            Outcome::Rows(rows) => Reply::Rows(rows),
            Outcome::CopyOut(rows, options) => Reply::Tag(
                self.backend
                    .guard(timeout, self.inbox.closed(), Cursor::copy_out(rows, &options, zone, &mut self.outbox))
                    .await?,
            ),
            Outcome::CopyIn(columns, options) => {
                let work = copy_in(&mut self.inbox, &mut self.outbox, &mut self.session, statement, &columns, options);
                Reply::Tag(self.backend.guard(timeout, std::future::pending(), work).await?)
            }
        })
    }

    /// The statement's timeout counts from `started`.
    pub async fn send_rows(
        &mut self,
        cursor: &mut Cursor,
        limit: usize,
        started: std::time::Instant,
    ) -> Result<Option<String>> {
        let timeout = self.session.settings.statement_timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
        self.backend.guard(timeout, self.inbox.closed(), cursor.send(&mut self.outbox, limit)).await
    }
}

async fn copy_in(
    inbox: &mut Inbox,
    outbox: &mut Outbox,
    session: &mut Session,
    statement: &Statement,
    columns: &[Column],
    options: CopyOptions,
) -> Result<String> {
    let formats = Formats::of_copy(&options, columns.len());
    outbox.send(CopyInResponse::new(formats.is_binary(0).into(), columns.len() as i16, formats.0))?;
    outbox.flush().await?;
    let mut reader = CopyReader::new(columns, options, session.settings.zone);
    let mut chunk = Vec::new();
    loop {
        // Workers write one chunk while the next is read.
        let write = async { if chunk.is_empty() { Ok(()) } else { session.copy_in(statement, &chunk).await } };
        let ((), is_last) = futures::try_join!(write, read_chunk(inbox, &mut reader))?;
        chunk = reader.take()?;
        if is_last {
            return session.copy_in(statement, &chunk).await.map(|()| format!("COPY {}", reader.rows));
        }
    }
}

/// Returns whether the data has ended.
async fn read_chunk(inbox: &mut Inbox, reader: &mut CopyReader) -> Result<bool> {
    while reader.bytes_held < COPY_CHUNK_BYTES {
        match inbox.next().await? {
            Frontend::CopyData(data) => {
                reader.read(&data.data)?;
                if data.data.len() >= YIELD_BYTES {
                    tokio::task::yield_now().await;
                }
            }
            Frontend::CopyDone(_) => return reader.finish().map(|()| true),
            Frontend::CopyFail(failure) => bail!(QueryCanceled, "COPY from stdin failed: {}", failure.message),
            Frontend::Flush(_) | Frontend::Sync(_) => {}
            _ => bail!(ProtocolViolation, "unexpected message during COPY from stdin"),
        }
    }
    Ok(false)
}
