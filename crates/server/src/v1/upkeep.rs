//! The upkeep of the data folder: its use of the disk, pruning, and backups.

use std::time::Duration;

use arenite_api::{DiskReport, PruneReport, PruneRequest};
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::StreamExt;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::workspaces::Owner;
use crate::access::Caller;
use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Query};
use crate::upkeep;

/// An error drops the connection, with all that is unsent. The reason, which comes just before, gets this long to leave.
const TIME_TO_SAY_WHY: Duration = Duration::from_millis(500);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(disk_usage)).routes(routes!(prune)).routes(routes!(back_up))
}

/// What takes the room on the disk, by workspace and kind: all for the owner, and else the caller's own
#[utoipa::path(get, path = "/arenite/v1/disk-usage", responses((status = OK, body = DiskReport)))]
async fn disk_usage(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> ApiResult<Json<DiskReport>> {
    let workspace = if caller.is_owner() { None } else { Some(app.node.workspace_name()) };
    Ok(Json(upkeep::disk_report(&app.node.upkeep(), workspace).await?))
}

/// Remove caches and leftovers that nothing is using, or only list them; only for the owner
#[utoipa::path(
    post,
    path = "/arenite/v1/prune",
    request_body = PruneRequest,
    responses((status = OK, body = PruneReport))
)]
async fn prune(
    Owner(node): Owner,
    JsonBody(request): JsonBody<PruneRequest>,
) -> ApiResult<Json<PruneReport>> {
    Ok(Json(upkeep::prune(&node.upkeep(), request).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BackupQuery {
    /// Whether to save the memory of running sandboxes too. True by default.
    keep_memory: Option<bool>,
}

/// Download a backup of every workspace, which `arenite restore` takes; only for the owner
#[utoipa::path(
    get,
    path = "/arenite/v1/backup",
    params(BackupQuery),
    responses((status = OK, body = String, content_type = "application/octet-stream"))
)]
async fn back_up(Owner(node): Owner, Query(query): Query<BackupQuery>) -> ApiResult<Response> {
    let chunks = node.back_up(query.keep_memory.unwrap_or(true)).await?.then(|chunk| async {
        if chunk.is_err() {
            tokio::time::sleep(TIME_TO_SAY_WHY).await;
        }
        chunk
    });
    Ok(([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(chunks)).into_response())
}
