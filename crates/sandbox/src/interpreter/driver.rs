//! Starts and kills the driver of a context, and exchanges messages with it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use arenite_common::{Error, ErrorKind, Result, lock};
use arenite_isolation::Ability;
use arenite_protocol::{Account, Ending, Event, Outcome, Scope, Stream};
use rustix::process::Signal;
use tokio::task::JoinSet;

use super::drivers::{self, MAX_MESSAGE_BYTES, Message};
use super::language::CellLanguage;
use super::table::{ContextEntry, ContextState, Driver};
use super::types::Context;
use crate::instance::{Command, Execution, Instance, PythonStartKind, Update};
use crate::warm::leading_imports::leading_imports;

/// The SDKs wait a minute for a create.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(50);

/// `next_cell` is empty if it is not known yet.
pub async fn ensure_started(
    instance: &Instance,
    entry: &ContextEntry,
    state: &mut ContextState,
    next_cell: &str,
) -> Result<()> {
    if state.is_deleted {
        return Err(ErrorKind::NotFound.error("the context has been deleted"));
    }
    // One that has run nothing is quickly replaced by one that has the cell's libraries too.
    let is_unused = |driver: &Driver| driver.is_starting && driver.is_warm;
    if state.driver.as_ref().is_some_and(is_unused) && !leading_imports(next_cell).is_empty() {
        kill(instance, entry).await;
        state.driver = None;
    }
    if state.driver.is_none() {
        let driver = start(instance, &entry.context, next_cell).await?;
        *lock(&entry.command) = Some(driver.command.clone());
        state.driver = Some(driver);
    }
    Ok(())
}

fn new_id(context: &Context) -> String {
    serde_json::json!([context, arenite_common::random_hex::<4>()]).to_string()
}

async fn start(instance: &Instance, context: &Context, first_cell: &str) -> Result<Driver> {
    let id = new_id(context);
    let mut command = Command {
        id: Some(id.clone()),
        workdir: Some(context.cwd.clone().into()),
        user: instance.sudo_account(),
        ..drivers::command(context, first_cell)?
    };
    if context.language == CellLanguage::Python && instance.facts().backend.can(Ability::SavedProcesses) {
        command.env.insert(drivers::COPIED_UNNOTICED.into(), "1".into());
    }
    let mut execution = instance.start(command).await?;
    if let Some(Update::Event { event: Event::Ended(ending), .. }) = execution.next().await? {
        let why = execution.verdict(&ending).error.unwrap_or("the interpreter did not start".into());
        return Err(Error::invalid(why));
    }
    drivers::prepare(instance, context, &id).await;
    let is_warm = match execution.python_start {
        Some(PythonStartKind::Warm) => context.language == CellLanguage::Python,
        Some(PythonStartKind::Cold { reason }) => {
            tracing::debug!(context = context.id, reason, "Python has started cold");
            false
        }
        None => false,
    };
    Ok(Driver { command: id, last_event: 1, is_starting: true, is_warm })
}

/// Starts a Python driver from a memory file, and waits until it has come to life. An error says why it has not.
pub async fn restore(
    instance: &Instance,
    context: &Context,
    user: Option<Account>,
    memory_file: PathBuf,
) -> Result<Driver> {
    let id = new_id(context);
    let command =
        Command { id: Some(id.clone()), workdir: Some("/".into()), user, ..drivers::restored_python() };
    let mut execution = instance.start_from_memory(command, memory_file).await?;
    if let Some(cold) = execution.take_cold_start() {
        return Err(Error::invalid(cold.reason.replace(char::is_control, " ")));
    }
    let first_message = async {
        while let Some(update) = execution.next().await? {
            match update {
                Update::Event { event: Event::Output { stream: Stream::Side, .. }, .. } => return Ok(()),
                Update::Event { event: Event::Ended(ending), .. }
                    if ending.outcome == Outcome::OutOfMemory =>
                {
                    return Err(Error::invalid("it does not fit in the sandbox's memory limit"));
                }
                _ => {}
            }
        }
        Err(Error::invalid("its interpreter ended as it was restored"))
    };
    let Ok(outcome) = tokio::time::timeout(RESTORE_TIMEOUT, first_message).await else {
        let _ = instance.signal(&id, Signal::KILL.as_raw(), Scope::Tree).await;
        return Err(Error::invalid("a library's fork handler did not return"));
    };
    outcome?;
    Ok(Driver { command: id, last_event: 1, is_starting: false, is_warm: false })
}

/// Kills the context's driver, if it has one, and all that it has started.
pub async fn kill(instance: &Instance, entry: &ContextEntry) {
    let command = lock(&entry.command).take();
    if let Some(command) = command {
        // This fails if nothing is left, which is as good.
        let _ = instance.signal(&command, Signal::KILL.as_raw(), Scope::Tree).await;
    }
}

/// Those that run in the sandbox, whoever started them.
pub async fn find_all(instance: &Instance) -> Result<Vec<(Context, Driver)>> {
    let mut found = Vec::new();
    for command in instance.driven_commands().await? {
        if let Ok((context, _)) = serde_json::from_str::<(Context, String)>(&command) {
            found.push((context, Driver { command, last_event: 0, is_starting: false, is_warm: false }));
        }
    }
    Ok(found)
}

/// Skips all that the driver has sent so far. Returns whether it is in the middle of a cell.
pub async fn skip_backlog(instance: &Instance, driver: &mut Driver) -> Result<bool> {
    let mut execution = instance.attach(&driver.command, driver.last_event, false).await?;
    let mut is_busy = false;
    while let Some(update) = execution.next().await? {
        match update {
            // The log drops its oldest events, so the end of the last cell is not among those.
            Update::Dropped { .. } => is_busy = true,
            Update::Event { number, event } => {
                driver.last_event = number;
                if let Event::Output { stream: Stream::Side, bytes } = event {
                    is_busy = !matches!(
                        serde_json::from_slice(&bytes),
                        Ok(Message::End(_) | Message::Restored { is_busy: false })
                    );
                }
            }
        }
    }
    Ok(is_busy)
}

pub enum DriverEvent {
    Output(Stream, Vec<u8>),
    Message(Message),
    Exited(Ending),
}

/// One request to a driver, and the events that follow it.
pub struct Exchange<'a> {
    driver: &'a mut Driver,
    instance: &'a Instance,
    execution: Execution,
    partial_line: Vec<u8>,
    messages: VecDeque<Message>,
    /// The task that writes the request. It ends when this is dropped.
    sending: JoinSet<Result<()>>,
}

impl<'a> Exchange<'a> {
    /// Sends a request, and reads on from where the last exchange stopped.
    pub async fn begin(instance: &'a Instance, driver: &'a mut Driver, request: Vec<u8>) -> Result<Self> {
        let mut exchange = Self::listen(instance, driver).await?;
        let mut input = instance.input(&exchange.driver.command).await?;
        // A driver that is still busy reads nothing, and one that has gone says so in its events.
        exchange.sending.spawn(async move {
            input.write(&request).await?;
            input.flush().await
        });
        Ok(exchange)
    }

    /// Reads on from where the last exchange stopped, and sends nothing.
    pub async fn listen(instance: &'a Instance, driver: &'a mut Driver) -> Result<Self> {
        let execution = instance.attach(&driver.command, driver.last_event, true).await?;
        Ok(Self {
            driver,
            instance,
            execution,
            partial_line: Vec::new(),
            messages: VecDeque::new(),
            sending: JoinSet::new(),
        })
    }

    pub async fn interrupt(&self) {
        let _ = self.instance.signal(&self.driver.command, Signal::INT.as_raw(), Scope::Group).await;
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<DriverEvent> {
        loop {
            if let Some(message) = self.messages.pop_front() {
                return Ok(DriverEvent::Message(message));
            }
            let Some(update) = self.execution.next().await? else {
                return Err(ErrorKind::Interrupted.error("the interpreter has ended"));
            };
            let Update::Event { number, event } = update else { continue };
            self.driver.last_event = number;
            match event {
                Event::Output { stream: Stream::Side, bytes } => self.parse_messages(&bytes)?,
                Event::Output { stream, bytes } => return Ok(DriverEvent::Output(stream, bytes.into_vec())),
                Event::Ended(ending) => return Ok(DriverEvent::Exited(ending)),
                Event::Started { .. } => {}
            }
        }
    }

    /// A line that is no message is skipped. It may be the end of one that an earlier server began to read.
    fn parse_messages(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial_line.extend_from_slice(piece);
            if self.partial_line.len() > MAX_MESSAGE_BYTES {
                return Err(ErrorKind::Exhausted.error("a result is over 32 MiB"));
            }
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial_line);
                if let Ok(message) = serde_json::from_slice(&line) {
                    self.driver.is_starting = false;
                    self.messages.push_back(message);
                }
            }
        }
        Ok(())
    }
}
