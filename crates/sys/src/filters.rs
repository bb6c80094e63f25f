//! Puts the calling thread under a prepared seccomp program or Landlock rule set. Both need
//! `no_new_privs`, and neither can be undone.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check;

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
    const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    const IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ;
    const IF_ANY_BIT: u32 = libc::BPF_JMP | libc::BPF_JSET;
    // Offsets in `struct seccomp_data`.
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const ARGUMENTS: u32 = 16;
    const THIS_ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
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
    let instruction = |code: u32, skip_if_true: u8, skip_if_false: u8, value: u32| {
        let ([low, high], [a, b, c, d]) = ((code as u16).to_ne_bytes(), value.to_ne_bytes());
        [low, high, skip_if_true, skip_if_false, a, b, c, d]
    };
    let allow = instruction(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW);
    let refuse = instruction(libc::BPF_RET, 0, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSPC as u32);
    let mut program = vec![
        instruction(LOAD, 0, 0, ARCHITECTURE),
        instruction(IF_EQUAL, 1, 0, THIS_ARCHITECTURE),
        allow,
        instruction(LOAD, 0, 0, NUMBER),
    ];
    for (call, flags) in calls {
        let verdict = match flags {
            None => vec![refuse],
            Some(position) => vec![
                instruction(LOAD, 0, 0, ARGUMENTS + 8 * position),
                instruction(IF_ANY_BIT, 0, 1, libc::O_TRUNC as u32),
                refuse,
                allow,
            ],
        };
        program.push(instruction(IF_EQUAL, 0, verdict.len() as u8, call as u32));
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
