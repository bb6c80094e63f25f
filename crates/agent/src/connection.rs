//! A non-blocking connection from the host, with its unread and unsent bytes.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use arenite_protocol::{Reply, frame};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use serde::de::DeserializeOwned;

pub struct Connection {
    stream: UnixStream,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    sent: usize,
}

impl Connection {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream, inbox: Vec::new(), outbox: Vec::new(), sent: 0 })
    }

    /// The next frame, if all of it has come. The end of the connection is an error.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some((message, len)) = frame::decode(&self.inbox, frame::MAX_REQUEST)? {
                self.inbox.drain(..len);
                return Ok(Some(message));
            }
            self.inbox.reserve(2048);
            match rustix::io::read(&self.stream, spare_capacity(&mut self.inbox)) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn queue(&mut self, reply: &Reply) {
        frame::encode(reply, &mut self.outbox);
    }

    pub fn unsent(&self) -> usize {
        self.outbox.len() - self.sent
    }

    /// Sends as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.unsent() > 0 {
            match self.stream.write(&self.outbox[self.sent..]) {
                Ok(len) => self.sent += len,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.outbox.clear();
        self.sent = 0;
        Ok(())
    }

    /// Hands the connection to a worker: a blocking stream, and the bytes already taken from it.
    pub fn blocking(&self) -> io::Result<(&UnixStream, &[u8])> {
        self.stream.set_nonblocking(false)?;
        Ok((&self.stream, &self.inbox))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
