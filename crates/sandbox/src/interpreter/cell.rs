//! Sees one cell through, from its turn to its one final answer.

use std::time::Duration;

use arenite_common::text::Decoder;
use arenite_common::{ErrorKind, Result, lock};
use arenite_protocol::{Ending, Outcome, Stream};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep_until};

use super::driver::{Conversation, Driver, Heard};
use super::drivers::{self, Message};
use super::{Cell, CellError, CellEvent, CellStatus, Slot};
use crate::instance::Instance;

/// How long an interrupted cell has to end, before its context is restarted.
const GRACE: Duration = Duration::from_secs(1);

pub struct State {
    driver: Option<Driver>,
    /// Whether the driver is an earlier server's, whose last cell may still be running.
    adopted: bool,
    count: u64,
    /// Whether the state was lost, and no caller has heard of it.
    restarted: bool,
    pub deleted: bool,
}

impl State {
    pub fn new(driver: Option<Driver>) -> Self {
        Self { adopted: driver.is_some(), driver, count: 0, restarted: false, deleted: false }
    }

    pub async fn start(&mut self, instance: &Instance, slot: &Slot) -> Result<()> {
        if self.deleted {
            return Err(ErrorKind::NotFound.error("the context has been deleted"));
        }
        if self.driver.is_none() {
            let driver = Driver::start(instance, &slot.context).await?;
            *lock(&slot.command) = Some(self.driver.insert(driver).command.clone());
        }
        Ok(())
    }

    async fn discard(&mut self, instance: &Instance, slot: &Slot) {
        slot.kill(instance).await;
        (self.restarted, self.adopted) = (self.restarted || self.driver.is_some(), false);
        (self.driver, self.count) = (None, 0);
    }

    /// Before a cell: lets go of a driver that has died, or that will not leave an earlier server's cell.
    async fn check_driver(&mut self, instance: &Instance, slot: &Slot) -> Result<()> {
        let Some(driver) = &mut self.driver else { return Ok(()) };
        let mut is_well = instance.driven_commands().await?.contains(&driver.command);
        if is_well && std::mem::take(&mut self.adopted) {
            is_well = comes_to_rest(instance, driver).await;
        }
        if !is_well {
            self.discard(instance, slot).await;
        }
        Ok(())
    }
}

/// Small enough for JavaScript, and unlike any that an earlier server has used.
fn request_number() -> u64 {
    u64::from_str_radix(&arenite_common::random_hex::<6>(), 16).unwrap_or_default()
}

/// A busy driver would take a request for the answer to a message, so it gets one only after its last end.
async fn comes_to_rest(instance: &Instance, driver: &mut Driver) -> bool {
    let rest = async {
        let mut busy = driver.catch_up(instance).await?;
        let mut conversation = driver.ask(instance, Vec::new()).await?;
        if busy {
            conversation.interrupt().await;
        }
        while busy {
            busy = !matches!(conversation.next().await?, Heard::Message(Message::End(_)));
        }
        Ok::<_, arenite_common::Error>(())
    };
    matches!(tokio::time::timeout(3 * GRACE, rest).await, Ok(Ok(())))
}

fn error(name: &str, value: String) -> CellEvent {
    CellEvent::Error(CellError { name: name.into(), value, traceback: String::new() })
}

pub async fn run(instance: &Instance, slot: &Slot, cell: Cell, events: &Sender<CellEvent>) {
    let mut state = tokio::select! {
        state = slot.state.lock() => state,
        () = events.closed() => return,
    };
    let ready =
        async { state.check_driver(instance, slot).await.and(state.start(instance, slot).await) }.await;
    state.count += 1;
    let (count, number) = (state.count, request_number());
    state.restarted &= events.send(CellEvent::Begun { count, restarted: state.restarted }).await.is_err();
    let mut run = Run {
        instance,
        events,
        number,
        timeout: cell.timeout,
        status: CellStatus::Completed,
        decoders: Default::default(),
    };
    let request = drivers::request(number, count, &cell.code, &cell.env);
    let outcome = match (ready, &mut state.driver) {
        (Ok(()), Some(driver)) => async { run.follow(driver.ask(instance, request).await?).await }.await,
        (ready, _) => ready.map(|()| End::Stuck),
    };
    let mut status = run.status;
    let is_lost = !matches!(outcome, Ok(End::Whole));
    let failure = match outcome {
        _ if status == CellStatus::TimedOut => {
            let limit = arenite_common::units::show_duration(cell.timeout.unwrap_or_default());
            Some(error("TimeoutError", format!("the cell was stopped after {limit}")))
        }
        Ok(End::Whole | End::Stuck) => None,
        Ok(End::Died(ending)) => Some(death(&ending)),
        Err(failure) => Some(error("InterpreterError", failure.message)),
    };
    if is_lost {
        state.discard(instance, slot).await;
    }
    if failure.is_some() && status == CellStatus::Completed {
        status = CellStatus::Failed;
    }
    let restarted = state.restarted;
    state.restarted &= events.is_closed();
    // A caller that is slow to read must not hold up the next.
    drop(state);
    for event in run.unfinished_text().chain(failure).chain([CellEvent::Ended { status, restarted }]) {
        let _ = events.send(event).await;
    }
}

fn death(ending: &Ending) -> CellEvent {
    let (name, how) = match ending.outcome {
        Outcome::OutOfMemory => ("MemoryError", "ran out of memory".into()),
        Outcome::OutOfDisk => ("InterpreterError", "was killed at a disk limit".into()),
        Outcome::Exited(code) => ("InterpreterError", format!("exited with code {code}")),
        Outcome::Signalled(signal) => ("InterpreterError", format!("was ended by signal {signal}")),
        _ => ("InterpreterError", "ended".into()),
    };
    error(name, format!("the interpreter {how}, and its state is lost"))
}

#[allow(clippy::large_enum_variant, reason = "there is one for each cell")]
enum End {
    Whole,
    Stuck,
    Died(Ending),
}

struct Run<'a> {
    instance: &'a Instance,
    events: &'a Sender<CellEvent>,
    number: u64,
    timeout: Option<Duration>,
    status: CellStatus,
    /// Of stdout and stderr.
    decoders: [Decoder; 2],
}

impl Run<'_> {
    /// What the driver wrote between cells is nobody's, and is left out.
    async fn follow(&mut self, mut conversation: Conversation<'_>) -> Result<End> {
        let later = |wait: Option<Duration>| wait.and_then(|wait| Instant::now().checked_add(wait));
        let (mut deadline, mut pauses) = (later(self.timeout), self.instance.pauses());
        let (mut begun, mut stopping, mut waiting, mut early) = (false, false, None, Vec::new());
        loop {
            tokio::select! {
                biased;
                () = self.events.closed(), if !stopping => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    let before = std::mem::replace(&mut pauses, self.instance.pauses());
                    if before != pauses || pauses % 2 == 1 {
                        deadline = later(if stopping { Some(GRACE) } else { self.timeout });
                        continue;
                    }
                    if stopping {
                        return Ok(End::Stuck);
                    }
                    self.status = CellStatus::TimedOut;
                }
                place = self.events.reserve(), if waiting.is_some() => {
                    place.ok().zip(waiting.take()).into_iter().for_each(|(place, event)| place.send(event));
                    continue;
                }
                heard = conversation.next(), if waiting.is_none() => {
                    waiting = match heard? {
                        Heard::Gone(ending) => {
                            // Why an interpreter could not start is worth hearing.
                            let text = String::from_utf8_lossy(&early).into_owned();
                            if !begun && !text.is_empty() {
                                let _ = self.events.try_send(CellEvent::Output { stream: Stream::Stderr, text });
                            }
                            return Ok(End::Died(ending));
                        }
                        Heard::Message(Message::Begin(number)) if number == self.number => {
                            begun = true;
                            if stopping {
                                conversation.interrupt().await;
                            }
                            None
                        }
                        Heard::Message(Message::End(number)) if number == self.number => return Ok(End::Whole),
                        Heard::Output(_, bytes) if !begun => {
                            early = bytes;
                            None
                        }
                        heard => begun.then(|| self.translate(heard)).flatten(),
                    };
                    continue;
                }
            }
            (stopping, deadline) = (true, later(Some(GRACE)));
            if begun {
                conversation.interrupt().await;
            }
        }
    }

    fn translate(&mut self, heard: Heard) -> Option<CellEvent> {
        match heard {
            Heard::Output(stream, bytes) => {
                let text = self.decoders[usize::from(stream == Stream::Stderr)].add(&bytes);
                (!text.is_empty()).then_some(CellEvent::Output { stream, text })
            }
            Heard::Message(Message::Result { main, formats }) => Some(CellEvent::Result { main, formats }),
            // The error of a cell that has timed out is only our own interrupt.
            Heard::Message(Message::Error(error)) if self.status == CellStatus::Completed => {
                self.status = CellStatus::Failed;
                Some(CellEvent::Error(error))
            }
            _ => None,
        }
    }

    fn unfinished_text(self) -> impl Iterator<Item = CellEvent> + use<> {
        let rests = [Stream::Stdout, Stream::Stderr].into_iter().zip(self.decoders.map(Decoder::finish));
        rests.filter(|(_, text)| !text.is_empty()).map(|(stream, text)| CellEvent::Output { stream, text })
    }
}
