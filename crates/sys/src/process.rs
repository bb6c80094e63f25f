//! Starting, replacing and reaping processes.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use rustix::process::Pid;

use crate::errno::check;
use crate::namespaces::Namespaces;

/// How a forked child differs from its parent.
#[derive(Default)]
pub struct Fork<'a> {
    /// The descriptors that stay open beside the standard three. The child's body must use no other
    /// descriptor of the parent.
    pub keep: &'a [BorrowedFd<'a>],
    pub namespaces: Namespaces,
    /// A cgroup (version 2) to be born in, which is far quicker than moving there.
    pub cgroup: Option<BorrowedFd<'a>>,
}

impl Fork<'_> {
    /// Runs `body` in a child, which exits with the code that it returns.
    ///
    /// Fails in a process that has started a thread, which might hold a lock for ever in the copy.
    pub fn run(self, body: impl FnOnce() -> i32) -> io::Result<Pid> {
        if !is_single_threaded() {
            return Err(io::Error::other("cannot fork a process that has threads"));
        }
        let flags = u64::from(self.namespaces.0);
        let returned = match self.cgroup {
            // SAFETY: with no new stack and nothing shared this is `fork`, and there is one thread.
            None => unsafe {
                libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD as u64, 0usize, 0usize, 0usize, 0usize)
            },
            Some(cgroup) => {
                let arguments = clone_arguments(flags, cgroup);
                // SAFETY: as above; `arguments` has the layout of `struct clone_args`.
                unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) }
            }
        };
        if let Some(child) = Pid::from_raw(check(returned)? as i32) {
            return Ok(child);
        }
        continue_with_only(self.keep, body)
    }
}

/// A `struct clone_args` for a child that is born in `cgroup`.
pub(crate) fn clone_arguments(flags: u64, cgroup: BorrowedFd<'_>) -> [u64; 11] {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let mut arguments = [0u64; 11];
    arguments[0] = flags | CLONE_INTO_CGROUP;
    arguments[4] = libc::SIGCHLD as u64;
    arguments[10] = cgroup.as_raw_fd() as u64;
    arguments
}

/// Closes every descriptor but the standard three and `keep`, runs `body`, and exits with its code.
/// For a process with one thread; `body` must use no other descriptor that was open before.
pub fn continue_with_only(keep: &[BorrowedFd<'_>], body: impl FnOnce() -> i32) -> ! {
    continue_with_only_numbers(&keep.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>(), body)
}

/// As [`continue_with_only`], for a `body` that changes the descriptors' owners.
pub fn continue_with_only_numbers(keep: &[RawFd], body: impl FnOnce() -> i32) -> ! {
    assert!(is_single_threaded(), "another thread could still use the descriptors");
    // SAFETY: this never returns, so the owners up the stack are not dropped. That `body` neither uses nor
    // drops one is left to the caller: no type says so.
    unsafe { crate::descriptors::close_all_but(keep.iter().copied()) };
    let code = catch_unwind(AssertUnwindSafe(body)).unwrap_or(101);
    // SAFETY: leaving without running a parent's exit handlers is the intent.
    unsafe { libc::_exit(code) }
}

/// Whether this process may fork. Once it has started a thread, that may never be so again.
#[cfg(target_env = "gnu")]
pub fn is_single_threaded() -> bool {
    unsafe extern "C" {
        static mut __libc_single_threaded: libc::c_char;
    }
    // SAFETY: glibc documents this variable for reading; only a lone thread ever changes it.
    unsafe { __libc_single_threaded != 0 }
}

#[cfg(not(target_env = "gnu"))]
pub fn is_single_threaded() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

/// What to replace this process with.
pub enum Executable<'a> {
    Path(&'a CStr),
    Open(BorrowedFd<'a>),
}

/// Replaces this process. Returns only the reason for not doing so.
pub fn exec(executable: Executable<'_>, arguments: &[CString], environment: &[CString]) -> io::Error {
    let pointers = |strings: &[CString]| -> Vec<_> {
        strings.iter().map(|s| s.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (arguments, environment) = (pointers(arguments), pointers(environment));
    let (arguments, environment) = (arguments.as_ptr(), environment.as_ptr());
    // SAFETY: both lists end with a null pointer, and their strings outlive the call.
    unsafe {
        match executable {
            Executable::Path(path) => libc::syscall(libc::SYS_execve, path.as_ptr(), arguments, environment),
            Executable::Open(fd) => libc::syscall(
                libc::SYS_execveat,
                fd.as_raw_fd(),
                c"".as_ptr(),
                arguments,
                environment,
                libc::AT_EMPTY_PATH,
            ),
        }
    };
    io::Error::last_os_error()
}

/// What became of a child.
#[derive(Clone, Copy, Debug)]
pub struct Reaped {
    pub pid: Pid,
    /// The wait status, as `ExitStatusExt::from_raw` takes it.
    pub status: i32,
    /// Used by the child and the descendants that it waited for.
    pub cpu: Duration,
    pub peak_resident_bytes: u64,
}

/// Reaps any child that has exited, and reports stopped ones too. Never waits.
pub fn reap() -> Option<Reaped> {
    let flags = libc::__WALL | libc::WNOHANG | libc::WUNTRACED;
    // SAFETY: zeros are a valid `rusage`.
    let mut usage = unsafe { std::mem::zeroed::<libc::rusage>() };
    let mut status = 0;
    let pid = loop {
        // SAFETY: both pointers are valid for the writes.
        match check(unsafe { libc::wait4(-1, &mut status, flags, &mut usage) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => break Pid::from_raw(outcome.ok()?)?,
        }
    };
    Some(Reaped::new(pid, status, &usage))
}

/// Sleeps until a child has exited, and leaves it to be reaped. Returns `None` if no child is left.
pub fn wait_without_reaping() -> Option<Reaped> {
    // SAFETY: zeros are a valid `siginfo_t` and a valid `rusage`.
    let (mut info, mut usage) = unsafe { std::mem::zeroed::<(libc::siginfo_t, libc::rusage)>() };
    let flags = libc::WEXITED | libc::WNOWAIT | libc::__WALL;
    // SAFETY: both pointers are valid for the writes. The C library's own call has no place for the usage.
    while let Err(error) = check(unsafe {
        libc::syscall(libc::SYS_waitid, libc::P_ALL, 0, &raw mut info, flags, &raw mut usage)
    }) {
        if error.kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }
    // SAFETY: the kernel has filled in these fields, as it does for SIGCHLD.
    let (pid, code) = unsafe { (info.si_pid(), info.si_status()) };
    Some(Reaped::new(
        Pid::from_raw(pid)?,
        if info.si_code == libc::CLD_EXITED { code << 8 } else { code },
        &usage,
    ))
}

impl Reaped {
    fn new(pid: Pid, status: i32, usage: &libc::rusage) -> Self {
        let time = |t: libc::timeval| Duration::new(t.tv_sec as u64, t.tv_usec as u32 * 1000);
        let cpu = time(usage.ru_utime) + time(usage.ru_stime);
        Self { pid, status, cpu, peak_resident_bytes: usage.ru_maxrss as u64 * 1024 }
    }
}

/// `kill(2)` with its own conventions: a negative `target` is a group, and -1 is everyone.
pub fn kill(target: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes plain integers.
    check(unsafe { libc::kill(target, signal) })?;
    Ok(())
}
