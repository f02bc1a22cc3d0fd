//! From a password to a token, and from a token to its session.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use parking_lot::Mutex;
use staddle_catalog::{Error, Result, bail, error};
use staddle_worker::Origin;
use tonic::Request;

use super::client::Client;
use super::status::malformed;
use crate::activity::Peer;
use crate::login::{Authorization, Credential, random_text};
use crate::session::{Session, Settings, caller_gone};
use crate::{Coordinator, FIRST_NAME};

const MAX_SESSIONS: usize = 2000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const EXPIRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Logins {
    coordinator: Arc<Coordinator>,
    by_token: Mutex<HashMap<String, Login>>,
}

struct Login {
    client: Arc<Client>,
    last_used: Instant,
    /// The connection of its latest call, until that is seen to have closed.
    origin: Option<Origin>,
}

/// What a call's `authorization` header proved.
#[derive(Clone)]
enum Proof {
    Password(Credential),
    Token(Arc<Client>),
}

impl Logins {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, by_token: Mutex::default() }
    }

    /// Every call passes through here first, on its headers alone.
    pub async fn admit(&self, request: &mut Parts) -> Result<()> {
        let origin = request.extensions.get::<Origin>().ok_or_else(not_logged_in)?;
        self.coordinator.check_encrypted(origin.is_encrypted)?;
        let proof = match Authorization::of(&request.headers).ok_or_else(not_logged_in)? {
            Authorization::Basic { user, password } => {
                Proof::Password(self.coordinator.check_password(&user, &password, peer_of(origin)).await?)
            }
            Authorization::Bearer(token) if let Some(proof) = self.check_token(&token, origin) => proof,
            Authorization::Bearer(token) => {
                Proof::Password(self.coordinator.check_token(&token, peer_of(origin)).await?.ok_or_else(not_logged_in)?)
            }
        };
        request.extensions.insert(proof);
        Ok(())
    }

    fn check_token(&self, token: &str, origin: &Origin) -> Option<Proof> {
        let mut logins = self.by_token.lock();
        let login = logins.get_mut(token)?;
        (login.last_used, login.origin) = (Instant::now(), Some(origin.clone()));
        Some(Proof::Token(Arc::clone(&login.client)))
    }

    /// Opens a session for a handshake, and gives its token.
    pub fn open<T>(&self, request: &Request<T>) -> Result<String> {
        let (Some(Proof::Password(credential)), Some(origin)) =
            (request.extensions().get(), request.extensions().get())
        else {
            return Err(not_logged_in());
        };
        let database = match request.metadata().get("database") {
            Some(name) => std::str::from_utf8(name.as_bytes()).map_err(malformed)?,
            None => FIRST_NAME,
        };
        let session = Session::open(
            Arc::clone(&self.coordinator),
            credential.clone(),
            database,
            Settings::default(),
            peer_of(origin),
        )?;
        let (token, mut logins) = (random_text(), self.by_token.lock());
        if logins.len() >= MAX_SESSIONS {
            bail!(TooManyConnections, "sorry, too many clients already");
        }
        logins.insert(
            token.clone(),
            Login { client: Arc::new(Client::new(session)), last_used: Instant::now(), origin: None },
        );
        Ok(token)
    }

    /// The session goes, and its transaction with it, once its running calls are over.
    pub fn close(&self, client: &Arc<Client>) {
        self.by_token.lock().retain(|_, login| !Arc::ptr_eq(&login.client, client));
    }

    pub async fn expire_idle(&self) -> Infallible {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            self.expire_idle_at(Instant::now());
        }
    }

    fn expire_idle_at(&self, now: Instant) {
        self.by_token.lock().retain(|_, login| {
            // gRPC may connect again and go on with the session, but its locks cannot wait for that.
            if login.origin.take_if(|origin| origin.is_closed()).is_some() {
                let (client, number) = (Arc::clone(&login.client), login.client.transaction_number());
                tokio::spawn(async move { client.fail(number, &caller_gone()).await });
            }
            // Running calls and downloads hold the other references.
            if Arc::strong_count(&login.client) > 1 {
                login.last_used = now;
            }
            now.saturating_duration_since(login.last_used) < IDLE_TIMEOUT && !login.client.backend.is_terminated()
        });
    }
}

fn peer_of(origin: &Origin) -> Peer {
    Peer { address: Some(origin.peer), protocol: "flight sql" }
}

pub fn client_of<T>(request: &Request<T>) -> Result<Arc<Client>> {
    match request.extensions().get::<Proof>() {
        Some(Proof::Token(client)) => Ok(Arc::clone(client)),
        _ => Err(not_logged_in()),
    }
}

fn not_logged_in() -> Error {
    error!(InvalidAuthorizationSpecification, "not logged in")
        .detail("A session ends when it is closed, after an hour without use, and when the server restarts.")
        .hint("Connect with a user name and password.")
}
