//! The sandbox proxy: HTTP and WebSocket to a port inside.

use axum::extract::Request;
use axum::response::Response;
use axum::routing::any;
use utoipa_axum::router::OpenApiRouter;

use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::{Named, Port};
use crate::rest::ports;

const PREFIX: &str = "/sandbox-proxy/sandboxes/{sandbox_id}/ports/{port}";

pub fn routes() -> OpenApiRouter<App> {
    let mut routes = OpenApiRouter::new();
    for path in ports::paths(PREFIX) {
        routes = routes.route(&path, any(relay));
    }
    routes
}

async fn relay(Named(sandbox): Named, Port(port): Port, mut request: Request) -> ApiResult<Response> {
    let names = request.headers().keys();
    let for_us: Vec<_> = names.filter(|name| name.as_str().starts_with("x-databricks-")).cloned().collect();
    for name in for_us {
        request.headers_mut().remove(name);
    }
    ports::relay(&sandbox, port, PREFIX, request).await
}
