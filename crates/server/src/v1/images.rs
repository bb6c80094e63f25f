//! Images: pulled, imported, listed, shared and removed. Long work streams its progress, and ends if the
//! client goes.

use arenite_api::{Empty, ImageDetails, ImageEvent, ImageList, PullRequest, TagRequest};
use arenite_builder::images::{Credentials, DEFAULT_MAX_BYTES, Image, parse_name, parse_new_name};
use arenite_common::{ErrorKind, Result};
use arenite_sandbox::Backend;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::image_streams::{events, receive};
use crate::app::App;
use crate::convert::image_to_api;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Query};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_images))
        .routes(routes!(get_image, delete_image))
        .routes(routes!(tag_image))
        .routes(routes!(share_image))
        .routes(routes!(unshare_image))
        .routes(routes!(pull_image))
        .routes(routes!(import_image))
}

/// List the stored images, after `host`
#[utoipa::path(get, path = "/arenite/v1/images", responses((status = OK, body = ImageList)))]
async fn list_images(State(app): State<App>) -> ApiResult<Json<ImageList>> {
    Ok(Json(ImageList { images: app.node.images().list().await?.into_iter().map(image_to_api).collect() }))
}

/// The image of that name, or else the snapshot.
async fn find(app: &App, name: &str) -> Result<Image> {
    let Some(reference) = parse_name(name)? else { return Ok(Image::host()) };
    match app.node.images().find_stored(&reference).await? {
        Some(image) => Ok(image),
        None => {
            Err(ErrorKind::NotFound.error(format!("there is no image {name:?}; pull, import or build it")))
        }
    }
}

/// Get a stored image, whose name has its slashes escaped
#[utoipa::path(
    get,
    path = "/arenite/v1/images/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = ImageDetails))
)]
async fn get_image(State(app): State<App>, Name(name): Name) -> ApiResult<Json<ImageDetails>> {
    Ok(Json(image_to_api(find(&app, &name).await?)))
}

/// Give an image, or a snapshot, another name as an image
#[utoipa::path(
    post,
    path = "/arenite/v1/images/{name}/tag",
    params(("name" = String, Path)),
    request_body = TagRequest,
    responses((status = OK, body = ImageDetails))
)]
async fn tag_image(
    State(app): State<App>,
    Name(name): Name,
    request: ApiResult<JsonBody<TagRequest>>,
) -> ApiResult<Json<ImageDetails>> {
    let image = find(&app, &name).await?;
    if image.name == Image::HOST {
        return Err(invalid("name", "name an image other than host").into());
    }
    let new_name = parse_new_name(&request?.0.name)?;
    Ok(Json(image_to_api(app.node.images().tag(image, &new_name).await?)))
}

/// Remove an image's name, with its slashes escaped; its layers go once nothing needs them
#[utoipa::path(
    delete,
    path = "/arenite/v1/images/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Empty))
)]
async fn delete_image(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Empty>> {
    app.node.images().remove(&name).await?;
    Ok(Json(Empty {}))
}

/// Let every workspace use an image, whose name has its slashes escaped; only for the owner's workspace
#[utoipa::path(
    post,
    path = "/arenite/v1/images/{name}/share",
    params(("name" = String, Path)),
    responses((status = OK, body = ImageDetails))
)]
async fn share_image(State(app): State<App>, Name(name): Name) -> ApiResult<Json<ImageDetails>> {
    let default = app.node.choose_backend(None)?;
    let is_allowed = |backend: &Backend| app.node.choose_backend(Some(*backend)).is_ok();
    let allowed: Vec<_> = Backend::ALL.into_iter().filter(is_allowed).collect();
    Ok(Json(image_to_api(app.node.images().share(&name, default, &allowed).await?)))
}

/// Keep an image to the owner's workspace; the sandboxes that others have made of it go on
#[utoipa::path(
    post,
    path = "/arenite/v1/images/{name}/unshare",
    params(("name" = String, Path)),
    responses((status = OK, body = ImageDetails))
)]
async fn unshare_image(State(app): State<App>, Name(name): Name) -> ApiResult<Json<ImageDetails>> {
    Ok(Json(image_to_api(app.node.images().unshare(&name).await?)))
}

/// Pull an image from its registry
#[utoipa::path(
    post,
    path = "/arenite/v1/images:pull",
    request_body = PullRequest,
    responses((status = OK, body = ImageEvent, content_type = "application/x-ndjson"))
)]
async fn pull_image(State(app): State<App>, JsonBody(request): JsonBody<PullRequest>) -> ApiResult<Response> {
    let reference =
        parse_name(&request.name)?.ok_or_else(|| invalid("name", "name an image other than host"))?;
    let login = request.login.map(|login| Credentials { username: login.username, password: login.password });
    let most_bytes = request.max_bytes.unwrap_or(DEFAULT_MAX_BYTES);
    Ok(events(
        |listener| async move { app.node.images().pull(&reference, login, most_bytes, &listener).await },
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ImportQuery {
    name: String,
    /// What one layer may unpack to. 32 GiB by default.
    max_bytes: Option<u64>,
}

/// Import a `docker save` archive, an OCI layout's archive, or a root file system's
#[utoipa::path(
    post,
    path = "/arenite/v1/images:import",
    params(ImportQuery),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = ImageEvent, content_type = "application/x-ndjson"))
)]
async fn import_image(
    State(app): State<App>,
    query: ApiResult<Query<ImportQuery>>,
    body: Body,
) -> ApiResult<Response> {
    let request = async {
        let Query(query) = query?;
        let name = parse_new_name(&query.name)?;
        let most_bytes = query.max_bytes.unwrap_or(DEFAULT_MAX_BYTES);
        Ok(((name, most_bytes), app.node.images().spool_for_import(most_bytes.saturating_mul(4)).await?))
    };
    let ((name, most_bytes), spool) = receive(request, body).await?;
    Ok(events(|listener| async move {
        app.node
            .images()
            .import(spool.path(), &name, most_bytes, &listener)
            .await
            .map_err(|error| error.during("import the archive"))
    }))
}
