//! Answers the system calls that the seccomp filter holds back: `fallocate`, and in some sandboxes `rename`.
//!
//! `fallocate` could fill a disk between two looks of whoever watches it. A small one goes ahead, and the next call
//! then waits for as long as writing that much would take. A large one is done by a worker, as many small
//! ones. So a sandbox takes space no faster than it could by writing.

mod caller;
mod fallocate;
mod move_folder;
mod rename;
mod worker;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use arenite_sys::seccomp_notify::{Answer, Call, Listener, Rename};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use self::fallocate::{Request, STEP_BYTES};
use self::worker::Worker;
use crate::commands::Commands;

/// About a gigabyte a second.
const TIME_PER_BYTE: Duration = Duration::from_nanos(1);

/// A shorter wait is put off until several have added up.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

pub struct HeldCalls {
    listener: Listener,
    disk_bytes: u64,
    /// When all that has been let through would have been written.
    busy_until: Instant,
    /// Runs until then. Meanwhile no call is taken from the listener.
    timer: OwnedFd,
    is_waiting: bool,
    workers: Vec<Worker>,
}

impl HeldCalls {
    /// The agent's second and third arguments, if it has them, are the filter's listener and the disk limit.
    pub fn from_arguments() -> io::Result<Option<Self>> {
        let arguments: Vec<String> = std::env::args().skip(2).collect();
        let [listener, disk_bytes] = &arguments[..] else { return Ok(None) };
        Ok(Some(Self {
            listener: Listener(arenite_sys::descriptors::inherit(listener.parse().or(Err(Errno::INVAL))?)?),
            disk_bytes: disk_bytes.parse().or(Err(Errno::INVAL))?,
            busy_until: Instant::now(),
            timer: time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
            is_waiting: false,
            workers: Vec::new(),
        }))
    }

    /// Call [`Self::serve`] when one of these is readable.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let own = if self.is_waiting { self.timer.as_fd() } else { self.listener.as_fd() };
        self.workers.iter().map(|worker| worker.result.as_fd()).chain([own])
    }

    pub fn serve(&mut self, commands: &mut Commands) {
        for worker in self.workers.extract_if(.., |worker| is_readable(&worker.result)) {
            let _ = self.listener.answer(worker.call, worker.answer());
        }
        if self.is_waiting && !is_readable(&self.timer) {
            return;
        }
        self.is_waiting = false;
        if is_readable(&self.listener)
            && let Ok(call) = self.listener.receive()
            && let Err(errno) = self.admit(&call, commands)
        {
            let _ = self.listener.answer(call.id, Answer::Return(errno.raw_os_error()));
        }
    }

    fn admit(&mut self, call: &Call, commands: &mut Commands) -> Result<(), Errno> {
        if let Some(request) = call.as_rename() {
            self.admit_rename(call, &request, commands);
            return Ok(());
        }
        let request = Request::of(call);
        if request.len > STEP_BYTES {
            self.workers.push(fallocate::start_worker(&self.listener, call, self.disk_bytes, commands)?);
            return Ok(());
        }
        // A worker stops when the program that it works for has been killed.
        if let Some(worker) = self.workers.iter().find(|worker| worker.pid == call.thread)
            && !self.listener.is_waiting(worker.call)
        {
            return Err(Errno::INTR);
        }
        // Even one byte takes a block.
        self.wait_for(request.len as u32 + 4096)?;
        self.listener.answer(call.id, Answer::Proceed).or(Err(Errno::OPNOTSUPP))
    }

    fn admit_rename(&mut self, call: &Call, request: &Rename, commands: &mut Commands) {
        let is_workers_own = self.workers.iter().any(|worker| worker.pid == call.thread);
        if !is_workers_own && let Some(worker) = rename::start_worker(&self.listener, call, request, commands)
        {
            self.workers.push(worker);
        } else {
            let _ = self.listener.answer(call.id, Answer::Proceed);
        }
    }

    /// Makes the next call wait for the time that this many bytes take.
    fn wait_for(&mut self, bytes: u32) -> Result<(), Errno> {
        let now = Instant::now();
        self.busy_until = self.busy_until.max(now) + TIME_PER_BYTE * bytes;
        let wait = self.busy_until - now;
        if wait >= SHORTEST_WAIT {
            let it_value = Timespec::try_from(wait).or(Err(Errno::INVAL))?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.is_waiting = true;
        }
        Ok(())
    }
}

/// Also true of a pipe whose writer has gone.
fn is_readable(descriptor: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}
