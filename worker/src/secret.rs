//! The secret that the nodes share.
//!
//! Every internal request carries it. It is also the seed of the one certificate that they all have and trust, so a
//! connection between machines is encrypted, and the secret is sent only to a node that has it already.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use futures::Stream;
use rustls::RootCertStore;
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use staddle_catalog::{Error, Result, error};
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tonic::codegen::http;
use tonic::codegen::http::HeaderValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::socket::{Io, Origin, Socket, incoming};
use crate::tls::{client_tls, server_tls};

const HEADER: &str = "staddle-secret";
const NODE_NAME: &str = "node.staddle";
/// What stands before the seed in the PKCS #8 form of an Ed25519 key (RFC 8410).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// A key for one `purpose`. It is slow to make, and so is each guess at the secret.
pub fn derive_key(secret: &[u8], purpose: &str) -> [u8; 32] {
    const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
    let mut key = [0; 32];
    ring::pbkdf2::derive(ring::pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, purpose.as_bytes(), secret, &mut key);
    key
}

/// As an interceptor, it refuses a request on its headers, before any message is decoded.
#[derive(Clone)]
pub struct ClusterSecret {
    header: HeaderValue,
    encrypts_loopback: bool,
    tls: Arc<OnceLock<(TlsAcceptor, TlsConnector)>>,
}

fn tls_from(secret: &[u8]) -> Result<(TlsAcceptor, TlsConnector), Box<dyn std::error::Error>> {
    let key = PrivatePkcs8KeyDer::from([ED25519_PREFIX, &derive_key(secret, "staddle node certificate")].concat());
    let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
    let certificate = rcgen::CertificateParams::new([NODE_NAME.to_owned()])?.self_signed(&pair)?.der().clone();
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let server = server_tls(vec![certificate], key.into())?;
    let client = client_tls()?.with_root_certificates(roots).with_no_client_auth();
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}

impl ClusterSecret {
    pub fn new(secret: &str, encrypts_loopback: bool) -> Result<Self> {
        let header = HeaderValue::from_str(secret).ok().filter(|value| !value.is_empty());
        let mut header = header.ok_or_else(|| {
            error!(InvalidParameterValue, "the cluster's secret must be printable text, and not empty")
        })?;
        header.set_sensitive(true);
        Ok(Self { header, encrypts_loopback, tls: Arc::default() })
    }

    pub(crate) fn sign<B>(&self, mut request: http::Request<B>) -> http::Request<B> {
        request.headers_mut().insert(HEADER, self.header.clone());
        request
    }

    fn tls(&self) -> &(TlsAcceptor, TlsConnector) {
        self.tls.get_or_init(|| tls_from(self.header.as_bytes()).expect("any 32 bytes are an Ed25519 key"))
    }

    fn needs_tls(&self, peer: SocketAddr) -> bool {
        self.encrypts_loopback || !peer.ip().to_canonical().is_loopback()
    }

    /// For any internal service.
    pub fn incoming(&self, listener: TcpListener) -> impl Stream<Item = std::io::Result<Socket>> + use<> {
        let secret = self.clone();
        incoming(listener, move || Some(secret.tls().0.clone()))
    }

    pub(crate) async fn connect(&self, address: &str) -> Result<Box<dyn Io>> {
        let failed = |cause| error!(ConnectionFailure, "no connection to {address}: {cause}");
        let stream = TcpStream::connect(address).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        if !self.needs_tls(stream.peer_addr().map_err(failed)?) {
            return Ok(Box::new(stream));
        }
        let secured = self.tls().1.connect(ServerName::try_from(NODE_NAME).map_err(Error::internal)?, stream).await;
        let refused = |cause: std::io::Error| match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                error!(InvalidAuthorizationSpecification, "the node at {address} has another cluster secret")
            }
            _ => failed(cause),
        };
        Ok(Box::new(secured.map_err(refused)?))
    }
}

impl Interceptor for ClusterSecret {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        if request.extensions().get::<Origin>().is_none_or(|origin| !origin.is_encrypted && self.needs_tls(origin.peer))
        {
            return Err(Status::unauthenticated("this node takes only encrypted connections"));
        }
        let given = request.metadata().get(HEADER);
        let is_right = given.is_some_and(|given| given.as_bytes().ct_eq(self.header.as_bytes()).into());
        if is_right { Ok(request) } else { Err(Status::unauthenticated("wrong cluster secret")) }
    }
}
