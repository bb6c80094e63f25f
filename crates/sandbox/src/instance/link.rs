//! One connection to an agent. The agent is untrusted: each frame is bounded, and a reply of the
//! wrong kind is an error.

use std::io;
use std::time::Duration;

use arenite_common::{Error, ErrorKind, Result};
use arenite_protocol::{CHUNK, IN_FLIGHT, Refusal, Reply, VERSION, frame};
use rustix::net::SendFlags;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::share::Charge;

/// How long an agent may take over something that involves no waiting.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Link {
    stream: UnixStream,
    inbox: Vec<u8>,
    /// What the current operation does, in words that follow "cannot".
    pub step: String,
    charge: Option<Charge>,
}

impl Link {
    pub fn new(stream: UnixStream, step: String, charge: Option<Charge>) -> Self {
        Self { stream, inbox: Vec::new(), step, charge }
    }

    /// Makes room for a file.
    pub fn widen(&self) {
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&self.stream, IN_FLIGHT);
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut bytes = Vec::new();
        frame::encode(message, &mut bytes);
        if bytes.len() > frame::MAX_REQUEST {
            return Err(Error::invalid(format!(
                "cannot {}: the request is over 8 MiB; pass long text in a file",
                self.step
            )));
        }
        self.write(&bytes).await
    }

    /// Sends `content` in as many messages as it takes. Each is `empty`, with some of it as its last field.
    pub async fn send_bytes(&mut self, empty: &impl Serialize, content: &[u8]) -> Result<()> {
        for chunk in content.chunks(CHUNK) {
            self.write(&frame::head(empty, chunk.len())).await?;
            self.write(chunk).await?;
        }
        Ok(())
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        tokio::task::consume_budget().await;
        // There is usually room, but Tokio would first wait to hear so of a new socket.
        let sent = rustix::net::send(&self.stream, bytes, SendFlags::NOSIGNAL).unwrap_or(0);
        if self.stream.write_all(&bytes[sent..]).await.is_ok() {
            return Ok(());
        }
        // An agent that hangs up may have said why first.
        Err(self.receive().await.err().unwrap_or_else(|| self.broken()))
    }

    /// The next reply, with a refusal as an error. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Reply> {
        loop {
            if let Some((reply, len)) =
                frame::decode(&self.inbox, frame::MAX_REPLY).map_err(|_| self.nonsense())?
            {
                self.inbox.drain(..len);
                return if let Reply::Refused(refusal) = reply {
                    Err(self.refused(refusal))
                } else {
                    Ok(reply)
                };
            }
            self.inbox.reserve(2048);
            if !matches!(self.stream.read_buf(&mut self.inbox).await, Ok(1..)) {
                return Err(self.broken());
            }
        }
    }

    pub async fn receive_soon(&mut self) -> Result<Reply> {
        tokio::time::timeout(PATIENCE, self.receive()).await.unwrap_or_else(|_| Err(self.silent()))
    }

    pub fn expect_done(&self, reply: Reply) -> Result<()> {
        if matches!(reply, Reply::Done) { Ok(()) } else { Err(self.nonsense()) }
    }

    /// The socket, and what has been read from it past the last frame.
    pub fn into_raw(self) -> (UnixStream, Vec<u8>, Option<Charge>) {
        (self.stream, self.inbox, self.charge)
    }

    pub fn broken(&self) -> Error {
        ErrorKind::Interrupted.error(format!("cannot {}: the sandbox stopped", self.step))
    }

    pub fn silent(&self) -> Error {
        ErrorKind::Interrupted.error(format!("cannot {}: the sandbox does not answer", self.step))
    }

    pub fn nonsense(&self) -> Error {
        ErrorKind::Interrupted
            .error(format!("cannot {}: the sandbox's agent sent a malformed reply", self.step))
    }

    fn refused(&self, refusal: Refusal) -> Error {
        let (kind, why) = match refusal {
            Refusal::Os(errno) => return Error::of_file(&self.step, &io::Error::from_raw_os_error(errno)),
            Refusal::Version(theirs) => {
                let why = format!(
                    "the sandbox's agent speaks version {theirs}, not {VERSION}; stop and start the sandbox"
                );
                return ErrorKind::WrongState.error(format!("cannot {}: {why}", self.step));
            }
            Refusal::Malformed => (ErrorKind::Invalid, "the request is malformed"),
            Refusal::UnknownCommand => (ErrorKind::NotFound, "the sandbox has no such command"),
            Refusal::CommandExists => {
                (ErrorKind::AlreadyExists, "a command with this id exists; attach to it instead")
            }
            Refusal::CommandEnded => (ErrorKind::WrongState, "the command has ended"),
            Refusal::TooManyCommands => {
                (ErrorKind::Exhausted, "512 commands are running in the sandbox; end some")
            }
            Refusal::NoTerminal => (ErrorKind::WrongState, "the command has no terminal"),
            Refusal::StdinClosed => (ErrorKind::WrongState, "its stdin is closed"),
            Refusal::BeyondLog => {
                (ErrorKind::Invalid, "the sequence number is past the command's last event")
            }
            Refusal::Stalled => {
                (ErrorKind::Exhausted, "this reader took nothing for 10s while another waited; attach again")
            }
            Refusal::UnknownUser => (ErrorKind::NotFound, "the sandbox has no such user"),
            Refusal::BeyondInput => (ErrorKind::Invalid, "the bytes before that offset have not arrived"),
            Refusal::Overflow => (ErrorKind::Exhausted, "over 65,536 changes were not fetched; watch again"),
            Refusal::NotRegularFile => (ErrorKind::Invalid, "it is not a regular file"),
        };
        kind.error(format!("cannot {}: {why}", self.step))
    }
}
