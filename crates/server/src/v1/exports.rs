//! Images and snapshots that leave the server: as an archive, or to a registry.

use arenite_api::{ImageEvent, PushRequest, WARNING_HEADER};
use arenite_builder::images::{Credentials, DEFAULT_MAX_BYTES, Image, parse_new_name};
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::image_streams::events;
use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Query};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(save_image))
        .routes(routes!(save_snapshot))
        .routes(routes!(push_image))
        .routes(routes!(push_snapshot))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SaveQuery {
    /// What one layer may hold. 32 GiB by default.
    max_bytes: Option<u64>,
}

/// If the work fails later, the body falls short of its stated length, which the client sees.
async fn save(app: &App, image: &Image, query: SaveQuery) -> ApiResult<Response> {
    let archive = app.node.images().save(image, query.max_bytes.unwrap_or(DEFAULT_MAX_BYTES)).await?;
    let mut response = Response::new(Body::from_stream(archive.chunks));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-tar"));
    headers.insert(CONTENT_LENGTH, archive.bytes.into());
    for warning in archive.warnings.into_iter().flat_map(HeaderValue::try_from) {
        headers.append(WARNING_HEADER, warning);
    }
    Ok(response)
}

fn push(app: App, image: Image, request: PushRequest) -> ApiResult<Response> {
    let to = parse_new_name(&request.name)?;
    let login = request.login.map(|login| Credentials { username: login.username, password: login.password });
    let most_bytes = request.max_bytes.unwrap_or(DEFAULT_MAX_BYTES);
    Ok(events(
        |listener| async move { app.node.images().push(image, &to, login, most_bytes, &listener).await },
    ))
}

/// Download an image, whose name has its slashes escaped, as an OCI archive
#[utoipa::path(
    get,
    path = "/arenite/v1/images/{name}/archive",
    params(("name" = String, Path), SaveQuery),
    responses((status = OK, body = String, content_type = "application/x-tar"))
)]
async fn save_image(
    State(app): State<App>,
    Name(name): Name,
    Query(query): Query<SaveQuery>,
) -> ApiResult<Response> {
    save(&app, &app.node.images().find_to_export(&name).await?, query).await
}

/// Download a snapshot's files as an OCI archive, without its memory or its sandbox's variables
#[utoipa::path(
    get,
    path = "/arenite/v1/snapshots/{name}/archive",
    params(("name" = String, Path), SaveQuery),
    responses((status = OK, body = String, content_type = "application/x-tar"))
)]
async fn save_snapshot(
    State(app): State<App>,
    Name(name): Name,
    Query(query): Query<SaveQuery>,
) -> ApiResult<Response> {
    save(&app, &app.node.find_snapshot(&name).await?, query).await
}

/// Upload an image, whose name has its slashes escaped, to a registry
#[utoipa::path(
    post,
    path = "/arenite/v1/images/{name}/push",
    params(("name" = String, Path)),
    request_body = PushRequest,
    responses((status = OK, body = ImageEvent, content_type = "application/x-ndjson"))
)]
async fn push_image(
    State(app): State<App>,
    Name(name): Name,
    JsonBody(request): JsonBody<PushRequest>,
) -> ApiResult<Response> {
    let image = app.node.images().find_to_export(&name).await?;
    push(app, image, request)
}

/// Upload a snapshot's files to a registry, without its memory or its sandbox's variables
#[utoipa::path(
    post,
    path = "/arenite/v1/snapshots/{name}/push",
    params(("name" = String, Path)),
    request_body = PushRequest,
    responses((status = OK, body = ImageEvent, content_type = "application/x-ndjson"))
)]
async fn push_snapshot(
    State(app): State<App>,
    Name(name): Name,
    JsonBody(request): JsonBody<PushRequest>,
) -> ApiResult<Response> {
    let image = app.node.find_snapshot(&name).await?;
    push(app, image, request)
}
