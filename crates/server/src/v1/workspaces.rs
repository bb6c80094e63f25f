//! Workspaces and their tokens, which the owner manages.

use arenite_api::time::write_time;
use arenite_api::{Amounts, Empty, NewToken, Token, TokenList, Workspace, WorkspaceList};
use arenite_catalog::{Holdings, Quota};
use arenite_common::{ErrorKind, Result};
use arenite_node::Node;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::access::Caller;
use crate::app::App;
use crate::rest::error::{ApiError, ApiResult};
use crate::rest::extract::{JsonBody, Name, Query};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_token, list_tokens))
        .routes(routes!(revoke_token))
        .routes(routes!(list_workspaces))
        .routes(routes!(set_quota, delete_workspace))
}

/// The node, for a request that bears the owner's token.
pub(super) struct Owner(pub Node);

impl FromRequestParts<App> for Owner {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> ApiResult<Self> {
        let why = "only the server's owner manages tokens, quotas and the data folder; on its machine, `arenite env` prints that token";
        if !parts.extensions.get().is_some_and(Caller::is_owner) {
            return Err(ErrorKind::PermissionDenied.error(why).into());
        }
        Ok(Self(app.node.clone()))
    }
}

fn token_view(token: arenite_node::Token, secret: Option<String>) -> Token {
    Token { id: token.id, workspace: token.workspace, create_time: write_time(token.created), token: secret }
}

async fn view(node: &Node) -> Result<Workspace> {
    let (Quota { sandboxes, memory_bytes, disk_bytes }, held) = node.quota().await?;
    let quota = Amounts { sandboxes, memory_bytes, disk_bytes };
    let Holdings { sandboxes, memory_bytes, disk_bytes } = held;
    let used = Amounts {
        sandboxes: Some(sandboxes),
        memory_bytes: Some(memory_bytes),
        disk_bytes: Some(disk_bytes),
    };
    Ok(Workspace { name: node.workspace_name().into(), quota, used })
}

/// Make a token for a workspace; only for the owner
#[utoipa::path(post, path = "/arenite/v1/tokens", request_body = NewToken, responses((status = OK, body = Token)))]
async fn create_token(Owner(node): Owner, JsonBody(new): JsonBody<NewToken>) -> ApiResult<Json<Token>> {
    let (token, secret) = node.create_token(&new.workspace).await?;
    Ok(Json(token_view(token, Some(secret))))
}

/// List tokens, oldest first, without their secrets; only for the owner
#[utoipa::path(get, path = "/arenite/v1/tokens", responses((status = OK, body = TokenList)))]
async fn list_tokens(Owner(node): Owner) -> Json<TokenList> {
    Json(TokenList { tokens: node.tokens(None).into_iter().map(|token| token_view(token, None)).collect() })
}

/// Revoke a token, by its id; only for the owner
#[utoipa::path(
    delete,
    path = "/arenite/v1/tokens/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Empty))
)]
async fn revoke_token(Owner(node): Owner, Name(id): Name) -> ApiResult<Json<Empty>> {
    node.revoke_token(&id).await?;
    Ok(Json(Empty {}))
}

/// List workspaces with their quotas: all for the owner, and else the caller's own
#[utoipa::path(get, path = "/arenite/v1/workspaces", responses((status = OK, body = WorkspaceList)))]
async fn list_workspaces(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> ApiResult<Json<WorkspaceList>> {
    let seen = if caller.is_owner() { app.node.workspaces() } else { vec![app.node.clone()] };
    let mut workspaces = Vec::new();
    for node in &seen {
        workspaces.push(view(node).await?);
    }
    Ok(Json(WorkspaceList { workspaces, is_owner: caller.is_owner() }))
}

/// Change a workspace's quotas, and make it if need be; only for the owner
#[utoipa::path(
    patch,
    path = "/arenite/v1/workspaces/{name}",
    params(("name" = String, Path)),
    request_body = Amounts,
    responses((status = OK, body = Workspace))
)]
async fn set_quota(
    Owner(node): Owner,
    Name(name): Name,
    JsonBody(new): JsonBody<Amounts>,
) -> ApiResult<Json<Workspace>> {
    let over = |new: Option<u64>, old: Option<u64>| new.or(old).filter(|amount| *amount > 0);
    let change = move |quota: &mut Quota| {
        *quota = Quota {
            sandboxes: over(new.sandboxes, quota.sandboxes),
            memory_bytes: over(new.memory_bytes, quota.memory_bytes),
            disk_bytes: over(new.disk_bytes, quota.disk_bytes),
        }
    };
    Ok(Json(view(&node.set_quota(&name, change).await?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DeleteQuery {
    /// Whether to delete all that it holds too. Otherwise a workspace that holds anything is refused.
    force: Option<bool>,
}

/// Delete a workspace, with its tokens; only for the owner
#[utoipa::path(
    delete,
    path = "/arenite/v1/workspaces/{name}",
    params(("name" = String, Path), DeleteQuery),
    responses((status = OK, body = Empty))
)]
async fn delete_workspace(
    Owner(node): Owner,
    Name(name): Name,
    Query(query): Query<DeleteQuery>,
) -> ApiResult<Json<Empty>> {
    node.remove_workspace(&name, query.force.unwrap_or(false)).await?;
    Ok(Json(Empty {}))
}
