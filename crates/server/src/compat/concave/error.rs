//! The node's errors, as the statuses and codes from which the SDK chooses an exception.

use arenite_common::{Error, ErrorKind};
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::status;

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
    fn from(error: Error) -> Self {
        Self::new(status::of(&error), error.message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}
