//! JSON in and out.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;
use staddle_catalog::{Error, Result, SqlState, error};
use staddle_planner::parse::MAX_STATEMENT_BYTES;

/// A statement's text, with room for its escapes.
const MAX_BODY_BYTES: usize = 2 * MAX_STATEMENT_BYTES;

pub struct Failure(pub Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

pub fn json_response(body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.into()).into_response()
}

/// An empty body is an empty object.
pub async fn json_body<T: DeserializeOwned>(body: Body) -> Result<T> {
    let bytes = axum::body::to_bytes(body, MAX_BODY_BYTES).await;
    let bytes = bytes.map_err(|_| error!(ProgramLimitExceeded, "a request can have at most {MAX_BODY_BYTES} bytes"))?;
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes }).map_err(|cause| {
        error!(ProtocolViolation, "invalid request: {}", cause.to_string().replace("usize", "a whole number"))
    })
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(error) = self;
        let status = match (error.state, &error.state.code()[..2]) {
            (_, "28") => StatusCode::UNAUTHORIZED,
            (SqlState::InsufficientPrivilege, _) => StatusCode::FORBIDDEN,
            (SqlState::TooManyConnections, _) => StatusCode::TOO_MANY_REQUESTS,
            (SqlState::CannotConnectNow | SqlState::ConnectionFailure, _) | (_, "53") => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            (_, "40") => StatusCode::CONFLICT,
            (_, "58" | "XX") => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        let (line, column) = error.location.unzip();
        let mut report = json!({
            "code": error.state.code(), "message": error.message, "detail": error.detail, "hint": error.hint,
            "context": error.context, "line": line, "column": column,
        });
        report.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        (status, json_response(json!({ "error": report }).to_string())).into_response()
    }
}
