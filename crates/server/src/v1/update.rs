//! Changes a sandbox's settings.

use arenite_api::{OnTimeout, SandboxDetails, SandboxUpdate};
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::details::details;
use super::extract::Named;
use super::settings::Changes;
use crate::app::App;
use crate::published::ClientOrigin;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{JsonBody, SandboxPath};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(update))
}

/// Change a sandbox's limits, timeouts, tags or display name: all that is asked for, or nothing
#[utoipa::path(
    patch,
    path = "/arenite/v1/sandboxes/{sandbox_id}",
    params(SandboxPath),
    request_body = SandboxUpdate,
    responses((status = OK, body = SandboxDetails))
)]
async fn update(
    State(app): State<App>,
    origin: ClientOrigin,
    Named(sandbox): Named,
    JsonBody(update): JsonBody<SandboxUpdate>,
) -> ApiResult<Json<SandboxDetails>> {
    if update.on_timeout == Some(OnTimeout::PauseWithoutMemory) && !sandbox.record().can_keep_all() {
        return Err(
            invalid("on_timeout", "this sandbox's back end or data folder cannot keep all files").into()
        );
    }
    let changes = Changes::of_update(update)?;
    sandbox.try_change(move |settings| changes.apply(settings)).await?;
    Ok(Json(details(&app, &origin, sandbox.record()).await?))
}
