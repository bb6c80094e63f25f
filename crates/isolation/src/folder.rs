//! A sandbox's folder: the agent's socket, and the record of what lies outside the folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use arenite_protocol::{Opening, Request, VERSION, frame};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::cgroup::Cgroups;
use crate::error::{Context, Error};

const SOCKET: &str = "agent.sock";

/// Two frames: the [`Cgroups`], written before they are made, then the agent's pid.
const RECORD: &str = "record";

/// A short path to an open file. A socket's address has room for only 108 bytes.
pub(crate) fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(crate) struct Record(File);

impl Record {
    pub fn begin(folder: &Path, cgroups: &Cgroups) -> Result<Self, Error> {
        let file =
            File::create(folder.join(RECORD)).and_then(|file| frame::send(&file, cgroups).map(|()| file));
        file.map(Self).step(format_args!("write in {}", folder.display()))
    }

    /// Call this before the agent can have booted.
    pub fn note_agent(self, pid: Pid) -> Result<(), Error> {
        frame::send(&self.0, &pid.as_raw_pid()).step("record the agent")
    }

    fn read(folder: &Path) -> (Cgroups, Option<Pid>) {
        let mut bytes = Vec::with_capacity(1024);
        let _ = File::open(folder.join(RECORD)).and_then(|mut file| file.read_to_end(&mut bytes));
        let mut rest = bytes.as_slice();
        let cgroups = frame::receive(&mut rest, frame::MAX_REPLY).unwrap_or_default();
        (cgroups, frame::receive(&mut rest, frame::MAX_REPLY).ok().and_then(Pid::from_raw))
    }
}

pub(crate) fn listen(folder: &Path) -> Result<UnixListener, Error> {
    File::open(folder)
        .and_then(|folder| UnixListener::bind(path_of(&folder).join(SOCKET)))
        .step("make the agent's socket")
}

/// A sandbox whose agent was alive when this was made. The descriptor becomes readable when the
/// agent, and in a container every other process of the sandbox, has exited.
pub struct Running {
    folder: File,
    pid: Pid,
    agent: OwnedFd,
    cgroups: Cgroups,
    out_of_memory: OnceLock<u64>,
}

impl Running {
    /// Takes hold of a sandbox that this process has just launched.
    pub fn child(folder: &Path, pid: Pid) -> io::Result<Self> {
        let agent = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self {
            folder: File::open(folder)?,
            pid,
            agent,
            cgroups: Record::read(folder).0,
            out_of_memory: OnceLock::new(),
        })
    }

    /// Finds the sandbox that runs in `folder`, whoever launched it.
    pub fn find(folder: &Path) -> io::Result<Self> {
        let running = Self::child(folder, Record::read(folder).1.ok_or(io::ErrorKind::NotFound)?)?;
        // Only the agent holds the socket. If it is there, the pid has not gone to another process.
        match running.connect() {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(running),
        }
    }

    /// A new, non-blocking connection to the agent. Fails with `WouldBlock` if its backlog is full.
    pub fn connect(&self) -> io::Result<UnixStream> {
        use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path_of(&self.folder).join(SOCKET))?)?;
        Ok(socket.into())
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    pub fn can_freeze(&self) -> bool {
        self.cgroups.can_freeze()
    }

    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        self.cgroups.set_frozen(frozen)
    }

    /// Ends every process of the sandbox, and waits for that. The agent is asked first, since without
    /// a PID namespace only it can find them all.
    fn shut_down(&self) {
        let opening = Opening { version: VERSION, request: Request::Shutdown };
        let asked = self.connect().and_then(|agent| frame::send(&agent, &opening));
        // In version 1 a frozen process does not die until it is thawed.
        let _ = self.set_frozen(false);
        if asked.is_err() {
            self.kill();
        }
        self.wait_for_exit();
    }

    /// Waits for an agent that has been told to go, and kills it if it does not.
    pub fn wait_for_exit(&self) {
        // The agent's exit takes a while, as its mounts go with it.
        self.cgroups.remove_empty();
        if !self.exits_within(Duration::from_secs(2)) {
            self.kill();
            self.exits_within(Duration::from_secs(10));
        }
    }

    /// Kills the agent, and in a container everything else with it.
    pub fn kill(&self) {
        if rustix::process::pidfd_send_signal(&self.agent, Signal::KILL) == Err(rustix::io::Errno::PERM) {
            let _ = crate::docker::release(&path_of(&self.folder));
        }
    }

    /// The most memory that the workload had, if it has been killed for that. The answer outlasts the cgroups.
    pub fn peak_if_out_of_memory(&self) -> Option<u64> {
        self.cgroups.peak_if_out_of_memory().inspect(|peak| _ = self.out_of_memory.set(*peak));
        self.out_of_memory.get().copied()
    }

    pub fn is_known_out_of_memory(&self) -> bool {
        self.out_of_memory.get().is_some()
    }

    fn exits_within(&self, patience: Duration) -> bool {
        let timeout = Timespec::try_from(patience).ok();
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.agent, PollFlags::IN)], timeout.as_ref()))
            == Ok(1)
    }
}

impl AsFd for Running {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.agent.as_fd()
    }
}

/// Ends the sandbox in `folder` if one runs there, and removes its cgroups and the folder.
pub fn clean(folder: &Path) -> io::Result<()> {
    release(folder)?;
    crate::remove_tree(folder)
}

/// As [`clean`], but keeps the folder, empty, for another launch.
pub fn reset(folder: &Path) -> io::Result<()> {
    release(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            crate::remove_tree(&entry.path())?
        } else {
            fs::remove_file(entry.path())?
        }
    }
    Ok(())
}

fn release(folder: &Path) -> io::Result<()> {
    if let Ok(running) = Running::find(folder) {
        running.shut_down();
    }
    crate::docker::release(folder)?;
    let cgroups = Record::read(folder).0;
    let _ = cgroups.set_frozen(false);
    cgroups.remove()
}
