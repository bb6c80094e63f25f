//! Signal dispositions and masks, and signals read from a descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::process::Signal;

use crate::errno::check;

/// The kernel's `struct sigaction`, of which only the handler is set. The calls here bypass libc,
/// which hides two signals that a parent may have left ignored.
type Action = [usize; 4];

fn swap_action(signal: i32, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let new = new.map_or(std::ptr::null(), |action| action.as_ptr());
    // SAFETY: both buffers are large enough, and no handler function is ever installed.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, new, old.as_mut_ptr(), 8usize) };
    old
}

/// Returns the mask as it was.
fn change_mask(how: i32, mask: u64) -> u64 {
    let mut before = 0u64;
    // SAFETY: the kernel reads eight bytes from `mask`, and writes as many to `before`.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut before, 8usize) };
    before
}

pub(crate) fn with_all_blocked<T>(action: impl FnOnce() -> T) -> T {
    let before = change_mask(libc::SIG_BLOCK, u64::MAX);
    let outcome = action();
    change_mask(libc::SIG_SETMASK, before);
    outcome
}

pub fn ignore(signal: Signal) {
    swap_action(signal.as_raw(), Some(&[libc::SIG_IGN, 0, 0, 0]));
}

pub fn restore_default(signal: Signal) {
    swap_action(signal.as_raw(), Some(&Action::default()));
}

pub fn is_ignored(signal: Signal) -> bool {
    swap_action(signal.as_raw(), None)[0] == libc::SIG_IGN
}

fn mask_of(signals: &[Signal]) -> u64 {
    signals.iter().fold(0, |mask, signal| mask | 1 << (signal.as_raw() - 1))
}

/// Blocks `signals` in this thread, and in the threads that it starts from now on.
pub fn block(signals: &[Signal]) {
    change_mask(libc::SIG_BLOCK, mask_of(signals));
}

/// Gives every signal its default action, and blocks none.
pub fn reset_all() {
    for signal in 1..=64 {
        swap_action(signal, Some(&Action::default()));
    }
    change_mask(libc::SIG_SETMASK, 0);
}

/// A non-blocking descriptor that receives signals in place of their actions.
pub struct SignalQueue(OwnedFd);

impl SignalQueue {
    /// Blocks `signals` here. Any thread that is already running must have blocked them too.
    pub fn divert(signals: &[Signal]) -> io::Result<Self> {
        block(signals);
        let mask = mask_of(signals);
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the kernel reads eight bytes from `mask`.
        let fd = check(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &raw const mask, 8usize, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
    }

    /// The next pending signal, if there is one.
    pub fn take(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for SignalQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
