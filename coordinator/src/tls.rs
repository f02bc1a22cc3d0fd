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
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    error!(InvalidParameterValue, "cannot use \"{}\" for TLS: {cause}", path.display())
}

impl Tls {
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        let certificates = std::fs::read(certificate).map_err(|cause| unusable(certificate, cause))?;
        let chain = CertificateDer::pem_slice_iter(&certificates)
            .collect::<Result<_, _>>()
            .map_err(|cause| unusable(certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, cause))?;
        let config = server_tls(chain, key);
        Ok(Self { config: config.map_err(|cause| unusable(certificate, cause))?, certificates })
    }

    /// A self-signed one for these host names and addresses. It is kept in `folder`, so clients can be given it to trust.
    pub fn generated(folder: &Path, names: Vec<String>) -> Result<Self> {
        let [certificate, key] = ["tls.crt", "tls.key"].map(|name| folder.join(name));
        if !certificate.exists() {
            let made = rcgen::generate_simple_self_signed(names).map_err(|cause| unusable(&certificate, cause))?;
            for (path, pem, mode) in
                [(&key, made.signing_key.serialize_pem(), 0o600), (&certificate, made.cert.pem(), 0o644)]
            {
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
