//! A process that runs a batch's jobs one after another, and the socket between it and the batch.
//!
//! ```text
//! Idle ──► Preparing ──► Running ──► Removing ──► Idle
//!     a line        START     its report     IDLE
//! ```
//!
//! The batch sends the first two, and the worker the others. Either side may close the socket instead.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use arenite_sys::process::Fork;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::entry::Label;
use super::summary::JobResult;

const START: u8 = b'S';
const IDLE: u8 = b'I';

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Idle,
    /// It has a job, and may launch the sandbox, but there is no room to run it yet.
    Preparing,
    Running,
    /// It is removing the sandbox of a job that has been reported.
    Removing,
}

/// What the batch keeps of a job until it is reported.
pub struct Admitted {
    pub label: Label,
    pub memory: u64,
}

pub enum News {
    Nothing,
    Report(JobResult, Vec<u8>),
    /// The process has exited.
    Gone,
}

/// A worker, as the batch sees it. What is sent to one that has died is lost, and [`Self::listen`] then says so.
pub struct Worker {
    pid: Pid,
    socket: UnixStream,
    phase: Phase,
    job: Option<Admitted>,
    /// As much as has come of the report's line. Its last byte but one is the [`JobResult`].
    received: Vec<u8>,
}

impl Worker {
    pub fn start(serve: impl FnOnce(&Link) -> io::Result<()>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let link = Link(theirs);
        let pid = Fork { keep: &[link.0.as_fd()], ..Fork::default() }.run(|| {
            // A Ctrl-C is for the batch to act on.
            let _ = process::setsid();
            let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
            i32::from(serve(&link).is_err())
        })?;
        Ok(Self { pid, socket, phase: Phase::Idle, job: None, received: Vec::new() })
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The limit of its job.
    pub fn memory(&self) -> u64 {
        self.job.as_ref().map_or(0, |job| job.memory)
    }

    pub fn assign(&mut self, job: Admitted, text: &[u8], may_start: bool) {
        let header = [job.label.line, text.len() as u64, may_start.into()].map(u64::to_ne_bytes);
        let _ = self.socket.write_all(&[header.as_flattened(), text].concat());
        self.phase = if may_start { Phase::Running } else { Phase::Preparing };
        self.job = Some(job);
    }

    pub fn start_job(&mut self) {
        let _ = self.socket.write_all(&[START]);
        self.phase = Phase::Running;
    }

    /// Reads once.
    pub fn listen(&mut self) -> News {
        let mut buffer = [0; 64 << 10];
        let Ok(len @ 1..) = self.socket.read(&mut buffer) else { return News::Gone };
        let mut rest = &buffer[..len];
        let mut news = News::Nothing;
        if self.phase == Phase::Running {
            let Some(end) = rest.iter().position(|byte| *byte == b'\n') else {
                self.received.extend_from_slice(rest);
                return news;
            };
            let mut report = std::mem::take(&mut self.received);
            report.extend_from_slice(&rest[..end]);
            rest = &rest[end + 1..];
            let result = report.pop().and_then(|code| JobResult::ALL.get(usize::from(code)));
            report.push(b'\n');
            news = News::Report(result.map_or(JobResult::NotRun, |(result, _)| *result), report);
            self.phase = Phase::Removing;
            self.job = None;
        }
        if rest == [IDLE] {
            self.phase = Phase::Idle;
        }
        news
    }

    /// For one that is gone. Returns the job that it has not reported.
    pub fn reap(self) -> Option<Admitted> {
        drop(self.socket);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
        self.job
    }

    /// Ends the jobs that still run, which get no report, and waits until their sandboxes are removed.
    pub fn stop_all(workers: Vec<Self>) {
        let mut pids = Vec::new();
        for worker in workers {
            if worker.phase == Phase::Running {
                // A second signal is not passed on, but kills.
                for signal in [Signal::TERM, Signal::QUIT] {
                    let _ = process::kill_process_group(worker.pid, signal)
                        .or_else(|_| process::kill_process(worker.pid, signal));
                }
            }
            pids.push(worker.pid);
        }
        for pid in pids {
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

impl AsFd for Worker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

pub struct Assignment {
    pub line: u64,
    pub text: Vec<u8>,
    /// If not, the worker has to [wait](Link::wait_for_start).
    pub may_start: bool,
}

/// The worker's end of the socket. Each call fails once the batch has ended.
pub struct Link(UnixStream);

impl Link {
    pub fn next_job(&self) -> io::Result<Assignment> {
        let mut header = [[0; 8]; 3];
        (&self.0).read_exact(header.as_flattened_mut())?;
        let [line, len, may_start] = header.map(u64::from_ne_bytes);
        let mut text = vec![0; len as usize];
        (&self.0).read_exact(&mut text)?;
        Ok(Assignment { line, text, may_start: may_start != 0 })
    }

    pub fn wait_for_start(&self) -> io::Result<()> {
        (&self.0).read_exact(&mut [0])
    }

    /// `report` is one line, with its end.
    pub fn report(&self, result: JobResult, mut report: Vec<u8>) -> io::Result<()> {
        report.pop();
        report.extend([result as u8, b'\n']);
        (&self.0).write_all(&report)
    }

    pub fn ask_for_more(&self) -> io::Result<()> {
        (&self.0).write_all(&[IDLE])
    }
}
