//! Follows a driver while it runs one cell: passes its events on, and interrupts it at the timeout, on
//! request, or when the caller has gone.

use std::time::Duration;

use arenite_common::text::Decoder;
use arenite_common::units::show_duration;
use arenite_common::{ErrorKind, Result};
use arenite_protocol::{Ending, Stream};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep_until};

use super::driver::{DriverEvent, Exchange};
use super::drivers::Message;
use super::observer::{CellObserver, CellPlace};
use super::table::Driver;
use super::types::{Cell, CellEvent, CellStatus};
use crate::instance::Instance;

/// How long an interpreter may take to start, if the cell's timeout is shorter or its caller has gone.
const START_TIMEOUT: Duration = Duration::from_secs(60);

#[allow(clippy::large_enum_variant, reason = "there is one for each cell")]
pub enum RunEnd {
    Finished,
    /// The cell went on in spite of an interrupt.
    Unresponsive,
    DriverExited(Ending),
}

pub struct Run<'a> {
    pub status: CellStatus,
    instance: &'a Instance,
    events: &'a Sender<CellEvent>,
    observer: &'a dyn CellObserver,
    request_number: u64,
    cell: &'a Cell,
    deadline: Option<Instant>,
    /// Whether the driver has yet to begin its first cell. Neither the timeout nor the grace runs meanwhile.
    is_starting: bool,
    /// Whether the driver has begun this cell. What it wrote before that belongs to no cell.
    has_begun: bool,
    pub is_interrupted: bool,
    /// The last that it wrote before it began.
    early_output: Vec<u8>,
    /// An event that the caller has no room for yet. Meanwhile the driver is not read.
    unsent: Option<CellEvent>,
    stdout: Decoder,
    stderr: Decoder,
}

impl<'a> Run<'a> {
    pub fn new(
        instance: &'a Instance,
        events: &'a Sender<CellEvent>,
        observer: &'a dyn CellObserver,
        request_number: u64,
        cell: &'a Cell,
    ) -> Self {
        Self {
            status: CellStatus::Completed,
            instance,
            events,
            observer,
            request_number,
            cell,
            deadline: None,
            is_starting: false,
            has_begun: false,
            is_interrupted: false,
            early_output: Vec::new(),
            unsent: None,
            stdout: Decoder::default(),
            stderr: Decoder::default(),
        }
    }

    pub async fn follow(&mut self, driver: &mut Driver, request: Vec<u8>) -> Result<RunEnd> {
        self.is_starting = driver.is_starting;
        self.observer.sent(CellPlace { driver: driver.command.clone(), after: driver.last_event });
        let exchange = Exchange::begin(self.instance, driver, request).await?;
        self.read_to_end(exchange).await
    }

    /// For a cell that an earlier server has sent. The log may have dropped its beginning.
    pub async fn follow_again(&mut self, driver: &mut Driver) -> Result<RunEnd> {
        self.has_begun = true;
        let exchange = Exchange::listen(self.instance, driver).await?;
        self.read_to_end(exchange).await
    }

    async fn read_to_end(&mut self, mut exchange: Exchange<'_>) -> Result<RunEnd> {
        let (events, observer) = (self.events, self.observer);
        let mut pause_count = self.instance.pause_count();
        self.restart_deadline();
        loop {
            tokio::select! {
                biased;
                () = events.closed(), if !self.is_interrupted => self.interrupt(&exchange).await,
                () = observer.stop_request().notified(), if !self.is_interrupted => self.interrupt(&exchange).await,
                () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => {
                    let earlier = pause_count;
                    pause_count = self.instance.pause_count();
                    if !pause_count.has_run_since(earlier) {
                        // Time in a pause does not count.
                        self.restart_deadline();
                    } else if self.is_starting {
                        let limit = show_duration(self.time_allowed().unwrap_or_default());
                        return Err(ErrorKind::Interrupted.error(format!("the interpreter did not start in {limit}")));
                    } else if self.is_interrupted {
                        return Ok(RunEnd::Unresponsive);
                    } else {
                        self.status = CellStatus::TimedOut;
                        self.interrupt(&exchange).await;
                    }
                }
                permit = events.reserve(), if self.unsent.is_some() => {
                    if let (Ok(permit), Some(event)) = (permit, self.unsent.take()) {
                        permit.send(event);
                    }
                }
                event = exchange.next(), if self.unsent.is_none() => {
                    if let Some(end) = self.handle(event?, &exchange).await {
                        return Ok(end);
                    }
                }
            }
        }
    }

    fn time_allowed(&self) -> Option<Duration> {
        match (self.is_starting, self.is_interrupted) {
            (true, true) => Some(START_TIMEOUT),
            (true, false) => self.cell.timeout.map(|timeout| timeout.max(START_TIMEOUT)),
            (false, true) => Some(self.cell.interrupt_grace),
            (false, false) => self.cell.timeout,
        }
    }

    fn restart_deadline(&mut self) {
        self.deadline = self.time_allowed().and_then(|wait| Instant::now().checked_add(wait));
    }

    /// A cell that has not begun gets its signal when it does.
    async fn interrupt(&mut self, exchange: &Exchange<'_>) {
        self.is_interrupted = true;
        self.restart_deadline();
        if self.has_begun {
            exchange.interrupt().await;
        }
    }

    /// Returns how the run has ended, if it has.
    async fn handle(&mut self, event: DriverEvent, exchange: &Exchange<'_>) -> Option<RunEnd> {
        match event {
            DriverEvent::Exited(ending) => {
                // This may say why the interpreter could not start.
                if !self.has_begun && !self.early_output.is_empty() {
                    let text = String::from_utf8_lossy(&self.early_output).into_owned();
                    let output = CellEvent::Output { stream: Stream::Stderr, text };
                    self.observer.notice(&output);
                    let _ = self.events.try_send(output);
                }
                return Some(RunEnd::DriverExited(ending));
            }
            DriverEvent::Message(Message::End(number)) if number == self.request_number => {
                return Some(RunEnd::Finished);
            }
            DriverEvent::Message(Message::Begin(number)) if number == self.request_number => {
                self.has_begun = true;
                if self.is_starting {
                    self.is_starting = false;
                    self.restart_deadline();
                }
                if self.is_interrupted {
                    exchange.interrupt().await;
                }
            }
            event if self.has_begun => {
                self.unsent = self.translate(event);
                if let Some(event) = &self.unsent {
                    self.observer.notice(event);
                }
            }
            DriverEvent::Output(_, bytes) => self.early_output = bytes,
            DriverEvent::Message(_) => {}
        }
        None
    }

    fn translate(&mut self, event: DriverEvent) -> Option<CellEvent> {
        match event {
            DriverEvent::Output(stream, bytes) => {
                let decoder = if stream == Stream::Stderr { &mut self.stderr } else { &mut self.stdout };
                let text = decoder.add(&bytes);
                if text.is_empty() { None } else { Some(CellEvent::Output { stream, text }) }
            }
            DriverEvent::Message(Message::Result(result)) => Some(CellEvent::Result(result)),
            DriverEvent::Message(Message::Clear { wait }) => Some(CellEvent::Clear { wait }),
            // The error of a cell that has timed out is only our own interrupt.
            DriverEvent::Message(Message::Error(error)) if self.status == CellStatus::Completed => {
                self.status = CellStatus::Failed;
                Some(CellEvent::Error(error))
            }
            _ => None,
        }
    }

    /// What is left of a character that the output ended in the middle of.
    pub fn unfinished_text(self) -> Vec<CellEvent> {
        let mut events = Vec::new();
        for (stream, decoder) in [(Stream::Stdout, self.stdout), (Stream::Stderr, self.stderr)] {
            let text = decoder.finish();
            if !text.is_empty() {
                events.push(CellEvent::Output { stream, text });
            }
        }
        events
    }
}
