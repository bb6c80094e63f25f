//! A sandbox's outbound policy, and what it was refused.

use arenite_api::{Network, NetworkPolicy};
use arenite_node::Sandbox;
use arenite_sandbox::network::Policy;
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use crate::app::App;
use crate::convert::{policy_from_api, policy_to_api, refusal_to_api};
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, SandboxPath};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_network, set_network))
}

fn view(app: &App, sandbox: &Sandbox) -> Json<Network> {
    let refused = sandbox.instance().map(|instance| instance.refusals()).unwrap_or_default();
    Json(Network {
        policy: policy_to_api(&sandbox.record().settings.network),
        ceiling: if app.ceiling == Policy::PUBLIC { None } else { Some(policy_to_api(&app.ceiling)) },
        refused: refused.into_iter().map(refusal_to_api).collect(),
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
    JsonBody(policy): JsonBody<NetworkPolicy>,
) -> ApiResult<Json<Network>> {
    let policy = policy_from_api("", &policy)?;
    app.check_policy(&policy, Some(sandbox.record().settings.backend))?;
    sandbox.change(move |settings| settings.network = policy).await?;
    Ok(view(&app, &sandbox))
}
