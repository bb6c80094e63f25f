//! The runs of a service's command. The agent's list of commands is their only record, so any server can take over.
//!
//! The first run since the sandbox's start has the id `service`. A restart has `service-2`, and so on.

use arenite_catalog::{Restart, Service};
use arenite_common::Result;
use arenite_protocol::{CommandFilter, CommandInfo, Event, Stdio, TerminalSize};
use arenite_sandbox::{Command, Instance, Update, Verdict};

const ID: &str = "service";

/// An agent is untrusted, and could list commands for ever.
const MOST_PAGES: usize = 64;

/// How much of a run's output an error shows.
const EVENTS_SHOWN: u64 = 40;
const BYTES_SHOWN: usize = 4096;

#[derive(Clone)]
pub struct ServiceRun {
    pub command_id: String,
    /// Counts from 1.
    pub number: u32,
    /// `None` while it runs.
    pub verdict: Option<Verdict>,
    last_event: u64,
}

pub fn run_number(command_id: &str) -> Option<u32> {
    match command_id.strip_prefix(ID)? {
        "" => Some(1),
        rest => rest.strip_prefix('-')?.parse().ok(),
    }
}

/// As in a container, it starts in `/` unless a working folder was named.
pub fn in_service_folder(instance: &Instance, words: &[String]) -> Command {
    let workdir = instance.facts().layout.workdir.clone().unwrap_or_else(|| "/".into());
    Command { workdir: Some(workdir), ..Command::new(words) }
}

pub fn command_of_run(instance: &Instance, service: &Service, number: u32) -> Command {
    let stdio = if service.has_terminal {
        Stdio::Terminal(TerminalSize { columns: 80, rows: 24 })
    } else {
        Stdio::Pipes { stdin: service.has_stdin, merged: false }
    };
    let id = if number == 1 { ID.into() } else { format!("{ID}-{number}") };
    Command { id: Some(id), stdio, ..in_service_folder(instance, &service.command) }
}

impl ServiceRun {
    /// `None` if there has been none, or it ended so many commands ago that the agent has forgotten it.
    pub(crate) async fn latest(instance: &Instance) -> Result<Option<Self>> {
        // The first list is short, and usually has it.
        for filter in [CommandFilter::Running, CommandFilter::Any] {
            let mut before = None;
            for _ in 0..MOST_PAGES {
                let (commands, has_more) = instance.commands(before, 100, filter.clone()).await?;
                if let Some(run) = commands.iter().find_map(Self::of) {
                    return Ok(Some(run));
                }
                if !has_more {
                    break;
                }
                before = commands.last().map(|command| command.serial);
            }
        }
        Ok(None)
    }

    fn of(command: &CommandInfo) -> Option<Self> {
        let number = run_number(&command.id)?;
        let program =
            command.argv.first().map(|program| String::from_utf8_lossy(program)).unwrap_or_default();
        Some(Self {
            command_id: command.id.clone(),
            number,
            verdict: command.ending.as_ref().map(|ending| Verdict::new(ending, &program)),
            last_event: command.last_event,
        })
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.shell_code == 0)
    }

    /// Whether it has ended, and another run is to follow. A program that could not be started is not tried again.
    pub(crate) fn awaits_restart(&self, policy: Restart) -> bool {
        if self.verdict.as_ref().is_none_or(|verdict| verdict.error.is_some()) {
            return false;
        }
        match policy {
            Restart::No => false,
            Restart::Always => true,
            Restart::OnFailure { most_times } => {
                !self.has_succeeded() && most_times.is_none_or(|most| self.number <= most)
            }
        }
    }

    /// The end of its output, as far as that can be had.
    pub(crate) async fn last_output(&self, instance: &Instance) -> Vec<u8> {
        let mut output = Vec::new();
        let after = self.last_event.saturating_sub(EVENTS_SHOWN);
        let Ok(mut events) = instance.attach(&self.command_id, after, false).await else { return output };
        for _ in 0..2 * EVENTS_SHOWN {
            match events.next().await {
                Ok(Some(Update::Event { event: Event::Output { bytes, .. }, .. })) => {
                    output.extend_from_slice(&bytes);
                    output.drain(..output.len().saturating_sub(BYTES_SHOWN));
                }
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => break,
            }
        }
        output
    }
}
