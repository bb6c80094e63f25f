//! A workspace's secrets. A value goes in, and never comes out.

use std::collections::BTreeSet;

use arenite_api::{Empty, NetworkPolicy, Secret, SecretList, SetSecret};
use arenite_common::Result;
use arenite_node::Node;
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::convert::{secret_change_from_api, secret_to_api};
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_secrets)).routes(routes!(set_secret, get_secret, delete_secret))
}

/// The policy that permits the hosts of these secrets, and nothing else.
pub(super) async fn only_hosts_of(node: &Node, names: &[String]) -> Result<NetworkPolicy> {
    let mut allow = BTreeSet::new();
    for name in BTreeSet::from_iter(names) {
        allow.extend(node.secret(name).await?.hosts.iter().map(|host| host.rule().to_string()));
    }
    Ok(NetworkPolicy { allow: allow.into_iter().collect(), ..NetworkPolicy::default() })
}

/// List secrets by name, without their values
#[utoipa::path(get, path = "/arenite/v1/secrets", responses((status = OK, body = SecretList)))]
async fn list_secrets(State(app): State<App>) -> ApiResult<Json<SecretList>> {
    Ok(Json(SecretList { secrets: app.node.secrets().await?.into_iter().map(secret_to_api).collect() }))
}

/// Make or change a secret; that holds from each sandbox's next request
#[utoipa::path(
    put,
    path = "/arenite/v1/secrets/{name}",
    params(("name" = String, Path)),
    request_body = SetSecret,
    responses((status = OK, body = Secret))
)]
async fn set_secret(
    State(app): State<App>,
    Name(name): Name,
    JsonBody(set): JsonBody<SetSecret>,
) -> ApiResult<Json<Secret>> {
    Ok(Json(secret_to_api(app.node.set_secret(secret_change_from_api(name, set)?).await?)))
}

/// Get a secret, without its value
#[utoipa::path(
    get,
    path = "/arenite/v1/secrets/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Secret))
)]
async fn get_secret(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Secret>> {
    Ok(Json(secret_to_api(app.node.secret(&name).await?)))
}

/// Remove a secret; the sandboxes that have it then send only its placeholder
#[utoipa::path(
    delete,
    path = "/arenite/v1/secrets/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Empty))
)]
async fn delete_secret(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Empty>> {
    app.node.remove_secret(&name).await?;
    Ok(Json(Empty {}))
}
