//! The HTTP port.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::membership::Workers;

pub async fn serve(listener: TcpListener, workers: Arc<Workers>, ready_at: usize) -> std::io::Result<()> {
    let health = async move || {
        if workers.count() >= ready_at {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for workers\n")
        }
    };
    axum::serve(listener, Router::new().route("/health", get(health))).await
}
