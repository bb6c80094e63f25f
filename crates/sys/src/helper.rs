//! A short-lived process that shares our memory and descriptors, and so costs little to start.

use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, waitid, waitpid};

use crate::errno::check;

/// What a helper does.
///
/// # Safety
/// `run` has a stack of 64 KiB and its parent's thread-local storage, while the parent runs on. So it must
/// not allocate, panic or call the C library, as dropping an `OwnedFd` does. `rustix` calls the kernel
/// directly, for as long as nothing turns on its `use-libc` feature.
pub unsafe trait Job: Sync {
    fn run(&self) -> Result<(), Errno>;
}

pub struct Helper<J> {
    pid: Pid,
    /// Not a `Box`, which the compiler takes for the only way to its content.
    job: Arc<J>,
    _stack: Vec<u128>,
}

impl<J: Job> Helper<J> {
    pub fn start(job: J) -> io::Result<Self> {
        extern "C" fn run<J: Job>(job: *mut libc::c_void) -> libc::c_int {
            // SAFETY: `start` passes a `J` that lives until this process has been reaped.
            unsafe { &*job.cast::<J>() }.run().err().map_or(0, Errno::raw_os_error)
        }

        let job = Arc::new(job);
        let mut stack = Vec::<u128>::with_capacity(4096);
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
        // With no exit signal it stays a zombie even where SIGCHLD is ignored, and a zombie keeps its
        // user namespace.
        let flags = libc::CLONE_VM | libc::CLONE_FILES;
        let pid = crate::signals::with_all_blocked(|| {
            // SAFETY: the helper has its own stack, runs no signal handler, and does only what `Job` allows.
            // Dropping `Self` waits for it, so its stack and job outlive it.
            check(unsafe { libc::clone(run::<J>, top.cast(), flags, Arc::as_ptr(&job).cast_mut().cast()) })
        })?;
        Ok(Self { pid: Pid::from_raw(pid).expect("only the helper sees zero"), job, _stack: stack })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits for it to exit, and leaves it a zombie. Gives the job, with what it has made.
    pub fn wait(&self) -> io::Result<&J> {
        let exited = WaitIdOptions::EXITED
            | WaitIdOptions::NOWAIT
            | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        match retry_on_intr(|| waitid(WaitId::Pid(self.pid), exited))?.and_then(|status| status.exit_status())
        {
            Some(0) => Ok(&self.job),
            errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EINTR))),
        }
    }
}

impl<J> Drop for Helper<J> {
    fn drop(&mut self) {
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::from_bits_retain(libc::__WALL as u32)));
    }
}

/// Where a helper leaves a descriptor.
pub struct Slot(AtomicI32);

impl Slot {
    pub fn empty() -> Self {
        Self(AtomicI32::new(-1))
    }

    pub fn fill(&self, descriptor: OwnedFd) {
        self.0.store(descriptor.into_raw_fd(), Ordering::Release);
    }

    pub fn take(&self) -> Option<OwnedFd> {
        let number = self.0.swap(-1, Ordering::Acquire);
        if number < 0 {
            return None;
        }
        // SAFETY: `fill` gave it up, in the table that we share.
        Some(unsafe { OwnedFd::from_raw_fd(number) })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.take();
    }
}
