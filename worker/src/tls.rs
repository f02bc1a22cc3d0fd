//! The ciphers and protocol versions of every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ConfigBuilder, Error, ServerConfig, WantsVerifier};

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the S3 client and the wire library use it too"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn server_tls(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<ServerConfig, Error> {
    let builder = ServerConfig::builder_with_provider(provider());
    builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)
}

pub fn client_tls() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}
