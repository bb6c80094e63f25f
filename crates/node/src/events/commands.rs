//! Records a command: its start, its output and its end.
//!
//! While a client reads the command, its events are seen in passing, which costs no request. The end of any other
//! command is found in the agent's list, by [`Recorder::find_ended_commands`].

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_catalog::{Cause, EndStatus, ExecutionKind, ExecutionStart};
use arenite_common::{Result, lock, random_hex};
use arenite_sandbox::{
    Command, CommandFilter, CommandInfo, Ending, Event, Execution, Instance, Outcome, Stdio, Update,
};
use tokio::time::timeout;

use super::endings::{self, Conclusion};
use super::origin::Origin;
use super::outputs::Outputs;
use super::recorder::{LONGEST_CODE, Recorder, Run};

/// An agent is untrusted, and could list commands or send output for ever.
const MOST_PAGES: usize = 64;
const MOST_LISTED: usize = 2000;
const LONGEST_ID: usize = 256;
const READ_PATIENCE: Duration = Duration::from_secs(2);

/// How far back a command's output is read: first only this many events, which a flood fills.
const FEW_EVENTS: u64 = 4;
const MANY_EVENTS: u64 = 1000;

/// Of the commands that have ended, and that no server has recorded.
const MOST_RECOVERED: usize = 100;

/// Variables are left out, since they often hold secrets.
fn command_line<'a>(words: impl Iterator<Item = &'a [u8]>) -> String {
    let mut line = String::new();
    for (index, word) in words.enumerate() {
        if index > 0 {
            line.push(' ');
        }
        line.push_str(&String::from_utf8_lossy(&word[..word.len().min(LONGEST_CODE + 1)]));
        if line.len() > LONGEST_CODE {
            break;
        }
    }
    line
}

fn new_run(id: String, has_terminal: bool, time: SystemTime, code: &str) -> Run {
    let kind = ExecutionKind::Command { id, has_terminal };
    Run::new(ExecutionStart { id: random_hex::<8>(), time, text: String::new(), kind }, code)
}

/// A command on its way to the agent.
pub struct StartingCommand<'a> {
    recorder: &'a Arc<Recorder>,
    origin: Origin,
    /// `None` once it is known whether the command has started.
    run: Option<Run>,
}

impl<'a> StartingCommand<'a> {
    /// Gives the command its id. `code` stands for the arguments of one that has none yet.
    pub fn new(
        recorder: &'a Arc<Recorder>,
        command: &mut Command,
        code: Option<&str>,
        origin: Origin,
    ) -> Self {
        let id = command.id.get_or_insert_with(random_hex::<8>).clone();
        let line = command_line(command.argv.iter().map(|word| word.as_encoded_bytes()));
        let has_terminal = matches!(command.stdio, Stdio::Terminal(_));
        let run = new_run(id, has_terminal, SystemTime::now(), code.unwrap_or(&line));
        Self { recorder, origin, run: Some(run) }
    }

    /// Records the command if it has started.
    pub fn finish(mut self, started: Result<Execution>) -> Result<Execution> {
        let run = self.run.take();
        let mut execution = started?;
        let Some(run) = run else { return Ok(execution) };
        let (recorder, run) = (self.recorder.clone(), self.recorder.begin(run, Some(&self.origin)));
        let program = execution.program().to_owned();
        execution.set_observer(Box::new(move |event: &Event| match event {
            Event::Started { .. } => {}
            Event::Output { stream, bytes } => lock(&run.outputs).add_text(*stream, bytes),
            Event::Ended(ending) => {
                *lock(&run.fetched_outputs) = None;
                recorder.end_command(&run, ending, &program);
            }
        }));
        Ok(execution)
    }
}

/// The agent may have the command already, so a client that hangs up must not keep it out of the record.
impl Drop for StartingCommand<'_> {
    fn drop(&mut self) {
        if let Some(run) = self.run.take() {
            self.recorder.begin(run, Some(&self.origin));
        }
    }
}

/// Newest first. It stops early once it has all of `wanted`, if there are any.
async fn list(instance: &Instance, only: CommandFilter, wanted: &[&str]) -> Result<Vec<CommandInfo>> {
    let (mut listed, mut missing) = (Vec::<CommandInfo>::new(), wanted.to_vec());
    for _ in 0..MOST_PAGES {
        let before = listed.last().map(|command| command.serial);
        let (page, has_more) = instance.commands(before, 100, only.clone()).await?;
        missing.retain(|id| !page.iter().any(|command| command.id == *id));
        listed.extend(page);
        if !has_more || listed.len() >= MOST_LISTED || (!wanted.is_empty() && missing.is_empty()) {
            break;
        }
    }
    Ok(listed)
}

async fn read_last_events(instance: &Instance, command: &CommandInfo, count: u64) -> Result<Outputs> {
    let after = command.last_event.saturating_sub(count);
    let mut execution = instance.attach(&command.id, after, false).await?;
    let mut outputs = Outputs::default();
    while let Some(update) = execution.next().await? {
        match update {
            Update::Event { event: Event::Output { stream, bytes }, .. } => outputs.add_text(stream, &bytes),
            Update::Event { .. } => {}
            Update::Dropped { .. } => outputs.is_cut = true,
        }
    }
    Ok(outputs)
}

impl Run {
    /// Fetches the end of a running command's output from the agent. A cell has its own already.
    pub async fn read_output(&self, instance: &Instance) -> Result<()> {
        let Some(id) = self.command_id() else { return Ok(()) };
        if let Some(command) = list(instance, CommandFilter::Any, &[id]).await?.iter().find(|it| it.id == id)
        {
            self.read_output_of(instance, command).await;
        }
        Ok(())
    }

    async fn read_output_of(&self, instance: &Instance, command: &CommandInfo) {
        let read = async {
            // The first event is the start, which is no output.
            let has_earlier = |count| command.last_event > count + 1;
            let mut outputs = read_last_events(instance, command, FEW_EVENTS).await?;
            if !outputs.is_cut && has_earlier(FEW_EVENTS) {
                outputs = read_last_events(instance, command, MANY_EVENTS).await?;
                outputs.is_cut |= has_earlier(MANY_EVENTS);
            }
            Result::<_>::Ok(outputs)
        };
        match timeout(READ_PATIENCE, read).await {
            Ok(Ok(outputs)) => *lock(&self.fetched_outputs) = Some(outputs),
            _ => lock(&self.outputs).is_cut = true,
        }
    }
}

impl Recorder {
    fn end_command(&self, run: &Run, ending: &Ending, program: &str) {
        self.note_oom_kills(ending.sandbox.oom_kills, ending.oom_kills);
        let stop = lock(&run.stop).clone();
        self.end(run, endings::of_command(ending, program, stop));
    }

    async fn end_listed_command(&self, instance: &Instance, run: &Run, command: &CommandInfo) {
        let Some(mut ending) = command.ending else { return };
        // Its kernel may have lived just long enough to report some other end.
        if ending.oom_kills > 0 && instance.peak_if_died_of_memory().is_some() {
            ending.outcome = Outcome::OutOfMemory;
        }
        run.read_output_of(instance, command).await;
        let program = command_line(command.argv.iter().take(1).map(|word| word.as_slice()));
        self.end_command(run, &ending, &program);
    }

    pub fn running_commands(&self) -> Vec<Arc<Run>> {
        self.running().into_iter().filter(|run| run.command_id().is_some()).collect()
    }

    /// As [`Run::note_stop`], by the command's own id.
    pub fn note_signal(&self, command_id: &str, signal: i32) {
        if let Some(run) = self.running().iter().rfind(|run| run.command_id() == Some(command_id)) {
            run.note_stop(signal);
        }
        self.note_activity();
    }

    /// Records the ends that no client has read. Returns the other commands, with what the agent says of each.
    pub async fn find_ended_commands(&self, instance: &Instance) -> Result<Vec<(Arc<Run>, CommandInfo)>> {
        let runs = self.running_commands();
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        let (mut going_on, mut gone) = (Vec::new(), Vec::new());
        let running = list(instance, CommandFilter::Running, &[]).await?;
        for run in runs {
            match running.iter().find(|command| Some(command.id.as_str()) == run.command_id()) {
                Some(command) => going_on.push((run, command.clone())),
                None => gone.push(run),
            }
        }
        if gone.is_empty() {
            return Ok(going_on);
        }
        let wanted: Vec<_> = gone.iter().filter_map(|run| run.command_id()).collect();
        let history = list(instance, CommandFilter::Any, &wanted).await?;
        for run in &gone {
            match history.iter().find(|command| Some(command.id.as_str()) == run.command_id()) {
                Some(command) => self.end_listed_command(instance, run, command).await,
                None => {
                    let why = Origin::of(Cause::Lost).with_detail("the sandbox has no trace of it");
                    self.end(run, Conclusion::new(EndStatus::Unknown, Some(why)));
                }
            }
        }
        Ok(going_on)
    }

    /// Before a sandbox's processes end: its commands' output would go with them.
    pub async fn keep_output_of_commands(&self, instance: &Instance) -> Result<()> {
        for (run, command) in self.find_ended_commands(instance).await? {
            run.read_output_of(instance, &command).await;
        }
        Ok(())
    }

    /// Records the commands that the sandbox had before this server took charge of it, and that have no event: those
    /// that run, and those that started `since` then. `known` has the ids of the rest. Returns how many there were.
    pub async fn recover_commands(
        &self,
        instance: &Instance,
        known: &HashSet<String>,
        since: SystemTime,
        until: SystemTime,
    ) -> Result<u64> {
        let mut commands = list(instance, CommandFilter::Any, &[]).await?;
        let started =
            |command: &CommandInfo| SystemTime::UNIX_EPOCH.checked_add(command.started).unwrap_or(until);
        let mut place = 0;
        commands.retain(|command| {
            place += 1;
            let is_new = command.ending.is_none() || (started(command) > since && place <= MOST_RECOVERED);
            is_new
                && started(command) < until
                && !known.contains(&command.id)
                && command.id.len() <= LONGEST_ID
        });
        for command in commands.iter().rev() {
            let line = command_line(command.argv.iter().map(|word| word.as_slice()));
            let run =
                self.begin(new_run(command.id.clone(), command.terminal, started(command), &line), None);
            self.end_listed_command(instance, &run, command).await;
        }
        Ok(commands.len() as u64)
    }
}
