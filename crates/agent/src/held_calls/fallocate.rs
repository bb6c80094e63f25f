//! Does one large `fallocate` for a program, in steps.

use std::os::fd::{AsFd, OwnedFd};

use arenite_sys::seccomp_notify::{Answer, Call, Listener};
use rustix::fs::{FallocateFlags, FileType};
use rustix::io::Errno;

use super::caller::Caller;
use super::worker::Worker;
use crate::commands::Commands;

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

/// The answer where no worker can be had. The GNU C library then writes instead.
const NO_WORKER: Errno = Errno::OPNOTSUPP;

/// The most that is taken in an instant.
pub const STEP_BYTES: u64 = 4 << 20;

/// The arguments of a call.
#[derive(Clone, Copy)]
pub struct Request {
    pub descriptor: i32,
    pub offset: u64,
    pub len: u64,
}

impl Request {
    pub fn of(call: &Call) -> Self {
        let arguments = call.arguments;
        let join = |low: u64, high: u64| u64::from(low as u32) | high << 32;
        let (offset, len) = if call.is_32_bit {
            (join(arguments[2], arguments[3]), join(arguments[4], arguments[5]))
        } else {
            (arguments[2], arguments[3])
        };
        Self { descriptor: arguments[0] as i32, offset, len }
    }
}

pub fn start_worker(
    listener: &Listener,
    call: &Call,
    disk_bytes: u64,
    commands: &mut Commands,
) -> Result<Worker, Errno> {
    let request = Request::of(call);
    if i64::try_from(request.offset).is_err() || i64::try_from(request.len).is_err() {
        return Err(Errno::INVAL);
    }
    let caller = Caller::read(call.thread).ok_or(NO_WORKER)?;
    let file = match caller.copy_descriptor(request.descriptor) {
        Err(Errno::BADF) => return Err(Errno::BADF),
        copied => copied.or(Err(NO_WORKER))?,
    };
    if !listener.is_waiting(call.id) {
        return Err(Errno::INTR);
    }
    if request.offset + request.len > caller.largest_file {
        return Err(Errno::FBIG);
    }
    // Running out of memory in `/dev/shm` kills the worker.
    let if_killed = Answer::Return(Errno::NOSPC.raw_os_error());
    let work = || Answer::Return(allocate(&file, request, disk_bytes).err().map_or(0, Errno::raw_os_error));
    Worker::start(call, &caller, &[file.as_fd()], if_killed, commands, work).ok_or(NO_WORKER)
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
