//! Shell strings and code, with their output all at once or line by line.

use std::convert::Infallible;
use std::time::Duration;

use arenite_common::units::show_duration;
use arenite_common::{ErrorKind, Result};
use arenite_node::Sandbox;
use arenite_sandbox::{Command, Event, Execution, Language, Status, Stream, Update, Verdict};
use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::error::{ApiError, ApiResult};
use super::extract::Call;
use super::lines::{Lines, write_exit, write_line};
use crate::request::invalid;

const KEPT_OUTPUT: usize = 16 << 20;

/// As in Concave's own API.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_STREAM_TIMEOUT: Duration = Duration::from_secs(300);

/// No sandbox of this dialect lives longer.
const MAX_TIMEOUT: Duration = Duration::from_secs(48 * 3600);

#[derive(Deserialize)]
pub struct Shell {
    command: Option<String>,
    timeout: Option<f64>,
}

#[derive(Deserialize)]
pub struct Code {
    code: Option<String>,
    language: Option<String>,
    timeout: Option<f64>,
}

/// What either kind of request comes to.
pub struct Program {
    field: &'static str,
    text: Option<String>,
    language: Option<Language>,
    milliseconds: Option<f64>,
}

impl From<Shell> for Program {
    fn from(Shell { command, timeout }: Shell) -> Self {
        Self { field: "command", text: command, language: Some(Language::Bash), milliseconds: timeout }
    }
}

impl From<Code> for Program {
    fn from(Code { code, language, timeout }: Code) -> Self {
        let language = match language.as_deref() {
            None | Some("python") => Some(Language::Python),
            Some("javascript") => Some(Language::JavaScript),
            Some(_) => None,
        };
        Self { field: "code", text: code, language, milliseconds: timeout }
    }
}

impl Program {
    async fn start(self, sandbox: &Sandbox, default: Duration) -> Result<(Execution, Duration)> {
        let text = self.text.filter(|text| !text.trim().is_empty() && !text.contains('\0'));
        let text = text.ok_or_else(|| invalid(self.field, "it must not be empty, or hold a NUL"))?;
        let language = self.language.ok_or_else(|| invalid("language", "choose python or javascript"))?;
        let timeout = match self.milliseconds {
            Some(count) if count > 0.0 => {
                Duration::from_secs_f64((count / 1000.0).min(MAX_TIMEOUT.as_secs_f64()))
            }
            _ => default,
        };
        let options = Command { timeout: Some(timeout), ..Command::default() };
        Ok((sandbox.enter().await?.start_code(language, &text, options).await?, timeout))
    }
}

fn timed_out(timeout: Duration) -> String {
    format!("the command timed out after {}; allow more with `timeout`", show_duration(timeout))
}

#[derive(Serialize)]
pub struct Finished {
    stdout: String,
    stderr: String,
    returncode: u8,
}

pub async fn plain<T: Into<Program>>(Call(sandbox, request): Call<T>) -> ApiResult<Json<Finished>> {
    let (mut execution, timeout) = request.into().start(&sandbox, DEFAULT_TIMEOUT).await?;
    let (captured, ending) = execution.capture(KEPT_OUTPUT).await.map_err(|error| sandbox.blame(error))?;
    let verdict = execution.verdict(&ending);
    if verdict.status == Status::TimedOut {
        return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, timed_out(timeout)));
    }
    let [stdout, mut stderr] =
        [captured.stdout, captured.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if let Some(remark) = verdict.remark() {
        append_remark(&mut stderr, remark);
    }
    if captured.truncated {
        append_remark(&mut stderr, "the output was cut short at 16 MiB; stream it, or write it to a file");
    }
    Ok(Json(Finished { stdout, stderr, returncode: verdict.shell_code }))
}

/// The SDK can raise a timeout only from a status, so the headers wait for the first event.
pub async fn streamed<T: Into<Program>>(Call(sandbox, request): Call<T>) -> ApiResult<Response> {
    let (execution, timeout) = request.into().start(&sandbox, DEFAULT_STREAM_TIMEOUT).await?;
    let mut output = OutputEvents { execution, timeout, lines: Lines::default() };
    let (first, verdict) = output.next().await.map_err(|error| sandbox.blame(error))?;
    if first.is_empty() && verdict.as_ref().is_some_and(|verdict| verdict.status == Status::TimedOut) {
        return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, timed_out(timeout)));
    }
    let (first, output) = output.close(Ok((first, verdict)));
    let rest = stream::unfold(output, async |output| {
        let mut output = output?;
        let next = output.next().await;
        Some(output.close(next))
    });
    let events = stream::iter([first]).chain(rest).map(Ok::<_, Infallible>);
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(events)).into_response())
}

struct OutputEvents {
    execution: Execution,
    timeout: Duration,
    lines: Lines,
}

impl OutputEvents {
    /// Waits for some events, or for the end.
    async fn next(&mut self) -> Result<(Vec<u8>, Option<Verdict>)> {
        let mut events = Vec::new();
        while events.is_empty() {
            let no_end = || ErrorKind::Interrupted.error("the sandbox did not say how the command ended");
            match self.execution.next().await?.ok_or_else(no_end)? {
                Update::Event { event: Event::Started { .. }, .. } => {}
                Update::Event { event: Event::Output { stream, bytes }, .. } => {
                    self.lines.add(stream, &bytes, &mut events)
                }
                Update::Event { event: Event::Ended(ending), .. } => {
                    self.lines.flush(&mut events);
                    return Ok((events, Some(self.execution.verdict(&ending))));
                }
                Update::Dropped { .. } => write_remark("some output was dropped here", &mut events),
            }
        }
        Ok((events, None))
    }

    /// Adds the last events if `next` was the end, and else gives itself back.
    fn close(mut self, next: Result<(Vec<u8>, Option<Verdict>)>) -> (Vec<u8>, Option<Self>) {
        let (mut events, why, code) = match next {
            Ok((events, None)) => return (events, Some(self)),
            Ok((events, Some(verdict))) if verdict.status == Status::TimedOut => {
                (events, Some(timed_out(self.timeout)), verdict.shell_code.into())
            }
            Ok((events, Some(verdict))) => {
                (events, verdict.remark().map(Into::into), verdict.shell_code.into())
            }
            // This is what the SDK itself gives for a command with no known end.
            Err(error) => (Vec::new(), Some(error.message), -1),
        };
        self.lines.flush(&mut events);
        if let Some(why) = why {
            write_remark(&why, &mut events);
        }
        write_exit(code, &mut events);
        (events, None)
    }
}

fn append_remark(stderr: &mut String, remark: &str) {
    if !stderr.is_empty() && !stderr.ends_with('\n') {
        stderr.push('\n');
    }
    stderr.push_str(&format!("arenite: {remark}\n"));
}

fn write_remark(text: &str, events: &mut Vec<u8>) {
    write_line(Stream::Stderr, format!("arenite: {text}").as_bytes(), events);
}
