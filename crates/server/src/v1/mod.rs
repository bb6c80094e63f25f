//! What Databricks lacks, in the same style under `/arenite/v1/`.

mod builds;
mod commands;
mod images;
mod interpreter;
mod lines;
mod network;
mod sandboxes;
mod screen;
mod snapshots;
mod transfer;
mod workspaces;

use utoipa_axum::router::OpenApiRouter;

use crate::App;

pub(crate) fn routes() -> OpenApiRouter<App> {
    let parts = [
        commands::routes(),
        transfer::routes(),
        network::routes(),
        images::routes(),
        builds::routes(),
        snapshots::routes(),
        interpreter::routes(),
        screen::routes(),
        workspaces::routes(),
    ];
    parts.into_iter().fold(sandboxes::routes(), OpenApiRouter::merge)
}
