//! Puts the calling thread under a prepared seccomp program or Landlock rule set. Both need
//! `no_new_privs`, and neither can be undone.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::bpf::{
    ARCHITECTURE, ARCHITECTURE_AT, ARGUMENTS_AT, IF_ANY_BIT, IF_EQUAL, LOAD, NUMBER_AT, RETURN, branch, fail,
    plain,
};
use crate::errno::check;

/// Installs a classic BPF program, each instruction in the kernel's eight-byte layout.
pub fn install_seccomp(program: &[[u8; 8]]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(|_| io::Error::from_raw_os_error(libc::E2BIG))?;
    let header = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: the kernel copies `len` instructions of eight bytes from `program`, and writes nothing.
    check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const header) })?;
    Ok(())
}

/// Makes every call that would shorten a file fail with `ENOSPC`, in programs of this architecture.
pub fn forbid_truncation() -> io::Result<()> {
    // Each with the position of its flags, if it truncates only with `O_TRUNC`.
    let calls = [
        (libc::SYS_truncate, None),
        (libc::SYS_ftruncate, None),
        (libc::SYS_openat, Some(2)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, Some(1)),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_creat, None),
    ];
    let allow = plain(RETURN, libc::SECCOMP_RET_ALLOW);
    let refuse = fail(libc::ENOSPC);
    let mut program = vec![
        plain(LOAD, ARCHITECTURE_AT),
        branch(IF_EQUAL, ARCHITECTURE, 1, 0),
        allow,
        plain(LOAD, NUMBER_AT),
    ];
    for (call, flags) in calls {
        let verdict = match flags {
            None => vec![refuse],
            Some(position) => vec![
                plain(LOAD, ARGUMENTS_AT + 8 * position),
                branch(IF_ANY_BIT, libc::O_TRUNC as u32, 0, 1),
                refuse,
                allow,
            ],
        };
        program.push(branch(IF_EQUAL, call as u32, 0, verdict.len()));
        program.extend(verdict);
    }
    program.push(allow);
    install_seccomp(&program)
}

/// Whether this kernel can run seccomp programs.
pub fn seccomp_available() -> bool {
    // SAFETY: a null program makes the call fail before it has any effect.
    let outcome = check(unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, 0usize) });
    outcome.is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
}

/// The version of this kernel's Landlock interface, if it has one.
pub fn landlock_version() -> Option<u32> {
    const QUERY_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and makes nothing.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, QUERY_VERSION) };
    u32::try_from(version).ok()
}

/// Enters a new Landlock domain made from `ruleset`.
pub fn enter_landlock(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the call takes a descriptor and flags.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    Ok(())
}
