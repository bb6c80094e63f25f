//! Commands: detached, waited for or streamed, with input, terminals and signals.

use std::time::{Duration, SystemTime};

use arenite_api::time::write_time;
use arenite_api::{
    CloseOutputRequest, CommandDetails, CommandOutput, CommandPage, Empty, Event, NewCommand, Scope,
    SignalRequest, Size, Started,
};
use arenite_common::{Error, ErrorKind, Result};
use arenite_node::Sandbox;
use arenite_sandbox::{
    self as sandbox, Command, CommandFilter, CommandInfo, Execution, Instance, Language, Stdio, Update,
    Verdict,
};
use axum::Json;
use axum::body::Body;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Named, find_user};
use super::lines::{self, Line, line};
use super::tail::event_before_tail;
use crate::app::App;
use crate::convert::{stream_from_api, stream_to_api, verdict_to_api};
use crate::request::{check_variables, invalid};
use crate::rest::commands::{self, instance_of, terminal_size};
use crate::rest::error::ApiResult;
use crate::rest::extract::{CommandId, CommandPath, JsonBody, Query, SandboxPath};
use crate::rest::fields::{language, read_timeout};
use crate::rest::paging::Paging;

/// Of each stream, in an answer that waits for the command's end.
pub(super) const KEPT_OUTPUT: usize = 16 << 20;

/// Far more than an agent keeps. A search must end, whatever the sandbox answers.
const MOST_HISTORY_PAGES: usize = 1024;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(start_command, command_history))
        .routes(routes!(exec_command))
        .routes(routes!(run_command))
        .routes(routes!(get_command))
        .routes(routes!(wait_for_command))
        .routes(routes!(read_events))
        .routes(routes!(write_stdin))
        .routes(routes!(signal_command))
        .routes(routes!(resize_terminal))
        .routes(routes!(close_output))
}

/// The request's shell line or code, with its language. `None` if it names a program.
fn code_of(new: &NewCommand) -> Result<Option<(Language, String)>> {
    if new.language.is_some() && new.code.is_none() {
        return Err(invalid("language", "it goes only with code"));
    }
    let code = match (&new.cmd, &new.shell, &new.code) {
        (_, None, None) => return Ok(None),
        (None, Some(line), None) => (Language::Bash, line.clone()),
        (None, None, Some(code)) => (language(new.language.as_deref())?, code.clone()),
        _ => return Err(invalid("cmd", "give only one of cmd, shell and code")),
    };
    if !new.args.is_empty() {
        return Err(invalid("args", "they go only with cmd"));
    }
    Ok(Some(code))
}

fn check_command_id(id: &str) -> Result<()> {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    if !is_plain || !(1..=128).contains(&id.len()) {
        return Err(invalid("command_id", "use 1 to 128 letters, digits, hyphens and underscores"));
    }
    Ok(())
}

async fn start(sandbox: &Sandbox, new: NewCommand) -> Result<Execution> {
    start_with(sandbox, new, None).await
}

pub(super) async fn start_with(
    sandbox: &Sandbox,
    new: NewCommand,
    cpu_time: Option<Duration>,
) -> Result<Execution> {
    let code = code_of(&new)?;
    let mut command = if code.is_some() {
        check_variables("envs", &new.envs)?;
        let env = new.envs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Command { env, ..Command::default() }
    } else {
        commands::command(new.cmd, new.args, new.envs)?
    };
    if let Some(folder) = new.working_dir {
        if folder.contains('\0') {
            return Err(invalid("working_dir", "a path has no NUL"));
        }
        command.workdir = Some(folder.into());
    }
    if let Some(id) = new.command_id {
        check_command_id(&id)?;
        command.id = Some(id);
    }
    command.timeout = read_timeout("timeout", new.timeout.as_deref())?;
    command.cpu_time = cpu_time;
    command.stdio = match new.pty {
        Some(size) => Stdio::Terminal(terminal_size(size.cols, size.rows, u16::MAX)?),
        None => Stdio::Pipes { stdin: new.stdin, merged: new.merge_stderr },
    };
    let session = sandbox.enter().await?;
    if let Some(name) = &new.user {
        command.user = Some(find_user(&session, name).await?);
    }
    match code {
        Some((language, code)) => session.start_code(language, &code, command).await,
        None => session.start(command).await,
    }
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
        Some(Update::Event { event: sandbox::Event::Started { pid }, .. }) => {
            return Ok(Json(Started { command_id: execution.id, pid }));
        }
        Some(Update::Event { event: sandbox::Event::Ended(ending), .. }) => execution.verdict(&ending).error,
        _ => None,
    };
    match failure {
        Some(why) => Err(Error::invalid(why).into()),
        None => Err(ErrorKind::Interrupted.error("the command ended before it started").into()),
    }
}

/// Start a command, and answer at its end with its output; closing the connection kills nothing
#[utoipa::path(
    post,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands:exec",
    params(SandboxPath),
    request_body = NewCommand,
    responses((status = OK, body = CommandOutput))
)]
async fn exec_command(
    Named(sandbox): Named,
    JsonBody(new): JsonBody<NewCommand>,
) -> ApiResult<Json<CommandOutput>> {
    output_of(&sandbox, start(&sandbox, new).await?).await
}

/// Wait for a command's end, and get the output that its log still holds
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}/output",
    params(CommandPath),
    responses((status = OK, body = CommandOutput))
)]
async fn wait_for_command(Named(sandbox): Named, CommandId(id): CommandId) -> ApiResult<Json<CommandOutput>> {
    output_of(&sandbox, instance_of(&sandbox, &id)?.attach(&id, 0, true).await?).await
}

async fn output_of(sandbox: &Sandbox, mut execution: Execution) -> ApiResult<Json<CommandOutput>> {
    let (captured, ending) = execution.capture(KEPT_OUTPUT).await.map_err(|error| sandbox.blame(error))?;
    Ok(Json(CommandOutput {
        result: verdict_to_api(execution.verdict(&ending)),
        command_id: execution.id,
        stdout: String::from_utf8_lossy(&captured.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&captured.stderr).into_owned(),
        truncated: captured.truncated,
    }))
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
    /// False skips the output so far, in place of `after`. The end is always sent.
    replay: Option<bool>,
    /// Whether to wait for more until the command ends. True by default.
    follow: Option<bool>,
    /// Skips the output so far, but for the events that hold its last so many bytes.
    tail_bytes: Option<u64>,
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
    let instance = instance_of(&sandbox, &id)?;
    let after = match (query.after, query.replay) {
        (Some(_), Some(false)) => return Err(invalid("after", "give it or replay=false, not both").into()),
        (None, Some(false)) => {
            let command = find_command(&instance, &id).await?;
            command.last_event.saturating_sub(command.ending.is_some().into())
        }
        (after, _) => after.unwrap_or(0),
    };
    let after = match query.tail_bytes {
        Some(bytes) => event_before_tail(&instance, &id, after, bytes).await?,
        None => after,
    };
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
        sandbox::Event::Started { pid } => {
            line(&Event::Start { sequence_number, command_id: execution.id.clone(), pid })
        }
        sandbox::Event::Output { stream, bytes } => {
            Event::output_line(sequence_number, stream_to_api(stream), &bytes)
        }
        sandbox::Event::Ended(ending) => {
            line(&Event::End { sequence_number, result: verdict_to_api(execution.verdict(&ending)) })
        }
    }
}

fn details(info: &CommandInfo) -> CommandDetails {
    let mut words = info.argv.iter().map(|word| String::from_utf8_lossy(word).into_owned());
    let cmd = words.next().unwrap_or_default();
    let started = SystemTime::UNIX_EPOCH.checked_add(info.started).unwrap_or(SystemTime::UNIX_EPOCH);
    CommandDetails {
        command_id: info.id.clone(),
        result: info.ending.map(|ending| verdict_to_api(Verdict::new(&ending, &cmd))),
        cmd,
        args: words.collect(),
        pid: info.pid,
        pty: info.terminal,
        finished: info.ending.is_some(),
        start_time: write_time(started),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// Whether to leave out those that have ended. False by default.
    running: Option<bool>,
    /// Only those whose main process has or had this id.
    pid: Option<u32>,
}

/// List running and finished commands, newest first
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands",
    params(SandboxPath, HistoryQuery, Paging),
    responses((status = OK, body = CommandPage))
)]
async fn command_history(
    Named(sandbox): Named,
    Query(query): Query<HistoryQuery>,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<CommandPage>> {
    let only = match (query.pid, query.running == Some(true)) {
        (Some(_), true) => return Err(invalid("pid", "give it or running, not both").into()),
        (Some(pid), false) => CommandFilter::WithPid(pid),
        (None, true) => CommandFilter::Running,
        (None, false) => CommandFilter::Any,
    };
    let (commands, next_page_token) = commands::history(&sandbox, &paging, only).await?;
    Ok(Json(CommandPage { commands: commands.iter().map(details).collect(), next_page_token }))
}

/// Get a command
#[utoipa::path(
    get,
    path = "/arenite/v1/sandboxes/{sandbox_id}/commands/{command_id}",
    params(CommandPath),
    responses((status = OK, body = CommandDetails))
)]
async fn get_command(Named(sandbox): Named, CommandId(id): CommandId) -> ApiResult<Json<CommandDetails>> {
    Ok(Json(details(&find_command(&instance_of(&sandbox, &id)?, &id).await?)))
}

async fn find_command(instance: &Instance, id: &str) -> Result<CommandInfo> {
    let mut before = None;
    for _ in 0..MOST_HISTORY_PAGES {
        let (page, more) = instance.commands(before, 1000, CommandFilter::Any).await?;
        if let Some(found) = page.iter().find(|command| command.id == id) {
            return Ok(found.clone());
        }
        if !more {
            break;
        }
        before = page.last().map(|last| last.serial);
    }
    Err(ErrorKind::NotFound.error(format!("the sandbox has no command {id:?}")))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct StdinQuery {
    /// Whether end-of-file follows the body.
    close: Option<bool>,
    /// How many bytes you have sent to this command with `offset` before. Bytes that have already arrived are
    /// skipped, so the request is safe to send again. Only one client can count a command's input this way.
    offset: Option<u64>,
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
    let instance = instance_of(&sandbox, &id)?;
    let mut input = match query.offset {
        Some(offset) => instance.input_at(&id, offset).await?,
        None => instance.input(&id).await?,
    };
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        input.write(&chunk.map_err(|cause| invalid("request body", cause))?).await?;
    }
    if query.close == Some(true) {
        input.close().await?;
    }
    input.flush().await?;
    Ok(Json(Empty {}))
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
    let signal = arenite_common::units::parse_signal(request.signal.as_deref().unwrap_or("KILL"))
        .map_err(|fix| invalid("signal", fix))?;
    let scope = match request.scope {
        Scope::Tree => sandbox::Scope::Tree,
        Scope::Group => sandbox::Scope::Group,
    };
    sandbox.note_signal(&id, signal);
    instance_of(&sandbox, &id)?.signal(&id, signal, scope).await?;
    Ok(Json(Empty {}))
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
    let size = terminal_size(size.cols, size.rows, u16::MAX)?;
    instance_of(&sandbox, &id)?.resize(&id, size).await?;
    Ok(Json(Empty {}))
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
    instance_of(&sandbox, &id)?.close_output(&id, stream_from_api(request.stream)).await?;
    Ok(Json(Empty {}))
}
