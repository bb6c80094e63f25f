//! Sandboxes in full: variables and process limits at creation, pausing, and usage figures.

use arenite_engine::managed::{Record, Settings, State as Lifecycle};
use arenite_engine::{Limit, Limits, check_variable};
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::wire::{NewSandbox, SandboxDetails, SandboxPage, Usage};
use crate::App;
use crate::databricks::error::{ApiResult, invalid};
use crate::databricks::extract::{JsonBody, Named, Query, SandboxPath};
use crate::databricks::paging::Paging;
use crate::databricks::sandboxes as base;
use crate::databricks::wire::{Empty, write_duration, write_time};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create, list))
        .routes(routes!(inspect))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(usage))
}

fn view(Record { id, name, state, settings, created, facts, .. }: Record) -> SandboxDetails {
    let state = match state {
        Lifecycle::Creating | Lifecycle::Starting => "starting",
        Lifecycle::Running => "running",
        Lifecycle::Paused => "paused",
        Lifecycle::Stopping | Lifecycle::Deleting => "stopping",
        Lifecycle::Stopped => "stopped",
    };
    SandboxDetails {
        name,
        id,
        state: state.into(),
        backend: facts.as_ref().map(|facts| facts.backend.to_string()),
        user: settings.user,
        home: facts.as_ref().map(|facts| facts.layout.home.display().to_string()),
        memory_bytes: settings.limits.memory_bytes.value(),
        cpus: settings.limits.cpus.map(Limit::value),
        pids: settings.limits.tasks.value(),
        idle_timeout: settings.idle_timeout.map(write_duration),
        persistent: settings.persistent,
        display_name: settings.display_name,
        tags: settings.tags,
        envs: settings.env,
        create_time: write_time(created),
        warnings: facts.map(|facts| facts.warnings).unwrap_or_default(),
    }
}

/// Create a sandbox, and wait until it runs
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes",
    request_body = NewSandbox,
    responses((status = OK, body = SandboxDetails))
)]
async fn create(
    State(app): State<App>,
    JsonBody(new): JsonBody<NewSandbox>,
) -> ApiResult<Json<SandboxDetails>> {
    new.name.as_deref().map_or(Ok(()), |name| base::check_name("name", name))?;
    base::check_image("image", new.image.as_deref())?;
    new.envs
        .iter()
        .try_for_each(|(name, value)| check_variable(name.as_ref(), value.as_ref()))
        .map_err(|error| invalid("envs", error))?;
    if new.pids == Some(0) {
        Err(invalid("pids", "it must be at least 1"))?;
    }
    let limits = Limits {
        memory_bytes: new
            .memory_bytes
            .map_or(Ok(app.limits.memory_bytes), |bytes| base::memory_limit("memory_bytes", Some(bytes)))?,
        cpus: new.cpus.map(|cpus| base::cpu_limit("cpus", cpus)).transpose()?.or(app.limits.cpus),
        tasks: new.pids.map_or(app.limits.tasks, Limit::Asked),
    };
    let idle_timeout = base::idle_timeout("idle_timeout", new.idle_timeout.as_deref())?;
    let created = app
        .engine
        .create(new.name, Settings { env: new.envs, idle_timeout, ..base::default_settings(limits) })
        .await?;
    Ok(Json(view(created.record())))
}

/// List sandboxes, by name
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes",
    params(Paging),
    responses((status = OK, body = SandboxPage))
)]
async fn list(State(app): State<App>, Query(paging): Query<Paging>) -> ApiResult<Json<SandboxPage>> {
    let (records, next_page_token) = base::page(&app, &paging)?;
    Ok(Json(SandboxPage { sandboxes: records.into_iter().map(view).collect(), next_page_token }))
}

/// Get a sandbox
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn inspect(Named(sandbox): Named) -> Json<SandboxDetails> {
    Json(view(sandbox.record()))
}

/// Freeze every process, keeping its memory; command timeouts wait too
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/pause",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn pause(Named(sandbox): Named, _: JsonBody<Empty>) -> ApiResult<Json<SandboxDetails>> {
    Ok(sandbox.pause().await.map(|()| Json(view(sandbox.record())))?)
}

/// Let a paused sandbox go on
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/resume",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn resume(Named(sandbox): Named, _: JsonBody<Empty>) -> ApiResult<Json<SandboxDetails>> {
    Ok(sandbox.resume().await.map(|()| Json(view(sandbox.record())))?)
}

/// Read usage figures; this neither starts the sandbox nor counts as activity
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/usage",
    params(SandboxPath),
    responses((status = OK, body = Usage))
)]
async fn usage(Named(sandbox): Named) -> ApiResult<Json<Usage>> {
    let usage = match sandbox.instance() {
        Some(instance) => instance.usage().await?,
        None => Default::default(),
    };
    Ok(Json(Usage {
        cpu_ms: usage.cpu_nanos.map(|nanos| (nanos / 1000) as f64 / 1000.0),
        memory_bytes: usage.memory_bytes,
        peak_memory_bytes: usage.peak_memory_bytes,
        oom_kills: usage.oom_kills,
        pids: usage.tasks,
        running_commands: usage.running_commands,
    }))
}
