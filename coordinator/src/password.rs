//! Passwords, kept only as SCRAM verifiers.

use base64::prelude::{BASE64_STANDARD, Engine};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, gen_salted_password};
use ring::hmac;
use staddle_catalog::{Catalog, Error, Kind, PasswordVerifier, ROOT, Result, bail, error};
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 16;
/// Each login by plain password costs the server this many rounds.
const MAX_ITERATIONS: usize = 100_000;

/// Also takes a verifier in PostgreSQL's notation, which is what psql's `\password` sends.
pub fn verifier(password: &str) -> Result<PasswordVerifier> {
    if password.is_empty() {
        bail!(InvalidPassword, "a password cannot be empty");
    }
    read_verifier(password)
        .map_or_else(|| derive(password, rand::random::<[u8; SALT_BYTES]>().to_vec(), SCRAM_ITERATIONS), Ok)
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

/// An unknown user gets one that no password matches, with a salt that stays the same, so that a login does
/// not tell which users exist.
fn verifier_of(catalog: &Catalog, user: &str) -> PasswordVerifier {
    let known = catalog.find(ROOT, Kind::Role, user).and_then(|user| user.as_role()?.password.clone());
    known.unwrap_or_else(|| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, catalog.warehouse_id().unwrap_or_default().as_bytes());
        let salt = hmac::sign(&key, user.as_bytes()).as_ref()[..SALT_BYTES].to_vec();
        let stored_key = rand::random::<[u8; 32]>().into();
        PasswordVerifier { salt, iterations: SCRAM_ITERATIONS, stored_key, server_key: Vec::new() }
    })
}

pub fn secret_of(catalog: &Catalog, user: &str) -> ScramSecret {
    let PasswordVerifier { salt, iterations, stored_key, server_key } = verifier_of(catalog, user);
    ScramSecret::Verifier { salt, iterations, stored_key, server_key }
}

/// For a protocol that sends the password itself.
pub fn check(catalog: &Catalog, user: &str, password: &str) -> Result<()> {
    let known = verifier_of(catalog, user);
    let given = derive(password, known.salt, known.iterations)?;
    if given.stored_key.ct_eq(&known.stored_key).into() { Ok(()) } else { Err(refused(user)) }
}

pub fn refused(user: &str) -> Error {
    error!(InvalidPassword, "password authentication failed for user \"{user}\"")
}
