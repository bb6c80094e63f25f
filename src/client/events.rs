//! A command on the server: its events, read across a server's restart, and its controls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use arenite_api::{self as wire, CloseOutputRequest, Event, SignalRequest};
use arenite_sandbox::{Scope, Stream, Verdict};
use arenite_server::convert::{stream_from_api, stream_to_api, verdict_from_api};
use reqwest::{Method, Response};
use rustix::process::Signal;

use super::api::{Route, ServerError, Unreachable, is_invalid};
use crate::follow::{CommandControl, CommandEvent, EventSource};

/// How long to wait for a server to come back.
const PATIENCE: Duration = Duration::from_secs(60);

/// Of one piece of input whose answer is lost.
const MOST_RESENDS: usize = 50;

/// Tries again while there is no server to hear the request.
async fn retry_while_unreachable<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let give_up = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(error) if error.is::<Unreachable>() && Instant::now() < give_up => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            outcome => return outcome,
        }
    }
}

pub struct EventStream {
    response: Response,
    buffer: Vec<u8>,
    last: u64,
    /// Where to go on from `last` if the connection breaks.
    pub resume_at: Option<Route>,
}

impl EventStream {
    pub fn new(response: Response) -> Self {
        Self { response, buffer: Vec::new(), last: 0, resume_at: None }
    }

    /// `None` at the stream's proper end.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        let mut searched = 0;
        loop {
            if let Some(end) =
                self.buffer[searched..].iter().position(|byte| *byte == b'\n').map(|offset| searched + offset)
            {
                let event = serde_json::from_slice(&self.buffer[..end])
                    .context("the server sent a malformed event")?;
                self.buffer.drain(..=end);
                match &event {
                    Event::Start { sequence_number, .. }
                    | Event::Output { sequence_number, .. }
                    | Event::End { sequence_number, .. } => {
                        self.last = *sequence_number;
                    }
                    Event::Dropped { events } => self.last += events,
                    Event::Error { message } => bail!("{message}"),
                }
                return Ok(Some(event));
            }
            searched = self.buffer.len();
            match (self.response.chunk().await, &self.resume_at) {
                (Ok(Some(chunk)), _) => self.buffer.extend(chunk),
                (Ok(None), _) => return Ok(None),
                (Err(error), None) => return Err(error).context("the connection to the server broke"),
                (Err(_), Some(route)) => {
                    // A dying server may still take a connection, and then drop it.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    let route = route.clone().with("after", self.last);
                    self.response =
                        retry_while_unreachable(async || route.send(Method::GET, |request| request).await)
                            .await?;
                    self.buffer.clear();
                    searched = 0;
                }
            }
        }
    }
}

impl EventSource for EventStream {
    /// `None` if the stream was only to reach the present.
    type End = Option<Verdict>;

    async fn next(&mut self) -> Result<CommandEvent<Self::End>> {
        loop {
            return Ok(match self.next_event().await? {
                Some(Event::Start { .. } | Event::Error { .. }) => continue,
                Some(Event::Output { stream, data, .. }) => CommandEvent::Output(
                    stream_from_api(stream),
                    data.decode().context("the server sent malformed output")?,
                ),
                Some(Event::Dropped { .. }) => CommandEvent::Dropped,
                Some(Event::End { result, .. }) => CommandEvent::End(Some(verdict_from_api(result))),
                None => CommandEvent::End(None),
            });
        }
    }
}

#[derive(Clone)]
pub struct RemoteCommand(pub Route);

impl RemoteCommand {
    /// One request a piece, so that input carries on after the server's restart.
    pub async fn pass_stdin(&self) -> Result<()> {
        let mut chunks = crate::streams::read_stdin();
        let mut offset = 0;
        let mut takes_offsets = true;
        loop {
            let chunk = chunks.recv().await;
            let is_last = chunk.is_none();
            let route = self.0.join("stdin").with("close", is_last);
            let bytes = chunk.unwrap_or_default();
            if takes_offsets {
                match write_until_answered(&route.clone().with("offset", offset), &bytes).await {
                    // An earlier version has started the sandbox, and nothing was written.
                    Err(error) if offset == 0 && is_invalid(&error) => takes_offsets = false,
                    written => written?,
                }
            }
            if !takes_offsets {
                write(&route, &bytes).await?;
            }
            if is_last {
                return Ok(());
            }
            offset += bytes.len();
        }
    }
}

async fn write(route: &Route, bytes: &[u8]) -> Result<()> {
    let send = async || route.send(Method::POST, |request| request.body(bytes.to_vec())).await;
    retry_while_unreachable(send).await?.bytes().await?;
    Ok(())
}

/// For a route with an offset, where bytes that arrive twice are written once.
async fn write_until_answered(route: &Route, bytes: &[u8]) -> Result<()> {
    for _ in 0..MOST_RESENDS {
        match write(route, bytes).await {
            Err(error) if !error.is::<ServerError>() && !error.is::<Unreachable>() => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            outcome => return outcome,
        }
    }
    write(route, bytes).await
}

impl CommandControl for RemoteCommand {
    async fn signal(&self, signal: Signal, scope: Scope) {
        let scope = if scope == Scope::Tree { wire::Scope::Tree } else { wire::Scope::Group };
        let _ = self
            .0
            .join("signal")
            .post_only(&SignalRequest { signal: Some(signal.as_raw().to_string()), scope })
            .await;
    }

    async fn close_output(&self, stream: Stream) {
        let _ = self
            .0
            .join("close-output")
            .post_only(&CloseOutputRequest { stream: stream_to_api(stream) })
            .await;
    }
}
