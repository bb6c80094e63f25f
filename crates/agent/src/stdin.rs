//! Carries input from the host's connections to a command. A connection is read only when the last
//! piece has been taken, so a command that does not read pushes back on the client.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arenite_protocol::{Input, Refusal, Reply};
use rustix::event::PollFlags;
use rustix::io::Errno;

use crate::connection::Connection;

pub struct Stdin {
    end: Option<OwnedFd>,
    terminal: bool,
    pending: Vec<u8>,
    written: usize,
    senders: Vec<Sender>,
    /// How many bytes have come from senders with an offset.
    received: u64,
}

struct Sender {
    connection: Connection,
    /// Of its next byte, if it counts them. Never past `received`.
    offset: Option<u64>,
}

impl Stdin {
    pub fn new(end: Option<OwnedFd>, terminal: bool) -> Self {
        Self { end, terminal, pending: Vec::new(), written: 0, senders: Vec::new(), received: 0 }
    }

    pub fn terminal(&self) -> Option<&OwnedFd> {
        if self.terminal { self.end.as_ref() } else { None }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn add_sender(&mut self, connection: Connection, offset: Option<u64>) {
        self.senders.push(Sender { connection, offset });
    }

    pub fn close(&mut self) {
        self.end = None;
        self.pending = Vec::new();
        self.written = 0;
    }

    pub fn has_senders(&self) -> bool {
        !self.senders.is_empty()
    }

    pub fn interests<'a>(&'a self, mut watch: impl FnMut(BorrowedFd<'a>, PollFlags)) {
        match &self.end {
            Some(end) if !self.pending.is_empty() => watch(end.as_fd(), PollFlags::OUT),
            _ => {
                for sender in &self.senders {
                    watch(sender.connection.as_fd(), PollFlags::IN);
                }
            }
        }
    }

    pub fn advance(&mut self) {
        self.write_pending();
        let mut senders = std::mem::take(&mut self.senders);
        senders.retain_mut(|sender| self.serve(sender));
        self.senders = senders;
    }

    /// Returns whether to keep the connection.
    fn serve(&mut self, sender: &mut Sender) -> bool {
        let Sender { connection, offset } = sender;
        while self.pending.is_empty() {
            match connection.receive() {
                Ok(Some(Input::Data(_))) if self.end.is_none() => {
                    connection.queue(&Reply::Refused(Refusal::StdinClosed));
                    let _ = connection.flush();
                    return false;
                }
                Ok(Some(Input::Data(bytes))) => {
                    self.pending = bytes.into_vec();
                    if let Some(offset) = offset {
                        let len = self.pending.len() as u64;
                        // These have arrived before, and count as written.
                        self.written = (self.received - *offset).min(len) as usize;
                        *offset += len;
                        self.received = self.received.max(*offset);
                    }
                    self.write_pending();
                }
                Ok(Some(Input::Close)) if self.terminal => {}
                Ok(Some(Input::Close)) => self.close(),
                Ok(Some(Input::Flush)) => {
                    connection.queue(&Reply::Done);
                    let _ = connection.flush();
                }
                Ok(None) => break,
                Err(_) => return false,
            }
        }
        true
    }

    fn write_pending(&mut self) {
        let Some(end) = &self.end else { return };
        while self.written < self.pending.len() {
            match rustix::io::write(end, &self.pending[self.written..]) {
                Ok(len) => self.written += len,
                Err(Errno::AGAIN) => return,
                Err(_) => return self.close(),
            }
        }
        self.pending = Vec::new();
        self.written = 0;
    }
}
