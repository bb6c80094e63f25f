//! `sudo`, with no set-uid program: the agent's own executable, run under that name, asks the agent.
//!
//! The agent reads nothing from such a client. It forks a root process into the workload, which does.

pub mod client;
mod options;
mod request;
mod runner;

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{fs, io};

use arenite_protocol::{Ids, SUDO_FOLDERS};
use rustix::process::{getgid, getuid};

use crate::commands::Commands;

/// Whether this process was started under the name `sudo`.
pub fn is_invoked() -> bool {
    std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("sudo"))
}

pub struct Sudo {
    listener: UnixListener,
    /// In a sandbox with only one id, that one.
    root: Ids,
}

impl Sudo {
    pub fn offer(executable: &Path) -> io::Result<Self> {
        let link = |folder: &str| {
            let link = Path::new(folder).join("sudo");
            match fs::read_link(&link) {
                Ok(target) if target == executable => return Ok(()),
                Ok(_) => fs::remove_file(&link)?,
                Err(_) => fs::create_dir_all(folder)?,
            }
            std::os::unix::fs::symlink(executable, link)
        };
        // A sandbox whose disk is full has to start all the same.
        for folder in SUDO_FOLDERS {
            if link(folder).is_ok() {
                break;
            }
        }
        let listener = UnixListener::bind_addr(&request::address()?)?;
        listener.set_nonblocking(true)?;
        let has_root = match fs::read_to_string("/proc/self/uid_map") {
            Ok(map) => map.lines().any(|range| range.trim_start().starts_with("0 ")),
            Err(_) => true,
        };
        let root = if has_root { Ids::ROOT } else { Ids { uid: getuid().as_raw(), gid: getgid().as_raw() } };
        Ok(Self { listener, root })
    }

    /// A client that is turned away sees its connection close.
    pub fn admit(&self, commands: &mut Commands) {
        let Ok((client, _)) = self.listener.accept() else {
            // Out of descriptors. The listener stays ready, so do not spin on it.
            return std::thread::sleep(std::time::Duration::from_millis(5));
        };
        let _ = commands.add_command_worker(
            arenite_sys::sockets::peer(client.as_fd()).ok().flatten(),
            |workload| {
                workload.fork(self.root, None, &[client.as_fd()], |entered| {
                    entered.and_then(|()| runner::serve(&client, workload, self.root)).is_err().into()
                })
            },
        );
    }
}

impl AsFd for Sudo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
