//! Seccomp user notification: a filter holds a system call back until a listener has answered it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::errno::check;

/// As [`crate::filters::install_seccomp`], and returns the filter's listener.
pub fn install_with_listener(program: &[[u8; 8]]) -> io::Result<OwnedFd> {
    let len = u16::try_from(program.len()).map_err(|_| io::Error::from_raw_os_error(libc::E2BIG))?;
    let header = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the kernel copies `len` instructions of eight bytes from `program`, and writes nothing.
        check(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header)
        })
    };
    // With this flag, from Linux 5.19, a signal handler does not start a long call over.
    let listener = match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => install(0)?,
        installed => installed?,
    };
    // SAFETY: the call has returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

/// A system call that waits for its answer.
pub struct Call {
    pub id: u64,
    pub thread: i32,
    pub is_32_bit: bool,
    /// The system call's, in that architecture.
    pub number: i64,
    pub arguments: [u64; 6],
}

/// The arguments of any call of the `rename` family. A folder is a descriptor, and a path is an address.
pub struct Rename {
    pub from: (i32, u64),
    pub to: (i32, u64),
    pub flags: u32,
}

impl Call {
    pub fn as_rename(&self) -> Option<Rename> {
        #[cfg(target_arch = "x86_64")]
        const NATIVE: [i64; 3] = [libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2];
        #[cfg(not(target_arch = "x86_64"))]
        const NATIVE: [i64; 3] = [-1, 38, libc::SYS_renameat2];
        const I386: [i64; 3] = [38, 302, 353];

        let [rename, renameat, renameat2] = if self.is_32_bit { I386 } else { NATIVE };
        let [first, second, third, fourth, fifth, _] = self.arguments;
        if self.number == rename {
            return Some(Rename { from: (libc::AT_FDCWD, first), to: (libc::AT_FDCWD, second), flags: 0 });
        }
        if self.number != renameat && self.number != renameat2 {
            return None;
        }
        let flags = if self.number == renameat2 { fifth as u32 } else { 0 };
        Some(Rename { from: (first as i32, second), to: (third as i32, fourth), flags })
    }
}

#[derive(Clone, Copy)]
pub enum Answer {
    /// The kernel carries the call out as it was made. Needs Linux 5.5.
    Proceed,
    /// The call returns this `errno`, or succeeds if that is zero.
    Return(i32),
}

/// Readable when a call waits.
pub struct Listener(pub OwnedFd);

impl Listener {
    /// Blocks unless the listener is readable. Fails if the caller has been interrupted since.
    pub fn receive(&self) -> io::Result<Call> {
        const ARCHITECTURE_IS_64_BIT: u32 = 1 << 31;
        // SAFETY: zeros are a valid `seccomp_notif`, and the kernel demands them.
        let mut call = unsafe { std::mem::zeroed::<libc::seccomp_notif>() };
        // SAFETY: this request writes one `seccomp_notif`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) })?;
        Ok(Call {
            id: call.id,
            thread: call.pid as i32,
            is_32_bit: call.data.arch & ARCHITECTURE_IS_64_BIT == 0,
            number: call.data.nr.into(),
            arguments: call.data.args,
        })
    }

    /// Whether the call still waits. If so, its thread's id has not gone to another.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    pub fn answer(&self, id: u64, answer: Answer) -> io::Result<()> {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Return(errno) => (-errno, 0),
        };
        let mut response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) })?;
        Ok(())
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
