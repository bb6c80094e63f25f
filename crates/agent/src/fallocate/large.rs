//! Does one large `fallocate` for a program, in steps.
//!
//! The worker is part of the workload, so memory that it allocates in `/dev/shm` counts against the limit.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};

use arenite_protocol::Ids;
use arenite_sys::seccomp_notify::{Call, Listener};
use rustix::fs::{FallocateFlags, FileType};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::request::{Request, STEP_BYTES};
use crate::commands::Commands;

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// Asks for one thread, and not for its process. From Linux 6.9.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(rustix::fs::OFlags::EXCL.bits());

/// The answer where no worker can be had. The GNU C library then writes instead.
const NO_WORKER: Errno = Errno::OPNOTSUPP;

pub struct Worker {
    pub pid: i32,
    /// The id of the call that it works for.
    pub call: u64,
    /// Readable when it has ended.
    pub result: OwnedFd,
}

impl Worker {
    pub fn start(
        listener: &Listener,
        call: &Call,
        disk_bytes: u64,
        commands: &mut Commands,
    ) -> Result<Self, Errno> {
        let request = Request::of(call);
        if i64::try_from(request.offset).is_err() || i64::try_from(request.len).is_err() {
            return Err(Errno::INVAL);
        }
        let caller = Caller::read(call.thread).ok_or(NO_WORKER)?;
        let file = caller.copy_descriptor(request.descriptor)?;
        if !listener.is_waiting(call.id) {
            return Err(Errno::INTR);
        }
        if request.offset + request.len > caller.largest_file {
            return Err(Errno::FBIG);
        }
        let (result, reporting) = pipe_with(PipeFlags::CLOEXEC).or(Err(NO_WORKER))?;
        let mut pid = 0;
        let started = commands.add_command_worker(Some(caller.process), |workload| {
            let child = workload.fork(caller.user, None, &[file.as_fd(), reporting.as_fd()], |entered| {
                let outcome = entered.or(Err(NO_WORKER)).and_then(|()| allocate(&file, request, disk_bytes));
                let errno = outcome.err().map_or(0, Errno::raw_os_error);
                i32::from(rustix::io::write(&reporting, &errno.to_ne_bytes()).is_err())
            })?;
            pid = child.as_raw_pid();
            Ok(child)
        });
        started.or(Err(NO_WORKER))?;
        Ok(Self { pid, call: call.id, result })
    }

    /// Zero for success.
    pub fn errno(&self) -> i32 {
        let mut errno = [0; 4];
        match rustix::io::read(&self.result, &mut errno) {
            Ok(4) => i32::from_ne_bytes(errno),
            // It was killed, which is what running out of memory does.
            _ => Errno::NOSPC.raw_os_error(),
        }
    }
}

/// The thread that has made a call.
struct Caller {
    thread: Pid,
    process: Pid,
    user: Ids,
    /// Its `RLIMIT_FSIZE`.
    largest_file: u64,
}

impl Caller {
    fn read(thread: i32) -> Option<Self> {
        // A program's name need not be UTF-8.
        let status = String::from_utf8_lossy(&fs::read(format!("/proc/{thread}/status")).ok()?).into_owned();
        let limits = fs::read_to_string(format!("/proc/{thread}/limits")).ok()?;
        Some(Self {
            thread: Pid::from_raw(thread)?,
            process: Pid::from_raw(number_after("Tgid:", &status)?)?,
            user: Ids { uid: number_after("Uid:", &status)?, gid: number_after("Gid:", &status)? },
            largest_file: number_after("Max file size", &limits).unwrap_or(i64::MAX as u64),
        })
    }

    /// A copy of one of its descriptors.
    fn copy_descriptor(&self, descriptor: i32) -> Result<OwnedFd, Errno> {
        let handle =
            pidfd_open(self.thread, PIDFD_THREAD).or_else(|_| pidfd_open(self.process, PidfdFlags::empty()));
        match pidfd_getfd(handle.or(Err(NO_WORKER))?, descriptor, PidfdGetfdFlags::empty()) {
            Err(Errno::BADF) => Err(Errno::BADF),
            copied => copied.or(Err(NO_WORKER)),
        }
    }
}

fn number_after<T: std::str::FromStr>(label: &str, text: &str) -> Option<T> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

fn allocate(file: &OwnedFd, request: Request, disk_bytes: u64) -> Result<(), Errno> {
    check_room(file, request.len, disk_bytes)?;
    let end = request.offset + request.len;
    for offset in (request.offset..end).step_by(STEP_BYTES as usize) {
        rustix::fs::fallocate(file, FallocateFlags::empty(), offset, STEP_BYTES.min(end - offset))?;
    }
    Ok(())
}

/// Refuses what cannot fit, before any of it is taken.
fn check_room(file: &OwnedFd, len: u64, disk_bytes: u64) -> Result<(), Errno> {
    let status = rustix::fs::fstat(file)?;
    let disk = rustix::fs::fstatfs(file)?;
    if !FileType::from_raw_mode(status.st_mode).is_file() {
        return Ok(());
    }
    let is_past_limit = disk.f_type != TMPFS_MAGIC && len > disk_bytes;
    let needed = len.saturating_sub(status.st_blocks as u64 * 512);
    // A file system without a size, such as that of `memfd_create`, has no blocks.
    let is_short = disk.f_blocks > 0 && needed > disk.f_bavail.saturating_mul(disk.f_bsize as u64);
    if is_past_limit || is_short { Err(Errno::NOSPC) } else { Ok(()) }
}
