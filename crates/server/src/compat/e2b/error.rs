//! The node's errors, as the statuses from which the SDKs choose an exception.

use arenite_common::{Error, ErrorKind};
use axum::Json;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::status;

pub type ApiResult<T> = Result<T, ApiError>;

pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

/// `what` is in the plural.
pub fn unsupported(what: &str, instead: &str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, format!("{what} are not supported by Arenite; {instead}"))
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn no_route(uri: &Uri) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
    }

    /// The SDKs look for these words.
    pub fn gone() -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "the sandbox was not found: it is paused, or has been killed")
    }

    pub fn of_file(error: Error) -> Self {
        match error.kind {
            ErrorKind::Exhausted => Self::new(StatusCode::INSUFFICIENT_STORAGE, error.message),
            _ => error.into(),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self::new(status::of(&error), error.message)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        // No limit here lifts by waiting, and a create that is sent again may run twice.
        let body = Json(json!({"code": self.status.as_u16(), "message": self.message}));
        (self.status, [("should-retry", "false")], body).into_response()
    }
}
