//! Starts a command beneath a reaper, named `arenite-keeper`: a subreaper that stays the ancestor of all that the command
//! starts, whatever it does with sessions and groups. The reaper exits when that tree is empty.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arenite_protocol::{ColdStart, CommandSpec, StartStep, frame};
use arenite_sys::process::{Fork, Reaped, wait_without_reaping};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::boot::SessionLeader;
use crate::program::{MemoryStart, StartFailure, exec_program, failure};
use crate::tree::ANY_CHILD;
use crate::workload::Workload;

/// How a main process ended: its wait status, CPU time and peak resident size.
pub type Exit = (i32, Duration, u64);

pub fn exit_of(reaped: Reaped) -> Exit {
    (reaped.status, reaped.cpu, reaped.peak_resident_bytes)
}

/// What the new process says before it becomes the program.
#[derive(Serialize, Deserialize)]
enum StartReport {
    Pid(u32),
    Cold(ColdStart),
    Failed(StartFailure),
}

/// So that all of a start's reports come in one read.
const LONGEST_REASON: usize = 400;

pub struct Reaper {
    /// `None` once it has been reaped.
    pub pid: Option<Pid>,
    /// Whether its tree is left to the agent, as when it was killed.
    pub orphaned: bool,
    pub main: Option<Pid>,
    pub failure: Option<StartFailure>,
    pub cold_start: Option<ColdStart>,
    pub exit: Option<Exit>,
    /// Closes when the program has been executed, or has failed to be.
    start_reports: Option<OwnedFd>,
    exit_reports: Option<OwnedFd>,
}

impl Reaper {
    /// Unless it is to be `forked`, the agent is the reaper itself, which saves a fork.
    pub fn start(
        spec: &CommandSpec,
        python: Option<&MemoryStart>,
        stdio: Vec<OwnedFd>,
        workload: &Workload,
        forked: bool,
    ) -> io::Result<Self> {
        let pipe = || {
            pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).map(|(read, write)| (read, File::from(write)))
        };
        let (start_reports, start_pipe) = pipe()?;
        // Descriptors 0 to 3 are about to be replaced by the command's own.
        let start_pipe = if start_pipe.as_raw_fd() > 3 {
            start_pipe
        } else {
            rustix::io::fcntl_dupfd_cloexec(start_pipe, 4)?.into()
        };
        let inherited: Vec<_> = stdio.iter().map(AsFd::as_fd).chain([start_pipe.as_fd()]).collect();
        let start_program = || {
            workload.fork(spec.user, spec.groups.as_deref(), &inherited, |entered| {
                if forked {
                    let _ =
                        frame::send(&start_pipe, &StartReport::Pid(process::getpid().as_raw_pid() as u32));
                }
                let report_cold_start = |mut cold: ColdStart| {
                    cold.reason.truncate(cold.reason.floor_char_boundary(LONGEST_REASON));
                    let _ = frame::send(&start_pipe, &StartReport::Cold(cold));
                };
                let Err(failure) = exec_program(spec, python, &stdio, workload, entered, report_cold_start);
                let _ = frame::send(&start_pipe, &StartReport::Failed(failure));
                127
            })
        };
        if !forked {
            return Ok(Self {
                main: Some(start_program()?),
                orphaned: true,
                start_reports: Some(start_reports),
                ..Self::absent(None)
            });
        }
        let (exit_reports, exit) = pipe()?;
        let keep = workload.descriptors(&[&inherited[..], &[exit.as_fd()]].concat());
        let pid = Fork { keep: &keep, ..Fork::default() }.run(|| {
            let _ = rustix::thread::set_name(c"arenite-keeper");
            let start = || {
                process::set_child_subreaper(Some(process::getpid()))?;
                if workload.session_leader == SessionLeader::Parent {
                    process::setsid()?;
                }
                start_program()
            };
            match start() {
                Ok(main) => reap_tree(main, &exit),
                Err(error) => {
                    drop(frame::send(&start_pipe, &StartReport::Failed(failure(StartStep::Fork, error))))
                }
            }
            0
        })?;
        Ok(Self {
            pid: Some(pid),
            start_reports: Some(start_reports),
            exit_reports: Some(exit_reports),
            ..Self::absent(None)
        })
    }

    /// Stands in for a reaper that could not be started.
    pub fn absent(failure: Option<StartFailure>) -> Self {
        Self {
            pid: None,
            orphaned: false,
            main: None,
            failure,
            cold_start: None,
            exit: None,
            start_reports: None,
            exit_reports: None,
        }
    }

    /// Whether it is known yet if the program started.
    pub fn start_is_known(&self) -> bool {
        self.start_reports.is_none()
    }

    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.start_reports.iter().chain(&self.exit_reports).map(AsFd::as_fd)
    }

    /// Takes in what has been reported so far.
    pub fn listen(&mut self) {
        let mut buffer = [0; 128 + LONGEST_REASON];
        while let Some(mut reports) = read_or_close(&mut self.start_reports, &mut buffer) {
            while let Ok(Some((report, len))) = frame::decode::<StartReport>(reports, reports.len()) {
                match report {
                    StartReport::Pid(pid) => self.main = Pid::from_raw(pid as i32),
                    StartReport::Cold(cold) => self.cold_start = Some(cold),
                    StartReport::Failed(failure) => self.failure = Some(failure),
                }
                reports = &reports[len..];
            }
        }
        if let Some(report) = read_or_close(&mut self.exit_reports, &mut buffer) {
            self.exit = frame::decode(report, report.len()).ok().flatten().map(|(exit, _)| exit);
            self.exit_reports = None;
        }
    }
}

fn read_or_close<'a>(pipe: &mut Option<OwnedFd>, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    match rustix::io::read(pipe.as_ref()?, &mut *buffer) {
        Err(Errno::AGAIN) => None,
        Ok(0) | Err(_) => {
            *pipe = None;
            None
        }
        Ok(len) => Some(&buffer[..len]),
    }
}

fn reap_tree(main: Pid, exit: &File) -> ! {
    arenite_sys::process::continue_with_only(&[exit.as_fd()], || {
        // It reports before it reaps. Were it killed in between, the agent would find the status itself.
        while let Some(exited) = wait_without_reaping() {
            if exited.pid == main {
                let _ = frame::send(exit, &exit_of(exited));
            }
            let _ = process::waitpid(Some(exited.pid), WaitOptions::from_bits_retain(ANY_CHILD));
        }
        0
    })
}
