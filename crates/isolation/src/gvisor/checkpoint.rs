//! The supervisor's part in a save.
//!
//! ```text
//! Idle ── the host connects ──► Preparing ── the agent is ready ──► Writing ── runsc exits ──► Idle
//! ```
//!
//! No step waits for the host, so the sandbox goes on even if the server dies. `runsc` writes to a folder that
//! the jail cannot see. The files are then deleted, and the host gets their descriptors.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use arenite_common::units::show_size;
use arenite_protocol::link::{AfterSave, Control, Link, Obstacles};
use arenite_protocol::{UsageSources, frame};
use arenite_sys::descriptors::path_of;
use arenite_sys::process::{Fork, Reaped};
use arenite_sys::sockets;
use rustix::fs::{CWD, MemfdFlags};
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::process::{self, Call, MOST_SAID};
use super::runsc::Checkpoints;
use super::{manifest, open_files};
use crate::container::Child;
use crate::container::step::SAFE;
use crate::error::{Context, Error};

/// In the sandbox's folder. Only a sandbox that can be saved has them.
pub const SOCKET: &str = "save.sock";
const STAGING: &str = "saving";

pub const STEP: &str = "save the processes";

const NEWER_RUNSC: &str = "or install a runsc of March 2026 or later";

/// What the host sends. The answer is a byte with the files' descriptors, and then an [`Answer`].
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Whether the sandbox's outbound connections may be reset, as it is about to end.
    pub may_disconnect: bool,
}

/// The files' names.
pub type Answer = Result<Vec<String>, Error>;

/// What the supervisor needs of the sandbox's folder, before it enters the jail.
pub struct SaveSocket {
    listener: UnixListener,
    /// A mount of its own, so that it leads nowhere else.
    staging: OwnedFd,
}

impl SaveSocket {
    pub fn make(folder: &Path) -> io::Result<Self> {
        let open = File::open(folder)?;
        let listener = UnixListener::bind(path_of(&open).join(SOCKET))?;
        listener.set_nonblocking(true)?;
        fs::set_permissions(folder.join(SOCKET), Permissions::from_mode(0o600))?;
        fs::create_dir(folder.join(STAGING))?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let staging = open_tree(CWD, folder.join(STAGING), flags)?;
        arenite_sys::mounts::restrict_tree(staging.as_fd(), SAFE, None)?;
        // It belongs to the sandbox's ids, and `runsc` is root among those.
        fs::set_permissions(folder.join(STAGING), Permissions::from_mode(0o700))?;
        Ok(Self { listener, staging })
    }
}

enum State {
    Idle,
    Preparing { host: UnixStream, request: Request },
    Writing { host: UnixStream, runsc: Pid, stderr: File },
}

pub struct Saver<'a> {
    child: &'a Child<'a>,
    checkpoints: &'a Checkpoints,
    socket: SaveSocket,
    /// The agent closes its copies of these files for each save.
    usage: UsageSources,
    usage_files: Vec<BorrowedFd<'a>>,
    state: State,
}

impl<'a> Saver<'a> {
    pub fn new(
        child: &'a Child<'a>,
        checkpoints: &'a Checkpoints,
        socket: SaveSocket,
        usage: UsageSources,
        usage_files: Vec<BorrowedFd<'a>>,
    ) -> Self {
        Self { child, checkpoints, socket, usage, usage_files, state: State::Idle }
    }

    /// What the supervisor must keep open.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        [&self.usage_files[..], &[self.socket.listener.as_fd(), self.socket.staging.as_fd()]].concat()
    }

    /// `None` during a save, so that the next request waits.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        if matches!(self.state, State::Idle) { Some(self.socket.listener.as_fd()) } else { None }
    }

    /// Ends the wait of an agent that has been saved.
    pub fn let_agent_continue(&self, link: &mut Link, is_copy: bool) -> io::Result<()> {
        let numbers = self.usage_files.iter().map(AsRawFd::as_raw_fd).collect();
        link.with_socket(|socket| {
            socket.set_write_timeout(Some(Duration::from_secs(5)))?;
            sockets::send_descriptors(socket.as_fd(), 0, &self.usage_files)?;
            frame::send(socket, &AfterSave { is_copy, numbers, usage: self.usage.clone() })
        })?;
        link.release();
        Ok(())
    }

    pub fn accept(&mut self, link: &mut Link) {
        let receive = || {
            let (host, _) = self.socket.listener.accept()?;
            host.set_read_timeout(Some(Duration::from_secs(5)))?;
            io::Result::Ok(State::Preparing { request: frame::receive(&host, frame::MAX_REPLY)?, host })
        };
        if let Ok(preparing) = receive() {
            self.state = preparing;
            link.send(Control::PrepareSave);
            link.hold();
        }
    }

    pub fn agent_is_ready(&mut self, link: &mut Link, obstacles: &Obstacles) -> io::Result<()> {
        let State::Preparing { host, request } = std::mem::replace(&mut self.state, State::Idle) else {
            return Err(io::Error::other("the agent has spoken out of turn"));
        };
        let started = self.check(obstacles, &request).and_then(|()| self.start_runsc().step(STEP));
        match started {
            Ok((runsc, stderr)) => self.state = State::Writing { host, runsc, stderr },
            Err(error) => {
                self.let_agent_continue(link, false)?;
                answer(&host, Err(error), &[]);
            }
        }
        Ok(())
    }

    fn check(&self, obstacles: &Obstacles, request: &Request) -> Result<(), Error> {
        if obstacles.has_outside_connections && !self.checkpoints.saves_all && !request.may_disconnect {
            return Err(Error::wrong_state(format!(
                "this runsc cannot save a program that has an outbound connection; close it, {NEWER_RUNSC}"
            )));
        }
        // `runsc` reads every page of those, while the sandbox stands still.
        if obstacles.shared_mapping_bytes > self.child.inputs.spec.limits.memory_bytes.value() {
            return Err(Error::wrong_state(format!(
                "programs have mapped {} of shared memory, which is over the memory limit; unmap it, or raise the limit",
                show_size(obstacles.shared_mapping_bytes)
            )));
        }
        Ok(())
    }

    /// It stays in the supervisor's cgroups, so it takes none of the workload's memory.
    fn start_runsc(&self) -> io::Result<(Pid, File)> {
        let stderr = File::from(rustix::fs::memfd_create(c"stderr", MemfdFlags::CLOEXEC)?);
        let call = Call {
            child: self.child,
            checkpoints: Some(self.checkpoints),
            words: &["checkpoint", "--leave-running", "--compression=none", "--image-path=."],
            stdin: None,
            stdout: None,
            stderr: stderr.as_fd(),
        };
        let become_runsc = || {
            rustix::process::fchdir(&self.socket.staging)?;
            call.exec()
        };
        let runsc =
            Fork { keep: &[stderr.as_fd(), self.socket.staging.as_fd()], ..Fork::default() }.run(|| {
                let Err(cause) = become_runsc();
                let _ = write!(&stderr, "cannot execute runsc: {cause}");
                1
            })?;
        Ok((runsc, stderr))
    }

    /// Ends the save, if `reaped` is its `runsc`.
    pub fn child_has_exited(&mut self, link: &mut Link, reaped: Reaped) -> io::Result<()> {
        let State::Writing { host, runsc, stderr } = &self.state else { return Ok(()) };
        if reaped.pid != *runsc {
            return Ok(());
        }
        let written = if reaped.status == 0 { self.write_manifest() } else { Err(self.explain(stderr)) };
        let taken = self.take_files().step(STEP);
        self.let_agent_continue(link, false)?;
        match written.and(taken) {
            Ok((names, files)) => answer(host, Ok(names), &files),
            Err(error) => answer(host, Err(error), &[]),
        }
        self.state = State::Idle;
        Ok(())
    }

    fn write_manifest(&self) -> Result<(), Error> {
        let open_files = open_files::list(self.child.inputs).step(STEP)?;
        // No restore would work, so a suspend must not go ahead.
        if let Some(gone) = open_files.iter().find(|file| !file.is_unchanged(self.child.inputs)) {
            let path = gone.path();
            return Err(Error::wrong_state(format!(
                "{path:?}, which a program has open, has changed or gone"
            )));
        }
        let file = File::create_new(path_of(&self.socket.staging).join(manifest::NAME)).step(STEP)?;
        manifest::write(&file, self.child, self.checkpoints, &open_files).step(STEP)
    }

    /// Why `runsc` has failed. Its own words for that are often a stack trace.
    fn explain(&self, stderr: &File) -> Error {
        let disk = rustix::fs::fstatvfs(&self.socket.staging);
        // A file system refuses a large write before its last block has gone.
        if disk.is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 16 << 20) {
            return Error::failed(STEP, rustix::io::Errno::NOSPC);
        }
        let open_files = open_files::list(self.child.inputs).unwrap_or_default();
        if let Some(deleted) = open_files.iter().find(|file| file.is_deleted())
            && !self.checkpoints.saves_all
        {
            return Error::wrong_state(format!(
                "this runsc cannot save {:?}, which is open and deleted; close it, {NEWER_RUNSC}",
                deleted.path()
            ));
        }
        let mut said = [0; MOST_SAID];
        let len = stderr.read_at(&mut said, 0).unwrap_or(0);
        Error::wrong_state(format!("runsc failed to save the sandbox: {}", process::summarise(&said[..len])))
    }

    /// Empties the staging folder, and returns what it had.
    fn take_files(&self) -> io::Result<(Vec<String>, Vec<File>)> {
        let (mut names, mut files) = (Vec::new(), Vec::new());
        for entry in fs::read_dir(path_of(&self.socket.staging))? {
            let entry = entry?;
            files.push(File::open(entry.path()));
            names.push(entry.file_name().to_string_lossy().into_owned());
            fs::remove_file(entry.path())?;
        }
        Ok((names, files.into_iter().collect::<io::Result<_>>()?))
    }
}

/// A host that has gone needs no answer.
fn answer(host: &UnixStream, answer: Answer, files: &[File]) {
    let descriptors: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let _ =
        sockets::send_descriptors(host.as_fd(), 0, &descriptors).and_then(|()| frame::send(host, &answer));
    let _ = host.shutdown(std::net::Shutdown::Both);
}
