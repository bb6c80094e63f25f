//! A process that does the work of one held call.
//!
//! It is part of the workload, as the caller's user. So it has no more rights, and what it takes counts against the
//! limits.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arenite_sys::seccomp_notify::{Answer, Call};
use rustix::pipe::{PipeFlags, pipe_with};

use super::caller::Caller;
use crate::commands::Commands;

/// Sent in place of an `errno`.
const PROCEED: i32 = -1;

pub struct Worker {
    pub pid: i32,
    /// The id of the call that it works for.
    pub call: u64,
    /// Readable when it has ended.
    pub result: OwnedFd,
    if_killed: Answer,
}

impl Worker {
    /// `work` runs in the new process, which has the descriptors `keep`.
    pub fn start(
        call: &Call,
        caller: &Caller,
        keep: &[BorrowedFd<'_>],
        if_killed: Answer,
        commands: &mut Commands,
        work: impl FnOnce() -> Answer,
    ) -> Option<Self> {
        let (result, reporting) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        let keep = [keep, &[reporting.as_fd()]].concat();
        let mut pid = 0;
        let started = commands.add_command_worker(Some(caller.process), |workload| {
            let child = workload.fork(caller.user, None, &keep, |entered| {
                if entered.is_err() {
                    return 1;
                }
                let number = match work() {
                    Answer::Proceed => PROCEED,
                    Answer::Return(errno) => errno,
                };
                i32::from(rustix::io::write(&reporting, &number.to_ne_bytes()).is_err())
            })?;
            pid = child.as_raw_pid();
            Ok(child)
        });
        started.ok()?;
        Some(Self { pid, call: call.id, result, if_killed })
    }

    pub fn answer(&self) -> Answer {
        let mut number = [0; 4];
        match (rustix::io::read(&self.result, &mut number), i32::from_ne_bytes(number)) {
            (Ok(4), PROCEED) => Answer::Proceed,
            (Ok(4), errno) => Answer::Return(errno),
            _ => self.if_killed,
        }
    }
}
