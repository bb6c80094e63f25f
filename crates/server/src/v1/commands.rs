//! Commands over plain HTTP: detached or streamed, in a chosen folder, with input and signals.

use std::time::SystemTime;

use arenite_engine::managed::Sandbox;
use arenite_engine::{self as engine, Error, ErrorKind, Execution, Result, Stdio, Update, Verdict};
use axum::Json;
use axum::body::Body;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::lines::{self, Line, line};
use crate::App;
use crate::compat::databricks::commands::{self as base, holder_of};
use crate::compat::databricks::wire::{Empty, read_timeout};
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::{CommandId, CommandPath, JsonBody, Named, Query, SandboxPath};
use crate::rest::paging::Paging;
use crate::time::write_time;
use arenite_api::{
    CloseOutputRequest, CommandDetails, CommandPage, Event, NewCommand, Scope, SignalRequest, Size, Started,
};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(start_command, command_history))
        .routes(routes!(run_command))
        .routes(routes!(read_events))
        .routes(routes!(write_stdin))
        .routes(routes!(signal_command))
        .routes(routes!(resize_terminal))
        .routes(routes!(close_output))
}

async fn start(sandbox: &Sandbox, new: NewCommand) -> Result<Execution> {
    let mut command = base::command(new.cmd, new.args, new.envs)?;
    if new.working_dir.as_ref().is_some_and(|folder| folder.contains('\0')) {
        return Err(invalid("working_dir", "a path has no NUL"));
    }
    command.workdir = new.working_dir.map(Into::into);
    command.timeout = read_timeout("timeout", new.timeout.as_deref())?;
    let size = new.pty.map(|size| base::terminal_size(size.cols, size.rows, u16::MAX)).transpose()?;
    command.stdio = size.map_or(Stdio::Pipes { stdin: new.stdin, merged: new.merge_stderr }, Stdio::Terminal);
    sandbox.enter().await?.start(command).await
}

/// Start a command, and leave it running
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands",
    params(SandboxPath),
    request_body = NewCommand,
    responses((status = OK, body = Started))
)]
async fn start_command(
    Named(sandbox): Named,
    JsonBody(new): JsonBody<NewCommand>,
) -> ApiResult<Json<Started>> {
    let mut execution = start(&sandbox, new).await?;
    let failure = match execution.next().await? {
        Some(Update::Event { event: engine::Event::Started { pid }, .. }) => {
            return Ok(Json(Started { command_id: execution.id, pid }));
        }
        Some(Update::Event { event: engine::Event::Ended(ending), .. }) => execution.verdict(&ending).error,
        _ => None,
    };
    Err(failure
        .map_or_else(|| ErrorKind::Interrupted.error("the command ended before it started"), Error::invalid)
        .into())
}

/// Start a command, and stream its events, one a line; closing the stream kills nothing
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands:run",
    params(SandboxPath),
    request_body = NewCommand,
    responses((status = OK, body = Event, content_type = "application/x-ndjson"))
)]
async fn run_command(Named(sandbox): Named, JsonBody(new): JsonBody<NewCommand>) -> ApiResult<Response> {
    Ok(event_stream(start(&sandbox, new).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EventsQuery {
    /// The last sequence number that the client has. Zero replays from the start.
    after: Option<u64>,
    /// Whether to wait for more until the command ends. True by default.
    follow: Option<bool>,
}

/// Stream a command's events, one a line
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/events",
    params(CommandPath, EventsQuery),
    responses((status = OK, body = Event, content_type = "application/x-ndjson"))
)]
async fn read_events(
    Named(sandbox): Named,
    CommandId(id): CommandId,
    Query(query): Query<EventsQuery>,
) -> ApiResult<Response> {
    let (instance, after) = (holder_of(&sandbox, &id)?, query.after.unwrap_or(0));
    Ok(event_stream(instance.attach(&id, after, query.follow.unwrap_or(true)).await?))
}

fn event_stream(execution: Execution) -> Response {
    let events = stream::unfold(Some(execution), async |execution| {
        let mut execution = execution?;
        Some(match execution.next().await.transpose()? {
            Ok(update) => (translate(update, &execution), Some(execution)),
            Err(Error { message, .. }) => (line(&Event::Error { message }), None),
        })
    });
    lines::respond_with(events)
}

fn translate(update: Update, execution: &Execution) -> Line {
    let (sequence_number, event) = match update {
        Update::Dropped { events } => return line(&Event::Dropped { events }),
        Update::Event { number, event } => (number, event),
    };
    match event {
        engine::Event::Started { pid } => {
            line(&Event::Start { sequence_number, command_id: execution.id.clone(), pid })
        }
        engine::Event::Output { stream, bytes } => Event::output_line(sequence_number, stream.into(), &bytes),
        engine::Event::Ended(ending) => {
            line(&Event::End { sequence_number, result: execution.verdict(&ending) })
        }
    }
}

/// List running and finished commands, newest first
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands",
    params(SandboxPath, Paging),
    responses((status = OK, body = CommandPage))
)]
async fn command_history(
    Named(sandbox): Named,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<CommandPage>> {
    let (commands, next_page_token) = base::history(&sandbox, &paging).await?;
    let details = |info: &engine::CommandInfo| {
        let plain = base::view(info);
        let result = info.ending.map(|ending| Verdict::new(&ending, &plain.cmd));
        let start_time =
            write_time(SystemTime::UNIX_EPOCH.checked_add(info.started).unwrap_or(SystemTime::UNIX_EPOCH));
        CommandDetails {
            command_id: plain.command_id,
            cmd: plain.cmd,
            args: plain.args,
            pid: info.pid,
            pty: info.terminal,
            finished: plain.finished,
            start_time,
            result,
        }
    };
    Ok(Json(CommandPage { commands: commands.iter().map(details).collect(), next_page_token }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct StdinQuery {
    /// Whether end-of-file follows the body.
    close: Option<bool>,
}

/// Pass the body to a command's stdin or terminal, as it arrives
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/stdin",
    params(CommandPath, StdinQuery),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = OK, body = Empty))
)]
async fn write_stdin(
    Named(sandbox): Named,
    CommandId(id): CommandId,
    Query(query): Query<StdinQuery>,
    body: Body,
) -> ApiResult<Json<Empty>> {
    let (mut input, mut chunks) = (holder_of(&sandbox, &id)?.input(&id).await?, body.into_data_stream());
    while let Some(chunk) = chunks.next().await {
        input.write(&chunk.map_err(|cause| invalid("request body", cause))?).await?;
    }
    if query.close == Some(true) {
        input.close().await?;
    }
    Ok(input.flush().await.map(|()| Json(Empty {}))?)
}

/// Signal a command; by default, kill all that it started
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/signal",
    params(CommandPath),
    request_body = SignalRequest,
    responses((status = OK, body = Empty))
)]
async fn signal_command(
    Named(sandbox): Named,
    CommandId(id): CommandId,
    JsonBody(request): JsonBody<SignalRequest>,
) -> ApiResult<Json<Empty>> {
    let signal = engine::units::parse_signal(request.signal.as_deref().unwrap_or("KILL"))
        .map_err(|fix| invalid("signal", fix))?;
    let scope = match request.scope {
        Scope::Tree => engine::Scope::Tree,
        Scope::Group => engine::Scope::Group,
    };
    Ok(holder_of(&sandbox, &id)?.signal(&id, signal, scope).await.map(|()| Json(Empty {}))?)
}

/// Resize a command's terminal
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/resize",
    params(CommandPath),
    request_body = Size,
    responses((status = OK, body = Empty))
)]
async fn resize_terminal(
    Named(sandbox): Named,
    CommandId(id): CommandId,
    JsonBody(size): JsonBody<Size>,
) -> ApiResult<Json<Empty>> {
    let size = base::terminal_size(size.cols, size.rows, u16::MAX)?;
    Ok(holder_of(&sandbox, &id)?.resize(&id, size).await.map(|()| Json(Empty {}))?)
}

/// Close an output pipe, so that the command's next write to it meets SIGPIPE
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/close-output",
    params(CommandPath),
    request_body = CloseOutputRequest,
    responses((status = OK, body = Empty))
)]
async fn close_output(
    Named(sandbox): Named,
    CommandId(id): CommandId,
    JsonBody(request): JsonBody<CloseOutputRequest>,
) -> ApiResult<Json<Empty>> {
    Ok(holder_of(&sandbox, &id)?.close_output(&id, request.stream.into()).await.map(|()| Json(Empty {}))?)
}
