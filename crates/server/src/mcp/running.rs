//! The tools that run code and commands.

use std::time::{Duration, SystemTime};

use arenite_common::{ErrorKind, Result};
use arenite_node::{Sandbox, Session};
use arenite_sandbox::interpreter::{Cell, CellLanguage, CellStatus};
use arenite_sandbox::{Command, Event, Instance, Status, Stdio, Update};
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;

use super::cell_output::CellOutput;
use super::client::Client;
use super::excerpt::Excerpt;
use super::tool::ToolCall;
use crate::request::invalid;

/// How long a cell waits for its turn, unless its timeout is longer.
const LEAST_WAIT: Duration = Duration::from_secs(20);

/// Many clients wait only a minute.
fn timeout(seconds: Option<f64>) -> Result<Duration> {
    let seconds = seconds.unwrap_or(55.0);
    if seconds > 0.0 && seconds <= 3600.0 {
        Ok(Duration::from_secs_f64(seconds))
    } else {
        Err(invalid("timeout", "give seconds, above 0 and up to 3600"))
    }
}

/// A program's own errors do not tell a model that the sandbox's network policy is the cause.
fn network_hint(client: &Client, session: &Session, since: SystemTime, output: &str) -> Option<String> {
    const SIGNS: [&str; 7] = [
        "Network is unreachable",
        "name resolution",
        "not resolve host",
        "Couldn't connect",
        "EAI_AGAIN",
        "ENETUNREACH",
        "ModuleNotFoundError",
    ];
    if client.provider.network.is_none() {
        let hint = "the sandbox has no network, so use what is installed; only the user can change that, in this server's settings";
        let has_tried = SIGNS.iter().any(|sign| output.contains(sign));
        return if has_tried { Some(hint.into()) } else { None };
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
    /// python (the default), javascript, typescript, bash, or an installed Jupyter kernel, such as r
    language: Option<String>,
    /// Seconds; 55 by default
    timeout: Option<f64>,
    /// Leave out for the default sandbox
    sandbox: Option<String>,
}

impl ToolCall for RunCode {
    const NAME: &str = "run_code";
    const ABOUT: &str = "Run code in a sandbox, as a notebook cell: Python, JavaScript, TypeScript, bash, or the language \
                         of any Jupyter kernel that is installed there, such as R. Variables and imports last from call to call. \
                         Returns what is printed and the value of the last expression; plots and PIL images come back as images.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let language = self.language.as_deref().map_or(CellLanguage::Python, CellLanguage::named);
        let limit = timeout(self.timeout)?;
        let sandbox = client.sandbox(self.sandbox.as_deref()).await?;
        let began = SystemTime::now();
        let interrupt_grace = client.node().interrupt_grace();
        let cell = Cell { code: self.code, env: Default::default(), timeout: Some(limit), interrupt_grace };
        let session = sandbox.enter().await?;
        let context = session.default_context_id(&language).await?;
        let mut events = sandbox.enter().await?.run_cell(&context, cell).await?;
        let mut output = CellOutput::default();
        let busy =
            "another call's code is still running in this interpreter; try later, or use another sandbox";
        let mut next = tokio::time::timeout(limit.max(LEAST_WAIT), events.recv())
            .await
            .map_err(|_| ErrorKind::WrongState.error(busy))?;
        while let Some(event) = next {
            output.add(event);
            next = events.recv().await;
        }
        let images = output.take_images().await;
        let mut remarks = output.remarks(limit);
        let text = output.text.finish("print less, or write to a file and use read_file");
        if let Some(hint) = network_hint(client, &session, began, &text) {
            remarks.push(hint);
        }
        Ok(answer(text, remarks, images, output.status != Some(CellStatus::Completed)))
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
struct KillOnDrop(Option<(Sandbox, Instance, String)>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some((sandbox, instance, id)) = self.0.take() {
            sandbox.note_signal(&id, 9);
            tokio::spawn(async move { instance.signal(&id, 9, arenite_sandbox::Scope::Tree).await });
        }
    }
}

impl ToolCall for RunCommand {
    const NAME: &str = "run_command";
    const ABOUT: &str = "Run a shell command in a sandbox, with no input. Returns its output and errors in order, and its exit \
                         code unless that is 0. To leave a server running, start it as `program > log 2>&1 &`.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let limit = timeout(self.timeout)?;
        let session = client.enter(self.sandbox.as_deref()).await?;
        let began = SystemTime::now();
        let id = arenite_common::random_hex::<8>();
        let command = Command {
            id: Some(id.clone()),
            workdir: self.cwd.map(|cwd| super::files::resolve(&session, &cwd)).transpose()?,
            stdio: Stdio::Pipes { stdin: false, merged: true },
            timeout: Some(limit),
            ..Command::new([session.own_account().shell, "-c".into(), self.command])
        };
        let mut kill_on_drop = KillOnDrop(Some((session.sandbox().clone(), (*session).clone(), id)));
        let mut output = Excerpt::default();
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
        kill_on_drop.0 = None;
        let output = output.finish("send it to a file, and use read_file, grep or tail");
        let ending = match verdict.status {
            Status::TimedOut => Some(format!(
                "killed after {limit:?}; give a longer `timeout`, or start it in the background with `&`"
            )),
            _ if verdict.shell_code != 0 => Some(format!("exit code {}", verdict.shell_code)),
            _ => None,
        };
        let remarks =
            [verdict.remark().map(Into::into), ending, network_hint(client, &session, began, &output)];
        Ok(answer(output, remarks.into_iter().flatten().collect(), Vec::new(), verdict.shell_code != 0))
    }
}
