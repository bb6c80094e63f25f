//! Synchronous commands and the history.

use std::time::Duration;

use arenite_common::{Error, ErrorKind, Result};
use arenite_node::Sandbox;
use arenite_sandbox::{Captured, Command, CommandFilter, CommandInfo, Ending, Outcome, Status, Verdict};
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::resends;
use super::wire::{self, ExecuteCommandSyncRequest, ExecuteCommandSyncResponse, ListCommandsResponse};
use crate::app::App;
use crate::request::{self, invalid};
use crate::rest::commands::{command, history};
use crate::rest::error::{ApiError, ApiResult};
use crate::rest::extract::{Named, Query, SandboxPath};
use crate::rest::fields::read_duration;
use crate::rest::paging::Paging;

const KEPT_OUTPUT: usize = 512 * 1024;

/// The SDK gives up on a request after 60 seconds.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(50);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(execute_command_sync)).routes(routes!(list_commands))
}

pub fn view(info: &CommandInfo) -> wire::Command {
    let mut words = info.argv.iter().map(|word| String::from_utf8_lossy(word).into_owned());
    wire::Command {
        command_id: info.id.clone(),
        cmd: words.next().unwrap_or_default(),
        args: words.collect(),
        pid: info.pid,
        finished: info.ending.is_some(),
        exit_code: match info.ending {
            Some(Ending { outcome: Outcome::Exited(code), .. }) => Some(code),
            _ => None,
        },
    }
}

/// Run a program, with no shell, and wait for its end
#[utoipa::path(
    post,
    path = "/api/2.0/sandbox-exec/sandboxes/{sandbox_id}/exec-sync",
    params(SandboxPath),
    request_body = ExecuteCommandSyncRequest,
    responses((status = OK, body = ExecuteCommandSyncResponse))
)]
async fn execute_command_sync(
    State(app): State<App>,
    Named(sandbox): Named,
    headers: HeaderMap,
    body: Body,
) -> ApiResult<Response> {
    let body = request::json_text(body).await?;
    let request: ExecuteCommandSyncRequest = request::parse_json(&body)?;
    let program = request.cmd.clone().unwrap_or_default();
    let mut command =
        command(request.cmd, request.args.unwrap_or_default(), request.envs.unwrap_or_default())?;
    let timeout =
        read_duration("execution_timeout", request.execution_timeout.as_deref())?.unwrap_or(DEFAULT_TIMEOUT);
    if timeout.is_zero() {
        return Err(invalid("execution_timeout", "it must be more than zero").into());
    }
    command.timeout = Some(timeout.min(MAX_TIMEOUT));
    let fingerprint = resends::fingerprint(&sandbox.id(), &headers, &body);
    drop(body);
    let pending = app.node.expect_answer(fingerprint, resends::follows_a_timeout(&headers));
    let outcome = if pending.is_resend() {
        reattach(&sandbox, pending.command_id())
            .await
            .map(|(captured, ending)| (captured, Verdict::new(&ending, &program)))
    } else {
        command.id = Some(pending.command_id().into());
        run(&sandbox, command).await
    };
    let response = match outcome {
        Ok((captured, verdict)) => Json(result(pending.command_id(), &captured, &verdict)).into_response(),
        Err(error) => ApiError::from(error).into_response(),
    };
    Ok(resends::deliver(response, pending))
}

async fn run(sandbox: &Sandbox, command: Command) -> Result<(Captured, Verdict)> {
    let session = sandbox.enter().await?;
    let mut execution = session.start(command).await?;
    let (captured, ending) = execution.capture(KEPT_OUTPUT).await?;
    Ok((captured, execution.verdict(&ending)))
}

/// Waits for the command that the first request started. No error from here makes the SDK try again.
async fn reattach(sandbox: &Sandbox, command_id: &str) -> Result<(Captured, Ending)> {
    let lost = |cause: Error| {
        ErrorKind::Interrupted.error(format!(
            "the connection was lost during this command, and its result is gone ({cause}); \
             it may have run, in whole or in part, so it was not run again"
        ))
    };
    let session = sandbox.enter().await.map_err(lost)?;
    let mut execution = session.attach(command_id, 0, true).await.map_err(lost)?;
    execution.capture(KEPT_OUTPUT).await.map_err(lost)
}

fn result(command_id: &str, captured: &Captured, verdict: &Verdict) -> ExecuteCommandSyncResponse {
    let status = match verdict.status {
        Status::TimedOut => "EXECUTE_COMMAND_STATUS_TIMED_OUT",
        Status::FailedToStart => "EXECUTE_COMMAND_STATUS_FAILED",
        Status::Completed | Status::Killed | Status::OutOfMemory => "EXECUTE_COMMAND_STATUS_COMPLETED",
    };
    let mut stderr = String::from_utf8_lossy(&captured.stderr).into_owned();
    if let Some(remark) = verdict.remark() {
        stderr.push_str(&format!("arenite: {remark}\n"));
    }
    if captured.has_gap {
        stderr.push_str("arenite: the start of the output was dropped while the connection was lost\n");
    }
    ExecuteCommandSyncResponse {
        command_id: command_id.into(),
        status,
        exit_code: verdict.exit_code,
        stdout: String::from_utf8_lossy(&captured.stdout).into_owned(),
        stderr,
        truncated: captured.truncated,
    }
}

/// List running and finished commands, newest first
#[utoipa::path(
    get,
    path = "/api/2.0/sandbox-exec/sandboxes/{sandbox_id}/commands",
    params(SandboxPath, Paging),
    responses((status = OK, body = ListCommandsResponse))
)]
async fn list_commands(
    Named(sandbox): Named,
    Query(paging): Query<Paging>,
) -> ApiResult<Json<ListCommandsResponse>> {
    let (commands, next_page_token) = history(&sandbox, &paging, CommandFilter::Any).await?;
    Ok(Json(ListCommandsResponse { commands: commands.iter().map(view).collect(), next_page_token }))
}
