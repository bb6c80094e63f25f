//! A command that has been started: its events, and its input.

use std::sync::atomic::Ordering;
use std::time::Duration;

use arenite_common::{ErrorKind, Result};
use arenite_protocol::{self as protocol, Ending, Event, Outcome, Reply, Stream};
use tokio::time::{Instant, timeout_at};

use super::Instance;
use super::link::Link;
use crate::report::Verdict;

/// How long past a deadline the agent may stay silent before the host ends the whole sandbox.
const GRACE: Duration = Duration::from_secs(20);

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Update {
    Event {
        number: u64,
        event: Event,
    },
    /// The bounded log has let go of this many events, which would have come next.
    Dropped {
        events: u64,
    },
}

/// Dropping this stops nothing: the command runs on, and can be attached to.
pub struct Execution {
    instance: Instance,
    link: Link,
    pub id: String,
    program: String,
    first: Option<Reply>,
    began: Instant,
    /// The number of the last event so far, until the command has ended.
    last: Option<u64>,
    /// The timeout, when it runs out, and the sandbox's count of pauses when that was worked out.
    backstop: Option<(Duration, Instant, u64)>,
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
        let room = limit.saturating_sub(kept.len());
        self.truncated |= bytes.len() > room;
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

impl Execution {
    pub(super) fn new(
        instance: Instance,
        link: Link,
        id: String,
        program: String,
        timeout: Option<Duration>,
    ) -> Self {
        let pauses = instance.0.pauses.load(Ordering::Relaxed);
        let backstop =
            timeout.and_then(|timeout| Some((timeout, Instant::now().checked_add(timeout)?, pauses)));
        Self { instance, link, id, program, first: None, began: Instant::now(), last: Some(0), backstop }
    }

    pub(super) async fn begun(mut self) -> Result<Self> {
        self.first = Some(self.receive().await?);
        self.link.step = format!("follow {:?}", self.program);
        Ok(self)
    }

    /// The next update, or `None` after the last. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        match self.receive().await.or_else(|error| self.ended_with_its_sandbox().ok_or(error))? {
            Reply::Event { number, mut event } => {
                // Its kernel may have lived just long enough to report some other end.
                if let Event::Ended(ending) = &mut event
                    && ending.oom_kills > 0
                    && self.instance.peak_if_died_of_memory().is_some()
                {
                    ending.outcome = Outcome::OutOfMemory;
                }
                self.last = (!matches!(event, Event::Ended(_))).then_some(number);
                Ok(Some(Update::Event { number, event }))
            }
            Reply::Dropped { events } => Ok(Some(Update::Dropped { events })),
            reply => self.link.expect_done(reply).map(|()| None),
        }
    }

    /// What the agent would have said, had it not run out of memory with the command.
    fn ended_with_its_sandbox(&self) -> Option<Reply> {
        let peak = self.instance.peak_if_died_of_memory()?;
        let Some(last) = self.last else { return Some(Reply::Done) };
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
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        while let Some((timeout, deadline, pauses)) = self.backstop {
            if let Ok(reply) = timeout_at(deadline.max(Instant::now()) + GRACE, self.link.receive()).await {
                return reply;
            }
            let now = self.instance.0.pauses.load(Ordering::Relaxed);
            if now == pauses && now.is_multiple_of(2) {
                self.instance.0.running.kill();
                return Err(ErrorKind::Interrupted
                    .error(format!("{:?} outlived its timeout, so its sandbox was stopped", self.program)));
            }
            self.backstop = Some((timeout, Instant::now() + timeout, now));
        }
        self.link.receive().await
    }

    /// Waits for the end, and keeps the first `limit` bytes of each stream.
    pub async fn capture(&mut self, limit: usize) -> Result<(Captured, Ending)> {
        let mut captured = Captured::default();
        loop {
            match self.next().await?.ok_or_else(|| self.link.nonsense())? {
                Update::Event { event: Event::Output { stream, bytes }, .. } => {
                    captured.add(stream, &bytes, limit)
                }
                Update::Event { event: Event::Ended(ending), .. } => return Ok((captured, ending)),
                Update::Event { event: Event::Started { .. }, .. } => {}
                Update::Dropped { .. } => (captured.truncated, captured.has_gap) = (true, true),
            }
        }
    }

    pub fn verdict(&self, ending: &Ending) -> Verdict {
        Verdict::new(ending, &self.program)
    }
}

/// A way into a command's stdin. Writes wait while the command does not read.
pub struct Input(pub(super) Link);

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
        let reply = self.0.receive().await?;
        self.0.expect_done(reply)
    }
}
