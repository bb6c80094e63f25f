//! The HTTP status of a node's error, for the dialects whose SDKs go by the status alone.

use arenite_common::{Error, ErrorKind};
use axum::http::StatusCode;

/// Also logs an error that is the server's own fault.
pub fn of(error: &Error) -> StatusCode {
    match error.kind {
        // Not 403, which outside its file calls Concave's SDK takes for a wrong key.
        ErrorKind::Invalid | ErrorKind::PermissionDenied => StatusCode::BAD_REQUEST,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::AlreadyExists | ErrorKind::WrongState => StatusCode::CONFLICT,
        ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
        // Not 502, which Concave's `delete` takes for a success, and E2B's SDKs for a sandbox that has gone.
        ErrorKind::Interrupted | ErrorKind::ShuttingDown => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Internal => {
            tracing::error!("{error}");
            StatusCode::INTERNAL_SERVER_ERROR
        }
    }
}
