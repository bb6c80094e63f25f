//! The thread that has made a call.

use std::fs;
use std::os::fd::OwnedFd;

use arenite_protocol::Ids;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Asks for one thread, and not for its process. From Linux 6.9.
const PIDFD_THREAD: PidfdFlags = PidfdFlags::from_bits_retain(rustix::fs::OFlags::EXCL.bits());

pub struct Caller {
    thread: Pid,
    pub process: Pid,
    pub user: Ids,
    /// Its `RLIMIT_FSIZE`.
    pub largest_file: u64,
}

impl Caller {
    pub fn read(thread: i32) -> Option<Self> {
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
    pub fn copy_descriptor(&self, descriptor: i32) -> Result<OwnedFd, Errno> {
        let handle =
            pidfd_open(self.thread, PIDFD_THREAD).or_else(|_| pidfd_open(self.process, PidfdFlags::empty()));
        pidfd_getfd(handle?, descriptor, PidfdGetfdFlags::empty())
    }
}

fn number_after<T: std::str::FromStr>(label: &str, text: &str) -> Option<T> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
