//! From a request's `Authorization` to a session.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Response;
use parking_lot::Mutex;
use serde::Deserialize;
use staddle_catalog::{Error, PasswordVerifier, Result, bail, error};
use staddle_worker::Origin;

use super::answer::{Failure, json_body, json_response};
use crate::activity::Peer;
use crate::login::{Authorization, Credential, random_text};
use crate::session::{Session, Settings, Shared, caller_gone};
use crate::{Coordinator, FIRST_NAME};

const MAX_LOGINS: usize = 2000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(8 * 3600);
/// For a lasting session. A closed tab gives no sign, and its transaction may hold locks.
const SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
const TRANSACTION_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Logins {
    pub coordinator: Arc<Coordinator>,
    by_token: Mutex<HashMap<String, Login>>,
}

struct Login {
    credential: Credential,
    /// The password or token that it was made with, and ends with.
    verifier: PasswordVerifier,
    last_used: Instant,
    /// By database, each with when it was last used.
    sessions: HashMap<String, (Arc<Shared>, Instant)>,
}

/// Who sent a request. It is settled on the headers, before the body is read.
pub struct Caller {
    logins: Arc<Logins>,
    credential: Credential,
    peer: Peer,
    /// If it came from `/v1/login`.
    token: Option<String>,
}

fn not_logged_in() -> Error {
    error!(InvalidAuthorizationSpecification, "not logged in")
        .hint("Give a user name and password as Basic authorization, or a token as Bearer.")
}

impl FromRequestParts<Arc<Logins>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, logins: &Arc<Logins>) -> Result<Self, Failure> {
        let peer = Peer { address: request.extensions.get::<Origin>().map(|origin| origin.peer), protocol: "http" };
        let (credential, token) = match Authorization::of(&request.headers).ok_or_else(not_logged_in)? {
            Authorization::Basic { user, password } => {
                (logins.coordinator.check_password(&user, &password, peer).await?, None)
            }
            Authorization::Bearer(token) if let Some(credential) = logins.use_token(&token) => {
                (credential, Some(token))
            }
            Authorization::Bearer(token) => {
                (logins.coordinator.check_token(&token, peer).await?.ok_or_else(not_logged_in)?, None)
            }
        };
        Ok(Self { logins: Arc::clone(logins), credential, peer, token })
    }
}

impl Caller {
    pub fn coordinator(&self) -> &Arc<Coordinator> {
        &self.logins.coordinator
    }

    pub fn new_session(&self, database: Option<&str>) -> Result<Arc<Shared>> {
        let (coordinator, credential) = (Arc::clone(self.coordinator()), self.credential.clone());
        Ok(Arc::new(Shared::new(Session::open(
            coordinator,
            credential,
            database.unwrap_or(FIRST_NAME),
            Settings::default(),
            self.peer,
        )?)))
    }

    pub fn lasting_session(&self, database: Option<&str>) -> Result<Arc<Shared>> {
        let token = self
            .token
            .as_ref()
            .ok_or_else(|| error!(InvalidParameterValue, "keep_session needs a token from /v1/login"))?;
        let (mut logins, name) = (self.logins.by_token.lock(), database.unwrap_or(FIRST_NAME));
        let sessions = &mut logins.get_mut(token).ok_or_else(not_logged_in)?.sessions;
        let session = sessions.remove(name).map_or_else(|| self.new_session(database), |(session, _)| Ok(session))?;
        // Once, so that no statement which was meant for its transaction runs outside one.
        if session.backend.is_terminated() {
            bail!(AdminShutdown, "the session has been ended, and its transaction rolled back");
        }
        sessions.insert(name.into(), (Arc::clone(&session), Instant::now()));
        Ok(session)
    }
}

impl Logins {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self { coordinator, by_token: Mutex::default() }
    }

    fn use_token(&self, token: &str) -> Option<Credential> {
        let mut logins = self.by_token.lock();
        let login = logins.get_mut(token)?;
        if self.coordinator.verifier_of(&login.credential).as_ref() != Some(&login.verifier) {
            logins.remove(token);
            return None;
        }
        login.last_used = Instant::now();
        Some(login.credential.clone())
    }

    pub async fn expire_idle(&self) -> Infallible {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            self.by_token.lock().retain(|_, login| {
                login.sessions.retain(|_, (session, last_used)| {
                    // A running call holds the other reference.
                    if Arc::strong_count(session) > 1 {
                        (*last_used, login.last_used) = (Instant::now(), Instant::now());
                    }
                    let is_in_block = session.backend.doing.lock().block.is_some_and(|(_, has_failed)| !has_failed);
                    if is_in_block
                        && (session.backend.is_terminated() || last_used.elapsed() > TRANSACTION_IDLE_TIMEOUT)
                    {
                        let session = Arc::clone(session);
                        tokio::spawn(async move { session.fail(session.transaction_number(), &caller_gone()).await });
                    }
                    last_used.elapsed() < SESSION_IDLE_TIMEOUT
                });
                login.last_used.elapsed() < IDLE_TIMEOUT
            });
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct LoginRequest {
    database: Option<String>,
}

pub async fn log_in(caller: Caller, body: Body) -> Result<Response, Failure> {
    caller.new_session(json_body::<LoginRequest>(body).await?.database.as_deref())?;
    let verifier = caller.coordinator().verifier_of(&caller.credential).ok_or_else(not_logged_in)?;
    let (token, mut logins) = (random_text(), caller.logins.by_token.lock());
    if logins.len() >= MAX_LOGINS {
        // The one that has been idle longest is most likely a tab that was closed.
        let idlest =
            logins.iter().min_by_key(|(_, login)| (login.credential.role != caller.credential.role, login.last_used));
        idlest.map(|(token, _)| token.clone()).map(|token| logins.remove(&token));
    }
    logins.insert(
        token.clone(),
        Login { credential: caller.credential.clone(), verifier, last_used: Instant::now(), sessions: HashMap::new() },
    );
    Ok(json_response(serde_json::json!({ "token": token }).to_string()))
}

pub async fn log_out(caller: Caller) -> Response {
    caller.token.map(|token| caller.logins.by_token.lock().remove(&token));
    json_response("{}")
}
