//! Volumes.

use arenite_api::{Empty, NewVolume, Volume, VolumeList};
use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::file_access::{NamedVolume, VolumePath};
use crate::app::App;
use crate::convert::volume_to_api;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Query};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_volume, list_volumes))
        .routes(routes!(get_volume, delete_volume))
}

async fn view(app: &App, volume: arenite_catalog::Volume) -> ApiResult<Json<Volume>> {
    let mut described = app.node.describe_volumes(vec![volume], true).await?;
    Ok(Json(volume_to_api(described.remove(0))))
}

/// Create an empty volume
#[utoipa::path(
    post,
    path = "/arenite/v1/volumes",
    request_body = NewVolume,
    responses((status = OK, body = Volume))
)]
async fn create_volume(
    State(app): State<App>,
    JsonBody(new): JsonBody<NewVolume>,
) -> ApiResult<Json<Volume>> {
    let NewVolume { name, size_bytes, user } = new;
    view(&app, app.node.create_volume(arenite_node::NewVolume { name, size_bytes, user }).await?).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UsageQuery {
    /// Whether to give `used_bytes`, which may take a walk of all the files. False by default.
    usage: Option<bool>,
}

/// List volumes, by name
#[utoipa::path(get, path = "/arenite/v1/volumes", params(UsageQuery), responses((status = OK, body = VolumeList)))]
async fn list_volumes(
    State(app): State<App>,
    Query(query): Query<UsageQuery>,
) -> ApiResult<Json<VolumeList>> {
    let all = app.node.describe_volumes(app.node.volumes().list().await?, query.usage == Some(true)).await?;
    Ok(Json(VolumeList { volumes: all.into_iter().map(volume_to_api).collect() }))
}

/// Get a volume, and how much it holds
#[utoipa::path(
    get,
    path = "/arenite/v1/volumes/{volume}",
    params(VolumePath),
    responses((status = OK, body = Volume))
)]
async fn get_volume(State(app): State<App>, NamedVolume(volume): NamedVolume) -> ApiResult<Json<Volume>> {
    view(&app, volume).await
}

/// Remove a volume with its files, unless a sandbox mounts it
#[utoipa::path(
    delete,
    path = "/arenite/v1/volumes/{volume}",
    params(VolumePath),
    responses((status = OK, body = Empty))
)]
async fn delete_volume(State(app): State<App>, NamedVolume(volume): NamedVolume) -> ApiResult<Json<Empty>> {
    app.node.remove_volume(&volume.id).await?;
    Ok(Json(Empty {}))
}
