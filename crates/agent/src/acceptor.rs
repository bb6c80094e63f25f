//! Accepts the host's connections.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::boot::BootDescriptors;
use arenite_protocol::ConnectionSource;

pub enum Acceptor {
    Listener(UnixListener),
    Passed(OwnedFd),
}

impl Acceptor {
    pub fn new(source: &ConnectionSource, descriptors: &mut BootDescriptors) -> io::Result<Self> {
        let acceptor = match *source {
            ConnectionSource::Listener(number) => Self::Listener(descriptors.take(number)?.into()),
            ConnectionSource::Passed(number) => Self::Passed(descriptors.take(number)?),
        };
        rustix::io::ioctl_fionbio(&acceptor, true)?;
        Ok(acceptor)
    }

    pub fn accept(&self) -> io::Result<UnixStream> {
        match self {
            Self::Listener(listener) => Ok(listener.accept()?.0),
            Self::Passed(socket) => {
                let (_, mut passed) = arenite_sys::sockets::receive_descriptors(socket.as_fd())?;
                Ok(passed.pop().ok_or(rustix::io::Errno::MFILE)?.into())
            }
        }
    }
}

impl AsFd for Acceptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Listener(listener) => listener.as_fd(),
            Self::Passed(socket) => socket.as_fd(),
        }
    }
}
