//! Ends a sandbox and removes what it has left, given only its folder or its area.
//!
//! A launch may have died before anything recorded its back end, so every back end is asked.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use arenite_protocol::{Opening, Request, VERSION, frame};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::agent_process::AgentProcess;
use crate::cgroup::Cgroups;
use crate::drivers::driver;
use crate::folder::Record;
use crate::{Area, Backend, remove_tree};

/// Ends the sandbox in `folder` if one runs there, and removes its cgroups and the folder.
pub fn clean(folder: &Path) -> io::Result<()> {
    release(folder)?;
    remove_tree(folder)
}

/// As [`clean`], but keeps the folder, empty, for another launch.
pub fn reset(folder: &Path) -> io::Result<()> {
    release(folder)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        } else {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn release(folder: &Path) -> io::Result<()> {
    if let Ok(agent) = AgentProcess::find(folder) {
        shut_down(&agent, folder);
    }
    release_from_backends(folder)?;
    let (cgroups, _) = Record::read(folder);
    let _ = cgroups.set_frozen(false);
    cgroups.remove()
}

fn release_from_backends(folder: &Path) -> io::Result<()> {
    for backend in Backend::ALL {
        driver(backend).release(folder)?;
    }
    Ok(())
}

/// Ends every process of the sandbox, and waits for that. The agent is asked first, since without
/// a PID namespace only it can find them all.
fn shut_down(agent: &AgentProcess, folder: &Path) {
    let kill = || {
        if agent.kill().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            let _ = release_from_backends(folder);
        }
    };
    let opening = Opening { version: VERSION, request: Request::Shutdown };
    let asked = agent.connect().and_then(|connection| frame::send(&connection, &opening));
    // In cgroup version 1 a frozen process does not die until it is thawed.
    let _ = agent.cgroups.set_frozen(false);
    if asked.is_err() {
        kill();
    }
    agent.wait_for_exit(kill);
}

/// What a `native` sandbox has outside its folder. With this it can be removed even if the folder has gone.
pub struct Remains {
    /// A pidfd.
    agent: OwnedFd,
    cgroups: Cgroups,
}

impl Remains {
    /// `agent` is a child of the caller.
    pub fn of(folder: &Path, agent: Pid) -> io::Result<Self> {
        Ok(Self { agent: pidfd_open(agent, PidfdFlags::empty())?, cgroups: Record::read(folder).0 })
    }

    /// What a forked process must keep open.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.agent.as_fd()
    }

    /// Kills the agent and all else with it, and removes the cgroups.
    pub fn remove(&self) -> io::Result<()> {
        // This fails only if the agent has already gone.
        let _ = pidfd_send_signal(&self.agent, Signal::KILL);
        let mut exit = [PollFd::new(&self.agent, PollFlags::IN)];
        retry_on_intr(|| poll(&mut exit, Some(&Timespec { tv_sec: 10, tv_nsec: 0 })))?;
        self.cgroups.remove()
    }
}

impl Area {
    pub fn remove(&self) -> io::Result<()> {
        for backend in Backend::ALL {
            driver(backend).remove_area(self)?;
        }
        for file in [self.resized_image(), self.image()] {
            if let Err(error) = fs::remove_file(file)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        remove_tree(&self.0)
    }
}
