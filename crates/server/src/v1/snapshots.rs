//! Snapshots and forks.

use arenite_api::time::write_time;
use arenite_api::{Empty, ForkRequest, NewSnapshot, SandboxPage, Snapshot, SnapshotList};
use arenite_builder::images::DEFAULT_MAX_BYTES;
use arenite_node::ForkTimeout;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::details::details;
use super::extract::Named;
use super::image_streams::receive;
use crate::app::App;
use crate::convert::volume_use_to_api;
use crate::forks;
use crate::published::ClientOrigin;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Query, SandboxPath};
use crate::rest::fields::{check_name, read_timeout};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_snapshot))
        .routes(routes!(list_snapshots))
        .routes(routes!(get_snapshot, delete_snapshot))
        .routes(routes!(load_snapshot))
        .routes(routes!(fork))
}

fn view(arenite_catalog::Snapshot { image, memory, settings }: arenite_catalog::Snapshot) -> Snapshot {
    let volumes = settings.map(|settings| settings.volumes).unwrap_or_default();
    let size_bytes = image.written_bytes.or(image.layers.last().map(|layer| layer.bytes)).unwrap_or(0);
    let (source, base) = image.source.unwrap_or_default();
    let memory = memory.unwrap_or_default();
    Snapshot {
        name: image.name,
        source,
        image: base,
        size_bytes,
        saved_memory_bytes: memory.bytes(),
        not_carried: memory.not_carried,
        volumes_left_out: volumes.iter().map(volume_use_to_api).collect(),
        create_time: write_time(image.created),
    }
}

/// Save a sandbox's files and memory, and wait until they are on disk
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
    Ok(Json(view(app.node.snapshot(&sandbox, &new.name, new.replace, new.keep_memory.into()).await?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SnapshotQuery {
    /// Only those that were taken of the sandbox with this name.
    source: Option<String>,
}

/// List snapshots, by name
#[utoipa::path(
    get,
    path = "/arenite/v1/snapshots",
    params(SnapshotQuery),
    responses((status = OK, body = SnapshotList))
)]
async fn list_snapshots(
    State(app): State<App>,
    Query(query): Query<SnapshotQuery>,
) -> ApiResult<Json<SnapshotList>> {
    let mut snapshots: Vec<_> = app.node.describe_snapshots().await?.into_iter().map(view).collect();
    if let Some(source) = query.source {
        snapshots.retain(|snapshot| snapshot.source == source);
    }
    Ok(Json(SnapshotList { snapshots }))
}

/// Get a snapshot
#[utoipa::path(
    get,
    path = "/arenite/v1/snapshots/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Snapshot))
)]
async fn get_snapshot(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Snapshot>> {
    Ok(Json(view(app.node.describe_snapshot(&name).await?)))
}

/// Delete a snapshot; the sandboxes that were made from it keep their files
#[utoipa::path(
    delete,
    path = "/arenite/v1/snapshots/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Empty))
)]
async fn delete_snapshot(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Empty>> {
    app.node.remove_snapshot(&name).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LoadQuery {
    name: String,
    /// Whether to replace a snapshot of that name. False by default.
    replace: Option<bool>,
    /// What one layer may unpack to. 32 GiB by default.
    max_bytes: Option<u64>,
}

/// Make a snapshot from an archive that was saved here or elsewhere
#[utoipa::path(
    post,
    path = "/arenite/v1/snapshots:load",
    params(LoadQuery),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = Snapshot))
)]
async fn load_snapshot(
    State(app): State<App>,
    query: ApiResult<Query<LoadQuery>>,
    body: Body,
) -> ApiResult<Json<Snapshot>> {
    let images = app.node.images();
    let request = async {
        let Query(LoadQuery { name, replace, max_bytes }) = query?;
        check_name("name", &name)?;
        let replace = replace.unwrap_or(false);
        if !replace {
            images.check_snapshot_name_is_free(&name).await?;
        }
        let most_bytes = max_bytes.unwrap_or(DEFAULT_MAX_BYTES);
        Ok(((name, replace, most_bytes), images.spool_for_import(most_bytes.saturating_mul(4)).await?))
    };
    let ((name, replace, most_bytes), upload) = receive(request, body).await?;
    let loaded = images.load_snapshot(upload, &name, replace, most_bytes).await;
    let image = loaded.map_err(|error| error.during("load the archive"))?;
    Ok(Json(view(arenite_catalog::Snapshot::of_image(image))))
}

/// Make sandboxes with the files, memory and settings of one; all of them, or none
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/fork",
    params(SandboxPath),
    request_body = ForkRequest,
    responses((status = OK, body = SandboxPage))
)]
async fn fork(
    State(app): State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    JsonBody(request): JsonBody<ForkRequest>,
) -> ApiResult<Json<SandboxPage>> {
    let count = forks::count(request.count.map(|count| count as usize))?;
    let mut sandboxes = Vec::new();
    let timeout =
        read_timeout("timeout", request.timeout.as_deref())?.map_or(ForkTimeout::None, ForkTimeout::Set);
    let memory = request.keep_memory.into();
    let request = arenite_node::ForkRequest { count, name_prefix: None, timeout, memory };
    for fork in app.node.fork(&sandbox, request).await? {
        sandboxes.push(details(&app, &origin, fork.record()).await?);
    }
    Ok(Json(SandboxPage { sandboxes, next_page_token: None }))
}
