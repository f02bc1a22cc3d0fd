//! Carrying our errors through DataFusion, and giving its own a SQLSTATE.

use std::any::Any;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use staddle_catalog::{Error, Result, error};

/// Errors cross the network as text, so ours travel as this marker and their bytes in hex.
const MARKER: &str = "staddle-error:";

pub trait ForDataFusion<T> {
    fn for_datafusion(self) -> Result<T, DataFusionError>;
}

impl<T> ForDataFusion<T> for Result<T> {
    fn for_datafusion(self) -> Result<T, DataFusionError> {
        self.map_err(|error| {
            DataFusionError::Execution(format!(
                "{MARKER}{};",
                hex::encode(rmp_serde::to_vec(&error).unwrap_or_default())
            ))
        })
    }
}

pub trait ForClient<T> {
    fn for_client(self) -> Result<T>;
}

impl<T> ForClient<T> for Result<T, DataFusionError> {
    fn for_client(self) -> Result<T> {
        self.map_err(|cause| from_datafusion(&cause))
    }
}

impl<T> ForClient<T> for Result<T, ArrowError> {
    fn for_client(self) -> Result<T> {
        self.map_err(DataFusionError::from).for_client()
    }
}

fn from_datafusion(cause: &DataFusionError) -> Error {
    let text = cause.to_string();
    let ours = || rmp_serde::from_slice(&hex::decode(text.split_once(MARKER)?.1.split_once(';')?.0).ok()?).ok();
    ours().unwrap_or_else(|| match cause.find_root() {
        DataFusionError::ResourcesExhausted(_) => out_of_memory(),
        DataFusionError::NotImplemented(feature) => Error::unsupported("this query").detail(feature),
        _ if is_full_disk(&text) => {
            error!(DiskFull, "a worker has no room on its disk for the rows that it must spill")
        }
        DataFusionError::IoError(cause) => error!(IoError, "could not use a worker's disk: {cause}"),
        _ if is_lost_connection(&text) => {
            error!(ConnectionFailure, "lost the connection to a worker").detail(text.clone())
        }
        root => Error::internal(root.message()),
    })
}

/// `EFBIG`, `ENOSPC` or `EDQUOT`, which Arrow passes on only as text.
fn is_full_disk(text: &str) -> bool {
    ["(os error 27)", "(os error 28)", "(os error 122)"].iter().any(|sign| text.contains(sign))
}

/// gRPC failures reach us only as text.
fn is_lost_connection(text: &str) -> bool {
    ["transport error", "h2 protocol error", "tcp connect error", "Unavailable", "currently unavailable", "connection"]
        .iter()
        .any(|sign| text.contains(sign))
}

pub fn out_of_memory() -> Error {
    error!(OutOfMemory, "out of memory")
        .detail("The query needs more than a worker's memory limit allows.")
        .hint("Add workers, or raise --memory-limit.")
}

pub fn from_panic(payload: Box<dyn Any + Send>) -> Error {
    let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Error::internal(message.unwrap_or("a task panicked")).hint("This is a bug in Staddle. No other query was affected.")
}
