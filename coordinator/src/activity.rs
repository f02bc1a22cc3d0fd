//! What each session on this coordinator is doing, and stopping it from outside.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use staddle_catalog::{Catalog, Error, ObjectId, Power, Result, Rights, error};
use staddle_planner::{Identity, Listing, Micros, Signal};
use tokio::sync::{Notify, watch};
use uuid::Uuid;

use crate::metadata::now_micros;
use crate::session::guard;

#[derive(Default)]
pub struct Backends(Mutex<BTreeMap<i32, Weak<Backend>>>);

/// Where a session comes from.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: Option<SocketAddr>,
    pub protocol: &'static str,
}

impl Peer {
    pub const INTERNAL: Self = Self { address: None, protocol: "background worker" };
}

/// A session, as others see it.
pub struct Backend {
    pub number: i32,
    pub user: ObjectId,
    database: ObjectId,
    peer: Peer,
    started_micros: i64,
    pub doing: Mutex<Doing>,
    /// What a client's cancel request must give.
    pub secret: i32,
    canceled: Notify,
    terminated: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Doing {
    pub application: String,
    pub role: ObjectId,
    /// The latest statement's id, start and text.
    pub statement: Option<(Uuid, i64, String)>,
    pub is_active: bool,
    pub is_queued: bool,
    pub progress: Option<f64>,
    pub changed_micros: i64,
    /// The start of its transaction block, and whether that has failed.
    pub block: Option<(i64, bool)>,
}

impl Backend {
    /// Returns when the running statement is to stop.
    async fn interrupted(&self) -> Error {
        tokio::select! {
            () = self.canceled.notified() => error!(QueryCanceled, "canceling statement due to user request"),
            error = self.ended() => error,
        }
    }

    /// Like [`guard`], but a cancel request also stops the work.
    pub async fn guard<T>(
        &self,
        timeout: Option<Duration>,
        gone: impl Future<Output = Error>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            error = self.interrupted() => Err(error),
            outcome = guard(timeout, gone, work) => outcome,
        }
    }

    pub async fn ended(&self) -> Error {
        let _ = self.terminated.subscribe().wait_for(|is_terminated| *is_terminated).await;
        error!(AdminShutdown, "terminating connection due to administrator command")
    }

    pub fn is_terminated(&self) -> bool {
        *self.terminated.borrow()
    }

    /// Membership of the session's user is not enough if that is a superuser, nor after `SET ROLE` to another.
    fn is_open_to(&self, identity: &Identity, catalog: &Catalog) -> bool {
        let rights = &identity.rights;
        let is_own = self.user == rights.role || (self.user, self.doing.lock().role) == (identity.login, rights.role);
        is_own
            || rights.has(Power::Superuser)
            || rights.acts_for(self.user) && !Rights::of(self.user, catalog).has(Power::Superuser)
    }
}

impl Backends {
    pub fn register(&self, number: i32, user: ObjectId, database: ObjectId, peer: Peer) -> Arc<Backend> {
        let (doing, canceled, terminated) = Default::default();
        let (started_micros, secret) = (now_micros(), rand::random());
        let backend =
            Arc::new(Backend { number, user, database, peer, started_micros, doing, secret, canceled, terminated });
        self.0.lock().insert(number, Arc::downgrade(&backend));
        backend
    }

    pub fn forget(&self, number: i32) {
        self.0.lock().remove(&number);
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Ends the sessions of this protocol, and says whether there were any left.
    pub fn end_all(&self, protocol: &str) -> bool {
        let backends: Vec<Arc<Backend>> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        let ended = backends.iter().filter(|backend| backend.peer.protocol == protocol);
        ended.inspect(|backend| _ = backend.terminated.send_replace(true)).count() > 0
    }

    fn get(&self, number: i32) -> Option<Arc<Backend>> {
        self.0.lock().get(&number)?.upgrade()
    }

    /// A client's cancel request. It does nothing unless a statement is running.
    pub fn cancel(&self, number: i32, secret: i32) {
        self.get(number)
            .filter(|backend| backend.secret == secret)
            .inspect(|backend| backend.canceled.notify_waiters());
    }

    /// Returns false if there is no such session.
    pub fn signal(&self, number: i32, signal: Signal, identity: &Identity, catalog: &Catalog) -> Result<bool> {
        let Some(backend) = self.get(number) else { return Ok(false) };
        if !backend.is_open_to(identity, catalog) {
            return Err(error!(
                InsufficientPrivilege,
                "permission denied to {}",
                if signal == Signal::Cancel { "cancel query" } else { "terminate process" }
            )
            .detail("It needs membership of the session's user, or the SUPERUSER attribute."));
        }
        match signal {
            Signal::Cancel => backend.canceled.notify_waiters(),
            Signal::Terminate => _ = backend.terminated.send_replace(true),
        }
        Ok(true)
    }

    /// The columns of `pg_stat_activity` that vary. Of another's session, only who and where it is.
    pub fn listing(&self, catalog: &Catalog, identity: &Identity) -> Listing {
        let (mut listing, all) = (Listing::new(""), Vec::from_iter(self.0.lock().values().filter_map(Weak::upgrade)));
        for backend in all {
            let (is_open, name) = (backend.is_open_to(identity, catalog), |id| catalog.get(id).map(|it| &it.name));
            let (guard, address) = (backend.doing.lock(), backend.peer.address.filter(|_| is_open));
            let doing = Some(&*guard).filter(|_| is_open);
            let (statement, is_queued) =
                (doing.and_then(|it| it.statement.as_ref()), doing.is_some_and(|it| it.is_queued));
            let state = doing.map(|it| match (it.is_active, it.block) {
                (true, _) => "active",
                (false, None) => "idle",
                (false, Some((_, false))) => "idle in transaction",
                (false, Some((_, true))) => "idle in transaction (aborted)",
            });
            listing.add(&[
                &backend.database,
                &name(backend.database),
                &backend.number,
                &backend.user,
                &name(backend.user),
                &doing.map_or("", |it| &it.application),
                &address.map(|it| it.ip().to_string()),
                &address.map(|it| it.port()),
                &doing.map(|_| Micros(backend.started_micros)),
                &doing.and_then(|it| it.block).map(|it| Micros(it.0)),
                &statement.map(|it| Micros(it.1)),
                &doing.map(|it| Micros(it.changed_micros.max(backend.started_micros))),
                &is_queued.then_some("Warehouse"),
                &is_queued.then_some("queue"),
                &state,
                &statement.map(|it| it.0),
                &if is_open { statement.map_or("", |it| &it.2) } else { "<insufficient privilege>" },
                &backend.peer.protocol,
                &doing.and_then(|it| it.progress),
            ]);
        }
        listing
    }
}
