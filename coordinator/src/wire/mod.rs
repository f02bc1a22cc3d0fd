//! PostgreSQL's wire protocol, on pgwire's messages and SCRAM.
//!
//! The connection loop is ours and not pgwire's handler traits: those keep their own portals and
//! transaction status, buffer results, and drop a connection silently on a garbled packet.

mod connection;
mod extended;
mod inserts;
mod interrupt;
mod login;
mod rows;
mod socket;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::interrupt::Cancellers;
use crate::Coordinator;

const MAX_CONNECTIONS: usize = 2000;
/// Such as after running out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener, coordinator: Arc<Coordinator>) -> Infallible {
    let (cancellers, slots) = (Arc::new(Cancellers::default()), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let slot = Arc::clone(&slots).try_acquire_owned().ok();
                tokio::spawn(connection::run(stream, Arc::clone(&coordinator), Arc::clone(&cancellers), slot));
            }
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}
