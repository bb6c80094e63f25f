//! The code interpreter: contexts, and cells that run in them.

use std::future::ready;
use std::time::Duration;

use arenite_api::{CellEvent, CellStatus, ContextDetails, ContextList, Empty, NewCell, NewContext};
use arenite_sandbox::Stream;
use arenite_sandbox::interpreter::{self, Cell, CellError, CellLanguage, CellResult, Context};
use axum::Json;
use axum::extract::State;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::Named;
use super::lines;
use crate::app::App;
use crate::request::{check_variables, invalid};
use crate::rest::error::ApiResult;
use crate::rest::extract::{ContextPath, JsonBody, Name, SandboxPath};
use crate::rest::fields::{read_duration, read_timeout};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(run_cell))
        .routes(routes!(create_context, list_contexts))
        .routes(routes!(delete_context))
        .routes(routes!(restart_context))
}

/// Python by default.
fn language(name: Option<&str>) -> CellLanguage {
    name.map_or(CellLanguage::Python, CellLanguage::named)
}

fn view(Context { id, language, cwd, .. }: Context) -> ContextDetails {
    ContextDetails { id, language: language.name().into(), cwd }
}

/// Run a cell, and stream its events, one a line; closing the stream interrupts it
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/cells:run",
    params(SandboxPath),
    request_body = NewCell,
    responses((status = OK, body = CellEvent, content_type = "application/x-ndjson"))
)]
async fn run_cell(
    State(app): State<App>,
    Named(sandbox): Named,
    JsonBody(new): JsonBody<NewCell>,
) -> ApiResult<Response> {
    if new.context_id.is_some() && new.language.is_some() {
        return Err(invalid("language", "a context has its own, so leave it out").into());
    }
    check_variables("envs", &new.envs)?;
    let timeout = read_timeout("timeout", new.timeout.as_deref())?;
    let interrupt_grace = match read_duration("interrupt_grace", new.interrupt_grace.as_deref())? {
        Some(Duration::ZERO) => return Err(invalid("interrupt_grace", "give a time above zero").into()),
        Some(grace) => grace,
        None => app.node.interrupt_grace(),
    };
    let cell = Cell { code: new.code, env: new.envs, timeout, interrupt_grace };
    let session = sandbox.enter().await?;
    let context = match new.context_id {
        Some(id) => id,
        None => session.default_context_id(&language(new.language.as_deref())).await?,
    };
    let mut events = session.run_cell(&context, cell).await?;
    let wants_clear = new.clear_events;
    let events = stream::poll_fn(move |waker| events.poll_recv(waker))
        .filter(move |event| ready(wants_clear || !matches!(event, interpreter::CellEvent::Clear { .. })));
    Ok(lines::respond(events.map(|event| serde_json::json!(translate(event)))))
}

fn translate(event: interpreter::CellEvent) -> CellEvent {
    match event {
        interpreter::CellEvent::Begun { count, restarted } => {
            CellEvent::Start { execution_count: count, restarted }
        }
        interpreter::CellEvent::Output { stream: Stream::Stderr, text } => CellEvent::Stderr { text },
        interpreter::CellEvent::Output { text, .. } => CellEvent::Stdout { text },
        interpreter::CellEvent::Result(CellResult { is_main, formats, display_id, is_update }) => {
            CellEvent::Result { is_main, formats, display_id, is_update }
        }
        interpreter::CellEvent::Clear { wait } => CellEvent::Clear { wait },
        interpreter::CellEvent::Error(CellError { name, value, traceback }) => {
            CellEvent::Error { name, value, traceback }
        }
        interpreter::CellEvent::Ended { status, restarted } => {
            let status = match status {
                interpreter::CellStatus::Completed => CellStatus::Completed,
                interpreter::CellStatus::Failed => CellStatus::Failed,
                interpreter::CellStatus::TimedOut => CellStatus::TimedOut,
            };
            CellEvent::End { status, restarted }
        }
    }
}

/// Make a context, whose state is apart from every other's
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/contexts",
    params(SandboxPath),
    request_body = NewContext,
    responses((status = OK, body = ContextDetails))
)]
async fn create_context(
    Named(sandbox): Named,
    JsonBody(new): JsonBody<NewContext>,
) -> ApiResult<Json<ContextDetails>> {
    let language = language(new.language.as_deref());
    Ok(Json(view(sandbox.enter().await?.create_context(language, new.cwd.as_deref()).await?)))
}

/// List contexts, oldest first; a stopped sandbox has none
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/contexts",
    params(SandboxPath),
    responses((status = OK, body = ContextList))
)]
async fn list_contexts(Named(sandbox): Named) -> ApiResult<Json<ContextList>> {
    let Some(instance) = sandbox.instance() else { return Ok(Json(ContextList { contexts: Vec::new() })) };
    Ok(Json(ContextList { contexts: instance.contexts().await?.into_iter().map(view).collect() }))
}

/// Delete a context, and end all that its cells have started
#[utoipa::path(
    delete,
    path = "/arenite/v1/sandboxes/{sandbox_id}/contexts/{name}",
    params(ContextPath),
    responses((status = OK, body = Empty))
)]
async fn delete_context(Named(sandbox): Named, Name(id): Name) -> ApiResult<Json<Empty>> {
    sandbox.enter().await?.delete_context(&id).await?;
    Ok(Json(Empty {}))
}

/// Give a context a fresh state, and end all that its cells have started
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/contexts/{name}/restart",
    params(ContextPath),
    responses((status = OK, body = Empty))
)]
async fn restart_context(
    Named(sandbox): Named,
    Name(id): Name,
    _: JsonBody<Empty>,
) -> ApiResult<Json<Empty>> {
    sandbox.enter().await?.restart_context(&id).await?;
    Ok(Json(Empty {}))
}
