//! What Databricks lacks, in the same style under `/arenite/v1/`.

mod commands;
mod network;
mod sandboxes;
mod transfer;
pub mod wire;

use utoipa_axum::router::OpenApiRouter;

use crate::App;

pub(crate) fn routes() -> OpenApiRouter<App> {
    sandboxes::routes().merge(commands::routes()).merge(transfer::routes()).merge(network::routes())
}
