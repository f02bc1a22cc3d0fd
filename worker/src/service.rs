//! A worker in a process of its own: its server, and its membership of a warehouse.

use std::time::Duration;

use staddle_catalog::{Error, Result, bail, error};
use staddle_proto::JoinRequest;
use staddle_proto::membership_client::MembershipClient;
use tokio::net::TcpListener;
use tonic::Code;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

use crate::channels::{PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES};
use crate::{ClusterSecret, Worker};

const REJOIN_DELAY: Duration = Duration::from_millis(200);
/// After leaving, for the fragments of queries that were planned just before.
const LATE_FRAGMENT_GRACE: Duration = Duration::from_millis(300);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Registration {
    pub coordinator: Url,
    pub name: String,
    pub warehouse: String,
    /// Where others reach this worker.
    pub url: Url,
}

/// For any internal service.
pub fn grpc_server() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(8 * WINDOW_BYTES)
        // Cancelling a query resets many streams at once.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
}

pub fn incoming(listener: TcpListener) -> TcpIncoming {
    TcpIncoming::from(listener).with_nodelay(Some(true))
}

impl Worker {
    /// Serves until `stop`. Then it leaves the warehouse and finishes the fragments it has.
    pub async fn serve(
        self,
        listener: TcpListener,
        secret: ClusterSecret,
        registration: Registration,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let (drain, draining) = tokio::sync::oneshot::channel::<()>();
        let service = InterceptedService::new(self.fragments.clone().into_worker_server(), secret);
        let server = grpc_server()
            .add_service(service)
            .serve_with_incoming_shutdown(incoming(listener), async { _ = draining.await });
        let server = tokio::spawn(server);
        tokio::select! {
            refusal = self.stay_registered(&registration) => return refusal,
            () = stop => tracing::info!("draining"),
        }
        tokio::time::sleep(LATE_FRAGMENT_GRACE).await;
        drop(drain);
        match tokio::time::timeout(DRAIN_TIMEOUT, server).await {
            Ok(served) => served.map_err(Error::internal)?.map_err(Error::internal),
            Err(_) => bail!(QueryCanceled, "queries were still running after {} seconds", DRAIN_TIMEOUT.as_secs()),
        }
    }

    /// Returns only if the coordinator refuses this worker.
    async fn stay_registered(&self, registration: &Registration) -> Result<()> {
        let Registration { coordinator, name, warehouse, url } = registration;
        let channel = self
            .channels
            .open(coordinator)
            .map_err(|cause| error!(InvalidParameterValue, "invalid coordinator \"{coordinator}\": {cause}"))?;
        let (mut client, mut was_joined) = (MembershipClient::new(channel), true);
        loop {
            let request = JoinRequest {
                name: name.clone(),
                warehouse: warehouse.clone(),
                url: url.to_string(),
                cores: self.cores as u32,
                version: env!("CARGO_PKG_VERSION").into(),
                bucket_owner: self.bucket.owner().await?.map(|owner| owner.to_string()).unwrap_or_default(),
            };
            let had_owner = !request.bucket_owner.is_empty();
            match client.join(request).await {
                Ok(membership) => {
                    tracing::info!(%warehouse, %name, "joined");
                    was_joined = true;
                    let mut replies = membership.into_inner();
                    while let Ok(Some(_)) = replies.message().await {}
                }
                // A new coordinator may have claimed the bucket just after it was looked at.
                Err(status)
                    if status.code() == Code::FailedPrecondition
                        && !had_owner
                        && self.bucket.owner().await?.is_some() => {}
                Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                    bail!(
                        InvalidAuthorizationSpecification,
                        "the coordinator refused this worker: {}",
                        status.message()
                    );
                }
                Err(status) if std::mem::take(&mut was_joined) => {
                    tracing::warn!(%coordinator, reason = status.message(), "waiting to join")
                }
                Err(_) => {}
            }
            tokio::time::sleep(REJOIN_DELAY).await;
        }
    }
}
