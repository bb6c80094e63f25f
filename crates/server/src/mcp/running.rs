//! The tools that run code and commands.

use std::time::{Duration, SystemTime};

use arenite_common::{ErrorKind, Result};
use arenite_node::Session;
use arenite_sandbox::interpreter::{Cell, CellError, CellEvent, CellStatus, Formats};
use arenite_sandbox::{Command, Event, Instance, Language, Status, Stdio, Update};
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;

use super::excerpt::Excerpt;
use super::scope::Scope;
use super::{Call, picture};
use crate::request::invalid;

const MOST_IMAGES: usize = 8;

/// How long a cell waits for its turn, unless its timeout is longer.
const LEAST_PATIENCE: Duration = Duration::from_secs(20);

/// Many clients wait only a minute.
fn timeout(seconds: Option<f64>) -> Result<Duration> {
    let seconds = Some(seconds.unwrap_or(55.0)).filter(|seconds| *seconds > 0.0 && *seconds <= 3600.0);
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| invalid("timeout", "give seconds, above 0 and up to 3600"))
}

/// What a model cannot tell from a program's own complaints.
fn network_hint(scope: &Scope, session: &Session, since: SystemTime, output: &str) -> Option<String> {
    const SIGNS: [&str; 7] = [
        "Network is unreachable",
        "name resolution",
        "not resolve host",
        "Couldn't connect",
        "EAI_AGAIN",
        "ENETUNREACH",
        "ModuleNotFoundError",
    ];
    if scope.provider.network.is_none() {
        let hint = "the sandbox has no network, so use what is installed; only the user can change that, in this server's settings";
        return SIGNS.iter().any(|sign| output.contains(sign)).then(|| hint.into());
    }
    let refusal = session.refusals().into_iter().rfind(|refusal| refusal.last >= since)?;
    Some(format!("{} was refused: {}; only the user can change that", refusal.destination, refusal.reason))
}

fn answer(output: String, remarks: Vec<String>, images: Vec<ContentBlock>, failed: bool) -> CallToolResult {
    let lines = [output.trim_end_matches('\n').to_owned()]
        .into_iter()
        .chain(remarks.iter().map(|remark| format!("[{remark}]")));
    let text = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
    let text = ContentBlock::text(if text.is_empty() { "[no output]".into() } else { text });
    let content = [text].into_iter().chain(images).collect();
    if failed { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCode {
    code: String,
    /// python (the default), javascript or bash
    language: Option<String>,
    /// Seconds; 55 by default
    timeout: Option<f64>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

fn image(formats: &Formats) -> Option<&str> {
    ["image/png", "image/jpeg"].into_iter().find_map(|kind| formats.get(kind)?.as_str())
}

impl Call for RunCode {
    const NAME: &str = "run_code";
    const ABOUT: &str = "Run code in a sandbox, as a notebook cell. Variables and imports last from call to call. Returns what is \
                         printed and the value of the last expression; matplotlib figures and PIL images come back as images.";

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let language = Language::named(self.language.as_deref().unwrap_or("python"));
        let language = language.ok_or_else(|| {
            invalid("language", "choose python, javascript or bash; run_command can start any other")
        })?;
        let (limit, sandbox, began) =
            (timeout(self.timeout)?, scope.sandbox(self.sandbox.as_deref()).await?, SystemTime::now());
        let (cell, session) =
            (Cell { code: self.code, env: Default::default(), timeout: Some(limit) }, sandbox.enter().await?);
        let mut events = sandbox.enter().await?.run_cell(language.name(), cell).await?;
        let (mut output, mut remarks, mut images, mut left_out) =
            (Excerpt::default(), Vec::new(), Vec::new(), 0);
        let (mut status, mut lost_state) = (CellStatus::Failed, false);
        let busy =
            "another call's code is still running in this interpreter; try later, or use another sandbox";
        let mut next = tokio::time::timeout(limit.max(LEAST_PATIENCE), events.recv())
            .await
            .map_err(|_| ErrorKind::WrongState.error(busy))?;
        while let Some(event) = next {
            match event {
                CellEvent::Begun { restarted, .. } => lost_state |= restarted,
                CellEvent::Output { text, .. } => output.add(text.as_bytes()),
                CellEvent::Result { formats, .. } => match image(&formats).map(picture::of_base64) {
                    Some(Some(image)) if images.len() < MOST_IMAGES => images.push(image),
                    Some(_) => left_out += 1,
                    None => output.add_line(
                        formats.get("text/plain").and_then(|text| text.as_str()).unwrap_or_default(),
                    ),
                },
                CellEvent::Error(CellError { name, value, traceback }) => {
                    output.add_line(&if traceback.contains(&name) {
                        traceback
                    } else {
                        format!("{traceback}{name}: {value}")
                    })
                }
                CellEvent::Ended { status: last, restarted } => {
                    (status, lost_state) = (last, lost_state || restarted)
                }
            }
            next = events.recv().await;
        }
        let output = output.finish("print less, or write to a file and use read_file");
        remarks.extend(
            (status == CellStatus::TimedOut)
                .then(|| format!("stopped after {limit:?}; give a longer `timeout`, or do less at once")),
        );
        remarks.extend(lost_state.then(|| {
            "the interpreter was restarted: files are kept, but define variables and imports again".into()
        }));
        remarks.extend((left_out > 0).then(|| {
            format!(
                "{left_out} images are left out; a call gives {MOST_IMAGES}, each whole and of up to 3.5 MB"
            )
        }));
        remarks.extend(network_hint(scope, &session, began, &output));
        Ok(answer(output, remarks, images, status != CellStatus::Completed))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunCommand {
    command: String,
    /// The folder to run in; a `cd` does not last to the next call
    cwd: Option<String>,
    /// Seconds; 55 by default
    timeout: Option<f64>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

/// Kills a command whose call is dropped.
struct Leash(Option<(Instance, String)>);

impl Drop for Leash {
    fn drop(&mut self) {
        if let Some((instance, id)) = self.0.take() {
            tokio::spawn(async move { instance.signal(&id, 9, arenite_sandbox::Scope::Tree).await });
        }
    }
}

impl Call for RunCommand {
    const NAME: &str = "run_command";
    const ABOUT: &str = "Run a shell command in a sandbox, with no input. Returns its output and errors in order, and its exit \
                         code unless that is 0. To leave a server running, start it as `program > log 2>&1 &`.";

    async fn run(self, scope: &Scope) -> Result<CallToolResult> {
        let (limit, session, began) =
            (timeout(self.timeout)?, scope.enter(self.sandbox.as_deref()).await?, SystemTime::now());
        let id = arenite_common::random_hex::<8>();
        let command = Command {
            id: Some(id.clone()),
            workdir: self.cwd.map(|cwd| super::files::resolve(&session, &cwd)).transpose()?,
            stdio: Stdio::Pipes { stdin: false, merged: true },
            timeout: Some(limit),
            ..Command::new([session.own_account().shell, "-c".into(), self.command])
        };
        let (mut leash, mut output) = (Leash(Some(((*session).clone(), id))), Excerpt::default());
        let mut execution = session.start(command).await?;
        let verdict = loop {
            match execution
                .next()
                .await?
                .ok_or_else(|| ErrorKind::Interrupted.error("the command has no end"))?
            {
                Update::Event { event: Event::Output { bytes, .. }, .. } => output.add(&bytes),
                Update::Event { event: Event::Ended(ending), .. } => break execution.verdict(&ending),
                _ => {}
            }
        };
        leash.0 = None;
        let output = output.finish("send it to a file, and use read_file, grep or tail");
        let ending = match verdict.status {
            Status::TimedOut => Some(format!(
                "killed after {limit:?}; give a longer `timeout`, or start it in the background with `&`"
            )),
            _ => (verdict.shell_code != 0).then(|| format!("exit code {}", verdict.shell_code)),
        };
        let remarks =
            [verdict.remark().map(Into::into), ending, network_hint(scope, &session, began, &output)];
        Ok(answer(output, remarks.into_iter().flatten().collect(), Vec::new(), verdict.shell_code != 0))
    }
}
