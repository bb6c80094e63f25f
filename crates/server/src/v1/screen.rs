//! The screen of a command that has a terminal.

use arenite_api::{Empty, Frame, ScreenRequest};
use arenite_common::Result;
use arenite_node::Sandbox;
use arenite_sandbox::TerminalSize;
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use super::lines;
use crate::app::App;
use crate::request::invalid;
use crate::rest::commands::instance_of;
use crate::rest::error::ApiResult;
use crate::rest::extract::{CommandId, CommandPath, JsonBody, Query};
use crate::terminal::{Answers, KeptTerminals, Terminal, TerminalKey};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(read_screen, keep_screen)).layer(Extension(KeptTerminals::default()))
}

fn screen_size(columns: u16, rows: u16) -> Result<TerminalSize> {
    for (field, len) in [("rows", rows), ("cols", columns)] {
        if !(2..=500).contains(&len) {
            return Err(invalid(field, "it must be from 2 to 500"));
        }
    }
    Ok(TerminalSize { columns, rows })
}

fn key_of(sandbox: &Sandbox, command: &str) -> TerminalKey {
    let record = sandbox.record();
    TerminalKey { sandbox_id: record.id, sandbox_started: record.started, command: command.into() }
}

/// Make the server the command's terminal, of this size: it keeps the screen, and answers the program's queries
#[utoipa::path(
    put,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/screen",
    params(CommandPath),
    request_body = ScreenRequest,
    responses((status = OK, body = Empty))
)]
async fn keep_screen(
    Extension(kept): Extension<KeptTerminals>,
    Named(sandbox): Named,
    CommandId(id): CommandId,
    JsonBody(request): JsonBody<ScreenRequest>,
) -> ApiResult<Json<Empty>> {
    let size = screen_size(request.cols, request.rows)?;
    let (instance, key) = (instance_of(&sandbox, &id)?, key_of(&sandbox, &id));
    // First, since the program redraws as soon as it hears of the size.
    if let Some(terminal) = kept.get(&key) {
        terminal.resize(size);
    }
    instance.resize(&id, size).await?;
    kept.keep(key, instance, size, if request.from_start { Answers::FromStart } else { Answers::FromNow });
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ScreenQuery {
    /// From 2 to 500, as are the rows. A screen that the server keeps has its own size.
    cols: u16,
    rows: u16,
    /// Whether to send the last 1,000 lines above the screen too. False by default.
    history: Option<bool>,
}

/// Stream what a terminal shows of a command's output, one frame a line
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/screen",
    params(CommandPath, ScreenQuery),
    responses((status = OK, body = Frame, content_type = "application/x-ndjson"))
)]
async fn read_screen(
    Extension(kept): Extension<KeptTerminals>,
    Named(sandbox): Named,
    CommandId(id): CommandId,
    Query(query): Query<ScreenQuery>,
) -> ApiResult<Response> {
    let size = screen_size(query.cols, query.rows)?;
    let with_history = query.history == Some(true);
    let instance = instance_of(&sandbox, &id)?;
    if let Some(terminal) = kept.get(&key_of(&sandbox, &id)) {
        return Ok(lines::respond(terminal.frames(with_history)));
    }
    // Fails if there is no such command.
    instance.attach(&id, 0, false).await?;
    let terminal = Terminal::new(size);
    let frames = terminal.clone().frames(with_history);
    tokio::spawn(async move {
        tokio::select! {
            () = terminal.follow(instance, id, Answers::Never) => {}
            () = terminal.unwatched() => {}
        }
    });
    Ok(lines::respond(frames))
}
