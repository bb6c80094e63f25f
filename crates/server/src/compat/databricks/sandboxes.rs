//! The lifecycle routes.

use std::collections::BTreeMap;

use arenite_api::Empty;
use arenite_api::time::{write_duration, write_time};
use arenite_catalog::{Deadline, Keep, Record, Settings, State as Lifecycle, Timer};
use arenite_common::Result;
use arenite_node::{CreateRequest, HOST_USER, UserChoice};
use arenite_sandbox::{Limit, LimitRequest};
use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::wire::{self, ComputeSpec, ListSandboxesResponse, Sandbox, SandboxSpec};
use crate::app::App;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, Named, Query, SandboxPath};
use crate::rest::fields::{check_name, cpu_limit, display_name, memory_limit, read_timeout};
use crate::rest::paging::{self, Paging};

const TIMEOUT_FIELD: &str = "spec.compute.inactivity_timeout";

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_sandbox, list_sandboxes))
        .routes(routes!(get_sandbox, update_sandbox, delete_sandbox))
        .routes(routes!(start_sandbox))
        .routes(routes!(stop_sandbox))
}

fn tags(tags: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let fits = |(key, value): (&String, &String)| {
        (1..=512).contains(&key.chars().count()) && value.chars().count() <= 256
    };
    if tags.len() > 54 || !tags.iter().all(fits) {
        return Err(invalid(
            "metadata.custom_tags",
            "give at most 54, with keys of 1 to 512 characters and values of up to 256",
        ));
    }
    Ok(tags)
}

fn create_request(sandbox: Sandbox) -> Result<CreateRequest> {
    let mut limits = LimitRequest::default();
    let SandboxSpec { compute, identity, storage, .. } = sandbox.spec.unwrap_or_default();
    let compute = compute.unwrap_or_default();
    if identity.and_then(|identity| identity.api_scopes).is_some_and(|scopes| !scopes.is_empty()) {
        return Err(invalid(
            "spec.identity.api_scopes",
            "a sandbox here holds no Databricks credentials; leave it empty",
        ));
    }
    if let Some(cpus) = compute.cpu {
        limits.cpus = Some(cpu_limit("spec.compute.cpu", cpus)?);
    }
    if let Some(mebibytes) = compute.memory_mib {
        limits.memory_bytes = Some(memory_limit(
            "spec.compute.memory_mib",
            u64::try_from(mebibytes).ok().and_then(|count| count.checked_mul(1 << 20)),
        )?);
    }
    let is_persistent = storage.and_then(|storage| storage.persistence_enabled).unwrap_or(true);
    let idle_timeout = read_timeout(TIMEOUT_FIELD, compute.inactivity_timeout.as_deref())?;
    Ok(CreateRequest {
        user: UserChoice::ImagesOr(HOST_USER),
        limits,
        keep: Some(if is_persistent { Keep::Home } else { Keep::Nothing }),
        deadlines: idle_timeout.map(Deadline::idle).into_iter().collect(),
        display_name: display_name(sandbox.display_name)?,
        tags: tags(sandbox.metadata.and_then(|metadata| metadata.custom_tags).unwrap_or_default())?,
        ..CreateRequest::default()
    })
}

fn view(record: Record) -> Sandbox {
    let unenforced = record.unenforced();
    let Record { name, state, settings, image, created, updated, .. } = record;
    let state = match state {
        Lifecycle::Creating | Lifecycle::Starting => "PENDING",
        // Databricks has no such state, and the sandbox's memory is still there.
        Lifecycle::Running | Lifecycle::Paused => "RUNNING",
        Lifecycle::Stopping | Lifecycle::Halting | Lifecycle::Archiving | Lifecycle::Deleting => "STOPPING",
        Lifecycle::Stopped | Lifecycle::Suspended | Lifecycle::Archived => "STOPPED",
    };
    let compute = ComputeSpec {
        cpu: if unenforced.cpus { None } else { settings.limits.cpus.map(Limit::value) },
        memory_mib: if unenforced.memory {
            None
        } else {
            Some((settings.limits.memory_bytes.value() >> 20) as i64)
        },
        inactivity_timeout: settings.life.term(Timer::Idle).map(write_duration),
    };
    let storage = wire::StorageSpec { persistence_enabled: Some(settings.life.keep != Keep::Nothing) };
    let mut metadata = None;
    if !settings.tags.is_empty() {
        metadata = Some(wire::SandboxMetadata { display_name: None, custom_tags: Some(settings.tags) });
    }
    Sandbox {
        name: Some(format!("sandboxes/{name}")),
        display_name: settings.display_name,
        spec: Some(SandboxSpec {
            compute: Some(compute),
            storage: Some(storage),
            environment: image.map(|image| wire::EnvironmentSpec { image_uri: Some(image.name.clone()) }),
            identity: None,
        }),
        metadata,
        status: Some(wire::SandboxStatus { state: Some(format!("SANDBOX_STATE_{state}")) }),
        create_time: Some(write_time(created)),
        update_time: Some(write_time(updated)),
    }
}

/// One page of records, and the token of the next.
fn page(app: &App, paging: &Paging) -> Result<(Vec<Record>, Option<String>)> {
    let size = paging.size(1000, 5000)? as usize;
    let after = paging.cursor("sandboxes", |name| String::from_utf8(name).ok())?;
    let mut records = app.node.page(&after.unwrap_or_default(), size + 1, |_| true);
    let mut next = None;
    if records.len() > size {
        next = Some(paging::token("sandboxes", records[size - 1].name.as_bytes()));
    }
    records.truncate(size);
    Ok((records, next))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CreateQuery {
    sandbox_id: String,
}

/// Create a sandbox, and wait until it runs
#[utoipa::path(
    post,
    path = "/api/2.0/sandboxes",
    params(CreateQuery),
    request_body = Sandbox,
    responses((status = OK, body = Sandbox))
)]
async fn create_sandbox(
    State(app): State<App>,
    Query(query): Query<CreateQuery>,
    JsonBody(mut sandbox): JsonBody<Sandbox>,
) -> ApiResult<Json<Sandbox>> {
    sandbox.display_name = given_name(&sandbox);
    check_name("sandbox_id", &query.sandbox_id)?;
    let image = sandbox.spec.as_ref().and_then(|spec| spec.environment.as_ref()?.image_uri.clone());
    let request = create_request(sandbox)?;
    let image = app.image("spec.environment.image_uri", image.as_deref(), None).await?;
    let created = app.node.create(CreateRequest { name: Some(query.sandbox_id), image, ..request }).await?;
    Ok(Json(view(created.record())))
}

/// List sandboxes, by name
#[utoipa::path(
    get,
    path = "/api/2.0/sandboxes",
    params(Paging),
    responses((status = OK, body = ListSandboxesResponse))
)]
async fn list_sandboxes(
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<ListSandboxesResponse>> {
    let (records, next_page_token) = page(&app, &paging)?;
    Ok(Json(ListSandboxesResponse { sandboxes: records.into_iter().map(view).collect(), next_page_token }))
}

/// Get a sandbox
#[utoipa::path(
    get,
    path = "/api/2.0/sandboxes/{sandbox_id}",
    params(SandboxPath),
    responses((status = OK, body = Sandbox))
)]
async fn get_sandbox(Named(sandbox): Named) -> Json<Sandbox> {
    Json(view(sandbox.record()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UpdateQuery {
    /// `display_name`, `spec.compute.inactivity_timeout`, or both with a comma between.
    update_mask: String,
}

fn given_name(sandbox: &Sandbox) -> Option<String> {
    let in_metadata = sandbox.metadata.as_ref().and_then(|metadata| metadata.display_name.clone());
    sandbox.display_name.clone().or(in_metadata)
}

/// Change a sandbox's display name or inactivity timeout
#[utoipa::path(
    patch,
    path = "/api/2.0/sandboxes/{sandbox_id}",
    params(SandboxPath, UpdateQuery),
    request_body = Sandbox,
    responses((status = OK, body = Sandbox))
)]
async fn update_sandbox(
    Query(query): Query<UpdateQuery>,
    Named(sandbox): Named,
    JsonBody(new): JsonBody<Sandbox>,
) -> ApiResult<Json<Sandbox>> {
    let new_name = given_name(&new);
    let timeout_text = new.spec.and_then(|spec| spec.compute?.inactivity_timeout);
    let mut name = None;
    let mut timeout = None;
    for path in query.update_mask.split(',').map(str::trim) {
        match path {
            "display_name" | "displayName" | "metadata.display_name" | "metadata.displayName" => {
                name = Some(display_name(new_name.clone())?)
            }
            TIMEOUT_FIELD | "spec.compute.inactivityTimeout" => {
                timeout = Some(read_timeout(TIMEOUT_FIELD, timeout_text.as_deref())?)
            }
            other => {
                let why = format!("{other:?} cannot be updated; name display_name or {TIMEOUT_FIELD}");
                return Err(invalid("update_mask", why).into());
            }
        }
    }
    let change = move |settings: &mut Settings| {
        if let Some(name) = name {
            settings.display_name = name;
        }
        if let Some(term) = timeout {
            settings.life.replace(Timer::Idle, term.map(Deadline::idle));
        }
    };
    sandbox.change(change).await?;
    Ok(Json(view(sandbox.record())))
}

/// Delete a sandbox, with its files
#[utoipa::path(
    delete,
    path = "/api/2.0/sandboxes/{sandbox_id}",
    params(SandboxPath),
    responses((status = OK, body = Empty))
)]
async fn delete_sandbox(Named(sandbox): Named) -> ApiResult<Json<Empty>> {
    sandbox.delete().await?;
    Ok(Json(Empty {}))
}

/// Start a stopped sandbox, and wait until it runs
#[utoipa::path(
    post,
    path = "/api/2.0/sandboxes/{sandbox_id}/start",
    params(SandboxPath),
    responses((status = OK, body = Sandbox))
)]
async fn start_sandbox(Named(sandbox): Named, _: JsonBody<Empty>) -> ApiResult<Json<Sandbox>> {
    sandbox.start().await?;
    Ok(Json(view(sandbox.record())))
}

/// Stop a sandbox; one that was made through these routes keeps only its home
#[utoipa::path(
    post,
    path = "/api/2.0/sandboxes/{sandbox_id}/stop",
    params(SandboxPath),
    responses((status = OK, body = Sandbox))
)]
async fn stop_sandbox(Named(sandbox): Named, _: JsonBody<Empty>) -> ApiResult<Json<Sandbox>> {
    sandbox.stop().await?;
    Ok(Json(view(sandbox.record())))
}
