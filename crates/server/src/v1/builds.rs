//! Builds, whichever API started them.

use std::collections::BTreeMap;
use std::time::Duration;

use arenite_api::time::write_time;
use arenite_api::{
    self as api, BUILD_SECRETS_HEADER, BuildDetails, BuildList, BuildLog, BuildLogLine, Empty, ImageEvent,
};
use arenite_builder::build::{
    Build, BuildState, BuildStatus, Context, Instructions, RunningBuild, Secrets, Target, new_build_id,
    start_command_labels,
};
use arenite_builder::images::{DEFAULT_MAX_BYTES, Reference, Spool, parse_new_name};
use arenite_common::Result;
use arenite_sandbox::network::Policy;
use arenite_sandbox::warm::options::parse_modules;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use tokio::task::block_in_place;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::image_streams::{events, receive};
use crate::app::App;
use crate::convert::policy_from_api;
use crate::request::{self, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::{Name, Query};
use crate::rest::fields::read_timeout;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(build_image))
        .routes(routes!(start_build, list_builds))
        .routes(routes!(get_build, cancel_build))
        .routes(routes!(get_build_log))
}

fn view(BuildStatus { id, image, state, step, started, timeout }: BuildStatus) -> BuildDetails {
    let (state, error) = match state {
        BuildState::Requested => (api::BuildState::Requested, None),
        BuildState::Running => (api::BuildState::Running, None),
        BuildState::Succeeded => (api::BuildState::Succeeded, None),
        BuildState::Failed(failure) => (api::BuildState::Failed, Some(failure.error.message)),
    };
    BuildDetails {
        id,
        image: image.written,
        state,
        error,
        step,
        create_time: write_time(started),
        expire_time: write_time(started + timeout),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct BuildQuery {
    name: String,
    /// A JSON object of values for ARG.
    args: Option<String>,
    /// The stage that becomes the image. By default the last.
    target: Option<String>,
    /// A network policy for RUN and ADD, in JSON. Public by default.
    network: Option<String>,
    no_cache: Option<bool>,
    /// Python modules, with commas between them, that the image's sandboxes import before each program.
    preload: Option<String>,
    /// Such as `600s`. By default, and at most, the server's `--build-timeout`.
    timeout: Option<String>,
    /// A line for the shell, which runs at every start of a sandbox of this image.
    start_command: Option<String>,
    /// A line for the shell. A start waits until it succeeds, for up to 55 seconds.
    ready_command: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes the header")]
struct BuildHeaders {
    /// For `RUN --mount=type=secret`: a JSON object of the secrets' ids, and their values in base64.
    #[param(rename = "Arenite-Build-Secrets")]
    secrets: Option<String>,
}

/// A [`BuildQuery`] that has been checked.
struct BuildOptions {
    name: Reference,
    arguments: BTreeMap<String, String>,
    target: Option<String>,
    secrets: Secrets,
    labels: BTreeMap<String, String>,
    preload: Vec<String>,
    network: Policy,
    use_cache: bool,
    timeout: Duration,
}

/// They come in a header, since a query may be logged and an upload goes to the disk. No error quotes them.
fn read_secrets(headers: &HeaderMap) -> Result<Secrets> {
    let Some(header) = headers.get(BUILD_SECRETS_HEADER) else { return Ok(Secrets::default()) };
    let malformed =
        || invalid(BUILD_SECRETS_HEADER, "write a JSON object of ids, and their values in base64");
    let encoded: BTreeMap<String, String> =
        serde_json::from_slice(header.as_bytes()).map_err(|_| malformed())?;
    let mut values = BTreeMap::new();
    for (id, value) in encoded {
        values.insert(id, BASE64_STANDARD.decode(value).map_err(|_| malformed())?);
    }
    Secrets::new(values)
}

impl BuildQuery {
    fn labels(&self) -> Result<BTreeMap<String, String>> {
        let ready = self.ready_command.as_deref();
        let Some(start) = &self.start_command else {
            if ready.is_some() {
                return Err(invalid("ready_command", "it goes only with start_command"));
            }
            return Ok(BTreeMap::new());
        };
        if start.contains('\0') || ready.is_some_and(|ready| ready.contains('\0')) {
            return Err(invalid("start_command and ready_command", "a command has no NUL"));
        }
        Ok(start_command_labels(start, ready))
    }

    fn network(&self, app: &App) -> Result<Policy> {
        let Some(text) = &self.network else { return Ok(Policy::PUBLIC) };
        let policy = request::parse_json(text.as_bytes()).map_err(|error| invalid("network", error))?;
        let policy = policy_from_api("network.", &policy)?;
        app.check_policy(&policy, None)?;
        Ok(policy)
    }

    fn check(&self, app: &App, headers: &HeaderMap) -> Result<BuildOptions> {
        let arguments = self.args.as_deref().unwrap_or_default();
        Ok(BuildOptions {
            timeout: app.node.builds().timeout(read_timeout("timeout", self.timeout.as_deref())?)?,
            labels: self.labels()?,
            preload: parse_modules(self.preload.as_deref().unwrap_or_default())?,
            arguments: request::parse_json(arguments.as_bytes()).map_err(|error| invalid("args", error))?,
            target: self.target.clone().filter(|target| !target.is_empty()),
            secrets: read_secrets(headers)?,
            network: self.network(app)?,
            name: parse_new_name(&self.name)?,
            use_cache: self.no_cache != Some(true),
        })
    }
}

impl BuildOptions {
    fn into_build(self, app: &App, running: RunningBuild) -> Build {
        let Self { name, arguments, target, secrets, labels, preload, network, use_cache, .. } = self;
        Build {
            arguments,
            target,
            secrets,
            labels,
            preload,
            network,
            use_cache,
            ..app.node.new_build(name, running)
        }
    }
}

/// The context's files are in the spool.
async fn read_request(
    app: &App,
    query: ApiResult<Query<BuildQuery>>,
    headers: &HeaderMap,
    body: Body,
) -> ApiResult<(BuildOptions, Context, Spool)> {
    let request = async {
        let options = query?.0.check(app, headers)?;
        Ok((options, app.node.images().spool(DEFAULT_MAX_BYTES).await?))
    };
    let (options, spool) = receive(request, body).await?;
    let context = block_in_place(|| Context::of_archive(spool.path()))?;
    Ok((options, context, spool))
}

/// Build an image from an uncompressed tar archive that has a Dockerfile
#[utoipa::path(
    post,
    path = "/arenite/v1/images:build",
    params(BuildQuery, BuildHeaders),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = ImageEvent, content_type = "application/x-ndjson"))
)]
async fn build_image(
    State(app): State<App>,
    query: ApiResult<Query<BuildQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let (options, context, spool) = read_request(&app, query, &headers, body).await?;
    let running = app.node.builds().start(&options.name, options.timeout);
    let build = options.into_build(&app, running);
    Ok(events(|listener| async move {
        let built = build.run_dockerfile(&context, &listener).await;
        // The build is listed until its context has given its room back.
        drop(spool);
        built
    }))
}

/// Start a build from an uncompressed tar archive that has a Dockerfile, and do not wait for it
#[utoipa::path(
    post,
    path = "/arenite/v1/builds",
    params(BuildQuery, BuildHeaders),
    request_body(content = String, content_type = "application/x-tar"),
    responses((status = OK, body = BuildDetails))
)]
async fn start_build(
    State(app): State<App>,
    query: ApiResult<Query<BuildQuery>>,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Json<BuildDetails>> {
    let (options, context, spool) = read_request(&app, query, &headers, body).await?;
    let builds = app.node.builds();
    let id = new_build_id();
    builds.request(&id, Target::named(options.name.clone()), Some(options.timeout))?;
    let (running, _) = builds.start_requested(&id)?;
    options.into_build(&app, running).detach(Instructions::Dockerfile(context), vec![spool]);
    Ok(Json(view(builds.status(&id)?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// Whether to list the detached builds that are not running, too. False by default.
    all: Option<bool>,
}

/// List the builds that are running, oldest first
#[utoipa::path(get, path = "/arenite/v1/builds", params(ListQuery), responses((status = OK, body = BuildList)))]
async fn list_builds(State(app): State<App>, Query(query): Query<ListQuery>) -> Json<BuildList> {
    let builds =
        if query.all == Some(true) { app.node.builds().list_all() } else { app.node.builds().list() };
    Json(BuildList { builds: builds.into_iter().map(view).collect() })
}

/// Get a build by its id; a detached one is kept for an hour after its end
#[utoipa::path(
    get,
    path = "/arenite/v1/builds/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = BuildDetails))
)]
async fn get_build(State(app): State<App>, Name(id): Name) -> ApiResult<Json<BuildDetails>> {
    Ok(Json(view(app.node.builds().status(&id)?)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogQuery {
    /// How many lines to skip. 0 by default.
    offset: Option<usize>,
}

/// Read up to 1,000 lines of a detached build's log, by the build's id
#[utoipa::path(
    get,
    path = "/arenite/v1/builds/{name}/log",
    params(("name" = String, Path), LogQuery),
    responses((status = OK, body = BuildLog))
)]
async fn get_build_log(
    State(app): State<App>,
    Name(id): Name,
    Query(query): Query<LogQuery>,
) -> ApiResult<Json<BuildLog>> {
    let (status, lines) = app.node.builds().log(&id, query.offset.unwrap_or(0))?;
    let lines = lines.into_iter().map(|line| BuildLogLine { time: write_time(line.time), text: line.text });
    Ok(Json(BuildLog { build: view(status), lines: lines.collect() }))
}

/// Cancel a build, by its id or its image's name, and wait until its sandbox is gone
#[utoipa::path(
    delete,
    path = "/arenite/v1/builds/{name}",
    params(("name" = String, Path)),
    responses((status = OK, body = Empty))
)]
async fn cancel_build(State(app): State<App>, Name(name): Name) -> ApiResult<Json<Empty>> {
    app.node.builds().cancel(&name).await?;
    Ok(Json(Empty {}))
}
