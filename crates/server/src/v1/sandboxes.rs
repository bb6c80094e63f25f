//! Sandboxes in full: variables and process limits at creation, pausing, and usage figures.

use std::time::SystemTime;

use arenite_engine::images::user_of;
use arenite_engine::managed::{Identity, Keep, Record, Settings};
use arenite_engine::network::Policy;
use arenite_engine::units::{LEAST_DISK, LEAST_INODES};
use arenite_engine::{Backend, Limit, Limits, Result};
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::compat::databricks::sandboxes as base;
use crate::compat::databricks::wire::{Empty, read_timeout, write_duration};
use crate::published::Visitor;
use crate::request::{check_variables, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Named, Query, SandboxPath};
use crate::rest::paging::Paging;
use crate::time::write_time;
use arenite_api::{NewSandbox, Sample, SampleList, SandboxDetails, SandboxPage, Usage};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create, list))
        .routes(routes!(inspect))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(usage))
        .routes(routes!(samples))
}

pub async fn view(app: &App, visitor: &Visitor, record: Record) -> Result<SandboxDetails> {
    let (keep, deleted_at, unenforced) = (record.keep(), record.deleted_at(), record.unenforced());
    let Record { id, name, state, settings, created, facts, executions, error, .. } = record;
    let limits = settings.limits;
    let on_disk = |limit| (!unenforced.disk).then_some(limit);
    let mut published = std::collections::BTreeMap::new();
    for (port, secret) in &settings.published {
        published.insert(port.to_string(), app.published.url(secret, visitor).await?);
    }
    Ok(SandboxDetails {
        name,
        id,
        state: state.name().into(),
        backend: facts.as_ref().map(|facts| facts.backend.to_string()),
        user: settings.user,
        image: settings.image.unwrap_or("host".into()),
        disk_bytes: on_disk(limits.disk.bytes.value()),
        inodes: on_disk(limits.disk.inodes()),
        home_disk_bytes: on_disk(limits.home_disk.bytes.value()),
        home_inodes: on_disk(limits.home_disk.inodes()),
        home: facts.as_ref().map(|facts| facts.layout.home.display().to_string()),
        memory_bytes: (!unenforced.memory).then_some(limits.memory_bytes.value()),
        cpus: if unenforced.cpus { None } else { limits.cpus.map(Limit::value) },
        pids: (!unenforced.tasks).then_some(limits.tasks.value()),
        idle_timeout: settings.idle_timeout.map(write_duration),
        keep: keep.name().into(),
        persistent: keep != Keep::Nothing,
        error,
        display_name: settings.display_name,
        tags: settings.tags,
        envs: settings.env,
        create_time: write_time(created),
        expire_time: deleted_at.map(write_time),
        network: settings.network,
        published,
        command_count: executions,
        warnings: facts.map(|facts| facts.warnings).unwrap_or_default(),
    })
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
    visitor: Visitor,
    JsonBody(new): JsonBody<NewSandbox>,
) -> ApiResult<Json<SandboxDetails>> {
    new.name.as_deref().map_or(Ok(()), |name| base::check_name("name", name))?;
    check_variables("envs", &new.envs)?;
    if new.pids == Some(0) {
        Err(invalid("pids", "it must be at least 1"))?;
    }
    let (bytes, inodes) = (LEAST_DISK..=1 << 50, LEAST_INODES..=u32::MAX.into());
    for (field, value, range) in [
        ("disk_bytes", new.disk_bytes, &bytes),
        ("home_disk_bytes", new.home_disk_bytes, &bytes),
        ("inodes", new.inodes, &inodes),
        ("home_inodes", new.home_inodes, &inodes),
    ] {
        if value.is_some_and(|value| !range.contains(&value)) {
            Err(invalid(field, format_args!("it must be from {} to {}", range.start(), range.end())))?;
        }
    }
    let limits = Limits {
        disk: app.limits.disk.with(new.disk_bytes, new.inodes),
        home_disk: app
            .limits
            .home_disk
            .with(new.home_disk_bytes.or(new.disk_bytes), new.home_inodes.or(new.inodes)),
        memory_bytes: new
            .memory_bytes
            .map_or(Ok(app.limits.memory_bytes), |bytes| base::memory_limit("memory_bytes", Some(bytes)))?,
        cpus: new.cpus.map(|cpus| base::cpu_limit("cpus", cpus)).transpose()?.or(app.limits.cpus),
        tasks: new.pids.map_or(app.limits.tasks, Limit::Asked),
    };
    let backend =
        new.backend.as_deref().map_or(Ok(None), Backend::parse).map_err(|fix| invalid("backend", fix))?;
    let backend = Some(app.engine.choose_backend(backend)?);
    let keep = new.keep.as_deref().map(Keep::parse).transpose().map_err(|fix| invalid("keep", fix))?;
    new.network.as_ref().map_or(Ok(()), |policy| app.check_policy(policy, backend))?;
    let mut settings = Settings {
        backend,
        env: new.envs,
        idle_timeout: read_timeout("idle_timeout", new.idle_timeout.as_deref())?,
        expires: read_timeout("lifetime", new.lifetime.as_deref())?
            .map(|lifetime| SystemTime::now() + lifetime),
        network: new.network.unwrap_or(Policy::PUBLIC),
        ..Settings::new(base::USER, limits)
    };
    if let Some(keep) = keep {
        settings.keep = keep;
    }
    let origin = match (&new.snapshot, new.image.as_deref()) {
        (Some(_), Some(_)) => Err(invalid("image", "a snapshot has its own, so leave it out"))?,
        (Some(snapshot), None) => Some(app.engine.find_snapshot(snapshot)?),
        (None, image) => app.image("image", image, backend).await?,
    };
    let is_on_host = origin.as_ref().is_none_or(|origin| origin.image.on_host);
    let usual = if is_on_host { base::USER } else { "root" };
    settings.user = new.user.unwrap_or_else(|| user_of(origin.as_ref()).unwrap_or(usual).into());
    let created = app.engine.create(Identity::new(new.name), settings, origin.as_ref()).await?;
    if keep == Some(Keep::All) && !created.record().can_keep_all() {
        created.delete().await?;
        Err(invalid("keep", "to keep all files needs a data folder whose file system can carry an overlay"))?;
    }
    Ok(Json(view(&app, &visitor, created.record()).await?))
}

/// List sandboxes, by name
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes",
    params(Paging),
    responses((status = OK, body = SandboxPage))
)]
async fn list(
    State(app): State<App>,
    visitor: Visitor,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<SandboxPage>> {
    let (records, next_page_token) = base::page(&app, &paging)?;
    let mut sandboxes = Vec::new();
    for record in records {
        sandboxes.push(view(&app, &visitor, record).await?);
    }
    Ok(Json(SandboxPage { sandboxes, next_page_token }))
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
    visitor: Visitor,
    Named(sandbox): Named,
) -> ApiResult<Json<SandboxDetails>> {
    Ok(Json(view(&app, &visitor, sandbox.record()).await?))
}

/// Freeze every process, keeping its memory; command timeouts wait too
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/pause",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn pause(
    app: State<App>,
    visitor: Visitor,
    Named(sandbox): Named,
    _: JsonBody<Empty>,
) -> ApiResult<Json<SandboxDetails>> {
    sandbox.pause().await?;
    inspect(app, visitor, Named(sandbox)).await
}

/// Let a paused sandbox go on
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/resume",
    params(SandboxPath),
    responses((status = OK, body = SandboxDetails))
)]
async fn resume(
    app: State<App>,
    visitor: Visitor,
    Named(sandbox): Named,
    _: JsonBody<Empty>,
) -> ApiResult<Json<SandboxDetails>> {
    sandbox.resume().await?;
    inspect(app, visitor, Named(sandbox)).await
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
    let [disk_bytes, home_disk_bytes] = app.engine.disk_usage(&sandbox).await;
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

/// Take a sample of the usage, at most one a second, and list the last 720, oldest first
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/samples",
    params(SandboxPath),
    responses((status = OK, body = SampleList))
)]
async fn samples(State(app): State<App>, Named(sandbox): Named) -> ApiResult<Json<SampleList>> {
    let samples = app.engine.samples(&sandbox).await?.into_iter().map(|sample| Sample {
        time: write_time(sample.at),
        cores: sample.cores,
        memory_bytes: sample.memory_bytes,
        disk_bytes: sample.disk_bytes,
    });
    Ok(Json(SampleList { samples: samples.collect() }))
}
