//! The HTTP port.

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::Coordinator;

pub async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) -> std::io::Result<()> {
    let health = async move || match coordinator.obstacle() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, format!("{obstacle}\n")),
    };
    axum::serve(listener, Router::new().route("/health", get(health))).await
}
