//! Arenite's own API, under `/arenite/v1/`. Its JSON is in the `arenite-api` crate.

mod archive;
mod builds;
mod commands;
mod compose;
mod create;
mod details;
mod diff;
mod encoded_path;
mod events;
mod exports;
mod extract;
mod file_access;
mod files;
mod groups;
mod image_streams;
mod images;
mod interpreter;
mod jobs;
mod lines;
mod listing;
mod network;
mod ports;
mod sandboxes;
mod screen;
mod secrets;
mod settings;
mod snapshots;
mod ssh;
mod tail;
mod update;
mod upkeep;
mod volume_files;
mod volumes;
mod workspaces;

use utoipa_axum::router::OpenApiRouter;

use crate::app::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .merge(create::routes())
        .merge(listing::routes())
        .merge(sandboxes::routes())
        .merge(update::routes())
        .merge(commands::routes())
        .merge(jobs::routes())
        .merge(events::routes())
        .merge(screen::routes())
        .merge(interpreter::routes())
        .merge(files::routes())
        .merge(diff::routes())
        .merge(network::routes())
        .merge(ports::routes())
        .merge(groups::routes())
        .merge(archive::routes())
        .merge(ssh::routes())
        .merge(snapshots::routes())
        .merge(secrets::routes())
        .merge(images::routes())
        .merge(exports::routes())
        .merge(builds::routes())
        .merge(upkeep::routes())
        .merge(volumes::routes())
        .merge(volume_files::routes())
        .merge(workspaces::routes())
}
