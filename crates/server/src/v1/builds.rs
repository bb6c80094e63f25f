//! The builds that are under way, whichever API started them.

use arenite_api::time::write_time;
use arenite_api::{BuildDetails, BuildList, Empty};
use arenite_builder::build::BuildStatus;
use axum::Json;
use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::rest::error::ApiResult;
use crate::rest::extract::Name;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_builds)).routes(routes!(cancel_build))
}

fn view(BuildStatus { id, image, step, started, timeout }: BuildStatus) -> BuildDetails {
    let (create_time, expire_time) = (write_time(started), write_time(started + timeout));
    BuildDetails { id, image: image.written, step, create_time, expire_time }
}

/// List the builds that are under way, oldest first
#[utoipa::path(get, path = "/arenite/v1/builds", responses((status = OK, body = BuildList)))]
async fn list_builds(State(app): State<App>) -> Json<BuildList> {
    Json(BuildList { builds: app.node.builds().list().into_iter().map(view).collect() })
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
