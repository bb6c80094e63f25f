//! Raw byte streams with a sandbox: SFTP, and sockets that are opened with the rights of one of its users.

use std::io::{self, Cursor};
use std::os::fd::AsFd;
use std::sync::Arc;

use arenite_common::{Error, ErrorKind, Result};
use arenite_isolation::Ability;
use arenite_protocol::{Account, Reply, Request, SocketAddress};
use tokio::io::{AsyncReadExt, Chain};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::agent::Agent;
use super::connection::Connection;
use super::handle::Instance;
use crate::descriptor_budget::DescriptorPermit;

pub struct RawStream {
    pub reader: Chain<Cursor<Vec<u8>>, OwnedReadHalf>,
    pub writer: OwnedWriteHalf,
    _permit: Option<DescriptorPermit>,
}

impl RawStream {
    fn new(connection: Connection) -> Self {
        let (stream, early, permit) = connection.into_raw();
        let (reader, writer) = stream.into_split();
        Self { reader: Cursor::new(early).chain(reader), writer, _permit: permit }
    }
}

/// A socket inside the sandbox, which listens until this is dropped.
pub struct Listener {
    /// Zero for a Unix socket.
    pub port: u16,
    id: i32,
    agent: Arc<Agent>,
    connection: Connection,
}

impl Listener {
    pub async fn accept(&self) -> Result<RawStream> {
        let request = Request::Accept { listener: self.id };
        let mut connection = self.agent.open(request, self.connection.step.clone()).await?;
        connection.receive_done().await?;
        Ok(RawStream::new(connection))
    }
}

impl Instance {
    /// Fails for an agent that lacks the requests of this module, and those for trees.
    pub async fn check_has_streams(&self) -> Result<()> {
        match self.agent().call(Request::HasStreams, "reach the sandbox".into()).await {
            Err(error) if error.kind == ErrorKind::Invalid => Err(ErrorKind::WrongState
                .error("the sandbox was started by an earlier version of arenite; stop and start it")),
            outcome => outcome,
        }
    }

    pub async fn sftp(&self, user: Account) -> Result<RawStream> {
        let connection = self.agent().open_confirmed(Request::Sftp(user), "start SFTP".into()).await?;
        connection.enlarge_send_buffer();
        Ok(RawStream::new(connection))
    }

    /// Connects as a program in the sandbox would, under its network policy.
    pub async fn connect(&self, user: Account, address: SocketAddress) -> Result<RawStream> {
        self.check_has_sockets()?;
        let step = format!("connect to {} from the sandbox", describe(&address));
        Ok(RawStream::new(self.agent().open_confirmed(Request::Connect(user, address), step).await?))
    }

    pub async fn listen(&self, user: Account, address: SocketAddress) -> Result<Listener> {
        self.check_has_sockets()?;
        let step = format!("listen on {} in the sandbox", describe(&address));
        let mut connection = self.agent().open(Request::Listen(user, address), step).await?;
        match connection.receive_with_timeout().await? {
            Reply::Listening { listener, port } => {
                Ok(Listener { port, id: listener, agent: self.agent().clone(), connection })
            }
            _ => Err(connection.malformed_reply()),
        }
    }

    /// Without a network of its own, the sandbox's ports would be the host's.
    fn check_has_sockets(&self) -> Result<()> {
        self.facts().backend.require(Ability::Network).map_err(|error| Error::invalid(error.to_string()))
    }

    /// Returns once the agent has exited.
    pub async fn exited(&self) -> io::Result<()> {
        let exit = arenite_sys::descriptors::watch(self.exit_signal().as_fd())?;
        exit.readable().await.map(drop)
    }
}

fn describe(address: &SocketAddress) -> String {
    match address {
        SocketAddress::Tcp(address) => address.to_string(),
        SocketAddress::Unix(path) => format!("{:?}", String::from_utf8_lossy(path)),
    }
}
