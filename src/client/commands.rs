//! `ps`, `logs` and `kill`.

use anyhow::Result;
use arenite_api::{CommandDetails, CommandPage, CommandStatus, Scope, SignalRequest};
use arenite_common::units::parse_signal;
use clap::Args;
use reqwest::Method;

use super::api::Api;
use super::events::EventStream;
use super::table;
use crate::follow::{CommandEvent, EventSource};
use crate::streams;

#[derive(Args)]
#[command(after_help = "Example:\n  arenite ps dev")]
pub struct Ps {
    name: String,
    /// Print one JSON list
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let listing = api.sandbox(&self.name).join("commands").with("page_size", 1000);
        let commands = listing.all(|page: CommandPage| (page.commands, page.next_page_token)).await?;
        table::print(&commands, self.json, ["ID", "PID", "STATE", "AGE", "COMMAND"], |command| {
            let pid = command.pid.map_or("-".into(), |pid| pid.to_string());
            let line = [std::slice::from_ref(&command.cmd), &command.args].concat().join(" ");
            let shown = match line.char_indices().nth(80) {
                Some((cut, _)) => format!("{}…", &line[..cut]),
                None => line,
            };
            [command.command_id.clone(), pid, state(command), table::age(&command.start_time), shown]
        })
    }
}

fn state(command: &CommandDetails) -> String {
    let Some(result) = &command.result else { return "running".into() };
    match result.status {
        CommandStatus::Completed => format!("exited ({})", result.shell_code),
        CommandStatus::Killed => format!("killed ({})", result.signal.unwrap_or_default()),
        CommandStatus::TimedOut => "timed out".into(),
        CommandStatus::OutOfMemory => "out of memory".into(),
        CommandStatus::FailedToStart => "failed to start".into(),
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite logs -f dev $(arenite exec -d dev -- make test)")]
pub struct Logs {
    /// Go on until the command ends
    #[arg(short, long)]
    follow: bool,
    name: String,
    command_id: String,
}

impl Logs {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let route = api.command(&self.name, &self.command_id).join("events").with("follow", self.follow);
        let mut events = EventStream::new(route.send(Method::GET, |request| request).await?);
        events.resume_at = Some(route);
        loop {
            match events.next().await? {
                CommandEvent::Output(stream, bytes) => match streams::pass_on(stream, bytes).await {
                    Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(0),
                    passed => passed?,
                },
                CommandEvent::Dropped => {
                    streams::say("some output was dropped from the command's bounded log")
                }
                CommandEvent::End(_) => return Ok(0),
            }
        }
    }
}

#[derive(Args)]
#[command(after_help = "Example:\n  arenite kill -s TERM dev 3f9c0e1b7a2d4c58")]
pub struct Kill {
    /// A name such as TERM, or a number
    #[arg(short, long, default_value = "KILL", value_parser = parse_signal)]
    signal: i32,
    name: String,
    command_id: String,
}

impl Kill {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let request = SignalRequest { signal: Some(self.signal.to_string()), scope: Scope::Tree };
        api.command(&self.name, &self.command_id).join("signal").post_only(&request).await?;
        Ok(0)
    }
}
