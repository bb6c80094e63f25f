//! Follows a command until its end, as a shell would: passes its output on or collects it, and
//! passes signals to it. The command may be in this process's own sandbox, or on a server.

use std::time::Duration;

use anyhow::{Context, Result};
use arenite_sandbox::{Captured, Scope, Stream};
use rustix::process::Signal;

use crate::signals::Interrupts;
use crate::streams;

/// How long a program has to end by itself after SIGTERM or SIGHUP.
const GRACE: Duration = Duration::from_secs(3);

/// A second Ctrl-C kills the program if it comes this soon after the first.
const DOUBLE_CTRL_C: Duration = Duration::from_secs(1);

pub enum CommandEvent<End> {
    Output(Stream, Vec<u8>),
    /// Some output is no longer held.
    Dropped,
    End(End),
}

pub trait EventSource {
    type End;
    async fn next(&mut self) -> Result<CommandEvent<Self::End>>;
}

/// Failures do not matter here: the command may have just ended.
pub trait CommandControl {
    async fn signal(&self, signal: Signal, scope: Scope);
    async fn close_output(&self, stream: Stream);
}

#[derive(Clone, Copy)]
pub struct OutputOptions {
    /// Whether to collect the output, and not pass it on.
    pub collect: bool,
    /// Of each stream.
    pub limit: Option<u64>,
}

pub enum FollowOutcome<End> {
    Ended(End, Captured),
    /// A signal made this process stop waiting before the command ended.
    Abandoned(Signal),
}

pub async fn follow_command<E: EventSource>(
    events: E,
    controls: &impl CommandControl,
    output: OutputOptions,
    interrupts: &mut Interrupts,
) -> Result<FollowOutcome<E::End>> {
    tokio::select! {
        biased;
        signal = pass_signals(controls, interrupts) => Ok(FollowOutcome::Abandoned(signal)),
        ended = pass_output(events, controls, output) => ended,
    }
}

/// A signal is passed on. A second soon after it, or a program that runs past `GRACE`, kills all of its processes.
async fn pass_signals(controls: &impl CommandControl, interrupts: &mut Interrupts) -> Signal {
    let first = loop {
        let signal = interrupts.next().await;
        controls.signal(signal, Scope::Group).await;
        let patience = if signal == Signal::INT { DOUBLE_CTRL_C } else { GRACE };
        let has_second = tokio::time::timeout(patience, interrupts.next()).await.is_ok();
        // A program may catch Ctrl-C and carry on.
        if has_second || signal != Signal::INT {
            break signal;
        }
    };
    controls.signal(Signal::KILL, Scope::Tree).await;
    // Our own output may be stuck, and then the end never comes through.
    let _ = tokio::time::timeout(GRACE, interrupts.next()).await;
    first
}

async fn pass_output<E: EventSource>(
    mut events: E,
    controls: &impl CommandControl,
    output: OutputOptions,
) -> Result<FollowOutcome<E::End>> {
    let limit = output.limit.map_or(usize::MAX, |limit| limit as usize);
    let mut captured = Captured::default();
    // How many more bytes of stdout and of stderr may be passed on. `None` once nobody reads the stream.
    let mut remaining = [Some(limit); 2];
    loop {
        let (stream, mut bytes) = match events.next().await? {
            CommandEvent::End(end) => return Ok(FollowOutcome::Ended(end, captured)),
            CommandEvent::Dropped => {
                captured.truncated = true;
                continue;
            }
            CommandEvent::Output(stream, bytes) => (stream, bytes),
        };
        if output.collect {
            captured.add(stream, &bytes, limit);
            continue;
        }
        let index = usize::from(stream == Stream::Stderr);
        let Some(left) = remaining[index] else { continue };
        captured.truncated |= bytes.len() > left;
        bytes.truncate(left);
        remaining[index] = Some(left - bytes.len());
        if bytes.is_empty() {
            continue;
        }
        match streams::pass_on(stream, bytes).await {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
                remaining[index] = None;
                controls.close_output(stream).await;
            }
            written => written.context("cannot write the program's output")?,
        }
    }
}
