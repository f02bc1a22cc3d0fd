//! Passwords, kept only as SCRAM verifiers.

use base64::prelude::{BASE64_STANDARD, Engine};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, gen_salted_password};
use ring::hmac;
use staddle_catalog::{Catalog, Error, PasswordVerifier, Result, Role, bail};
use subtle::ConstantTimeEq;

use crate::login::TOKEN_PREFIX;

const SALT_BYTES: usize = 16;
/// Each login by plain password costs the server this many rounds.
const MAX_ITERATIONS: usize = 100_000;

/// Also takes a verifier in PostgreSQL's notation, which is what psql's `\password` sends.
///
/// SCRAM offers a client one salt, so all that let one `role` in have the same.
pub fn verifier(password: &str, role: &Role) -> Result<PasswordVerifier> {
    if password.is_empty() {
        bail!(InvalidPassword, "a password cannot be empty");
    }
    let other = role.password.iter().chain(role.tokens.values().map(|token| &token.verifier)).next();
    let (salt, iterations) = match other.filter(|_| !role.tokens.is_empty() || password.starts_with(TOKEN_PREFIX)) {
        Some(other) => (other.salt.clone(), other.iterations),
        None => (rand::random::<[u8; SALT_BYTES]>().to_vec(), SCRAM_ITERATIONS),
    };
    match read_verifier(password) {
        Some(given) if !role.tokens.is_empty() && given.salt != salt => {
            bail!(
                ObjectNotInPrerequisiteState,
                "a user who has tokens must be given the password itself, not a verifier"
            )
        }
        Some(given) => Ok(given),
        None => derive(password, salt, iterations),
    }
}

/// `SCRAM-SHA-256$iterations:salt$stored:server`
fn read_verifier(text: &str) -> Option<PasswordVerifier> {
    let mut parts = text.strip_prefix("SCRAM-SHA-256$")?.split(['$', ':']);
    let iterations = parts.next()?.parse().ok().filter(|count| (1..=MAX_ITERATIONS).contains(count))?;
    let mut bytes = || BASE64_STANDARD.decode(parts.next()?).ok();
    Some(PasswordVerifier { iterations, salt: bytes()?, stored_key: bytes()?, server_key: bytes()? })
}

fn derive(password: &str, salt: Vec<u8>, iterations: usize) -> Result<PasswordVerifier> {
    let salted = gen_salted_password(password, &salt, iterations).map_err(Error::internal)?;
    match ScramSecret::verifier_from_salted_password(salt, salted, iterations) {
        ScramSecret::Verifier { salt, iterations, stored_key, server_key } => {
            Ok(PasswordVerifier { salt, iterations, stored_key, server_key })
        }
        _ => Err(Error::internal("not a verifier")),
    }
}

/// One that no password matches, with a salt that stays the same for the name.
pub fn unmatched(catalog: &Catalog, user: &str) -> PasswordVerifier {
    let key = hmac::Key::new(hmac::HMAC_SHA256, catalog.identity().unwrap_or_default().as_bytes());
    let salt = hmac::sign(&key, user.as_bytes()).as_ref()[..SALT_BYTES].to_vec();
    PasswordVerifier {
        salt,
        iterations: SCRAM_ITERATIONS,
        stored_key: rand::random::<[u8; 32]>().into(),
        server_key: Vec::new(),
    }
}

/// Tries one password against several verifiers, and hashes it once for each salt.
pub struct Checker<'a> {
    password: &'a str,
    derived: Option<PasswordVerifier>,
}

impl<'a> Checker<'a> {
    pub fn new(password: &'a str) -> Self {
        Self { password, derived: None }
    }

    pub fn matches(&mut self, known: &PasswordVerifier) -> bool {
        if self.derived.as_ref().is_none_or(|derived| derived.salt != known.salt) {
            self.derived = derive(self.password, known.salt.clone(), known.iterations).ok();
        }
        self.derived.as_ref().is_some_and(|derived| derived.stored_key.ct_eq(&known.stored_key).into())
    }
}

/// The server's last message, if a client's `proof` of the exchange that `transcript` records fits the verifier
/// (RFC 5802). pgwire can try only one verifier in an exchange, and a user with tokens has several.
pub fn countersign(known: &PasswordVerifier, transcript: &str, proof: &str) -> Option<String> {
    let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), transcript.as_bytes());
    let proof = BASE64_STANDARD.decode(proof).ok()?;
    let client_key: Vec<u8> =
        proof.iter().zip(sign(&known.stored_key).as_ref()).map(|(left, right)| left ^ right).collect();
    let is_right = ring::digest::digest(&ring::digest::SHA256, &client_key).as_ref().ct_eq(&known.stored_key);
    bool::from(is_right).then(|| format!("v={}", BASE64_STANDARD.encode(sign(&known.server_key))))
}
