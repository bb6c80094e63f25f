//! Ends a sandbox and removes what it has left, given only its folder or its area.
//!
//! A launch may have died before anything recorded its back end, so every back end is asked.

use std::path::Path;
use std::{fs, io};

use arenite_protocol::{Opening, Request, VERSION, frame};

use crate::agent_process::AgentProcess;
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
