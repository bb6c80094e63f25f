//! Creates a sandbox.

use arenite_api::{NewSandbox, SandboxDetails};
use arenite_catalog::Keep;
use arenite_common::ErrorKind;
use arenite_node::{CreateRequest, GitSettings, ProjectRequest, ResourceRequest, UserChoice};
use arenite_sandbox::{Access, Backend, Mount, PythonOptions};
use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::details::details;
use super::settings::Changes;
use crate::app::App;
use crate::convert::{policy_from_api, volume_request_from_api};
use crate::published::ClientOrigin;
use crate::request::{check_variables, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::JsonBody;
use crate::rest::fields::check_name;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(create))
}

/// Create a sandbox, and wait until it runs
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes",
    params((
        "Idempotency-Key" = Option<String>,
        Header,
        description = "Any text. While a sandbox that was created with it exists, that one is the answer"
    )),
    request_body = NewSandbox,
    responses((status = OK, body = SandboxDetails))
)]
async fn create(
    State(app): State<App>,
    origin: ClientOrigin,
    headers: HeaderMap,
    JsonBody(new): JsonBody<NewSandbox>,
) -> ApiResult<Json<SandboxDetails>> {
    let name = new.name.clone();
    let mut request = request_of(&app, new).await?;
    request.id = app.idempotent_ids.of(app.node.workspace_name(), &headers);
    let record = app.node.create(request).await?.record();
    if name.is_some_and(|name| name != record.name) {
        let why = format!("that Idempotency-Key has created the sandbox {:?}; send another key", record.name);
        return Err(ErrorKind::AlreadyExists.error(why).into());
    }
    Ok(Json(details(&app, &origin, record).await?))
}

/// Checks the request, and pulls its image if need be.
pub(super) async fn request_of(app: &App, new: NewSandbox) -> ApiResult<CreateRequest> {
    let resources = resources_of(&new);
    app.node.check_may_grant(&resources)?;
    if let Some(name) = &new.name {
        check_name("name", name)?;
    }
    if let Some(group) = &new.group {
        check_name("group", group)?;
    }
    if new.project.is_none() && (!new.include_secrets.is_empty() || new.git_settings.is_some()) {
        return Err(invalid("project", "`include_secrets` and `git_settings` need it").into());
    }
    check_variables("envs", &new.envs)?;
    let mut request = Changes::of_create(&new)?.into_create_request()?;
    if let Some(name) = &new.backend {
        request.backend = Backend::parse(name).map_err(|fix| invalid("backend", fix))?;
        app.node.choose_backend(request.backend)?;
    }
    if let Some(keep) = &new.keep {
        request.keep = Some(Keep::parse(keep).map_err(|fix| invalid("keep", fix))?);
    }
    if let Some(policy) = &new.network {
        let policy = policy_from_api("network.", policy)?;
        app.check_policy(&policy, request.backend)?;
        request.network = Some(policy);
    }
    if let Some(user) = new.user {
        request.user = UserChoice::Named(user);
    }
    request.image = match (&new.snapshot, new.image.as_deref()) {
        (Some(_), Some(_)) => return Err(invalid("image", "a snapshot has its own, so leave it out").into()),
        (Some(snapshot), None) => Some(app.node.find_snapshot(snapshot).await?),
        (None, image) => app.image("image", image, request.backend).await?,
    };
    request.secrets = new.secrets;
    request.group = new.group;
    request.volumes = new.volumes.iter().map(volume_request_from_api).collect();
    request.memory = new.keep_memory.into();
    request.python = PythonOptions::new(new.preload, new.cold)?;
    Ok(CreateRequest { name: new.name, env: new.envs, sudo: new.sudo, resources, ..request })
}

pub(super) fn resources_of(new: &NewSandbox) -> ResourceRequest {
    let mut mounts = Vec::new();
    for mount in &new.mounts {
        let access = if mount.writable { Access::Write } else { Access::Read };
        mounts.push(Mount {
            source: (&mount.source).into(),
            destination: (&mount.destination).into(),
            access,
        });
    }
    ResourceRequest {
        mounts,
        python: new.python.as_ref().map(Into::into),
        requirements: new.packages.clone(),
        project: project_of(new),
    }
}

fn project_of(new: &NewSandbox) -> Option<ProjectRequest> {
    let git = new.git_settings.as_ref().map(|git| GitSettings {
        config: git.config.clone(),
        ignore: git.ignore.clone(),
        attributes: git.attributes.clone(),
    });
    let revealed = new.include_secrets.iter().map(Into::into).collect();
    Some(ProjectRequest { path: new.project.as_ref()?.into(), revealed, git })
}
