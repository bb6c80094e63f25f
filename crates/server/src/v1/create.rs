//! Creates a sandbox.

use arenite_api::{NewSandbox, SandboxDetails};
use arenite_builder::images::user_of;
use arenite_catalog::{Keep, Settings};
use arenite_node::Identity;
use arenite_sandbox::Backend;
use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;
use utoipa_axum::router::OpenApiRouter;

use crate::app::{App, USER};
use crate::convert::policy_from_api;
use crate::published::Visitor;
use crate::request::{check_variables, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::JsonBody;
use crate::rest::fields::check_name;
use super::details::details;
use super::settings::Changes;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(create))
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
    if let Some(name) = &new.name {
        check_name("name", name)?;
    }
    check_variables("envs", &new.envs)?;
    let mut settings = Settings::new(USER, app.limits);
    Changes::of_create(&new)?.apply(&mut settings)?;
    let backend =
        Backend::parse(new.backend.as_deref().unwrap_or("auto")).map_err(|fix| invalid("backend", fix))?;
    let backend = Some(app.node.choose_backend(backend)?);
    let keep = new.keep.as_deref().map(Keep::parse).transpose().map_err(|fix| invalid("keep", fix))?;
    if let Some(keep) = keep {
        settings.keep = keep;
    }
    if let Some(policy) = &new.network {
        settings.network = policy_from_api("network.", policy)?;
        app.check_policy(&settings.network, backend)?;
    }
    settings.backend = backend;
    settings.env = new.envs;
    settings.sudo = new.sudo;
    let origin = match (&new.snapshot, new.image.as_deref()) {
        (Some(_), Some(_)) => return Err(invalid("image", "a snapshot has its own, so leave it out").into()),
        (Some(snapshot), None) => Some(app.node.find_snapshot(snapshot)?),
        (None, image) => app.image("image", image, backend).await?,
    };
    let is_on_host = origin.as_ref().is_none_or(|origin| origin.image.on_host);
    let usual = if is_on_host { USER } else { "root" };
    settings.user = new.user.unwrap_or_else(|| user_of(origin.as_ref()).unwrap_or(usual).into());
    let created = app.node.create(Identity::new(new.name), settings, origin.as_ref()).await?;
    if keep == Some(Keep::All) && !created.record().can_keep_all() {
        created.delete().await?;
        let why = "to keep all files needs a data folder whose file system can carry an overlay";
        return Err(invalid("keep", why).into());
    }
    Ok(Json(details(&app, &visitor, created.record()).await?))
}
