//! HTTP and WebSocket to a port inside a sandbox, for a caller with a token.

use arenite_common::{Error, ErrorKind};
use arenite_node::Sandbox;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::response::Response;

use super::error::{ApiError, ApiResult};
use crate::access::Caller;
use crate::proxy;
use crate::request::invalid;

/// The routes that lead to the app under `prefix`.
pub fn paths(prefix: &str) -> [String; 3] {
    ["", "/", "/{*rest}"].map(|rest| format!("{prefix}{rest}"))
}

/// Sends the request on without our token. The app gets the path after `prefix` as the client wrote it.
pub async fn relay(sandbox: &Sandbox, port: u16, prefix: &str, mut request: Request) -> ApiResult<Response> {
    let skipped = prefix.matches('/').count() + 1;
    let path = request.uri().path().splitn(skipped + 1, '/').nth(skipped).unwrap_or_default();
    let target = match request.uri().query() {
        Some(query) => format!("/{path}?{query}"),
        None => format!("/{path}"),
    };
    let target = target.parse().map_err(|cause| invalid("path", cause))?;
    request.headers_mut().remove(AUTHORIZATION);
    // A key of the app's own may pass.
    if request.extensions().get::<Caller>().is_some_and(|caller| caller.has_api_key) {
        request.headers_mut().remove("x-api-key");
    }
    proxy::forward(sandbox.enter().await?, port, target, request).await.map_err(bad_gateway)
}

pub fn bad_gateway(error: Error) -> ApiError {
    match error.kind {
        ErrorKind::WrongState | ErrorKind::Interrupted => {
            ApiError::new(StatusCode::BAD_GATEWAY, "BAD_GATEWAY", error.message)
        }
        _ => error.into(),
    }
}
