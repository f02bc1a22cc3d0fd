//! Encrypting integrations' keys, so that neither the log nor a copy of the catalog shows them.

use std::sync::OnceLock;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use staddle_catalog::{Credentials, Error, Result, Secret, error, format};
use staddle_worker::derive_key;

pub struct Vault {
    secret: Secret,
    key: OnceLock<LessSafeKey>,
}

impl Vault {
    pub fn new(secret: Secret) -> Self {
        Self { secret, key: OnceLock::new() }
    }

    fn key(&self) -> &LessSafeKey {
        let derive = || UnboundKey::new(&AES_256_GCM, &derive_key(self.secret.0.as_bytes(), "staddle stored secrets"));
        self.key.get_or_init(|| LessSafeKey::new(derive().expect("the key has the cipher's length")))
    }

    /// The nonce, then the ciphertext.
    pub fn seal(&self, keys: &Credentials) -> Result<Vec<u8>> {
        let (nonce, mut bytes) = (rand::random::<[u8; NONCE_LEN]>(), format::encode(keys)?);
        self.key()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .map_err(Error::internal)?;
        Ok([&nonce[..], &bytes].concat())
    }

    pub fn unseal(&self, sealed: &[u8]) -> Result<Credentials> {
        let open = |(nonce, rest): (&[u8; NONCE_LEN], &[u8])| {
            self.key()
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut rest.to_vec())
                .ok()
                .map(|plain| plain.to_vec())
        };
        let plain = sealed.split_first_chunk().and_then(open).ok_or_else(|| {
            error!(
                ObjectNotInPrerequisiteState,
                "the storage integration's credentials were encrypted with another key"
            )
            .hint("Start with that --encryption-key, or give them again with CREATE OR REPLACE STORAGE INTEGRATION.")
        })?;
        format::decode(&plain, "an integration's credentials")
    }
}
