//! The sandbox proxy: HTTP and WebSocket to a port inside.

use arenite_engine::ErrorKind;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::response::Response;
use axum::routing::any;
use utoipa_axum::router::OpenApiRouter;

use crate::access::Caller;
use crate::request::invalid;
use crate::rest::error::{ApiError, ApiResult};
use crate::rest::extract::{Named, Port};
use crate::{App, proxy};

const PREFIX: &str = "/sandbox-proxy/sandboxes/{sandbox_id}/ports/{port}";

pub fn routes() -> OpenApiRouter<App> {
    ["", "/", "/{*rest}"]
        .iter()
        .fold(OpenApiRouter::new(), |routes, rest| routes.route(&format!("{PREFIX}{rest}"), any(relay)))
}

async fn relay(Named(sandbox): Named, Port(port): Port, mut request: Request) -> ApiResult<Response> {
    // The app gets its path as the client wrote it, with no decoding.
    let path = request
        .uri()
        .path()
        .splitn(PREFIX.matches('/').count() + 2, '/')
        .nth(PREFIX.matches('/').count() + 1)
        .unwrap_or_default();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = format!("/{path}{query}").parse().map_err(|cause| invalid("path", cause))?;
    // A key of the app's own may pass.
    let has_our_key = request.extensions().get::<Caller>().is_some_and(|caller| caller.has_api_key);
    let ours: Vec<_> = request
        .headers()
        .keys()
        .filter(|name| {
            *name == AUTHORIZATION
                || (has_our_key && *name == "x-api-key")
                || name.as_str().starts_with("x-databricks-")
        })
        .cloned()
        .collect();
    ours.iter().for_each(|name| drop(request.headers_mut().remove(name)));
    proxy::forward(sandbox.enter().await?, port, target, request).await.map_err(bad_gateway)
}

pub fn bad_gateway(error: arenite_engine::Error) -> ApiError {
    match error.kind {
        ErrorKind::WrongState | ErrorKind::Interrupted => {
            ApiError::new(StatusCode::BAD_GATEWAY, "BAD_GATEWAY", error.message)
        }
        _ => error.into(),
    }
}
