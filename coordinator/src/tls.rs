//! The certificate that clients are shown.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use staddle_catalog::{Error, Result, error};
use staddle_worker::server_tls;
use tokio_rustls::TlsAcceptor;

pub struct Tls {
    config: ServerConfig,
    /// The chain, as PEM.
    pub certificates: Vec<u8>,
    /// Whether its signature names a digest, without which libpq cannot bind a login to it.
    pub(crate) has_digest: bool,
}

/// The identifiers of Ed25519 and Ed448, as DER.
const EDWARDS_ALGORITHMS: [&[u8]; 2] = [b"\x06\x03\x2b\x65\x70", b"\x06\x03\x2b\x65\x71"];

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    error!(InvalidParameterValue, "cannot use \"{}\" for TLS: {cause}", path.display())
}

/// The certificate and its key, as PEM.
fn self_signed(names: Vec<String>) -> Result<(String, String), rcgen::Error> {
    let (mut parameters, key) = (rcgen::CertificateParams::new(names)?, rcgen::KeyPair::generate()?);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "Staddle");
    Ok((parameters.self_signed(&key)?.pem(), key.serialize_pem()))
}

impl Tls {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let certificates = std::fs::read(certificate).map_err(|cause| unusable(certificate, cause))?;
        let chain: Vec<CertificateDer<'_>> = CertificateDer::pem_slice_iter(&certificates)
            .collect::<Result<_, _>>()
            .map_err(|cause| unusable(certificate, cause))?;
        let leaf = chain.first().ok_or_else(|| unusable(certificate, "it has no PEM certificate"))?;
        let has_digest = !leaf.windows(5).any(|bytes| EDWARDS_ALGORITHMS.contains(&bytes));
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| match cause {
            rustls::pki_types::pem::Error::NoItemsFound => unusable(key, "it has no PEM private key"),
            cause => unusable(key, cause),
        })?;
        let config = server_tls(chain, key).map_err(|cause| match cause {
            rustls::Error::InconsistentKeys(_) => unusable(certificate, "the private key is not this certificate's"),
            cause => unusable(certificate, cause),
        })?;
        Ok(Self { config, certificates, has_digest })
    }

    /// A self-signed one for these host names and addresses. It is kept in `folder`, so clients can be given it to trust.
    pub fn generated(folder: &Path, names: Vec<String>) -> Result<Self> {
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.join(name));
        if !certificate.exists() {
            let (public, private) = self_signed(names).map_err(|cause| unusable(&certificate, cause))?;
            for (path, pem, mode) in [(&key, private, 0o600), (&certificate, public, 0o644)] {
                let file = std::fs::File::options().write(true).create(true).truncate(true).mode(mode).open(path);
                file.and_then(|mut file| file.write_all(pem.as_bytes()).and_then(|()| file.sync_all()))
                    .map_err(|cause| unusable(path, cause))?;
            }
        }
        Self::read(&certificate, &key)
    }

    /// `protocol` is its name in ALPN.
    pub(crate) fn acceptor(&self, protocol: &[u8]) -> TlsAcceptor {
        let mut config = self.config.clone();
        config.alpn_protocols = vec![protocol.into()];
        Arc::new(config).into()
    }
}
