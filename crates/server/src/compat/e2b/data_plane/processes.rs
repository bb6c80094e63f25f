//! Commands and terminals, which the SDKs know by their pid.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arenite_common::{Error, ErrorKind};
use arenite_sandbox::{
    Command, CommandFilter, CommandInfo, Ending, Event, Execution, Instance, Outcome, Scope, StartStep,
    Stdio, Stream, TerminalSize, Update,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connect::{Call, Code, Messages, RpcError, RpcResult};
use super::entries::resolve;

const KILL: u8 = 9;
const TERMINATE: u8 = 15;

/// As Go names them, from 1 up.
#[rustfmt::skip]
const SIGNALS: [&str; 15] = [
    "hangup", "interrupt", "quit", "illegal instruction", "trace/breakpoint trap", "aborted", "bus error",
    "floating point exception", "killed", "user defined signal 1", "segmentation fault", "user defined signal 2",
    "broken pipe", "alarm clock", "terminated",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

/// Kept in the command's note, since a listing shows them as they were given.
#[derive(Default, Serialize, Deserialize)]
struct StartOptions {
    tag: Option<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

impl StartOptions {
    fn of(command: &CommandInfo) -> Self {
        serde_json::from_str(&command.note).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terminal {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

impl From<Terminal> for TerminalSize {
    fn from(Terminal { size }: Terminal) -> Self {
        Self { columns: size.cols, rows: size.rows }
    }
}

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: Option<u32>,
    tag: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProcessRequest {
    process: Selector,
    pty: Option<Terminal>,
    input: Input,
    signal: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    stdin: Option<String>,
    pty: Option<String>,
}

/// Newest first.
async fn running(instance: &Instance) -> RpcResult<Vec<CommandInfo>> {
    let mut all = Vec::<CommandInfo>::new();
    // An agent runs 512 at most, and gives over eight at a time.
    for _ in 0..64 {
        let (page, more) =
            instance.commands(all.last().map(|last| last.serial), 512, CommandFilter::Running).await?;
        all.extend(page);
        if !more {
            break;
        }
    }
    Ok(all)
}

impl Selector {
    fn unknown(&self) -> RpcError {
        let name = match self.pid {
            Some(pid) => format!("pid {pid}"),
            None => format!("tag {:?}", self.tag.as_deref().unwrap_or_default()),
        };
        Code::NOT_FOUND.error(format!("no running command has the {name}"))
    }

    /// A pid also finds a command that has ended.
    async fn find(&self, instance: &Instance) -> RpcResult<CommandInfo> {
        let found = match self.pid {
            Some(pid) => instance.commands(None, 1, CommandFilter::WithPid(pid)).await?.0.pop(),
            None => running(instance)
                .await?
                .into_iter()
                .find(|it| self.tag.is_some() && StartOptions::of(it).tag == self.tag),
        };
        found.ok_or_else(|| self.unknown())
    }

    async fn find_running(&self, instance: &Instance) -> RpcResult<CommandInfo> {
        let command = self.find(instance).await?;
        if command.ending.is_some() {
            return Err(self.unknown());
        }
        Ok(command)
    }
}

fn event(kind: &str, fields: Value) -> RpcResult<Value> {
    Ok(json!({"event": {kind: fields}}))
}

fn data(stream: Stream, bytes: &[u8]) -> RpcResult<Value> {
    let name = match stream {
        Stream::Terminal => "pty",
        Stream::Stderr => "stderr",
        Stream::Stdout | Stream::Side => "stdout",
    };
    event("data", json!({name: STANDARD.encode(bytes)}))
}

fn end(execution: &Execution, ending: &Ending) -> Vec<RpcResult<Value>> {
    let verdict = execution.verdict(ending);
    let signal = verdict.signal.unwrap_or(KILL);
    let status = match (verdict.exit_code, SIGNALS.get(usize::from(signal).wrapping_sub(1))) {
        (Some(code), _) => format!("exit status {code}"),
        (None, Some(name)) => format!("signal: {name}"),
        (None, None) => format!("signal: signal {signal}"),
    };
    let mut end = json!({"exitCode": verdict.exit_code.map_or(-1, i32::from), "exited": verdict.exit_code.is_some(), "status": status});
    if verdict.exit_code != Some(0) {
        end["error"] = status.into();
    }
    let mut messages = Vec::new();
    if let Some(remark) = verdict.remark() {
        messages.push(data(Stream::Stderr, format!("arenite: {remark}\n").as_bytes()));
    }
    messages.push(event("end", end));
    messages
}

/// `started_in` is the command's working folder if this client has started it. The command's timeout is then the client's.
fn follow(execution: Execution, started_in: Option<PathBuf>) -> Messages {
    let updates = stream::unfold(Some((execution, started_in)), async |state| {
        let (mut execution, started_in) = state?;
        let messages = match execution.next().await.transpose()? {
            Err(error) => return Some((vec![Err(error.into())], None)),
            Ok(Update::Dropped { .. }) => {
                vec![data(Stream::Stderr, b"arenite: some output is lost: it was read too slowly\n")]
            }
            Ok(Update::Event { event: Event::Started { pid }, .. }) => {
                vec![event("start", json!({"pid": pid}))]
            }
            Ok(Update::Event { event: Event::Output { stream, bytes }, .. }) => vec![data(stream, &bytes)],
            Ok(Update::Event { event: Event::Ended(ending), .. }) => match (ending.outcome, &started_in) {
                (Outcome::FailedToStart { step: StartStep::Workdir, errno }, Some(cwd)) => {
                    let cause = Error::from_cause(&std::io::Error::from_raw_os_error(errno));
                    vec![Err(Code::INVALID.error(format!("cannot enter the cwd {cwd:?}: {cause}")))]
                }
                (Outcome::TimedOut, Some(_)) => {
                    vec![Err(Code::DEADLINE.error("the command was killed at its timeout"))]
                }
                (Outcome::FailedToStart { .. }, _) => {
                    vec![Err(Code::INVALID.error(execution.verdict(&ending).error.unwrap_or_default()))]
                }
                _ => end(&execution, &ending),
            },
        };
        Some((messages, Some((execution, started_in))))
    });
    updates.flat_map(stream::iter).boxed()
}

pub async fn start(call: &mut Call) -> RpcResult<Messages> {
    let Start { process: Config { cmd, args, envs, cwd }, pty, tag, stdin } = call.message().await?;
    let shell = call.session.own_account().shell;
    // The SDKs name bash, which an image may lack.
    let program = if cmd == "/bin/bash" && !shell.ends_with("/bash") { shell } else { cmd };
    let workdir = resolve(&call.session, &call.user, cwd.as_deref().unwrap_or_default())?;
    let command = Command {
        env: envs.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        workdir: Some(workdir.clone()),
        user: Some(call.user.clone()),
        note: json!(StartOptions { tag, envs, cwd }).to_string(),
        stdio: match pty {
            Some(pty) => Stdio::Terminal(pty.into()),
            None => Stdio::Pipes { stdin: stdin.unwrap_or(true), merged: false },
        },
        timeout: call.timeout,
        ..Command::new([program].into_iter().chain(args))
    };
    Ok(follow(call.session.start(command).await?, Some(workdir)))
}

/// Nothing is replayed but the end.
pub async fn attach(call: &mut Call) -> RpcResult<Messages> {
    let command = call.message::<ProcessRequest>().await?.process.find(&call.session).await?;
    let after = command.last_event.saturating_sub(command.ending.is_some().into());
    let execution = call.session.attach(&command.id, after, true).await?;
    Ok(stream::iter([event("start", json!({"pid": command.pid}))]).chain(follow(execution, None)).boxed())
}

pub async fn list(call: &mut Call) -> RpcResult<Value> {
    call.message::<ProcessRequest>().await?;
    let view = |command: &CommandInfo| {
        let StartOptions { tag, envs, cwd } = StartOptions::of(command);
        let argv: Vec<_> = command.argv.iter().map(|word| String::from_utf8_lossy(word)).collect();
        let (cmd, args) = argv.split_first()?;
        Some(
            json!({"pid": command.pid?, "tag": tag, "config": {"cmd": cmd, "args": args, "envs": envs, "cwd": cwd}}),
        )
    };
    Ok(json!({"processes": running(&call.session).await?.iter().rev().filter_map(view).collect::<Vec<_>>()}))
}

async fn write(instance: &Instance, command: &CommandInfo, Input { stdin, pty }: Input) -> RpcResult<()> {
    let wrong_kind = if command.terminal {
        "the command has a terminal, so send to that"
    } else {
        "the command has no terminal"
    };
    let text = if command.terminal { pty } else { stdin }.ok_or_else(|| Code::INTERNAL.error(wrong_kind))?;
    let bytes = STANDARD.decode(text).map_err(|_| Code::INVALID.error("the input is not base64"))?;
    let mut input = instance.input(&command.id).await?;
    let written = async {
        input.write(&bytes).await?;
        input.flush().await
    };
    written.await.map_err(|error| match error.kind {
        ErrorKind::WrongState => Code::INTERNAL.error(format!("{error}; start it with stdin=True")),
        _ => error.into(),
    })
}

pub async fn send_input(call: &mut Call) -> RpcResult<Value> {
    let ProcessRequest { process, input, .. } = call.message().await?;
    let command = process.find_running(&call.session).await?;
    write(&call.session, &command, input).await?;
    Ok(json!({}))
}

#[derive(Deserialize)]
struct InputMessage {
    start: Option<ProcessRequest>,
    data: Option<ProcessRequest>,
}

pub async fn stream_input(call: &mut Call) -> RpcResult<Value> {
    let start = call
        .message::<InputMessage>()
        .await?
        .start
        .ok_or_else(|| Code::INVALID.error("the first message must be `start`"))?;
    let command = start.process.find_running(&call.session).await?;
    while let Some(InputMessage { data, .. }) = call.next().await? {
        if let Some(data) = data {
            write(&call.session, &command, data.input).await?;
        }
    }
    Ok(json!({}))
}

pub async fn close_stdin(call: &mut Call) -> RpcResult<Value> {
    let command = call.message::<ProcessRequest>().await?.process.find_running(&call.session).await?;
    if command.terminal {
        return Err(Code::INTERNAL.error("a terminal has no stdin to close; send it Ctrl-D"));
    }
    let mut input = call.session.input(&command.id).await?;
    match input.close().await.and(input.flush().await) {
        Err(error) if error.kind != ErrorKind::WrongState => Err(error.into()),
        _ => Ok(json!({})),
    }
}

pub async fn signal(call: &mut Call) -> RpcResult<Value> {
    let ProcessRequest { process, signal, .. } = call.message().await?;
    let known = [("SIGNAL_SIGKILL", KILL, Scope::Tree), ("SIGNAL_SIGTERM", TERMINATE, Scope::Group)];
    let wanted = known.into_iter().find(|(name, number, _)| signal == *name || signal == *number);
    let (_, number, scope) =
        wanted.ok_or_else(|| Code::INVALID.error("the signal must be SIGKILL or SIGTERM"))?;
    let command = process.find_running(&call.session).await?;
    // A command that has been killed is in no later listing.
    let mut events = call.session.attach(&command.id, command.last_event, true).await?;
    call.session.sandbox().note_signal(&command.id, number.into());
    match call.session.signal(&command.id, number.into(), scope).await {
        Err(error) if error.kind == ErrorKind::WrongState => return Err(process.unknown()),
        sent => sent?,
    }
    if number == KILL {
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), events.capture(0)).await;
    }
    Ok(json!({}))
}

pub async fn resize(call: &mut Call) -> RpcResult<Value> {
    let ProcessRequest { process, pty, .. } = call.message().await?;
    let command = process.find_running(&call.session).await?;
    if let Some(pty) = pty {
        call.session.resize(&command.id, pty.into()).await?;
    }
    Ok(json!({}))
}
