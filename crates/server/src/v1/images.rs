//! Images: pulled, imported, built, listed, shared and removed. Long work streams its progress, and ends if the
//! client goes.

use std::collections::BTreeMap;

use arenite_api::{Empty, ImageDetails, ImageEvent, ImageList, PullRequest, TagRequest};
use arenite_builder::build::{Build, Context, READY_LABEL, START_LABEL};
use arenite_builder::images::{
    Credentials, Image, Listener, Spool, USUAL_MOST_BYTES, parse_name, parse_new_name,
};
use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::Backend;
use arenite_sandbox::network::Policy;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::block_in_place;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::lines;
use crate::app::App;
use crate::convert::{image_to_api, policy_from_api, progress_to_api};
use crate::request::{self, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Name, Query};
use crate::rest::fields::read_timeout;
use crate::transfer;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_images))
        .routes(routes!(get_image, delete_image))
        .routes(routes!(tag_image))
        .routes(routes!(share_image))
        .routes(routes!(unshare_image))
        .routes(routes!(pull_image))
        .routes(routes!(import_image))
        .routes(routes!(build_image))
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
    let usual = app.node.choose_backend(None)?;
    let is_allowed = |backend: &Backend| app.node.choose_backend(Some(*backend)).is_ok();
    let allowed: Vec<_> = Backend::ALL.into_iter().filter(is_allowed).collect();
    Ok(Json(image_to_api(app.node.images().share(&name, usual, &allowed).await?)))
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

fn events<F>(work: impl FnOnce(Listener) -> F) -> Response
where
    F: Future<Output = Result<Image>> + Send + 'static,
{
    let (listener, mut heard) = mpsc::channel(64);
    let mut task = tokio::task::JoinSet::new();
    task.spawn(work(listener));
    let last = async move {
        match task.join_next().await {
            Some(Ok(Ok(image))) => ImageEvent::Image(Box::new(image_to_api(image))),
            Some(Ok(Err(Error { message, .. }))) => ImageEvent::Error { message },
            _ => ImageEvent::Error { message: "the work was cut short".into() },
        }
    };
    let events = stream::poll_fn(move |context| heard.poll_recv(context))
        .map(|progress| ImageEvent::Progress(progress_to_api(progress)))
        .chain(last.into_stream());
    lines::respond(events)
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
    let most_bytes = request.max_bytes.unwrap_or(USUAL_MOST_BYTES);
    Ok(events(
        |listener| async move { app.node.images().pull(&reference, login, most_bytes, &listener).await },
    ))
}

/// Reads the whole body even after a failure, or the client would not see the answer.
async fn receive<T>(
    request: impl Future<Output = ApiResult<(T, Spool)>>,
    body: Body,
) -> ApiResult<(T, Spool)> {
    let mut body = body.into_data_stream();
    let received = async {
        let ((request, mut spool), mut chunks) = (request.await?, transfer::chunks(&mut body));
        while let Some(chunk) = chunks.next().await {
            spool.append(&chunk?).await.map_err(|error| error.during("store the upload"))?;
        }
        Ok((request, spool))
    };
    let received = received.await;
    transfer::drain(body).await;
    received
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
        let (name, most_bytes) = (parse_new_name(&query.name)?, query.max_bytes.unwrap_or(USUAL_MOST_BYTES));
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

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BuildQuery {
    name: String,
    /// A JSON object of values for ARG.
    args: Option<String>,
    /// A network policy for RUN, in JSON. Public by default.
    network: Option<String>,
    no_cache: Option<bool>,
    /// Such as `600s`. By default, and at most, the server's `--build-timeout`.
    timeout: Option<String>,
    /// A line for the shell, which runs at every start of a sandbox of this image.
    start_command: Option<String>,
    /// A line for the shell. A start waits until it succeeds, for up to 55 seconds.
    ready_command: Option<String>,
}

impl BuildQuery {
    fn labels(&self) -> Result<BTreeMap<String, String>> {
        let Some(start) = &self.start_command else {
            if self.ready_command.is_some() {
                return Err(invalid("ready_command", "it goes only with start_command"));
            }
            return Ok(BTreeMap::new());
        };
        // The base image's ready command would wait for another start command.
        let ready = self.ready_command.clone().unwrap_or_default();
        if start.contains('\0') || ready.contains('\0') {
            return Err(invalid("start_command and ready_command", "a command has no NUL"));
        }
        Ok([(START_LABEL.into(), start.clone()), (READY_LABEL.into(), ready)].into())
    }
}

/// Build an image from an uncompressed tar archive that has a Dockerfile
#[utoipa::path(
    post,
    path = "/arenite/v1/images:build",
    params(BuildQuery),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = ImageEvent, content_type = "application/x-ndjson"))
)]
async fn build_image(
    State(app): State<App>,
    query: ApiResult<Query<BuildQuery>>,
    body: Body,
) -> ApiResult<Response> {
    let request = async {
        let Query(query) = query?;
        let timeout = app.node.builds().timeout(read_timeout("timeout", query.timeout.as_deref())?)?;
        let labels = query.labels()?;
        let arguments = request::parse_json(query.args.unwrap_or_default().as_bytes())
            .map_err(|error| invalid("args", error))?;
        let mut network = Policy::PUBLIC;
        if let Some(text) = query.network {
            let policy = request::parse_json(text.as_bytes()).map_err(|error| invalid("network", error))?;
            network = policy_from_api("network.", &policy)?;
            app.check_policy(&network, None)?;
        }
        let request = (parse_new_name(&query.name)?, arguments, labels, network, query.no_cache, timeout);
        Ok((request, app.node.images().spool(USUAL_MOST_BYTES).await?))
    };
    let ((name, arguments, labels, network, no_cache, timeout), spool) = receive(request, body).await?;
    let context = block_in_place(|| Context::of_archive(spool.path()))?;
    let use_cache = no_cache != Some(true);
    let running = app.node.builds().start(None, &name, timeout);
    let build = Build { arguments, labels, use_cache, network, ..app.node.new_build(name, running) };
    Ok(events(|listener| async move {
        let built = build.run_dockerfile(&context, &listener).await;
        // The build is listed until its context has given its room back.
        block_in_place(|| drop(spool));
        built
    }))
}
