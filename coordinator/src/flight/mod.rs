//! Arrow Flight SQL, as a skin over [`crate::session`].
//!
//! A handshake opens a session and gives a token that names it. Calls take turns at the session, and
//! each is one implicit transaction unless a block is open.
//!
//! A query is described by `GetFlightInfo` and run by `DoGet`. Any other statement runs in
//! `GetFlightInfo`: ADBC sends every `execute` that way and does not wait for `DoGet`, so an `INSERT`
//! whose result nobody fetched would be lost.
//!
//! Left out: Substrait, `DoExchange`, polling, and savepoints other than SQL's.

mod client;
mod download;
mod export;
mod handles;
mod import;
mod ingest;
mod login;
mod metadata;
mod parameters;
mod service;
mod statements;
mod status;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use staddle_catalog::{Error, Result};
use staddle_worker::incoming;
use tokio::net::TcpListener;
use tonic::transport::Server;

use self::login::Logins;
use self::service::Service;
use self::status::to_status;
use crate::Coordinator;

/// Clients send each batch of an upload as one message, whatever its size.
const MAX_MESSAGE_BYTES: usize = 256 << 20;
const WINDOW_BYTES: u32 = 4 << 20;
const MAX_CALLS_PER_CONNECTION: u32 = 64;
/// Finds the clients that vanished without closing their connections.
const PING_INTERVAL: Duration = Duration::from_secs(60);

pub async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) -> Result<()> {
    let tls = coordinator.tls.as_ref().map(|tls| tls.acceptor(b"h2"));
    let logins = Arc::new(Logins::new(coordinator));
    let service = FlightServiceServer::new(Service { logins: Arc::clone(&logins) });
    let gate = Arc::clone(&logins);
    // The gate sees only headers, so no message of a stranger's is ever buffered.
    let gate = axum::middleware::from_fn(move |request: axum::extract::Request, next: axum::middleware::Next| {
        let (gate, (mut head, body)) = (Arc::clone(&gate), request.into_parts());
        async move {
            match gate.admit(&mut head).await {
                Ok(()) => next.run(axum::extract::Request::from_parts(head, body)).await,
                Err(error) => to_status(error).into_http(),
            }
        }
    });
    let routes = tonic::service::Routes::new(service.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .into_axum_router()
        .layer(gate);
    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .add_routes(routes.into())
        .serve_with_incoming(incoming(listener, move || tls.clone()));
    tokio::select! {
        failure = server => failure.map_err(Error::internal),
        never = logins.expire_idle() => match never {},
    }
}
