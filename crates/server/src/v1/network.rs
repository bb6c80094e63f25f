//! A sandbox's outbound policy, what it was refused, and its published ports.

use arenite_engine::managed::Sandbox;
use arenite_engine::network::Policy;
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::compat::databricks::wire::Empty;
use crate::published::Visitor;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Named, Port, SandboxPath};
use arenite_api::{Network, NetworkPolicy, Publication, Withdrawal};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(get_network, set_network))
        .routes(routes!(publish))
        .routes(routes!(unpublish))
}

fn view(app: &App, sandbox: &Sandbox) -> Json<Network> {
    let refused = sandbox.instance().map(|instance| instance.refusals()).unwrap_or_default();
    Json(Network {
        policy: sandbox.record().settings.network,
        ceiling: Some(app.ceiling.clone()).filter(|ceiling| *ceiling != Policy::PUBLIC),
        refused: refused.into_iter().map(Into::into).collect(),
    })
}

/// Get the outbound policy, and the latest 100 destinations that were refused since the start
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/network",
    params(SandboxPath),
    responses((status = OK, body = Network))
)]
async fn get_network(State(app): State<App>, Named(sandbox): Named) -> Json<Network> {
    view(&app, &sandbox)
}

/// Replace the outbound policy; open connections that it does not permit are cut
#[utoipa::path(
    put,
    path = "/arenite/v1/sandboxes/{sandbox_id}/network",
    params(SandboxPath),
    request_body = NetworkPolicy,
    responses((status = OK, body = Network))
)]
async fn set_network(
    State(app): State<App>,
    Named(sandbox): Named,
    JsonBody(policy): JsonBody<Policy>,
) -> ApiResult<Json<Network>> {
    app.check_policy(&policy, sandbox.record().settings.backend)?;
    sandbox.change(move |settings| settings.network = policy).await?;
    Ok(view(&app, &sandbox))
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
    visitor: Visitor,
    _: JsonBody<Empty>,
) -> ApiResult<Json<Publication>> {
    Ok(Json(Publication { url: app.published.publish(&sandbox, port, &visitor).await? }))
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
