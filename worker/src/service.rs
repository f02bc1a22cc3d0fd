//! A worker in a process of its own: its server.

use std::convert::Infallible;
use std::time::Duration;

use http_body_util::BodyExt;
use staddle_catalog::{Error, Result, bail};
use staddle_proto::progress_server::ProgressServer;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tower::ServiceExt;

use crate::channels::{PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES};
use crate::trace::{Span, TRACE_HEADER};
use crate::{ClusterSecret, Registration, Worker};

/// After leaving, for the fragments of queries that were planned just before.
const LATE_FRAGMENT_GRACE: Duration = Duration::from_millis(300);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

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

/// A fragment's span lasts as long as the call that brought it.
async fn traced(routes: Routes, request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let parent = request.headers().get(TRACE_HEADER).filter(|_| request.uri().path().ends_with("/CoordinatorChannel"));
    let span = parent.and_then(|parent| Span::child_of(parent.to_str().ok()?, "fragment"));
    let response = routes.oneshot(request).await?;
    let Some(span) = span else { return Ok(response) };
    let holding = move |frame| {
        let _held = &span;
        frame
    };
    Ok(response.map(|body| Body::new(body.map_frame(holding))))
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
        let service = InterceptedService::new(self.fragments.clone().into_worker_server(), secret.clone());
        let server = grpc_server()
            .layer(tower::layer::layer_fn(|routes: Routes| {
                tower::service_fn(move |request| traced(routes.clone(), request))
            }))
            .add_service(service)
            .add_service(ProgressServer::with_interceptor(self.queries.clone(), secret.clone()))
            .serve_with_incoming_shutdown(secret.incoming(listener), async { _ = draining.await });
        let server = tokio::spawn(server);
        tokio::select! {
            refusal = self.stay_registered(&registration) => return Err(refusal),
            () = stop => tracing::info!("draining"),
        }
        tokio::time::sleep(LATE_FRAGMENT_GRACE).await;
        drop(drain);
        match tokio::time::timeout(DRAIN_TIMEOUT, server).await {
            Ok(served) => served.map_err(Error::internal)?.map_err(Error::internal),
            Err(_) => bail!(QueryCanceled, "queries were still running after {} seconds", DRAIN_TIMEOUT.as_secs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest};
    use staddle_storage::bucket::{Bucket, Identity};

    use super::*;
    use crate::{Channels, Limits};

    #[tokio::test]
    async fn only_a_caller_with_the_secret_is_served() {
        let (folder, secret) = (tempfile::tempdir().unwrap(), ClusterSecret::new("right", false).unwrap());
        let bucket = Bucket::open(folder.path().join("bucket").to_str().unwrap(), Identity::KeysOnly).unwrap();
        let limits = Limits { memory_bytes: 64 << 20, disk_cache_bytes: 0 };
        let worker = Worker::open(bucket.into(), folder.path(), limits, Channels::new(secret.clone())).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: url::Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let registration =
            Registration { coordinators: Vec::new(), name: "w".into(), warehouse: "default".into(), url: url.clone() };
        let ask = async |secret| {
            let mut client =
                Channels::new(ClusterSecret::new(secret, false).unwrap()).get_worker_client_for_url(&url).await?;
            client.get_worker_info(GetWorkerInfoRequest {}).await
        };
        tokio::select! {
            ended = worker.serve(listener, secret, registration, std::future::pending()) => panic!("{ended:?}"),
            (right, wrong) = async { (ask("right").await, ask("wrong").await) } => {
                assert!(right.is_ok());
                assert!(wrong.err().unwrap().to_string().contains("wrong cluster secret"));
            }
        }
    }
}
