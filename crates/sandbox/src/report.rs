//! How a command ended, in the terms of a report and of an exit code.

use std::io;

use arenite_common::plain;
use arenite_protocol::{Ending, Outcome, StartStep, Usage};
use serde::{Deserialize, Serialize};

pub const DISK_IS_FULL: &str =
    "out of disk: the sandbox is past a disk limit, or the machine's disk is nearly full; delete some files";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Completed,
    TimedOut,
    OutOfMemory,
    Killed,
    FailedToStart,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub status: Status,
    /// The program's own, if it exited.
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    /// The code that a shell would give: the program's own, 124, 126, 127, or 128 plus a signal.
    pub shell_code: u8,
    /// Why the program could not start.
    pub error: Option<String>,
    pub duration_ms: f64,
    pub cpu_ms: f64,
    pub peak_memory_bytes: u64,
    /// Whether it was the CPU time that ran out, and not the timeout.
    pub out_of_cpu_time: bool,
    /// How often the sandbox met its limits while the command ran.
    pub oom_kills: u64,
    pub refused_forks: u64,
    /// Whether it was killed at a disk limit, or was started past one and could not write.
    pub out_of_disk: bool,
}

impl Verdict {
    pub fn new(ending: &Ending, program: &str) -> Self {
        const KILL: u8 = 9;
        let (status, exit_code, signal, shell_code) = match ending.outcome {
            Outcome::Exited(code) => (Status::Completed, Some(code), None, code),
            Outcome::Signalled(signal) => (Status::Killed, None, Some(signal), signal.saturating_add(128)),
            Outcome::TimedOut | Outcome::OutOfCpuTime => (Status::TimedOut, None, None, 124),
            Outcome::OutOfMemory => (Status::OutOfMemory, None, None, 128 + KILL),
            Outcome::OutOfDisk => (Status::Killed, None, Some(KILL), 128 + KILL),
            Outcome::FailedToStart { step, errno } => {
                let is_missing = io::Error::from_raw_os_error(errno).kind() == io::ErrorKind::NotFound;
                let shell_code = if step == StartStep::Exec && is_missing { 127 } else { 126 };
                (Status::FailedToStart, None, None, shell_code)
            }
        };
        let milliseconds = |time: std::time::Duration| time.as_micros() as f64 / 1000.0;
        Self {
            status,
            exit_code,
            signal,
            shell_code,
            error: start_error(ending.outcome, program),
            duration_ms: milliseconds(ending.duration),
            cpu_ms: milliseconds(ending.cpu),
            peak_memory_bytes: ending.peak_resident_bytes,
            out_of_cpu_time: ending.outcome == Outcome::OutOfCpuTime,
            oom_kills: ending.oom_kills,
            refused_forks: ending.refused_forks,
            out_of_disk: ending.outcome == Outcome::OutOfDisk || ending.disk_was_full,
        }
    }

    /// What a dialect that has no field for it should add to the command's stderr.
    pub fn remark(&self) -> Option<&str> {
        if let Some(error) = &self.error {
            Some(error)
        } else if self.out_of_disk && self.shell_code != 0 {
            Some(DISK_IS_FULL)
        } else if self.oom_kills > 0 {
            Some("out of memory: a process was killed at the sandbox's memory limit")
        } else {
            None
        }
    }

    /// For a command that had a sandbox to itself: the cgroup's figures count every process.
    pub fn for_whole_sandbox(self, usage: &Usage) -> Self {
        let cpu_ms = usage.cpu_nanos.map_or(self.cpu_ms, |nanos| (nanos / 1000) as f64 / 1000.0);
        Self { cpu_ms, peak_memory_bytes: usage.peak_memory_bytes.unwrap_or(self.peak_memory_bytes), ..self }
    }
}

fn start_error(outcome: Outcome, program: &str) -> Option<String> {
    let Outcome::FailedToStart { step, errno } = outcome else { return None };
    let cause = io::Error::from_raw_os_error(errno);
    let why = match (step, cause.kind()) {
        (StartStep::Exec, io::ErrorKind::NotFound) if program.contains(' ') => {
            "there is no such program in the sandbox; for a shell's line, put `sh -c` before it".into()
        }
        (StartStep::Exec, io::ErrorKind::NotFound) => {
            "there is no such program in the sandbox; install it, or choose an image that has it".into()
        }
        (StartStep::Exec, io::ErrorKind::PermissionDenied) => "it is not an executable file".into(),
        (StartStep::Exec, io::ErrorKind::ArgumentListTooLong) => {
            "its arguments or variables are too long (128 KiB each); pass long text in a file or on stdin"
                .into()
        }
        (StartStep::Exec, _) if errno == rustix::io::Errno::NOEXEC.raw_os_error() => format!(
            "{}: it is for another processor, or damaged, or a 32-bit program, which gVisor and some kernels cannot run",
            plain(&cause)
        ),
        (StartStep::Exec, _) => plain(&cause),
        (StartStep::Interpreter, _) => "the interpreter or loader that it names is not in the sandbox".into(),
        (StartStep::Workdir, _) => format!("cannot enter its working folder: {}", plain(&cause)),
        (StartStep::Fork, io::ErrorKind::WouldBlock) => "the sandbox is at its process limit".into(),
        (StartStep::Fork | StartStep::Confine, _) => format!("cannot set up its process: {}", plain(&cause)),
    };
    Some(format!("cannot run {program:?}: {why}"))
}
