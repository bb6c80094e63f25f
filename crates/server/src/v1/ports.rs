//! The three ways to a port inside a sandbox: HTTP with the token, raw TCP with the token, and a published address.

use arenite_api::{Empty, Publication, Withdrawal};
use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use crate::app::App;
use crate::published::ClientOrigin;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Port, SandboxPath};
use crate::rest::ports;
use crate::{admission, proxy};

const PROXY: &str = "/arenite/v1/sandboxes/{sandbox_id}/ports/{port}/http";

/// OpenAPI has no way to say "any method and any path", so the route is documented apart from its routing.
#[derive(OpenApi)]
#[openapi(paths(proxy_http))]
struct ProxyDocument;

pub fn routes() -> OpenApiRouter<App> {
    let mut routes = OpenApiRouter::with_openapi(ProxyDocument::openapi());
    for path in ports::paths(PROXY) {
        routes = routes.route(&path, any(proxy_http));
    }
    routes.routes(routes!(open_tunnel)).routes(routes!(publish)).routes(routes!(unpublish))
}

/// Send a request of any method, or a WebSocket, to a port inside
///
/// Add the app's own path and query after `/http`. The app does not see the token.
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/ports/{port}/http",
    params(SandboxPath, ("port" = u16, Path)),
    responses((status = OK, description = "The app's answer, with the app's status"))
)]
async fn proxy_http(Named(sandbox): Named, Port(port): Port, request: Request) -> ApiResult<Response> {
    ports::relay(&sandbox, port, PROXY, request).await
}

/// Turn this connection, sent with `Upgrade: tcp`, into one to a port inside
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/ports/{port}/tunnel",
    params(SandboxPath, ("port" = u16, Path)),
    responses((status = SWITCHING_PROTOCOLS))
)]
async fn open_tunnel(Named(sandbox): Named, Port(port): Port, mut request: Request) -> ApiResult<Response> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != "tcp") {
        let fix = "send `Connection: upgrade` and `Upgrade: tcp`, over HTTP/1.1";
        return Err(invalid("Upgrade header", fix).into());
    }
    let session = sandbox.enter().await?;
    let app = proxy::dial(&session, port).await.map_err(ports::bad_gateway)?;
    let client = admission::upgrade(&mut request);
    tokio::spawn(client.run(|client, in_use| proxy::splice(client, app, (session, in_use))));
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, "tcp")]).into_response())
}

/// Give a port inside an address that needs no token
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/ports/{port}/publish",
    params(SandboxPath, ("port" = u16, Path)),
    responses((status = OK, body = Publication))
)]
async fn publish(
    State(app): State<App>,
    Named(sandbox): Named,
    Port(port): Port,
    origin: ClientOrigin,
    _: JsonBody<Empty>,
) -> ApiResult<Json<Publication>> {
    Ok(Json(Publication { url: app.published.publish(&sandbox, port, &origin).await? }))
}

/// End a port's address, and the connections that came by it
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/ports/{port}/unpublish",
    params(SandboxPath, ("port" = u16, Path)),
    responses((status = OK, body = Withdrawal))
)]
async fn unpublish(
    Named(sandbox): Named,
    Port(port): Port,
    _: JsonBody<Empty>,
) -> ApiResult<Json<Withdrawal>> {
    Ok(Json(Withdrawal { was_published: sandbox.unpublish(port).await? }))
}
