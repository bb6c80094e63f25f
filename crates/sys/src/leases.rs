//! File leases, as a way to learn whether a file is open for writing, or is being opened.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::errno::check;

const F_SETSIG: i32 = 10;

fn fcntl(file: BorrowedFd<'_>, command: i32, argument: i32) -> io::Result<()> {
    // SAFETY: the commands of this module take a plain integer.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }).map(drop)
}

/// Sets the id by which this thread alone owns files, if it may. Returns the former one.
fn set_file_owner_id(uid: u32) -> u32 {
    // SAFETY: the call takes a plain integer.
    unsafe { libc::setfsuid(uid) as u32 }
}

/// Whether any process has the file open or mapped for writing. `file` itself must be open only for reading.
///
/// The kernel refuses a read lease on such a file. A lease that it grants is given back at once. In that instant,
/// an `open` for writing waits, or fails if it has `O_NONBLOCK`.
pub fn has_writer(file: BorrowedFd<'_>) -> io::Result<bool> {
    // Such an `open` also sends us a signal. The usual one is fatal, and this one is ignored.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    as_owner(file, try_lease)
}

/// From now on, an `open` of the file sends this process SIGIO and waits for [`release`]. It fails instead if it has
/// `O_NONBLOCK`. The kernel refuses this while anyone else has the file open.
pub fn hold_back_opens(file: BorrowedFd<'_>) -> io::Result<()> {
    as_owner(file, |file| fcntl(file, libc::F_SETLEASE, libc::F_WRLCK))
}

pub fn release(file: BorrowedFd<'_>) -> io::Result<()> {
    as_owner(file, |file| fcntl(file, libc::F_SETLEASE, libc::F_UNLCK))
}

/// A lease takes `CAP_LEASE` on the host, or the file's owner.
fn as_owner<T>(file: BorrowedFd<'_>, action: fn(BorrowedFd<'_>) -> io::Result<T>) -> io::Result<T> {
    match action(file) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let own = set_file_owner_id(rustix::fs::fstat(file)?.st_uid);
            let outcome = action(file);
            set_file_owner_id(own);
            outcome
        }
        outcome => outcome,
    }
}

fn try_lease(file: BorrowedFd<'_>) -> io::Result<bool> {
    match fcntl(file, libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(()) => fcntl(file, libc::F_SETLEASE, libc::F_UNLCK).map(|()| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(error) => Err(error),
    }
}
