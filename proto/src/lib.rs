//! The messages that nodes exchange, generated from the `.proto` files. Never any logic.

tonic::include_proto!("staddle.cluster");
