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
    senders: Vec<Connection>,
}

impl Stdin {
    pub fn new(end: Option<OwnedFd>, terminal: bool) -> Self {
        Self { end, terminal, pending: Vec::new(), written: 0, senders: Vec::new() }
    }

    pub fn terminal(&self) -> Option<&OwnedFd> {
        if self.terminal { self.end.as_ref() } else { None }
    }

    pub fn add_sender(&mut self, connection: Connection) {
        self.senders.push(connection);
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
                    watch(sender.as_fd(), PollFlags::IN);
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
    fn serve(&mut self, sender: &mut Connection) -> bool {
        while self.pending.is_empty() {
            match sender.receive() {
                Ok(Some(Input::Data(_))) if self.end.is_none() => {
                    sender.queue(&Reply::Refused(Refusal::StdinClosed));
                    let _ = sender.flush();
                    return false;
                }
                Ok(Some(Input::Data(bytes))) => {
                    self.pending = bytes.into_vec();
                    self.write_pending();
                }
                Ok(Some(Input::Close)) if self.terminal => {}
                Ok(Some(Input::Close)) => self.close(),
                Ok(Some(Input::Flush)) => {
                    sender.queue(&Reply::Done);
                    let _ = sender.flush();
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
