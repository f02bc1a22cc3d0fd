//! The secret that every internal request carries.

use staddle_catalog::{Result, error};
use subtle::ConstantTimeEq;
use tonic::codegen::http::{self, HeaderValue};
use tonic::service::Interceptor;
use tonic::{Request, Status};

const HEADER: &str = "staddle-secret";

/// As an interceptor, it refuses a request on its headers, before any message is decoded.
#[derive(Clone)]
pub struct ClusterSecret(HeaderValue);

impl ClusterSecret {
    pub fn new(secret: &str) -> Result<Self> {
        let value = HeaderValue::from_str(secret).ok().filter(|value| !value.is_empty());
        let mut value = value.ok_or_else(|| {
            error!(InvalidParameterValue, "the cluster's secret must be printable text, and not empty")
        })?;
        value.set_sensitive(true);
        Ok(Self(value))
    }

    pub(crate) fn sign<B>(&self, mut request: http::Request<B>) -> http::Request<B> {
        request.headers_mut().insert(HEADER, self.0.clone());
        request
    }
}

impl Interceptor for ClusterSecret {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let is_right =
            request.metadata().get(HEADER).is_some_and(|given| given.as_bytes().ct_eq(self.0.as_bytes()).into());
        if is_right { Ok(request) } else { Err(Status::unauthenticated("wrong cluster secret")) }
    }
}
