//! Our errors as gRPC statuses.

use std::fmt::Display;

use staddle_catalog::{Error, SqlState, error};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// Flight SQL has no field for a SQLSTATE. ADBC shows the message, and lists trailers as the error's details.
pub fn to_status(error: Error) -> Status {
    if error.state == SqlState::InternalError {
        tracing::error!(%error, "a statement failed");
    }
    let mut message = format!("{} (SQLSTATE {})", error.message, error.state.code());
    for (label, text) in [("DETAIL", &error.detail), ("HINT", &error.hint), ("CONTEXT", &error.context)] {
        message.extend(text.as_ref().map(|text| format!("\n{label}: {text}")));
    }
    let mut status = Status::new(code_of(error.state), message);
    status.metadata_mut().insert("sqlstate", MetadataValue::from_static(error.state.code()));
    status
}

fn code_of(state: SqlState) -> Code {
    use SqlState::*;
    match (state, &state.code()[..2]) {
        (InsufficientPrivilege, _) => Code::PermissionDenied,
        (UndefinedTable | UndefinedObject, _) | (_, "26" | "3D" | "3F") => Code::NotFound,
        (DuplicateTable | DuplicateSchema | DuplicateDatabase | DuplicateObject, _) => Code::AlreadyExists,
        (ProtocolViolation, _) => Code::InvalidArgument,
        (_, "08" | "58") => Code::Unavailable,
        (_, "0A") => Code::Unimplemented,
        (_, "25" | "2B" | "55") => Code::FailedPrecondition,
        (_, "28") => Code::Unauthenticated,
        (_, "40") => Code::Aborted,
        (_, "53" | "54") => Code::ResourceExhausted,
        (_, "57") => Code::Cancelled,
        (_, "XX") => Code::Internal,
        _ => Code::InvalidArgument,
    }
}

pub fn malformed(cause: impl Display) -> Error {
    error!(ProtocolViolation, "malformed Flight SQL message").detail(cause.to_string())
}
