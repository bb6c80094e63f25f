//! Accepts the host's connections.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use arenite_protocol::ConnectionSource;
use arenite_protocol::link::{Endpoint, Link, Notice};
use rustix::event::PollFlags;

use crate::boot::BootDescriptors;

pub enum Acceptor {
    Listener(UnixListener),
    Passed(OwnedFd),
    Link(Link),
}

impl Acceptor {
    pub fn new(source: &ConnectionSource, descriptors: &mut BootDescriptors) -> io::Result<Self> {
        let mut take = |number| {
            let socket = descriptors.take(number)?;
            rustix::io::ioctl_fionbio(&socket, true)?;
            io::Result::Ok(socket)
        };
        Ok(match *source {
            ConnectionSource::Listener(number) => Self::Listener(take(number)?.into()),
            ConnectionSource::Passed(number) => Self::Passed(take(number)?),
            ConnectionSource::Link => Self::Link(Link::new(take(rustix::stdio::raw_stdout())?.into())?),
        })
    }

    pub fn interests<'a>(&'a self, mut watch: impl FnMut(Option<Endpoint>, BorrowedFd<'a>, PollFlags)) {
        match self {
            Self::Listener(listener) => watch(None, listener.as_fd(), PollFlags::IN),
            Self::Passed(socket) => watch(None, socket.as_fd(), PollFlags::IN),
            Self::Link(link) => link.interests(|endpoint, fd, flags| watch(Some(endpoint), fd, flags)),
        }
    }

    /// Acts on what `poll` has found for one of the [`Self::interests`]. An error is the end of the agent.
    pub fn serve(&mut self, endpoint: Option<Endpoint>, found: PollFlags) -> io::Result<Vec<Notice>> {
        let accepted = match self {
            Self::Listener(listener) => listener.accept().map(|(connection, _)| connection),
            Self::Passed(socket) => receive_connection(socket.as_fd()),
            Self::Link(link) => return link.serve(endpoint.unwrap_or(Endpoint::Link), found),
        };
        match accepted {
            Ok(connection) => return Ok(vec![Notice::Connection(connection)]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // Out of descriptors. The listener stays ready, so do not spin on it.
            Err(_) => std::thread::sleep(Duration::from_millis(5)),
        }
        Ok(Vec::new())
    }

    pub fn link(&mut self) -> Option<&mut Link> {
        if let Self::Link(link) = self { Some(link) } else { None }
    }
}

fn receive_connection(socket: BorrowedFd<'_>) -> io::Result<UnixStream> {
    let (_, mut passed) = arenite_sys::sockets::receive_descriptors(socket)?;
    Ok(passed.pop().ok_or(rustix::io::Errno::MFILE)?.into())
}
