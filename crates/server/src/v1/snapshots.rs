//! Snapshots and forks.

use arenite_engine::images::Image;
use arenite_engine::managed::{Identity, Settings};
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::compat::databricks::sandboxes::check_name;
use crate::compat::databricks::wire::Empty;
use crate::published::Visitor;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Named, SandboxPath};
use crate::time::write_time;
use crate::{App, forks};
use arenite_api::{ForkRequest, NewSnapshot, SandboxPage, Snapshot, SnapshotList};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_snapshot))
        .routes(routes!(list_snapshots))
        .routes(routes!(delete_snapshot))
        .routes(routes!(fork))
}

fn view(image: Image) -> Snapshot {
    let (size_bytes, (source, base)) =
        (image.layers.last().map_or(0, |layer| layer.bytes), image.source.unwrap_or_default());
    Snapshot { name: image.name, source, image: base, size_bytes, create_time: write_time(image.created) }
}

/// Copy a sandbox's whole file system while it is briefly frozen, and wait until that is on disk
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/snapshots",
    params(SandboxPath),
    request_body = NewSnapshot,
    responses((status = OK, body = Snapshot))
)]
async fn create_snapshot(
    State(app): State<App>,
    Named(sandbox): Named,
    JsonBody(new): JsonBody<NewSnapshot>,
) -> ApiResult<Json<Snapshot>> {
    check_name("name", &new.name)?;
    Ok(Json(view(app.engine.snapshot(&sandbox, &new.name, false).await?)))
}

/// List snapshots, by name
#[utoipa::path(get, path = "/arenite/v1/snapshots", responses((status = OK, body = SnapshotList)))]
async fn list_snapshots(State(app): State<App>) -> ApiResult<Json<SnapshotList>> {
    Ok(Json(SnapshotList { snapshots: app.engine.snapshots()?.into_iter().map(view).collect() }))
}

/// Delete a snapshot; the sandboxes that were made from it keep their files
#[utoipa::path(
    delete,
    path = "/arenite/v1/snapshots/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Empty))
)]
async fn delete_snapshot(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Empty>> {
    Ok(app.engine.remove_snapshot(&name).map(|()| Json(Empty {}))?)
}

/// Make sandboxes with the files and settings of one, but not its processes; all of them, or none
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/fork",
    params(SandboxPath),
    request_body = ForkRequest,
    responses((status = OK, body = SandboxPage))
)]
async fn fork(
    State(app): State<App>,
    visitor: Visitor,
    Named(sandbox): Named,
    JsonBody(request): JsonBody<ForkRequest>,
) -> ApiResult<Json<SandboxPage>> {
    let count = forks::count(request.count.map(|count| count as usize))?;
    let mut sandboxes = Vec::new();
    let adapt = |identity: &mut Identity, settings: &mut Settings| {
        forks::adapt(identity, settings);
        // The client that renews the source's timeout knows nothing of the fork.
        settings.lease = None;
    };
    for fork in app.engine.fork(&sandbox, count, adapt).await? {
        sandboxes.push(super::sandboxes::view(&app, &visitor, fork.record()).await?);
    }
    Ok(Json(SandboxPage { sandboxes, next_page_token: None }))
}
