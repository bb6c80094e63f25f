//! The node's errors, as a status and a JSON body.
//!
//! An SDK sends a request again after a 429 or a 503, even a POST. So only an error that came before
//! any effect, and that will pass, may have either status.

use arenite_api::ErrorBody;
use arenite_common::{Error, ErrorKind};
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    body: ErrorBody,
}

impl ApiError {
    pub fn new(status: StatusCode, error_code: &'static str, message: impl Into<String>) -> Self {
        Self { status, body: ErrorBody { error_code: error_code.into(), message: message.into() } }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl From<Error> for ApiError {
    fn from(Error { kind, message }: Error) -> Self {
        let (status, code) = match kind {
            ErrorKind::Invalid => (StatusCode::BAD_REQUEST, "INVALID_PARAMETER_VALUE"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "NOT_FOUND"),
            ErrorKind::AlreadyExists => (StatusCode::CONFLICT, "ALREADY_EXISTS"),
            ErrorKind::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
            ErrorKind::WrongState => (StatusCode::BAD_REQUEST, "INVALID_STATE"),
            ErrorKind::Exhausted => (StatusCode::BAD_REQUEST, "RESOURCE_EXHAUSTED"),
            ErrorKind::Interrupted => (StatusCode::CONFLICT, "ABORTED"),
            ErrorKind::ShuttingDown => (StatusCode::SERVICE_UNAVAILABLE, "TEMPORARILY_UNAVAILABLE"),
            ErrorKind::Internal => {
                tracing::error!("{message}");
                (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR")
            }
        };
        Self::new(status, code, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            return (self.status, [(RETRY_AFTER, "1")], Json(self.body)).into_response();
        }
        (self.status, Json(self.body)).into_response()
    }
}
