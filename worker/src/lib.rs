//! A worker: it registers, runs fragments of plans, and drains. It never keeps durable state or
//! deletes from the bucket, so its folder can be thrown away at any time.

mod channels;
mod fragments;
mod memory;
mod registration;
mod secret;
mod service;

pub use channels::Channels;
pub use fragments::{Limits, QUERY_HEADER, Worker};
pub use registration::Registration;
pub use secret::ClusterSecret;
pub use service::{grpc_server, incoming};
