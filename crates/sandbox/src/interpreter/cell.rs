//! Runs one cell: waits for its context, makes sure of a driver, and sends exactly one final event.

use std::time::{Duration, Instant};

use arenite_common::units::show_duration;
use arenite_common::{Result, lock};
use arenite_protocol::{Ending, Outcome, Scope, Stream};
use rustix::process::Signal;
use tokio::sync::mpsc::{self, Sender};

use super::driver::{self, DriverEvent, Exchange};
use super::drivers::{self, Message};
use super::observer::{CellEnding, CellObserver, CellPlace};
use super::run::{Run, RunEnd};
use super::table::{ContextEntry, ContextState, Driver, History};
use super::types::{Cell, CellError, CellEvent, CellStatus};
use crate::instance::Instance;

/// How long it may take to read what a driver wrote under an earlier server.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(2);

/// No process fills a sandbox's memory in less time, so a quicker cell saves the question.
const QUICK_CELL: Duration = Duration::from_millis(20);

/// `id` is from [`new_id`].
pub async fn execute(
    instance: &Instance,
    entry: &ContextEntry,
    id: &str,
    cell: Cell,
    events: &Sender<CellEvent>,
    observer: &dyn CellObserver,
) {
    let mut state = tokio::select! {
        state = entry.state.lock() => state,
        () = events.closed() => return leave_queue(events, observer).await,
        () = observer.stop_request().notified() => return leave_queue(events, observer).await,
    };
    let began = Instant::now();
    let checked = discard_driver_unless_usable(instance, entry, &mut state, cell.interrupt_grace).await;
    // A library may read the cell's variables as it is imported, so it cannot be loaded ahead then.
    let next_cell = if cell.env.is_empty() { &cell.code } else { "" };
    let started = driver::ensure_started(instance, entry, &mut state, next_cell).await;
    let count = announce(entry, events).await;

    let number = request_number(id);
    let request = drivers::request(number, count, &cell.code, &cell.env);
    let mut run = Run::new(instance, events, observer, number, &cell);
    let end = match (checked.and(started), &mut state.driver) {
        (Err(error), _) => Err(error),
        (Ok(()), Some(driver)) => run.follow(driver, request).await,
        (Ok(()), None) => Ok(RunEnd::Unresponsive),
    };
    if !matches!(end, Ok(RunEnd::Finished)) {
        discard_driver(instance, entry, &mut state).await;
    }
    let restarted = lock(&entry.history).has_unreported_restart;
    if !events.is_closed() {
        lock(&entry.history).has_unreported_restart = false;
    }
    // A caller that is slow to read must not hold up the next.
    drop(state);

    let mut oom_kills = None;
    if began.elapsed() > QUICK_CELL && matches!(end, Ok(RunEnd::Finished)) {
        oom_kills = instance.usage().await.ok().and_then(|usage| usage.oom_kills);
    }
    let (mut last_events, ending) = conclude(&cell, run, end, observer);
    last_events.push(CellEvent::Ended { status: ending.status, restarted });
    observer.ended(CellEnding { oom_kills, ..ending });
    for event in last_events {
        let _ = events.send(event).await;
    }
}

impl Instance {
    /// Follows a cell that an earlier server has sent to its interpreter. It may have ended long ago.
    pub async fn follow_earlier_cell(
        &self,
        id: &str,
        place: CellPlace,
        interrupt_grace: Duration,
        observer: &dyn CellObserver,
    ) {
        let cell = Cell { code: String::new(), env: Default::default(), timeout: None, interrupt_grace };
        let mut driver =
            Driver { command: place.driver, last_event: place.after, is_starting: false, is_warm: false };
        // In place of its caller. If nobody took the events, the cell would be interrupted.
        let (events, mut unread) = mpsc::channel(4);
        let mut run = Run::new(self, &events, observer, request_number(id), &cell);
        let end = tokio::select! {
            end = run.follow_again(&mut driver) => end,
            () = async { while unread.recv().await.is_some() {} } => return,
        };
        if matches!(end, Ok(RunEnd::Unresponsive)) {
            let _ = self.signal(&driver.command, Signal::KILL.as_raw(), Scope::Tree).await;
        }
        observer.ended(conclude(&cell, run, end, observer).1);
    }
}

async fn leave_queue(events: &Sender<CellEvent>, observer: &dyn CellObserver) {
    let error =
        CellEvent::Error(cell_error("KeyboardInterrupt", "the cell was stopped before its turn".into()));
    let status = CellStatus::Failed;
    observer.notice(&error);
    observer.ended(CellEnding { status, was_interrupted: true, interpreter: None, oom_kills: None });
    let _ = events.send(error).await;
    let _ = events.send(CellEvent::Ended { status, restarted: false }).await;
}

/// How a cell has ended, and the events that its caller has yet to get before that. The observer gets them here.
fn conclude(
    cell: &Cell,
    run: Run<'_>,
    end: Result<RunEnd>,
    observer: &dyn CellObserver,
) -> (Vec<CellEvent>, CellEnding) {
    let interpreter = if let Ok(RunEnd::DriverExited(ending)) = &end { Some(*ending) } else { None };
    let (mut status, is_interrupted) = (run.status, run.is_interrupted);
    let mut last_events = run.unfinished_text();
    if let Some(error) = explain_failure(cell, status, end) {
        last_events.push(CellEvent::Error(error));
        if status == CellStatus::Completed {
            status = CellStatus::Failed;
        }
    }
    for event in &last_events {
        observer.notice(event);
    }
    let was_interrupted = is_interrupted && status == CellStatus::Failed;
    (last_events, CellEnding { status, was_interrupted, interpreter, oom_kills: None })
}

/// Counts the cell, and tells its caller what the context has lost. Returns the count.
async fn announce(entry: &ContextEntry, events: &Sender<CellEvent>) -> u64 {
    let History { cell_count: count, has_unreported_restart: restarted, unreported_losses } = {
        let mut history = lock(&entry.history);
        history.cell_count += 1;
        history.clone()
    };
    let mut is_told = events.send(CellEvent::Begun { count, restarted }).await.is_ok();
    if !unreported_losses.is_empty() {
        let text =
            unreported_losses.iter().map(|loss| format!("arenite: not carried over: {loss}\n")).collect();
        is_told = events.send(CellEvent::Output { stream: Stream::Stderr, text }).await.is_ok();
    }
    if is_told {
        *lock(&entry.history) = History { cell_count: count, ..History::default() };
    }
    count
}

/// As a number, it is small enough for JavaScript, and unlike any that an earlier server has used.
pub fn new_id() -> String {
    arenite_common::random_hex::<6>()
}

fn request_number(id: &str) -> u64 {
    u64::from_str_radix(id, 16).unwrap_or_default()
}

/// A driver is of no use if it has died, or will not leave an earlier server's cell.
async fn discard_driver_unless_usable(
    instance: &Instance,
    entry: &ContextEntry,
    state: &mut ContextState,
    grace: Duration,
) -> Result<()> {
    let Some(driver) = &mut state.driver else { return Ok(()) };
    let mut is_usable = instance.driven_commands().await?.contains(&driver.command);
    if is_usable && state.is_adopted {
        state.is_adopted = false;
        let interrupted =
            tokio::time::timeout(grace.saturating_add(BACKLOG_TIMEOUT), interrupt_old_cell(instance, driver))
                .await;
        is_usable = matches!(interrupted, Ok(Ok(())));
    }
    if !is_usable {
        discard_driver(instance, entry, state).await;
    }
    Ok(())
}

/// Returns once the driver is idle. A busy one would take a request for the answer to its last message.
async fn interrupt_old_cell(instance: &Instance, driver: &mut Driver) -> Result<()> {
    let is_busy = driver::skip_backlog(instance, driver).await?;
    let mut exchange = Exchange::begin(instance, driver, Vec::new()).await?;
    if is_busy {
        exchange.interrupt().await;
        while !matches!(exchange.next().await?, DriverEvent::Message(Message::End(_))) {}
    }
    Ok(())
}

async fn discard_driver(instance: &Instance, entry: &ContextEntry, state: &mut ContextState) {
    driver::kill(instance, entry).await;
    let mut history = lock(&entry.history);
    if state.driver.take().is_some() {
        history.has_unreported_restart = true;
    }
    history.cell_count = 0;
    state.is_adopted = false;
}

/// The error to report beside any that the cell's own code has raised.
fn explain_failure(cell: &Cell, status: CellStatus, end: Result<RunEnd>) -> Option<CellError> {
    if status == CellStatus::TimedOut {
        let limit = show_duration(cell.timeout.unwrap_or_default());
        let mut value = format!("the cell was stopped after {limit}");
        if matches!(end, Ok(RunEnd::Unresponsive)) {
            let grace = show_duration(cell.interrupt_grace);
            value +=
                &format!(", and its context restarted, since it outlasted the interrupt grace of {grace}");
        }
        return Some(cell_error("TimeoutError", value));
    }
    match end {
        Ok(RunEnd::Finished) => None,
        Ok(RunEnd::Unresponsive) => {
            let value =
                "the cell was stopped, and its context restarted, since it outlasted the interrupt grace";
            Some(cell_error("KeyboardInterrupt", value.into()))
        }
        Ok(RunEnd::DriverExited(ending)) => Some(explain_exit(&ending)),
        Err(error) => Some(cell_error("InterpreterError", error.message)),
    }
}

fn explain_exit(ending: &Ending) -> CellError {
    let (name, how) = match ending.outcome {
        Outcome::OutOfMemory => ("MemoryError", "ran out of memory".into()),
        Outcome::OutOfDisk => ("InterpreterError", "was killed at a disk limit".into()),
        Outcome::Exited(code) => ("InterpreterError", format!("exited with code {code}")),
        Outcome::Signalled(signal) => ("InterpreterError", format!("was ended by signal {signal}")),
        _ => ("InterpreterError", "ended".into()),
    };
    cell_error(name, format!("the interpreter {how}, and its state is lost"))
}

fn cell_error(name: &str, value: String) -> CellError {
    CellError { name: name.into(), value, traceback: String::new() }
}
