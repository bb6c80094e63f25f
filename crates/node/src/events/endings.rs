//! Says how and why a command or a cell has ended. No I/O.

use arenite_catalog::{Cause, EndStatus, ExecutionEnd};
use arenite_sandbox::interpreter::{CellEnding, CellStatus};
use arenite_sandbox::{Ending, Status, Verdict};

use super::origin::Origin;

const SIGNALS: [(u8, &str, Cause); 14] = [
    (1, "SIGHUP (hangup)", Cause::Signal),
    (2, "SIGINT (interrupt)", Cause::Signal),
    (3, "SIGQUIT", Cause::Signal),
    (4, "SIGILL (illegal instruction)", Cause::Crash),
    (5, "SIGTRAP (breakpoint)", Cause::Crash),
    (6, "SIGABRT (abort)", Cause::Crash),
    (7, "SIGBUS (bus error)", Cause::Crash),
    (8, "SIGFPE (arithmetic error)", Cause::Crash),
    (9, "SIGKILL", Cause::Signal),
    (11, "SIGSEGV (segmentation fault)", Cause::Crash),
    (13, "SIGPIPE (nothing reads its output)", Cause::Signal),
    (15, "SIGTERM", Cause::Signal),
    (25, "SIGXFSZ (file too large)", Cause::Signal),
    (31, "SIGSYS (bad system call)", Cause::Crash),
];

pub const PROCESS_KILLED_FOR_MEMORY: &str = "a process was killed at the sandbox's memory limit";

pub struct Conclusion {
    pub end: ExecutionEnd,
    /// `None` if nothing stood in its way.
    pub why: Option<Origin>,
}

impl Conclusion {
    pub fn new(status: EndStatus, why: Option<Origin>) -> Self {
        Self { end: ExecutionEnd { status, ..ExecutionEnd::default() }, why }
    }
}

/// A request to stop a command or a cell.
#[derive(Clone)]
pub struct Stop {
    pub origin: Origin,
    pub signal: i32,
}

fn because(cause: Cause, detail: impl Into<String>) -> Option<Origin> {
    Some(Origin::of(cause).with_detail(detail))
}

fn describe_signal(number: u8) -> (String, Cause) {
    match SIGNALS.iter().find(|(known, ..)| *known == number) {
        Some((_, name, cause)) => (name.to_string(), *cause),
        None => (format!("signal {number}"), Cause::Signal),
    }
}

pub fn of_command(ending: &Ending, program: &str, stop: Option<Stop>) -> Conclusion {
    let verdict = Verdict::new(ending, program);
    let status = match verdict.status {
        Status::Completed => EndStatus::Completed,
        Status::TimedOut => EndStatus::TimedOut,
        Status::OutOfMemory => EndStatus::OutOfMemory,
        Status::Killed => EndStatus::Killed,
        Status::FailedToStart => EndStatus::FailedToStart,
    };
    let end = ExecutionEnd {
        status,
        exit_code: verdict.exit_code,
        signal: verdict.signal,
        duration_ms: Some(verdict.duration_ms),
        cpu_ms: Some(verdict.cpu_ms),
        peak_memory_bytes: Some(verdict.peak_memory_bytes),
        has_transcript: false,
    };
    Conclusion { end, why: explain(verdict, stop) }
}

fn explain(verdict: Verdict, stop: Option<Stop>) -> Option<Origin> {
    match verdict.status {
        Status::FailedToStart => return because(Cause::FailedToStart, verdict.error.unwrap_or_default()),
        Status::TimedOut => return because(Cause::TimedOut, "killed at its time limit"),
        Status::OutOfMemory => return because(Cause::OutOfMemory, "killed at the sandbox's memory limit"),
        Status::Completed | Status::Killed => {}
    }
    if verdict.out_of_disk && verdict.shell_code != 0 {
        return because(
            Cause::OutOfDisk,
            "the sandbox is past a disk limit, or the machine's disk is nearly full",
        );
    }
    // A shell reports its last child's death as 128 plus the signal.
    let signal = verdict.shell_code.saturating_sub(128);
    let (signal_name, signal_cause) = describe_signal(signal);
    if let Some(stop) = stop
        && stop.signal == i32::from(signal)
    {
        return Some(stop.origin.with_detail(format!("stopped with {signal_name}")));
    }
    if verdict.signal.is_some() && signal_cause == Cause::Crash {
        return because(Cause::Crash, format!("killed by {signal_name}"));
    }
    if verdict.oom_kills > 0 {
        return because(Cause::OutOfMemory, format!("{PROCESS_KILLED_FOR_MEMORY} while it ran"));
    }
    if verdict.signal.is_some() {
        return because(Cause::Signal, format!("killed by {signal_name}"));
    }
    if signal_cause == Cause::Crash {
        return because(Cause::Crash, format!("its exit code is how a shell reports {signal_name}"));
    }
    if verdict.refused_forks > 0 {
        return because(Cause::OutOfProcesses, "the sandbox reached its process limit while it ran");
    }
    None
}

/// `has_lost_a_process` says whether the sandbox has met its memory limit during the cell.
pub fn of_cell(ending: &CellEnding, has_lost_a_process: bool, stop: Option<Stop>) -> Conclusion {
    if ending.status == CellStatus::TimedOut {
        return Conclusion::new(EndStatus::TimedOut, because(Cause::TimedOut, "interrupted at its timeout"));
    }
    if ending.was_interrupted {
        let origin = stop.map_or(Origin::of(Cause::ClientGone), |stop| stop.origin);
        return Conclusion::new(EndStatus::Killed, Some(origin.with_detail("interrupted")));
    }
    if let Some(interpreter) = &ending.interpreter {
        // The interpreter's figures are of all its cells.
        let own = Ending { oom_kills: 0, refused_forks: 0, ..*interpreter };
        let Conclusion { end, mut why } = of_command(&own, "the interpreter", None);
        if let Some(Origin { detail: Some(detail), .. }) = &mut why {
            *detail = format!("the interpreter has ended: {detail}");
        }
        let status = if end.status == EndStatus::Completed { EndStatus::Failed } else { end.status };
        let end =
            ExecutionEnd { status, exit_code: end.exit_code, signal: end.signal, ..ExecutionEnd::default() };
        return Conclusion { end, why };
    }
    let status =
        if ending.status == CellStatus::Completed { EndStatus::Completed } else { EndStatus::Failed };
    if has_lost_a_process {
        return Conclusion::new(
            status,
            because(Cause::OutOfMemory, format!("{PROCESS_KILLED_FOR_MEMORY} while it ran")),
        );
    }
    Conclusion::new(status, None)
}
