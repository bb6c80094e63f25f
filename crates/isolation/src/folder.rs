//! A sandbox's folder: the agent's socket, and the record of what lies outside the folder.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use arenite_protocol::frame;
use arenite_sys::descriptors::path_of;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::Pid;

use crate::cgroup::Cgroups;
use crate::error::{Context, Error};

const SOCKET: &str = "agent.sock";

/// Two frames: the [`Cgroups`], written before they are made, then the agent's pid.
const RECORD: &str = "record";

pub struct Record(File);

impl Record {
    pub fn begin(folder: &Path, cgroups: &Cgroups) -> Result<Self, Error> {
        let write = || {
            let file = File::create(folder.join(RECORD))?;
            frame::send(&file, cgroups)?;
            io::Result::Ok(Self(file))
        };
        write().step(format_args!("write in {}", folder.display()))
    }

    /// Call this before the agent can have booted.
    pub fn note_agent(self, pid: Pid) -> Result<(), Error> {
        frame::send(&self.0, &pid.as_raw_pid()).step("record the agent")
    }

    pub fn read(folder: &Path) -> (Cgroups, Option<Pid>) {
        let mut bytes = Vec::with_capacity(1024);
        let _ = File::open(folder.join(RECORD)).and_then(|mut file| file.read_to_end(&mut bytes));
        let mut rest = bytes.as_slice();
        let cgroups = frame::receive(&mut rest, frame::MAX_REPLY).unwrap_or_default();
        (cgroups, frame::receive(&mut rest, frame::MAX_REPLY).ok().and_then(Pid::from_raw))
    }
}

/// The socket is reached through the open folder, since its address has room for only 108 bytes.
pub fn listen(folder: &Path) -> Result<UnixListener, Error> {
    let folder = File::open(folder).step("make the agent's socket")?;
    UnixListener::bind(path_of(&folder).join(SOCKET)).step("make the agent's socket")
}

/// A new, non-blocking connection to the agent's socket.
pub fn connect(folder: &Path) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    if let Ok(address) = SocketAddrUnix::new(folder.join(SOCKET)) {
        rustix::net::connect(&socket, &address)?;
    } else {
        let folder = File::open(folder)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path_of(&folder).join(SOCKET))?)?;
    }
    Ok(socket.into())
}
