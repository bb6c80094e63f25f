//! One client's place in a command's events.

use std::time::{Duration, Instant};

use arenite_protocol::{CHUNK, ColdStart, Ending, Event, Refusal, Reply};

use crate::connection::Connection;
use crate::output_log::{OutputLog, Pages};

/// How long a reader may take nothing while someone else waits for it.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The least time between events that are not full. A stream of small writes then comes as few large
/// events, which cost clients far less, while a lone write is sent at once.
const PACE: Duration = Duration::from_millis(2);

/// A command's events so far.
pub struct Events {
    /// The first reader is told this, before event 1.
    pub cold_start: Option<ColdStart>,
    /// Event 1, once the program runs.
    pub pid: Option<u32>,
    /// Events 2 and up.
    pub log: OutputLog,
    pub ending: Option<Ending>,
}

impl Events {
    /// The number of the newest event.
    pub fn last(&self) -> u64 {
        let before_end = if self.pid.is_some() { self.log.next() - 1 } else { 0 };
        before_end + u64::from(self.ending.is_some())
    }
}

pub struct Reader {
    pub connection: Connection,
    /// The next event to send, or `None` when all that remains is in the connection's outbox.
    pub next: Option<u64>,
    /// The last event to send, if that comes before the end.
    until: Option<u64>,
    progressed: Instant,
    paced_until: Instant,
}

impl Reader {
    pub fn new(connection: Connection, after: u64, until: Option<u64>) -> Self {
        Self {
            connection,
            next: Some(after + 1),
            until,
            progressed: Instant::now(),
            paced_until: Instant::now(),
        }
    }

    /// Sends what it can. Returns whether the reader is still of use.
    pub fn feed(&mut self, events: &mut Events, pages: &Pages) -> bool {
        loop {
            let before = self.connection.unsent();
            if self.connection.flush().is_err() {
                return false;
            }
            if before == 0 || self.connection.unsent() < before {
                self.progressed = Instant::now();
            }
            if self.connection.unsent() > 0 {
                return true;
            }
            while self.connection.unsent() < CHUNK / 4 && self.queue_next(events, pages) {}
            if self.connection.unsent() == 0 {
                // A reader sends nothing, so anything but silence means that it has gone.
                return self.next.is_some() && matches!(self.connection.receive::<()>(), Ok(None));
            }
        }
    }

    fn queue_next(&mut self, events: &mut Events, pages: &Pages) -> bool {
        let Some(number) = self.next else { return false };
        let is_done = match self.until {
            Some(last) => number > last,
            None => events.ending.is_some() && number > events.last(),
        };
        if is_done {
            self.connection.queue(&Reply::Done);
            self.next = None;
            return false;
        }
        if number > events.last() || self.resumes_at(events).is_some_and(|at| Instant::now() < at) {
            return false;
        }
        if number == 1
            && let Some(cold) = events.cold_start.take()
        {
            self.connection.queue(&Reply::ColdStart(cold));
        }
        let event = match (events.pid, events.ending) {
            (_, Some(ending)) if number == events.last() => Event::Ended(ending),
            (Some(pid), _) if number == 1 => Event::Started { pid },
            _ => match events.log.read(number, pages) {
                Some((stream, bytes)) => {
                    self.paced_until = Instant::now() + PACE;
                    Event::Output { stream, bytes: bytes.into() }
                }
                None => {
                    self.connection.queue(&Reply::Dropped { events: events.log.first() - number });
                    self.next = Some(events.log.first());
                    return true;
                }
            },
        };
        self.connection.queue(&Reply::Event { number, event });
        self.next = Some(number + 1);
        true
    }

    /// Whether it wants output that has yet to come.
    pub fn follows(&self) -> bool {
        self.until.is_none()
    }

    /// When to send the next event, if it is being left to grow.
    pub fn resumes_at(&self, events: &Events) -> Option<Instant> {
        let waiting = self.follows() && events.ending.is_none() && self.connection.unsent() == 0;
        (waiting && events.log.is_growing(self.next?)).then_some(self.paced_until)
    }

    /// When this reader will count as stalled, if it is behind.
    pub fn stalls_at(&self) -> Option<Instant> {
        let is_behind = self.next.is_some() && self.connection.unsent() > 0;
        if is_behind { Some(self.progressed + STALL_TIMEOUT) } else { None }
    }

    /// Gives up the reader's hold on the log. It learns why if it ever reads again.
    pub fn dismiss(&mut self) {
        self.connection.queue(&Reply::Refused(Refusal::Stalled));
        self.next = None;
    }
}
