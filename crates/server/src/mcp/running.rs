//! The tools that run code and commands.

use std::time::{Duration, SystemTime};

use arenite_common::{ErrorKind, Result};
use arenite_node::Session;
use arenite_sandbox::interpreter::{Cell, CellError, CellEvent, CellLanguage, CellStatus, Formats};
use arenite_sandbox::{Command, Event, Instance, Status, Stdio, Update};
use rmcp::model::{CallToolResult, ContentBlock};
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::Client;
use super::excerpt::Excerpt;
use super::media;
use super::tool::ToolCall;
use crate::request::invalid;

const MOST_IMAGES: usize = 8;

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

/// What a cell has given so far.
#[derive(Default)]
struct CellOutput {
    text: Excerpt,
    images: Vec<ContentBlock>,
    images_left_out: usize,
    was_restarted: bool,
    /// `None` until it ends.
    status: Option<CellStatus>,
}

impl CellOutput {
    fn add(&mut self, event: CellEvent) {
        match event {
            CellEvent::Begun { restarted, .. } => self.was_restarted |= restarted,
            CellEvent::Output { text, .. } => self.text.add(text.as_bytes()),
            CellEvent::Result { formats, .. } => self.add_result(&formats),
            CellEvent::Error(CellError { name, traceback, .. }) if traceback.contains(&name) => {
                self.text.add_line(&traceback)
            }
            CellEvent::Error(CellError { name, value, traceback }) => {
                self.text.add_line(&format!("{traceback}{name}: {value}"))
            }
            CellEvent::Ended { status, restarted } => {
                self.status = Some(status);
                self.was_restarted |= restarted;
            }
        }
    }

    fn add_result(&mut self, formats: &Formats) {
        let Some(encoded) = image(formats) else {
            self.text.add_line(formats.get("text/plain").and_then(|text| text.as_str()).unwrap_or_default());
            return;
        };
        match media::of_base64(encoded) {
            Some(image) if self.images.len() < MOST_IMAGES => self.images.push(image),
            _ => self.images_left_out += 1,
        }
    }

    fn remarks(&self, limit: Duration) -> Vec<String> {
        let mut remarks = Vec::new();
        if self.status == Some(CellStatus::TimedOut) {
            remarks.push(format!("stopped after {limit:?}; give a longer `timeout`, or do less at once"));
        }
        if self.was_restarted {
            remarks.push(
                "the interpreter was restarted: files are kept, but define variables and imports again"
                    .into(),
            );
        }
        if self.images_left_out > 0 {
            remarks.push(format!(
                "{} images are left out; a call gives {MOST_IMAGES}, each whole and of up to 3.5 MB",
                self.images_left_out
            ));
        }
        remarks
    }
}

impl ToolCall for RunCode {
    const NAME: &str = "run_code";
    const ABOUT: &str = "Run code in a sandbox, as a notebook cell. Variables and imports last from call to call. Returns what is \
                         printed and the value of the last expression; matplotlib figures and PIL images come back as images.";

    async fn run(self, client: &Client) -> Result<CallToolResult> {
        let language = self.language.as_deref().map_or(CellLanguage::Python, CellLanguage::named);
        let limit = timeout(self.timeout)?;
        let sandbox = client.sandbox(self.sandbox.as_deref()).await?;
        let began = SystemTime::now();
        let cell = Cell { code: self.code, env: Default::default(), timeout: Some(limit) };
        let session = sandbox.enter().await?;
        let mut events = sandbox.enter().await?.run_cell(language.name(), cell).await?;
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
        let mut remarks = output.remarks(limit);
        let text = output.text.finish("print less, or write to a file and use read_file");
        if let Some(hint) = network_hint(client, &session, began, &text) {
            remarks.push(hint);
        }
        Ok(answer(text, remarks, output.images, output.status != Some(CellStatus::Completed)))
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
struct KillOnDrop(Option<(Instance, String)>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some((instance, id)) = self.0.take() {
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
        let mut kill_on_drop = KillOnDrop(Some(((*session).clone(), id)));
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
