//! The engine's errors, as the statuses and codes from which the SDK chooses an exception.

use arenite_engine::{Error, ErrorKind};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Serialize)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, error: message.into(), error_code: None }
    }

    pub fn coded(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { error_code: Some(code), ..Self::new(status, message) }
    }

    /// In a file call the SDK takes every 409 to mean that the file exists.
    pub fn of_file(error: Error) -> Self {
        let (status, code) = match error.kind {
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "FILE_NOT_FOUND"),
            ErrorKind::AlreadyExists => (StatusCode::CONFLICT, "FILE_EXISTS"),
            ErrorKind::PermissionDenied => (StatusCode::FORBIDDEN, "PERMISSION_DENIED"),
            ErrorKind::Exhausted => (StatusCode::INSUFFICIENT_STORAGE, "INSUFFICIENT_STORAGE"),
            ErrorKind::WrongState => (StatusCode::SERVICE_UNAVAILABLE, "UNAVAILABLE"),
            _ => return error.into(),
        };
        Self::coded(status, code, error.message)
    }
}

impl From<Error> for ApiError {
    fn from(Error { kind, message }: Error) -> Self {
        let status = match kind {
            // Outside the file calls, the SDK takes a 403 for a wrong key.
            ErrorKind::Invalid | ErrorKind::PermissionDenied => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::AlreadyExists | ErrorKind::WrongState => StatusCode::CONFLICT,
            ErrorKind::Exhausted => StatusCode::TOO_MANY_REQUESTS,
            // Not 502, which `delete` takes for a success.
            ErrorKind::Interrupted | ErrorKind::ShuttingDown => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => {
                tracing::error!("{message}");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
