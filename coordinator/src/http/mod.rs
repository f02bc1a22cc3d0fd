//! The HTTP port: the console, SQL, loading a file, health and metrics.
//!
//! A login is a header, never a cookie, and browsers are never asked to remember one. So a page of another site has
//! nothing of a user's that it could send. A request that says it comes from one is refused all the same.

mod answer;
mod load;
mod logins;
mod sql;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures::StreamExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use staddle_catalog::error;
use staddle_worker::{Origin, incoming};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower::Layer;

use self::answer::Failure;
use self::logins::Logins;
use crate::Coordinator;

const MAX_CONNECTIONS: usize = 2000;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// For a request's headers, and so also for a connection that is idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// Probes and scrapers need no certificate, and are told nothing private.
const OPEN_PATHS: [&str; 2] = ["/health", "/metrics"];

const CONSOLE: [(&str, &str, &str); 3] = [
    ("/", "text/html; charset=utf-8", include_str!("../../console/dist/index.html")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../../console/dist/console.js")),
    ("/console.css", "text/css; charset=utf-8", include_str!("../../console/dist/console.css")),
];

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) -> Infallible {
    let (tls, logins) =
        (coordinator.tls.as_ref().map(|tls| tls.acceptor(b"http/1.1")), Arc::new(Logins::new(coordinator)));
    let pages = CONSOLE.into_iter().fold(Router::new(), |router, (path, media_type, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    });
    let router = pages
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/login", post(logins::log_in))
        .route("/v1/logout", post(logins::log_out))
        .route("/v1/sql", post(sql::answer))
        .route("/v1/load", post(load::answer))
        .layer(from_fn_with_state(Arc::clone(&logins), screen))
        .with_state(Arc::clone(&logins));
    let (mut sockets, slots) =
        (pin!(incoming(listener, move || tls.clone())), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let accept = async {
        loop {
            let (Some(Ok(socket)), Ok(slot)) = (sockets.next().await, Arc::clone(&slots).try_acquire_owned()) else {
                continue;
            };
            let service = TowerToHyperService::new(Extension(socket.origin.clone()).layer(router.clone()));
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_header_size(MAX_HEADER_BYTES);
            tokio::spawn(async move { (server.serve_connection(TokioIo::new(socket), service).await, slot) });
        }
    };
    tokio::select! {
        never = accept => never,
        never = logins.expire_idle() => never,
    }
}

async fn health(State(logins): State<Arc<Logins>>) -> (StatusCode, String) {
    match logins.coordinator.obstacle() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("{obstacle}\n")),
    }
}

async fn metrics(State(logins): State<Arc<Logins>>) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        logins.coordinator.metrics_text(),
    )
}

fn is_from_another_site(request: &Request) -> bool {
    let text = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text("origin")) {
        // A proxy may have rewritten the host, and the browser knows better.
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    }
}

async fn screen(
    State(logins): State<Arc<Logins>>,
    Extension(origin): Extension<Origin>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let mut response = match logins.coordinator.check_encrypted(origin.is_encrypted || OPEN_PATHS.contains(&path)) {
        Err(error) => (StatusCode::FORBIDDEN, Failure(error)).into_response(),
        _ if path.starts_with("/v1/") && is_from_another_site(&request) => {
            Failure(error!(InsufficientPrivilege, "a page of another site cannot use this server")).into_response()
        }
        Ok(()) => next.run(request).await,
    };
    HEADERS
        .into_iter()
        .for_each(|(name, value)| drop(response.headers_mut().insert(name, HeaderValue::from_static(value))));
    response
}
