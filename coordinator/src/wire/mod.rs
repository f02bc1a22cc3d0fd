//! PostgreSQL's wire protocol, on pgwire's messages and SCRAM.
//!
//! The connection loop is ours and not pgwire's handler traits: those keep their own portals and
//! transaction status, buffer results, and drop a connection silently on a garbled packet.

mod connection;
mod extended;
mod inserts;
mod login;
mod rows;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;

use staddle_worker::accept;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::Coordinator;

/// As `pg_stat_activity` names it.
pub const PROTOCOL: &str = "client backend";
const MAX_CONNECTIONS: usize = 2000;
/// Of connections that have yet to log in.
const MAX_STRANGERS: usize = 4000;

pub async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) -> Infallible {
    let (slots, strangers) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new(Semaphore::new(MAX_STRANGERS)));
    loop {
        let (stream, peer) = accept(&listener).await;
        if let Ok(stranger) = Arc::clone(&strangers).try_acquire_owned() {
            tokio::spawn(connection::run(stream, peer, Arc::clone(&coordinator), stranger, Arc::clone(&slots)));
        }
    }
}
