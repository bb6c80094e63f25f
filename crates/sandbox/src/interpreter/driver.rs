//! One driver that is running, as the host talks to it.

use std::collections::VecDeque;

use arenite_common::{Error, ErrorKind, Result};
use arenite_protocol::{Ending, Event, Scope, Stream};
use rustix::process::Signal;

use super::Context;
use super::drivers::{self, LONGEST_LINE, Message};
use crate::instance::{Execution, Instance, Update};

pub struct Driver {
    /// Its id holds the context, so the agent's list is all that a later server needs.
    pub command: String,
    /// The number of the last event that has been read.
    read: u64,
}

pub async fn kill(instance: &Instance, command: &str) {
    // This fails if nothing is left, which is as good.
    let _ = instance.signal(command, Signal::KILL.as_raw(), Scope::Tree).await;
}

impl Driver {
    pub async fn start(instance: &Instance, context: &Context) -> Result<Self> {
        let id = serde_json::json!([context, arenite_common::random_hex::<4>()]).to_string();
        let command = crate::instance::Command {
            id: Some(id.clone()),
            workdir: Some(context.cwd.clone().into()),
            user: instance.elevated(),
            ..drivers::command(context.language)
        };
        let mut execution = instance.start(command).await?;
        match execution.next().await? {
            Some(Update::Event { event: Event::Ended(ending), .. }) => Err(Error::invalid(
                execution.verdict(&ending).error.unwrap_or("the interpreter did not start".into()),
            )),
            _ => Ok(Self { command: id, read: 1 }),
        }
    }

    pub async fn find_all(instance: &Instance) -> Result<Vec<(Context, Self)>> {
        let read = |command: String| {
            let (context, _): (Context, String) = serde_json::from_str(&command).ok()?;
            Some((context, Self { command, read: 0 }))
        };
        Ok(instance.driven_commands().await?.into_iter().filter_map(read).collect())
    }

    /// Passes over all that it has said so far. Returns whether it is in the middle of a cell.
    pub async fn catch_up(&mut self, instance: &Instance) -> Result<bool> {
        let (mut execution, mut busy) = (instance.attach(&self.command, self.read, false).await?, false);
        while let Some(update) = execution.next().await? {
            match update {
                // The end of its last cell would not have gone before the rest.
                Update::Dropped { .. } => busy = true,
                Update::Event { number, event } => {
                    self.read = number;
                    if let Event::Output { stream: Stream::Side, bytes } = event {
                        busy = !matches!(serde_json::from_slice(&bytes), Ok(Message::End(_)));
                    }
                }
            }
        }
        Ok(busy)
    }

    /// Sends a request, and listens from where the last conversation stopped.
    pub async fn ask<'a>(&'a mut self, instance: &'a Instance, request: Vec<u8>) -> Result<Conversation<'a>> {
        let execution = instance.attach(&self.command, self.read, true).await?;
        let mut input = instance.input(&self.command).await?;
        // A driver that is still busy reads nothing, and one that has gone says so in its events.
        let mut sending = tokio::task::JoinSet::new();
        sending.spawn(async move { input.write(&request).await.and(input.flush().await) });
        Ok(Conversation {
            driver: self,
            instance,
            execution,
            line: Vec::new(),
            messages: VecDeque::new(),
            _sending: sending,
        })
    }
}

pub enum Heard {
    Output(Stream, Vec<u8>),
    Message(Message),
    Gone(Ending),
}

pub struct Conversation<'a> {
    driver: &'a mut Driver,
    instance: &'a Instance,
    execution: Execution,
    line: Vec<u8>,
    messages: VecDeque<Message>,
    _sending: tokio::task::JoinSet<Result<()>>,
}

impl Conversation<'_> {
    pub async fn interrupt(&self) {
        let _ = self.instance.signal(&self.driver.command, Signal::INT.as_raw(), Scope::Group).await;
    }

    /// A line that is no message is passed over, as the end of one that an earlier server began to read. Safe to cancel.
    pub async fn next(&mut self) -> Result<Heard> {
        loop {
            if let Some(message) = self.messages.pop_front() {
                return Ok(Heard::Message(message));
            }
            let update = self.execution.next().await?;
            let update = update.ok_or_else(|| ErrorKind::Interrupted.error("the interpreter has ended"))?;
            let Update::Event { number, event } = update else { continue };
            self.driver.read = number;
            match event {
                Event::Output { stream: Stream::Side, bytes } => self.take_in(&bytes)?,
                Event::Output { stream, bytes } => return Ok(Heard::Output(stream, bytes.into_vec())),
                Event::Ended(ending) => return Ok(Heard::Gone(ending)),
                Event::Started { .. } => {}
            }
        }
    }

    fn take_in(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.len() > LONGEST_LINE {
                return Err(ErrorKind::Exhausted.error("a result is over 32 MiB"));
            }
            if piece.ends_with(b"\n") {
                self.messages.extend(serde_json::from_slice(&std::mem::take(&mut self.line)).ok());
            }
        }
        Ok(())
    }
}
