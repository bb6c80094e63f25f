//! A command that has been started: its events, and its input.

use std::sync::Arc;
use std::time::Duration;

use arenite_common::{ErrorKind, Result, off_runtime};
use arenite_protocol::{self as protocol, ColdStart, Ending, Event, Outcome, Reply, Stream};
use tokio::time::{Instant, timeout_at};

use super::agent::{Agent, PauseCount};
use super::connection::Connection;
use crate::report::Verdict;

/// How long past a deadline the agent may stay silent before the host ends the whole sandbox.
const GRACE: Duration = Duration::from_secs(20);

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Update {
    Event {
        number: u64,
        event: Event,
    },
    /// The bounded log has dropped this many events, which would have come next.
    Dropped {
        events: u64,
    },
}

/// How a Python that could have had a memory file has started.
pub enum PythonStartKind {
    Warm,
    Cold { reason: String },
}

/// Sees each event that is read from an execution, before the reader does.
pub type EventObserver = Box<dyn FnMut(&Event) + Send + Sync>;

/// Dropping this stops nothing: the command runs on, and can be attached to.
pub struct Execution {
    agent: Arc<Agent>,
    connection: Connection,
    pub id: String,
    pub python_start: Option<PythonStartKind>,
    cold_start: Option<ColdStart>,
    program: String,
    /// It has been received, and not yet been given out.
    first_reply: Option<Reply>,
    began: Instant,
    /// The number of the last event so far, until the command has ended.
    last_number: Option<u64>,
    watchdog: Option<Watchdog>,
    observer: Option<EventObserver>,
}

/// The agent enforces a command's timeout. This is for when it fails to.
#[derive(Clone, Copy)]
struct Watchdog {
    timeout: Duration,
    deadline: Instant,
    /// As of when the deadline was set.
    pause_count: PauseCount,
}

impl Watchdog {
    /// `None` if the timeout is too long ever to run out.
    fn start(timeout: Duration, agent: &Agent) -> Option<Self> {
        Some(Self {
            timeout,
            deadline: Instant::now().checked_add(timeout)?,
            pause_count: agent.pause_count(),
        })
    }
}

/// The first bytes of a command's output.
#[derive(Default)]
pub struct Captured {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub truncated: bool,
    /// Whether the log had dropped some of it, which happens only while nobody reads.
    pub has_gap: bool,
}

impl Captured {
    /// Keeps at most `limit` bytes a stream.
    pub fn add(&mut self, stream: Stream, bytes: &[u8], limit: usize) {
        let kept = if stream == Stream::Stderr { &mut self.stderr } else { &mut self.stdout };
        let left = limit.saturating_sub(kept.len());
        self.truncated |= bytes.len() > left;
        kept.extend_from_slice(&bytes[..bytes.len().min(left)]);
    }
}

impl Execution {
    pub(super) fn new(
        agent: Arc<Agent>,
        connection: Connection,
        id: String,
        program: String,
        timeout: Option<Duration>,
    ) -> Self {
        let watchdog = timeout.and_then(|timeout| Watchdog::start(timeout, &agent));
        Self {
            agent,
            connection,
            id,
            python_start: None,
            cold_start: None,
            program,
            first_reply: None,
            began: Instant::now(),
            last_number: Some(0),
            watchdog,
            observer: None,
        }
    }

    pub fn set_observer(&mut self, observer: EventObserver) {
        self.observer = Some(observer);
    }

    pub fn program(&self) -> &str {
        &self.program
    }

    pub(super) async fn wait_for_first_reply(mut self) -> Result<Self> {
        let mut first = self.receive().await?;
        if let Reply::ColdStart(cold) = first {
            self.cold_start = Some(cold);
            first = self.receive().await?;
        }
        self.first_reply = Some(first);
        self.connection.step = format!("follow {:?}", self.program);
        Ok(self)
    }

    pub(crate) fn take_cold_start(&mut self) -> Option<ColdStart> {
        self.cold_start.take()
    }

    /// The next update, or `None` after the last. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        let mut received = self.receive().await;
        // It was meant for the caller that started the command, who has gone.
        if let Ok(Reply::ColdStart(_)) = received {
            received = self.receive().await;
        }
        let reply = match received {
            Ok(reply) => reply,
            Err(error) => self.reply_if_out_of_memory().ok_or(error)?,
        };
        match reply {
            Reply::Event { number, mut event } => {
                // Its kernel may have lived just long enough to report some other end.
                if let Event::Ended(ending) = &mut event
                    && ending.oom_kills > 0
                    && self.agent.peak_if_died_of_memory().is_some()
                {
                    ending.outcome = Outcome::OutOfMemory;
                }
                self.last_number = if matches!(event, Event::Ended(_)) { None } else { Some(number) };
                if let Some(observer) = &mut self.observer {
                    observer(&event);
                }
                Ok(Some(Update::Event { number, event }))
            }
            Reply::Dropped { events } => Ok(Some(Update::Dropped { events })),
            reply => {
                self.connection.expect_done(reply)?;
                Ok(None)
            }
        }
    }

    /// What the agent would have said, had it not run out of memory with the command.
    fn reply_if_out_of_memory(&self) -> Option<Reply> {
        let peak = self.agent.peak_if_died_of_memory()?;
        let Some(last) = self.last_number else { return Some(Reply::Done) };
        let ending = Ending {
            outcome: Outcome::OutOfMemory,
            duration: self.began.elapsed(),
            cpu: Duration::ZERO,
            peak_resident_bytes: peak,
            oom_kills: 1,
            refused_forks: 0,
            sandbox: Default::default(),
            disk_was_full: false,
        };
        Some(Reply::Event { number: last.saturating_add(1), event: Event::Ended(ending) })
    }

    async fn receive(&mut self) -> Result<Reply> {
        if let Some(first) = self.first_reply.take() {
            return Ok(first);
        }
        while let Some(watchdog) = self.watchdog {
            let give_up = watchdog.deadline.max(Instant::now()) + GRACE;
            if let Ok(reply) = timeout_at(give_up, self.connection.receive()).await {
                return reply;
            }
            if self.agent.pause_count().has_run_since(watchdog.pause_count) {
                let running = self.agent.running.clone();
                off_runtime(move || {
                    running.kill();
                    Ok(())
                })
                .await?;
                return Err(ErrorKind::Interrupted
                    .error(format!("{:?} outlived its timeout, so its sandbox was stopped", self.program)));
            }
            // Time in a pause does not count.
            self.watchdog = Watchdog::start(watchdog.timeout, &self.agent);
        }
        self.connection.receive().await
    }

    /// Waits for the end, and keeps the first `limit` bytes of each stream.
    pub async fn capture(&mut self, limit: usize) -> Result<(Captured, Ending)> {
        let mut captured = Captured::default();
        loop {
            match self.next().await?.ok_or_else(|| self.connection.malformed_reply())? {
                Update::Event { event: Event::Output { stream, bytes }, .. } => {
                    captured.add(stream, &bytes, limit)
                }
                Update::Event { event: Event::Ended(ending), .. } => return Ok((captured, ending)),
                Update::Event { event: Event::Started { .. }, .. } => {}
                Update::Dropped { .. } => {
                    captured.truncated = true;
                    captured.has_gap = true;
                }
            }
        }
    }

    pub fn verdict(&self, ending: &Ending) -> Verdict {
        Verdict::new(ending, &self.program)
    }
}

/// A way into a command's stdin. Writes wait while the command does not read.
pub struct Input(pub(super) Connection);

impl Input {
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.send_bytes(&protocol::Input::Data(Default::default()), bytes).await
    }

    /// Sends end-of-file, except to a terminal.
    pub async fn close(&mut self) -> Result<()> {
        self.0.send(&protocol::Input::Close).await
    }

    /// Waits until all input so far has been passed to the command.
    pub async fn flush(&mut self) -> Result<()> {
        self.0.send(&protocol::Input::Flush).await?;
        self.0.receive_done().await
    }
}
