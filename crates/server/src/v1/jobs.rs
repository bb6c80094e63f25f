//! Runs one command in a sandbox that is made for it, and deletes that sandbox whatever happens.

use std::io;
use std::path::Path;
use std::time::Duration;

use arenite_api::time::write_duration;
use arenite_api::{Base64, JobReport, NewCommand, NewJob};
use arenite_common::{Context, ErrorKind, Result, off_runtime};
use arenite_node::{CreateRequest, Origin, Patch, Sandbox};
use arenite_sandbox::{WriteOptions, paths};
use axum::Json;
use axum::extract::State;
use tokio::sync::oneshot;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::secrets::only_hosts_of;
use super::{commands, create};
use crate::app::App;
use crate::convert::verdict_to_api;
use crate::request::invalid;
use crate::rest::error::ApiResult;
use crate::rest::extract::JsonBody;
use crate::rest::fields::read_timeout;
use crate::transfer;

const USUAL_TIMEOUT: &str = "15s";
const LONGEST_PATCH: u64 = 64 << 20;

/// If the server ends during a job, the next one deletes the sandbox this long after the job's timeout.
const LIFETIME_MARGIN: Duration = Duration::from_secs(600);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(run_job))
}

/// What a job does once it has its sandbox.
struct Work {
    command: NewCommand,
    files: Vec<(String, Vec<u8>)>,
    stdin: Option<Vec<u8>>,
    cpu_time: Option<Duration>,
    most_output: usize,
    wants_diff: bool,
}

/// Run a command in a new sandbox, delete that, and answer; closing the connection ends the job
#[utoipa::path(
    post,
    path = "/arenite/v1/jobs:run",
    request_body = NewJob,
    responses((status = OK, body = JobReport))
)]
async fn run_job(State(app): State<App>, JsonBody(job): JsonBody<NewJob>) -> ApiResult<Json<JobReport>> {
    let NewJob { mut command, mut sandbox, files, stdin, cpu_time, max_output_bytes, diff } = job;
    if command.stdin || command.pty.is_some() {
        return Err(invalid("command", "a job has no open stdin and no terminal; give it `stdin`").into());
    }
    let timeout = command.timeout.get_or_insert_with(|| USUAL_TIMEOUT.into());
    if let Some(timeout) = read_timeout("command.timeout", Some(timeout.as_str()))? {
        sandbox.lifetime.get_or_insert_with(|| write_duration(timeout + LIFETIME_MARGIN));
    }
    if sandbox.network.is_none() {
        sandbox.network = Some(only_hosts_of(&app.node, &sandbox.secrets).await?);
    }
    let mut work = Work {
        command,
        files: Vec::new(),
        stdin: stdin.map(|content| decode("stdin", &content)).transpose()?,
        cpu_time: read_timeout("cpu_time", cpu_time.as_deref())?,
        most_output: output_limit(max_output_bytes)?,
        wants_diff: diff,
    };
    for (path, content) in files {
        paths::check(&path).map_err(|error| invalid("files", error))?;
        transfer::check_file_name(&format!("/{path}")).map_err(|error| invalid("files", error))?;
        work.files.push((path, decode("files", &content)?));
    }
    let request = create::request_of(&app, sandbox).await?;

    // In a task of its own, since this one is dropped if the client goes.
    let (mut answer, answered) = oneshot::channel();
    tokio::spawn(Origin::inherit(async move {
        let report = run_in_new_sandbox(&app, request, work, answer.closed()).await;
        let _ = answer.send(report);
    }));
    let report = answered.await.map_err(|_| ErrorKind::Internal.error("the job was cut short"))?;
    Ok(Json(report?))
}

fn decode(field: &str, content: &Base64) -> Result<Vec<u8>> {
    content.decode().ok_or_else(|| invalid(field, "write contents in base64"))
}

fn output_limit(asked: Option<u64>) -> Result<usize> {
    match asked {
        None => Ok(commands::KEPT_OUTPUT),
        Some(bytes) if bytes <= commands::KEPT_OUTPUT as u64 => Ok(bytes as usize),
        Some(_) => Err(invalid("max_output_bytes", "it must be at most 16 MiB")),
    }
}

async fn run_in_new_sandbox(
    app: &App,
    request: CreateRequest,
    work: Work,
    client_has_gone: impl Future<Output = ()>,
) -> Result<JobReport> {
    let sandbox = app.node.create(request).await?;
    let report = tokio::select! {
        biased;
        () = client_has_gone => Err(ErrorKind::Interrupted.error("the client has gone")),
        report = work.run(&sandbox) => report,
    };
    if let Err(error) = sandbox.delete().await {
        tracing::warn!(sandbox = sandbox.record().name, %error, "cannot yet delete a job's sandbox");
    }
    report.map_err(|error| match error.kind {
        // That kind would tell the client that nothing has run, and to send the job again.
        ErrorKind::ShuttingDown => ErrorKind::Interrupted.error(error.message),
        _ => error,
    })
}

impl Work {
    async fn run(self, sandbox: &Sandbox) -> Result<JobReport> {
        let session = sandbox.enter().await?;
        if !self.files.is_empty() {
            let mut files = session.files().await?;
            for (path, content) in &self.files {
                let mode = if content.starts_with(b"#!") { Some(0o755) } else { None };
                let path: &Path = &session.workdir().join(path);
                files.create(path, WriteOptions { overwrite: true, mode, modified: None }).await?;
                files.append(content).await?;
                files.commit().await?;
            }
        }
        let mut command = self.command;
        if let Some(content) = &self.stdin {
            session.set_stdin_file(content).await?;
            // So that long code is not sent that way.
            command.stdin = true;
        }
        let mut execution = commands::start_with(sandbox, command, self.cpu_time).await?;
        let (output, ending) = execution.capture(self.most_output).await?;
        let mut report = JobReport {
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            truncated: output.truncated,
            result: verdict_to_api(execution.verdict(&ending)),
            warnings: sandbox.record().facts.map(|facts| facts.warnings).unwrap_or_default(),
            diff: None,
        };
        if self.wants_diff {
            add_patch(&mut report, sandbox.diff(true).await?).await?;
        }
        Ok(report)
    }
}

async fn add_patch(report: &mut JobReport, Patch { file, len, warnings, .. }: Patch) -> Result<()> {
    report.warnings.extend(warnings);
    if len > LONGEST_PATCH {
        report.warnings.push("the patch is over 64 MiB, so the report lacks it".into());
        return Ok(());
    }
    report.diff = Some(off_runtime(move || io::read_to_string(file).step("read the patch")).await?);
    Ok(())
}
