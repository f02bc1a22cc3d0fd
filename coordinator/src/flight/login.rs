//! From a password to a token, and from a token to its session.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use staddle_catalog::{Error, Result, bail, error};
use tonic::Request;

use super::client::Client;
use super::socket::Origin;
use super::status::malformed;
use crate::session::{Session, Settings};
use crate::{Coordinator, FIRST_NAME, password};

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
    Password { user: String },
    Token(Arc<Client>),
}

impl Logins {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, by_token: Mutex::default() }
    }

    /// Every call passes through here first.
    pub fn admit(&self, mut request: Request<()>) -> Result<Request<()>> {
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let (scheme, secret) = header.and_then(|header| header.split_once(' ')).ok_or_else(not_logged_in)?;
        let proof = match scheme.to_ascii_lowercase().as_str() {
            "basic" => self.check_password(secret)?,
            "bearer" => self.check_token(secret, request.extensions().get())?,
            _ => return Err(not_logged_in()),
        };
        request.extensions_mut().insert(proof);
        Ok(request)
    }

    fn check_password(&self, encoded: &str) -> Result<Proof> {
        // Go's client leaves the padding out.
        let bytes = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).map_err(|_| not_logged_in())?;
        let text = String::from_utf8(bytes).map_err(|_| not_logged_in())?;
        let (user, secret) = text.split_once(':').ok_or_else(not_logged_in)?;
        password::check(&self.coordinator.metadata.latest(), user, secret)?;
        Ok(Proof::Password { user: user.into() })
    }

    fn check_token(&self, token: &str, origin: Option<&Origin>) -> Result<Proof> {
        let mut logins = self.by_token.lock();
        let login = logins.get_mut(token).ok_or_else(not_logged_in)?;
        (login.last_used, login.origin) = (Instant::now(), origin.cloned());
        Ok(Proof::Token(Arc::clone(&login.client)))
    }

    /// Opens a session for a handshake, and gives its token.
    pub fn open<T>(&self, request: &Request<T>) -> Result<String> {
        let Some(Proof::Password { user }) = request.extensions().get::<Proof>() else { return Err(not_logged_in()) };
        let database = match request.metadata().get("database") {
            Some(name) => std::str::from_utf8(name.as_bytes()).map_err(malformed)?,
            None => FIRST_NAME,
        };
        let session = Session::open(Arc::clone(&self.coordinator), user, database, Settings::default())?;
        let (token, mut logins) = (URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()), self.by_token.lock());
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
                tokio::spawn(async move { client.fail(number).await });
            }
            // Running calls and downloads hold the other references.
            if Arc::strong_count(&login.client) > 1 {
                login.last_used = now;
            }
            now.saturating_duration_since(login.last_used) < IDLE_TIMEOUT
        });
    }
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
