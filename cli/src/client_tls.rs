//! TLS for `staddle load`.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use staddle_catalog::{Result, error};
use staddle_worker::client_tls;
use tokio_postgres_rustls::MakeRustlsConnect;

/// Without a `root` to check the server's certificate against, any is taken, as psql takes it. The login is bound to
/// the certificate, so a go-between cannot pass it on.
pub fn connector(root: Option<&Path>) -> Result<MakeRustlsConnect> {
    let builder = client_tls().map_err(|cause| error!(InternalError, "cannot set up TLS: {cause}"))?;
    let provider = Arc::clone(builder.crypto_provider());
    let trust = |path: &Path| {
        let unusable = |cause: &dyn Display| error!(IoError, "cannot use \"{}\": {cause}", path.display());
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let (certificates, mut roots) = (certificates.map_err(|cause| unusable(&cause))?, RootCertStore::empty());
        roots.add_parsable_certificates(certificates.clone());
        let signers = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build();
        signers.map(|signers| (certificates, signers)).map_err(|_| unusable(&"it has no PEM certificate"))
    };
    let verifier =
        Verifier { trusted: root.map(trust).transpose()?, algorithms: provider.signature_verification_algorithms };
    Ok(MakeRustlsConnect::new(
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
    ))
}

#[derive(Debug)]
struct Verifier {
    /// The server's certificate must be one of these, or be signed by one.
    trusted: Option<(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>)>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        status: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.trusted {
            Some((known, signers)) if !known.contains(leaf) => {
                signers.verify_server_cert(leaf, chain, name, status, now)
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verdict {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
