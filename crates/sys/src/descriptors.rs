//! Descriptors that are known only by number: across `fork` and `exec`, and to a reactor.

pub mod parking;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use crate::errno::check;

/// A short path that leads to an open file, whatever its name is or becomes.
pub fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Takes ownership of a descriptor that was left open across `exec`, and marks it close-on-exec.
pub fn inherit(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: reading the flags of any number is harmless.
    let flags = check(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if number < 3 || flags & libc::FD_CLOEXEC != 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: only a process that is about to `exec`, and calls this no more, owns a descriptor without
    // that flag. Setting it makes a second call for the same number fail.
    unsafe {
        check(libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// For a forked child that is about to `exec`: leaves `fd` open as descriptor 3, in place of whatever that was.
pub fn dup_as_fd_3(fd: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: as with the standard three, the number stays open, so an owner of it is left with a valid one.
    check(unsafe { libc::dup2(fd.as_raw_fd(), 3) })?;
    // SAFETY: this only clears close-on-exec, which `dup2` does not if the two are the same.
    check(unsafe { libc::fcntl(3, libc::F_SETFD, 0) }).map(drop)
}

/// Lets the current Tokio runtime tell when a copy of `fd` is readable.
#[cfg(feature = "tokio")]
pub fn watch(fd: BorrowedFd<'_>) -> io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    watch_own(fd.try_clone_to_owned()?)
}

/// As [`watch`], with no copy. Fails if the descriptor is being watched already.
#[cfg(feature = "tokio")]
pub fn watch_shared(
    fd: std::sync::Arc<OwnedFd>,
) -> io::Result<tokio::io::unix::AsyncFd<std::sync::Arc<OwnedFd>>> {
    // SAFETY: an `OwnedFd` that is shared can be neither closed nor replaced.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(fd, tokio::io::Interest::READABLE) }?)
}

/// As [`watch_own`], and also when it is writable.
#[cfg(feature = "tokio")]
pub fn watch_both_ways(fd: OwnedFd) -> io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    let interest = tokio::io::Interest::READABLE | tokio::io::Interest::WRITABLE;
    // SAFETY: as in `watch_own`.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(fd, interest) }?)
}

#[cfg(feature = "tokio")]
pub fn watch_own(fd: OwnedFd) -> io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and stays the same, for as long as it is owned.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(fd, tokio::io::Interest::READABLE) }?)
}

/// Closes every descriptor above the standard three that is not in `keep`.
///
/// # Safety
/// The owners of the closed descriptors must never be used or dropped again.
pub(crate) unsafe fn close_all_but(keep: impl Iterator<Item = RawFd>) {
    let mut kept: Vec<u32> = keep.map(|number| number as u32).collect();
    kept.sort_unstable();
    // gVisor refuses a range that goes past the highest number that a descriptor can have.
    let past_the_last = RawFd::MAX as u32 + 1;
    let mut first = 3;
    for number in kept.into_iter().chain([past_the_last]) {
        if number > first {
            // SAFETY: the caller gives these descriptors up.
            unsafe { close_range(first, number - 1) };
        }
        first = first.max(number.saturating_add(1));
    }
}

/// # Safety
/// As for [`close_all_but`].
unsafe fn close_range(first: u32, last: u32) {
    // SAFETY: the caller gives these descriptors up.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    // Kernels before 5.9 lack the call.
    let listed = std::fs::read_dir("/proc/self/fd").map(|entries| -> Vec<u32> {
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    });
    let open = listed.unwrap_or_else(|_| (first..=last.min(1 << 20)).collect());
    for number in open.into_iter().filter(|number| (first..=last).contains(number)) {
        // SAFETY: as above.
        unsafe { libc::close(number as RawFd) };
    }
}
