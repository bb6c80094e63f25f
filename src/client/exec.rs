//! `exec` and `shell`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use arenite_api::time::write_duration;
use arenite_api::{Event, NewCommand, SandboxDetails, Started};
use arenite_common::units::parse_duration;
use arenite_sandbox::{Captured, Verdict};
use arenite_server::convert::verdict_from_api;
use clap::Args;
use reqwest::Method;
use tokio::signal::unix::{SignalKind, signal};

use super::api::{Api, Route, ServerError};
use super::events::{EventStream, RemoteCommand};
use crate::follow::{FollowOutcome, OutputOptions, follow_command};
use crate::options::{text_environment, unless_zero};
use crate::report::{REPORT_OUTPUT, Report, ReportedLimits};
use crate::signals::{self, Interrupts};
use crate::streams;
use crate::terminal::{self, RawMode};

const EPILOGUE: &str = "The exit code and the report are those of `arenite run`.

Examples:
  arenite exec dev -- python3 -V
  tar c src | arenite exec -i dev -- tar x
  arenite exec -u root dev -- apt-get update
  arenite exec -d dev -- python3 -m http.server 8000";

#[derive(Args, Default)]
#[command(after_help = EPILOGUE)]
pub struct Exec {
    /// Pass this process's stdin to the program
    #[arg(short, long, visible_alias = "stdin")]
    interactive: bool,
    /// Give the program a terminal
    #[arg(short, long)]
    tty: bool,
    /// Leave it running, and print its command id
    #[arg(short, long)]
    detach: bool,
    /// Set a variable, or with only a name pass yours in
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Run it as this user of the sandbox, by name or number [default: the sandbox's]
    #[arg(short, long)]
    user: Option<String>,
    /// The working folder [default: the home]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// End the program and all it started after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print one report in place of the output
    #[arg(long)]
    json: bool,
    name: String,
    /// The program and its arguments; no shell is involved
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite shell dev")]
pub struct Shell {
    name: String,
}

impl Shell {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let argv = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"]
            .map(String::from)
            .into();
        Exec {
            interactive: true,
            tty: std::io::stdin().is_terminal(),
            name: self.name,
            argv,
            ..Exec::default()
        }
        .run(api)
        .await
    }
}

impl Exec {
    fn command(&self) -> Result<NewCommand> {
        let mut envs = text_environment(&self.env)?;
        if self.tty
            && let Ok(kind) = std::env::var("TERM")
        {
            envs.entry("TERM".into()).or_insert(kind);
        }
        Ok(NewCommand {
            cmd: self.argv.first().cloned(),
            args: self.argv.iter().skip(1).cloned().collect(),
            envs,
            working_dir: self.workdir.clone(),
            timeout: self.timeout.map(write_duration),
            stdin: self.interactive,
            merge_stderr: !self.json && !self.detach && streams::stdout_is_stderr(),
            pty: self.tty.then(terminal::size),
            user: self.user.clone(),
            ..NewCommand::default()
        })
    }

    pub async fn run(self, api: &Api) -> Result<u8> {
        let sandbox = api.sandbox(&self.name);
        let command = self.command()?;
        if self.detach {
            let started: Started = sandbox.join("commands").post(&command).await?;
            streams::print(if self.json { serde_json::to_string(&started)? } else { started.command_id })?;
            return Ok(0);
        }
        let details: SandboxDetails = sandbox.get().await?;
        let limits = ReportedLimits {
            timeout: unless_zero(self.timeout),
            cpu_time: None,
            memory_bytes: details.memory_bytes,
            tasks: details.pids,
            disk_bytes: None,
        };
        let mut interrupts = Interrupts::divert()?;
        let (first, events) = match interrupts.or(start(&sandbox, &command)).await {
            Ok(started) => started?,
            Err(signal) => return Ok(signals::exit_code(signal)),
        };
        let (verdict, captured) = match first {
            Some(Event::End { result, .. }) => (verdict_from_api(result), Captured::default()),
            Some(Event::Start { command_id, .. }) => {
                let remote = RemoteCommand(api.command(&self.name, &command_id));
                match self.follow(remote, events, &mut interrupts).await? {
                    FollowOutcome::Ended(verdict, captured) => {
                        (verdict.context("the server did not say how the program ended")?, captured)
                    }
                    FollowOutcome::Abandoned(signal) => return Ok(signals::exit_code(signal)),
                }
            }
            _ => bail!("the server did not say whether the program started"),
        };
        let mut report = Report::new(verdict, &captured, &details.backend.unwrap_or_default(), &limits);
        if captured.truncated && !self.json {
            report.warnings.push(
                "some output was dropped from the command's bounded log while the server was away".into(),
            );
        }
        report.with_launch_warnings(details.warnings.clone()).print(self.json)
    }

    async fn follow(
        &self,
        remote: RemoteCommand,
        mut events: EventStream,
        interrupts: &mut Interrupts,
    ) -> Result<FollowOutcome<Option<Verdict>>> {
        events.resume_at = Some(remote.0.join("events"));
        let mut resizes = signal(SignalKind::window_change())?;
        let _raw = if self.tty && self.interactive { Some(RawMode::enter()) } else { None };
        let follow_size = async {
            while self.tty && resizes.recv().await.is_some() {
                let _ = remote.0.join("resize").post_only(&terminal::size()).await;
            }
            std::future::pending().await
        };
        let pass_stdin = async {
            // An error from the server means that the program takes no more input, which is its right.
            if self.interactive
                && let Err(error) = remote.pass_stdin().await
                && !error.is::<ServerError>()
            {
                return error.context("cannot tell how much input arrived; the program is still running");
            }
            std::future::pending().await
        };
        let output = OutputOptions { collect: self.json, limit: self.json.then_some(REPORT_OUTPUT) };
        tokio::select! {
            outcome = follow_command(events, &remote, output, interrupts) => outcome,
            error = pass_stdin => Err(error),
            never = follow_size => never,
        }
    }
}

/// Returns the command's first event, and the stream of the rest.
async fn start(sandbox: &Route, command: &NewCommand) -> Result<(Option<Event>, EventStream)> {
    let response = sandbox.join("commands:run").send(Method::POST, |request| request.json(command)).await?;
    let mut events = EventStream::new(response);
    Ok((events.next_event().await?, events))
}
