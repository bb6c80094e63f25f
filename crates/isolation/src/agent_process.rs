//! A sandbox's first process as the host sees it: the part of a handle that all back ends share.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_common::lock;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::cgroup::Cgroups;
use crate::folder::{self, Record};

/// It holds one descriptor, a pidfd.
pub struct AgentProcess {
    pub pid: Pid,
    pub cgroups: Cgroups,
    pidfd: Arc<OwnedFd>,
    folder: Mutex<PathBuf>,
}

impl AgentProcess {
    /// The caller knows that `pid` is still the agent's.
    pub fn open(folder: &Path, pid: Pid) -> io::Result<Self> {
        Self::new(folder, pid, Record::read(folder).0)
    }

    fn new(folder: &Path, pid: Pid, cgroups: Cgroups) -> io::Result<Self> {
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self { pid, cgroups, pidfd: pidfd.into(), folder: Mutex::new(folder.into()) })
    }

    /// Fails unless the agent that `folder` names is alive.
    pub fn find(folder: &Path) -> io::Result<Self> {
        let (cgroups, pid) = Record::read(folder);
        let agent = Self::new(folder, pid.ok_or(io::ErrorKind::NotFound)?, cgroups)?;
        // Only the agent holds the socket. If it is there, the pid has not gone to another process.
        match agent.connect() {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(agent),
        }
    }

    pub fn folder(&self) -> PathBuf {
        lock(&self.folder).clone()
    }

    /// Says that the sandbox's folder has been renamed.
    pub fn moved_to(&self, folder: &Path) {
        *lock(&self.folder) = folder.into();
    }

    pub fn connect(&self) -> io::Result<UnixStream> {
        let connected = folder::connect(&self.folder());
        // The sandbox may have been started again, with another agent in the same folder.
        if self.has_exited() {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        connected
    }

    pub fn has_exited(&self) -> bool {
        self.exits_within(Duration::ZERO)
    }

    pub fn pidfd(&self) -> Arc<OwnedFd> {
        self.pidfd.clone()
    }

    /// Fails with `PermissionDenied` if the process is another user's.
    pub fn kill(&self) -> io::Result<()> {
        Ok(rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL)?)
    }

    /// Waits for an agent that has been told to exit, and calls `kill` if it does not.
    pub fn wait_for_exit(&self, kill: impl FnOnce()) {
        // The agent's exit takes a while, as its mounts go with it.
        self.cgroups.remove_empty();
        if !self.exits_within(Duration::from_secs(2)) {
            kill();
            self.exits_within(Duration::from_secs(10));
        }
    }

    fn exits_within(&self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        let mut waits = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, timeout.as_ref())) == Ok(1)
    }
}

impl AsFd for AgentProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
