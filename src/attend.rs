//! Stays with a command until its end, as a shell would: passes its output on or collects it, and
//! passes signals to it. The command may be in this process's own sandbox, or on a server.

use std::time::Duration;

use anyhow::{Context, Result};
use arenite_sandbox::{Captured, Scope, Stream};
use rustix::process::Signal;
use tokio::time::{Instant, sleep_until};

use crate::signals::Interrupts;
use crate::streams;

/// How long a program has to end by itself after SIGTERM or SIGHUP.
const GRACE: Duration = Duration::from_secs(3);

pub enum Piece<End> {
    Output(Stream, Vec<u8>),
    /// Some output is no longer held.
    Gap,
    End(End),
}

pub trait Events {
    type End;
    async fn next(&mut self) -> Result<Piece<Self::End>>;
}

/// Failures do not matter here: the command may have just ended.
pub trait Controls {
    async fn signal(&self, signal: Signal, scope: Scope);
    async fn close_output(&self, stream: Stream);
}

#[derive(Clone, Copy)]
pub struct Handling {
    /// Whether to collect the output, and not pass it on.
    pub collect: bool,
    /// Of each stream.
    pub limit: Option<u64>,
}

pub enum Attended<End> {
    Ended(End, Captured),
    /// The caller insisted on leaving before the end had come through.
    Abandoned(Signal),
}

pub async fn attend<E: Events>(
    events: E,
    controls: &impl Controls,
    handling: Handling,
    interrupts: &mut Interrupts,
) -> Result<Attended<E::End>> {
    tokio::select! {
        biased;
        signal = pass_signals(controls, interrupts) => Ok(Attended::Abandoned(signal)),
        ended = pass_output(events, controls, handling) => ended,
    }
}

/// The first signal is passed on. A second, or a program that outstays its grace, ends the tree.
async fn pass_signals(controls: &impl Controls, interrupts: &mut Interrupts) -> Signal {
    let first = interrupts.next().await;
    controls.signal(first, Scope::Group).await;
    // A program may catch Ctrl-C and carry on.
    tokio::select! {
        _ = interrupts.next() => {}
        () = sleep_until(Instant::now() + GRACE), if first != Signal::INT => {}
    }
    controls.signal(Signal::KILL, Scope::Tree).await;
    // Our own output may be stuck, and then the end never comes through.
    let _ = tokio::time::timeout(GRACE, interrupts.next()).await;
    first
}

async fn pass_output<E: Events>(
    mut events: E,
    controls: &impl Controls,
    handling: Handling,
) -> Result<Attended<E::End>> {
    let limit = handling.limit.map_or(usize::MAX, |limit| limit as usize);
    let (mut captured, mut room) = (Captured::default(), [Some(limit); 2]);
    loop {
        match events.next().await? {
            Piece::End(end) => return Ok(Attended::Ended(end, captured)),
            Piece::Gap => captured.truncated = true,
            Piece::Output(stream, bytes) if handling.collect => captured.add(stream, &bytes, limit),
            Piece::Output(stream, mut bytes) => {
                // `None` once nobody reads the stream.
                let room = &mut room[usize::from(stream == Stream::Stderr)];
                let Some(left) = *room else { continue };
                captured.truncated |= bytes.len() > left;
                bytes.truncate(left);
                *room = Some(left - bytes.len());
                let passed = if bytes.is_empty() { Ok(()) } else { streams::pass_on(stream, bytes).await };
                if passed.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
                    *room = None;
                    controls.close_output(stream).await;
                } else {
                    passed.context("cannot write the program's output")?;
                }
            }
        }
    }
}
