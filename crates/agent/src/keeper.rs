//! Starts a command beneath a keeper: a subreaper that stays the ancestor of all that the command
//! starts, whatever it does with sessions and groups. The keeper exits when that tree is empty.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use arenite_protocol::{CommandSpec, StartStep, frame};
use arenite_sys::process::{Fork, Reaped, notice_exit};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, WaitOptions};

use crate::program::{Failure, become_program, failure};
use crate::tree::ANY_CHILD;
use crate::workload::Workload;

/// How a main process ended: its wait status, CPU time and peak resident size.
pub type Exit = (i32, Duration, u64);

pub fn exit_of(reaped: Reaped) -> Exit {
    (reaped.status, reaped.cpu, reaped.peak_resident_bytes)
}

/// What the new process says before it becomes the program: its pid, then any failure.
type Birth = Result<u32, Failure>;

pub struct Keeper {
    /// `None` once it has been reaped.
    pub pid: Option<Pid>,
    /// Whether its tree is left to the agent, as when it was killed.
    pub orphaned: bool,
    pub main: Option<Pid>,
    pub failure: Option<Failure>,
    pub exit: Option<Exit>,
    /// Closes when the program has been executed, or has failed to be.
    births: Option<OwnedFd>,
    exits: Option<OwnedFd>,
}

impl Keeper {
    /// Unless it is to be `apart`, the agent is the keeper itself, which saves a fork.
    pub fn start(
        spec: &CommandSpec,
        stdio: Vec<OwnedFd>,
        workload: &Workload,
        apart: bool,
    ) -> io::Result<Self> {
        let pipe = || {
            pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).map(|(read, write)| (read, File::from(write)))
        };
        let (births, birth) = pipe()?;
        // It has to outlast the giving out of the command's own descriptors.
        let birth =
            if birth.as_raw_fd() > 3 { birth } else { rustix::io::fcntl_dupfd_cloexec(birth, 4)?.into() };
        let inherited: Vec<_> = stdio.iter().map(AsFd::as_fd).chain([birth.as_fd()]).collect();
        let start_program = || {
            workload.fork(spec.user, spec.groups.as_deref(), &inherited, |entered| {
                if apart {
                    let _ = frame::send(&birth, &Birth::Ok(process::getpid().as_raw_pid() as u32));
                }
                let Err(failure) = become_program(spec, &stdio, &workload.disk, entered);
                let _ = frame::send(&birth, &Birth::Err(failure));
                127
            })
        };
        if !apart {
            return Ok(Self {
                main: Some(start_program()?),
                orphaned: true,
                births: Some(births),
                ..Self::absent(None)
            });
        }
        let (exits, exit) = pipe()?;
        let keep = workload.descriptors(&[&inherited[..], &[exit.as_fd()]].concat());
        let pid = Fork { keep: &keep, ..Fork::default() }.run(|| {
            let _ = rustix::thread::set_name(c"arenite-keeper");
            match process::set_child_subreaper(Some(process::getpid()))
                .map_err(io::Error::from)
                .and_then(|()| start_program())
            {
                Ok(main) => keep_tree(main, &exit),
                Err(error) => drop(frame::send(&birth, &Birth::Err(failure(StartStep::Fork, error)))),
            }
            0
        })?;
        Ok(Self { pid: Some(pid), births: Some(births), exits: Some(exits), ..Self::absent(None) })
    }

    /// Stands in for a keeper that could not be started.
    pub fn absent(failure: Option<Failure>) -> Self {
        Self { pid: None, orphaned: false, main: None, failure, exit: None, births: None, exits: None }
    }

    /// Whether it is known yet if the program started.
    pub fn born(&self) -> bool {
        self.births.is_none()
    }

    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.births.iter().chain(&self.exits).map(AsFd::as_fd)
    }

    /// Takes in what has been reported so far.
    pub fn listen(&mut self) {
        let mut buffer = [0; 128];
        while let Some(mut reports) = read_or_close(&mut self.births, &mut buffer) {
            while let Ok(Some((birth, len))) = frame::decode::<Birth>(reports, reports.len()) {
                match birth {
                    Ok(pid) => self.main = Pid::from_raw(pid as i32),
                    Err(failure) => self.failure = Some(failure),
                }
                reports = &reports[len..];
            }
        }
        if let Some(report) = read_or_close(&mut self.exits, &mut buffer) {
            self.exit = frame::decode(report, report.len()).ok().flatten().map(|(exit, _)| exit);
            self.exits = None;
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

fn keep_tree(main: Pid, exit: &File) -> ! {
    arenite_sys::process::carry_on_with(&[exit.as_fd()], || {
        // It reports before it reaps. Were it killed in between, the agent would find the status itself.
        while let Some(exited) = notice_exit() {
            if exited.pid == main {
                let _ = frame::send(exit, &exit_of(exited));
            }
            let _ = process::waitpid(Some(exited.pid), WaitOptions::from_bits_retain(ANY_CHILD));
        }
        0
    })
}
