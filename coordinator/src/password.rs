//! Passwords, kept only as SCRAM verifiers.

use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, gen_salted_password};
use ring::hmac;
use staddle_catalog::{Catalog, Definition, Error, Kind, PasswordVerifier, ROOT, Result, bail};

const SALT_BYTES: usize = 16;

pub fn verifier(password: &str) -> Result<PasswordVerifier> {
    if password.is_empty() {
        bail!(InvalidPassword, "a password cannot be empty");
    }
    let salt = rand::random::<[u8; SALT_BYTES]>().to_vec();
    let salted = gen_salted_password(password, &salt, SCRAM_ITERATIONS).map_err(Error::internal)?;
    match ScramSecret::verifier_from_salted_password(salt, salted, SCRAM_ITERATIONS) {
        ScramSecret::Verifier { salt, iterations, stored_key, server_key } => {
            Ok(PasswordVerifier { salt, iterations, stored_key, server_key })
        }
        _ => Err(Error::internal("not a verifier")),
    }
}

/// An unknown user gets a secret that no password matches, with a salt that stays the same, so that
/// the exchange does not tell which users exist.
pub fn secret_of(catalog: &Catalog, user: &str) -> ScramSecret {
    let PasswordVerifier { salt, iterations, stored_key, server_key } =
        match catalog.find(ROOT, Kind::User, user).map(|user| &user.definition) {
            Some(Definition::User(verifier)) => verifier.clone(),
            _ => {
                let key = hmac::Key::new(hmac::HMAC_SHA256, catalog.warehouse_id().unwrap_or_default().as_bytes());
                let salt = hmac::sign(&key, user.as_bytes()).as_ref()[..SALT_BYTES].to_vec();
                PasswordVerifier {
                    salt,
                    iterations: SCRAM_ITERATIONS,
                    stored_key: rand::random::<[u8; 32]>().into(),
                    server_key: Vec::new(),
                }
            }
        };
    ScramSecret::Verifier { salt, iterations, stored_key, server_key }
}
