//! The Databricks Sandbox dialect.

mod commands;
mod files;
mod ports;
mod resends;
mod sandboxes;
mod streaming;
mod wire;

use axum::routing::get;
use axum::{Json, Router};
use utoipa_axum::router::OpenApiRouter;

use crate::app::App;

pub fn routes(app: App) -> OpenApiRouter<App> {
    sandboxes::routes()
        .merge(commands::routes())
        .merge(files::routes())
        .merge(ports::routes())
        .route_service("/databricks.sandbox.SandboxService/{method}", streaming::service(app))
}

/// The SDK asks this first, with no token, and is content with an empty answer.
pub fn discovery() -> Router {
    Router::new().route("/.well-known/databricks-config", get(async || Json(serde_json::json!({}))))
}
