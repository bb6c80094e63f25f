//! Where the host's connections come in.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::arrival::Estate;

pub enum Door {
    Listener(UnixListener),
    Hatch(OwnedFd),
}

impl Door {
    pub fn new(named: &arenite_protocol::Door, estate: &mut Estate) -> io::Result<Self> {
        let door = match *named {
            arenite_protocol::Door::Listener(number) => Self::Listener(estate.take(number)?.into()),
            arenite_protocol::Door::Hatch(number) => Self::Hatch(estate.take(number)?),
        };
        rustix::io::ioctl_fionbio(&door, true)?;
        Ok(door)
    }

    pub fn accept(&self) -> io::Result<UnixStream> {
        match self {
            Self::Listener(listener) => Ok(listener.accept()?.0),
            Self::Hatch(hatch) => {
                let (_, mut passed) = arenite_sys::sockets::take(hatch.as_fd())?;
                Ok(passed.pop().ok_or(rustix::io::Errno::MFILE)?.into())
            }
        }
    }
}

impl AsFd for Door {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Listener(listener) => listener.as_fd(),
            Self::Hatch(hatch) => hatch.as_fd(),
        }
    }
}
