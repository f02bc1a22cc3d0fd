//! Deciding who a client is, for every protocol.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use staddle_catalog::{Catalog, Error, Kind, ObjectId, PasswordVerifier, Power, ROOT, Result, SqlState, bail, error};
use staddle_planner::Access;

use crate::activity::Peer;
use crate::journals::{AccessRecord, Actor};
use crate::metadata::now_micros;
use crate::{Coordinator, password};

pub const TOKEN_PREFIX: &str = "stdl_";
/// After this many failures for one user from one address, each further attempt waits twice as long.
const FREE_FAILURES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// An attempt that has not had its turn by then is refused.
const MAX_WAIT: Duration = Duration::from_secs(20);
const FORGET_AFTER: Duration = Duration::from_secs(900);
const REMEMBERED: usize = 100_000;

/// How a user proved who they are.
#[derive(Clone)]
pub struct Credential {
    pub role: ObjectId,
    /// Absent for a password.
    pub token: Option<PasswordVerifier>,
}

pub enum Authorization {
    Basic { user: String, password: String },
    Bearer(String),
}

type Caller = (Option<IpAddr>, String);

/// By address and user: the failures in a row, and when the next attempt may be checked.
pub struct Failures(Mutex<quick_cache::unsync::Cache<Caller, (u32, Instant)>>);

impl Default for Failures {
    fn default() -> Self {
        Self(Mutex::new(quick_cache::unsync::Cache::new(REMEMBERED)))
    }
}

impl Authorization {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let (scheme, secret) = headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return scheme.eq_ignore_ascii_case("bearer").then(|| Self::Bearer(secret.into()));
        }
        // Go's client leaves the padding out.
        let text = String::from_utf8(STANDARD_NO_PAD.decode(secret.trim_end_matches('=')).ok()?).ok()?;
        text.split_once(':').map(|(user, password)| Self::Basic { user: user.into(), password: password.into() })
    }
}

impl Credential {
    pub fn of(role: ObjectId) -> Self {
        Self { role, token: None }
    }

    /// A session that a token opened ends with the token.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        let Some(role) = catalog.get(self.role).and_then(|role| role.as_role()) else {
            bail!(InvalidAuthorizationSpecification, "the session's user has been dropped");
        };
        let is_live = |used: &PasswordVerifier| {
            role.tokens.values().any(|it| it.verifier == *used && it.expires_micros > now_micros())
        };
        if !self.token.as_ref().is_none_or(is_live) {
            bail!(InvalidAuthorizationSpecification, "the session's token has expired or been revoked");
        }
        Ok(())
    }
}

pub fn random_text() -> String {
    URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

/// It names its user, so that it can be given alone.
pub fn new_token(role: ObjectId) -> String {
    format!("{TOKEN_PREFIX}{role}_{}", random_text())
}

impl Coordinator {
    pub(crate) fn check_encrypted(&self, is_encrypted: bool) -> Result<()> {
        if self.tls.is_some() && !is_encrypted {
            return Err(error!(InvalidAuthorizationSpecification, "this server takes only encrypted connections")
                .hint("Connect with sslmode=require, grpc+tls:// or https://."));
        }
        Ok(())
    }

    /// What would let the user in now, all with one salt. A stranger gets one that nothing matches, so that a login
    /// does not tell which users exist.
    pub(crate) fn verifiers(&self, user: &str) -> Vec<(Credential, PasswordVerifier)> {
        let (catalog, now, mut all) = (self.metadata.latest(), now_micros(), Vec::new());
        if let Some((id, role)) = catalog.find(ROOT, Kind::Role, user).and_then(|it| Some((it.id, it.as_role()?)))
            && role.valid_until_micros.is_none_or(|until| now < until)
        {
            all.extend(role.password.clone().map(|verifier| (Credential::of(id), verifier)));
            let tokens = role.tokens.values().filter(|token| now < token.expires_micros).map(|token| &token.verifier);
            all.extend(
                tokens.map(|verifier| (Credential { role: id, token: Some(verifier.clone()) }, verifier.clone())),
            );
        }
        all.extend(all.is_empty().then(|| (Credential::of(ROOT), password::unmatched(&catalog, user))));
        all
    }

    /// `None` unless it would still let its user in.
    pub(crate) fn verifier_of(&self, credential: &Credential) -> Option<PasswordVerifier> {
        let catalog = self.metadata.latest();
        let user = catalog
            .get(credential.role)
            .filter(|it| it.as_role().is_some_and(|it| it.powers.contains(&Power::Login)))?;
        let is_it = |other: &Credential| (other.role, &other.token) == (credential.role, &credential.token);
        self.verifiers(&user.name).into_iter().find_map(|(other, verifier)| is_it(&other).then_some(verifier))
    }

    /// `matches` tries one of the user's verifiers. It is called only when it is this attempt's turn, so guessing on
    /// many connections is no quicker than on one.
    pub(crate) async fn authenticate<T>(
        &self,
        user: &str,
        peer: Peer,
        mut matches: impl FnMut(&PasswordVerifier) -> Option<T>,
    ) -> Result<(Credential, T)> {
        let user = &user[..user.floor_char_boundary(128)];
        let (key, arrived) = ((peer.address.map(|it| it.ip()), user.to_owned()), Instant::now());
        loop {
            let turn = {
                let (mut failures, now) = (self.failures.0.lock(), Instant::now());
                let known =
                    failures.get(&key).copied().filter(|(_, turn)| now.saturating_duration_since(*turn) < FORGET_AFTER);
                match known {
                    Some((_, turn)) if turn > now => turn,
                    // It counts as a failure until it has succeeded.
                    _ => {
                        let count = known.map_or(1, |(count, _)| count + 1);
                        let delay = count
                            .checked_sub(FREE_FAILURES)
                            .map_or(Duration::ZERO, |over| LONGEST_DELAY.min(FIRST_DELAY * (1 << over.min(16))));
                        failures.insert(key.clone(), (count, now + delay));
                        break;
                    }
                }
            };
            if turn > arrived + MAX_WAIT {
                bail!(TooManyConnections, "too many failed logins for user \"{user}\": try again later");
            }
            // Another may succeed meanwhile.
            tokio::time::sleep_until(turn.min(Instant::now() + FIRST_DELAY).into()).await;
        }
        let found =
            self.verifiers(user).into_iter().find_map(|(credential, verifier)| Some((credential, matches(&verifier)?)));
        found.as_ref().inspect(|_| drop(self.failures.0.lock().remove(&key)));
        self.record_login(user, peer, found.as_ref().map(|(credential, _)| credential));
        found.ok_or_else(|| error!(InvalidPassword, "password authentication failed for user \"{user}\""))
    }

    fn record_login(&self, user: &str, peer: Peer, credential: Option<&Credential>) {
        // A name that is nobody's may be a password, typed in the wrong place.
        let known = self
            .metadata
            .latest()
            .find(ROOT, Kind::Role, user)
            .map_or((ROOT, "(unknown)".into()), |it| (it.id, it.name.clone()));
        let (from, means) = (
            peer.address.map_or(String::new(), |it| format!(" from {}", it.ip())),
            credential.and_then(|it| it.token.as_ref()),
        );
        let detail = Some(format!("{}{from}{}", peer.protocol, if means.is_some() { ", with a token" } else { "" }));
        let access =
            Access { action: "LOGIN", kind: Kind::Role, path: vec![known.1.clone()], columns: Vec::new(), detail };
        let actor = Actor { user: known.clone(), role: known };
        self.metrics.failed_logins.inc_by(credential.is_none().into());
        self.journals.add_access(AccessRecord {
            micros: now_micros(),
            query: None,
            actor,
            access,
            has_succeeded: credential.is_some(),
        });
    }

    /// For a protocol that sends the password, or a token, itself.
    pub(crate) async fn check_password(&self, user: &str, given: &str, peer: Peer) -> Result<Credential> {
        self.metadata.catch_up().await?;
        let mut checker = password::Checker::new(given);
        Ok(self.authenticate(user, peer, |verifier| checker.matches(verifier).then_some(())).await?.0)
    }

    /// `None` if it is not a user's token at all.
    pub(crate) async fn check_token(&self, token: &str, peer: Peer) -> Result<Option<Credential>> {
        let Some(role) = token.strip_prefix(TOKEN_PREFIX).and_then(|rest| rest.split('_').next()?.parse().ok()) else {
            return Ok(None);
        };
        self.metadata.catch_up().await?;
        let user = self.metadata.latest().get(role).map_or(String::new(), |user| user.name.clone());
        let refused = |error: Error| {
            if error.state == SqlState::InvalidPassword {
                error!(InvalidPassword, "the token is not valid")
            } else {
                error
            }
        };
        self.check_password(&user, token, peer).await.map(Some).map_err(refused)
    }
}
