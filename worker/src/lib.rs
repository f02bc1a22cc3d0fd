//! A worker: it registers, runs fragments of plans, and drains. It never keeps durable state or
//! deletes from the bucket, so its folder can be thrown away at any time.

mod channels;
mod fragments;
mod memory;
mod queries;
mod registration;
mod secret;
mod service;
mod socket;
mod tls;
mod trace;

pub use channels::Channels;
pub use fragments::{Limits, QUERY_HEADER, Worker};
pub use queries::Queries;
pub use registration::Registration;
pub use secret::{ClusterSecret, derive_key};
pub use service::grpc_server;
pub use socket::{Io, Origin, Socket, TLS_HANDSHAKE, accept, incoming};
pub use tls::{client_tls, server_tls};
pub use trace::{Span, TRACE_HEADER, export_traces};
