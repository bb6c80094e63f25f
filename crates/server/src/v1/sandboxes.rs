//! One sandbox's state and usage: start, stop, pause, suspend, resume and delete.

use arenite_api::time::write_time;
use arenite_api::{Empty, PauseRequest, Sample, SampleList, SandboxDetails, StartRequest, Usage};
use arenite_catalog::State as Lifecycle;
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::details::details;
use super::extract::Named;
use crate::app::App;
use crate::published::ClientOrigin;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, SandboxPath};
use crate::rest::fields::read_timeout;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(inspect, delete))
        .routes(routes!(start))
        .routes(routes!(stop))
        .routes(routes!(pause))
        .routes(routes!(suspend))
        .routes(routes!(resume))
        .routes(routes!(usage))
        .routes(routes!(samples))
}

/// Get a sandbox
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn inspect(
    State(app): State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
) -> ApiResult<Json<SandboxDetails>> {
    Ok(Json(details(&app, &origin, sandbox.record()).await?))
}

/// Delete a sandbox, with its files
#[utoipa::path(
    delete,
    path = "/arenite/v1/sandboxes/{sandbox_id}",
    params(SandboxPath),
    responses((status = OK, body = Empty))
)]
async fn delete(Named(sandbox): Named) -> ApiResult<Json<Empty>> {
    sandbox.delete().await?;
    Ok(Json(Empty {}))
}

/// Start or resume a sandbox unless it runs, and wait until it does
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/start",
    params(SandboxPath),
    request_body = Option<StartRequest>,
    responses((status = OK, body = SandboxDetails))
)]
async fn start(
    app: State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    JsonBody(request): JsonBody<StartRequest>,
) -> ApiResult<Json<SandboxDetails>> {
    if let Some(timeout) = read_timeout("timeout", request.timeout.as_deref())? {
        // First, so that the timeout cannot end between the start and the answer.
        sandbox.change(move |settings| settings.life.extend_timeout(timeout)).await?;
    }
    sandbox.start().await?;
    inspect(app, origin, Named(sandbox)).await
}

/// End a sandbox's processes, and remove the files that it does not keep
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/stop",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn stop(
    app: State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    _: JsonBody<Empty>,
) -> ApiResult<Json<SandboxDetails>> {
    sandbox.stop().await?;
    inspect(app, origin, Named(sandbox)).await
}

/// Freeze every process, keeping its memory; command timeouts wait too
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/pause",
    params(SandboxPath),
    request_body = Option<PauseRequest>,
    responses((status = OK, body = SandboxDetails))
)]
async fn pause(
    app: State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    JsonBody(request): JsonBody<PauseRequest>,
) -> ApiResult<Json<SandboxDetails>> {
    if request.keep_memory == Some(false) {
        sandbox.archive().await?;
    } else {
        sandbox.pause().await?;
    }
    inspect(app, origin, Named(sandbox)).await
}

/// Write a sandbox's memory to the disk, and end its processes; a resume or any use brings it back
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/suspend",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn suspend(
    app: State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    _: JsonBody<Empty>,
) -> ApiResult<Json<SandboxDetails>> {
    if !sandbox.record().is_suspended() {
        sandbox.suspend().await?;
    }
    inspect(app, origin, Named(sandbox)).await
}

/// Let a paused or suspended sandbox go on
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/resume",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn resume(
    app: State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    _: JsonBody<Empty>,
) -> ApiResult<Json<SandboxDetails>> {
    if sandbox.state() == Lifecycle::Archived {
        sandbox.start().await?;
    } else {
        sandbox.resume().await?;
    }
    inspect(app, origin, Named(sandbox)).await
}

/// Read usage figures; this neither starts the sandbox nor counts as activity
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/usage",
    params(SandboxPath),
    responses((status = OK, body = Usage))
)]
async fn usage(State(app): State<App>, Named(sandbox): Named) -> ApiResult<Json<Usage>> {
    let usage = match sandbox.instance() {
        Some(instance) => instance.usage().await?,
        None => Default::default(),
    };
    let arenite_sandbox::DiskUsage { outside_home: disk_bytes, home: home_disk_bytes } =
        app.node.disk_usage(&sandbox).await;
    Ok(Json(Usage {
        disk_bytes,
        home_disk_bytes,
        cpu_ms: usage.cpu_nanos.map(|nanos| (nanos / 1000) as f64 / 1000.0),
        memory_bytes: usage.memory_bytes,
        peak_memory_bytes: usage.peak_memory_bytes,
        oom_kills: usage.oom_kills,
        pids: usage.tasks,
        running_commands: usage.running_commands,
    }))
}

/// List the last 720 samples of its usage, oldest first; if it runs, the last is at most a second old
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/samples",
    params(SandboxPath),
    responses((status = OK, body = SampleList))
)]
async fn samples(State(app): State<App>, Named(sandbox): Named) -> ApiResult<Json<SampleList>> {
    let samples = app.node.samples(&sandbox).await?.into_iter().map(|sample| Sample {
        time: write_time(sample.at),
        after_gap: sample.is_after_gap,
        cores: sample.cores,
        memory_bytes: sample.memory_bytes,
        disk_bytes: sample.disk_bytes,
    });
    Ok(Json(SampleList { samples: samples.collect() }))
}
