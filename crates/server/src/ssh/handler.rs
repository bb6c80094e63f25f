//! Answers a client's requests, and starts a task for each channel and each remote forward.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use arenite_node::{Origin, Sandbox};
use arenite_sandbox::{Ability, Backend, SocketAddress};
use russh::server::{Auth, ChannelOpenHandle, Msg, Session};
use russh::{Channel, ChannelId, Error, Pty, Sig};
use tokio::task::{AbortHandle, JoinSet};

use super::forwarding::{self, Remote, Target};
use super::login::{Login, OWN_USER};
use super::session;

const MOST_REMOTE_FORWARDS: usize = 128;

/// Of the text in all of one channel's requests, which wait in memory until its task reads them.
const MOST_REQUEST_BYTES: usize = 512 << 10;

/// Dropping this ends all of its tasks.
pub struct Handler {
    login: Login,
    backend: Backend,
    /// That of the request which opened the connection.
    origin: Origin,
    tasks: JoinSet<()>,
    sessions: HashMap<ChannelId, SessionTask>,
    remote_forwards: HashMap<Remote, AbortHandle>,
}

struct SessionTask {
    task: AbortHandle,
    request_bytes: usize,
}

impl Handler {
    pub fn new(sandbox: Sandbox, backend: Backend) -> Self {
        Self {
            login: Login { sandbox, user: OWN_USER.into() },
            backend,
            origin: Origin::current(),
            tasks: JoinSet::new(),
            sessions: HashMap::new(),
            remote_forwards: HashMap::new(),
        }
    }

    fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        self.sessions.retain(|_, session| !session.task.is_finished());
        self.remote_forwards.retain(|_, task| !task.is_finished());
        self.tasks.spawn(self.origin.clone().scope(work))
    }

    /// Answers a request of a session channel. The channel's task gets the request too, and acts on it.
    fn answer(
        &mut self,
        id: ChannelId,
        bytes: usize,
        is_granted: bool,
        client: &mut Session,
    ) -> Result<(), Error> {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.request_bytes += bytes;
            if session.request_bytes > MOST_REQUEST_BYTES {
                return Err(Error::Disconnect);
            }
        }
        if is_granted { client.channel_success(id) } else { client.channel_failure(id) }
    }

    /// Returns the port, which is zero for a Unix socket.
    async fn listen(
        &mut self,
        mut remote: Remote,
        address: SocketAddress,
        client: &mut Session,
    ) -> Option<u32> {
        if self.remote_forwards.len() >= MOST_REMOTE_FORWARDS {
            return None;
        }
        let listening = async {
            let inside = self.login.enter().await?;
            inside.session.listen(inside.account, address).await
        };
        let listener = match listening.await {
            Ok(listener) => listener,
            Err(error) => {
                // The refusal itself has no room for a reason. `ssh -v` shows this.
                let _ = client.debug(true, &error.message, "en");
                return None;
            }
        };
        let mut bound = 0;
        if let Remote::Port { port, .. } = &mut remote {
            // The agent is untrusted, and by another port it could pose as another of the client's forwards.
            if *port == 0 {
                *port = listener.port.into();
            }
            bound = *port;
        }
        if self.remote_forwards.get(&remote).is_some_and(|task| !task.is_finished()) {
            return None;
        }
        let task = self.spawn(forwarding::serve_remote(listener, remote.clone(), client.handle()));
        self.remote_forwards.insert(remote, task);
        Some(bound)
    }

    fn stop_listening(&mut self, remote: &Remote) -> bool {
        let Some(task) = self.remote_forwards.remove(remote) else { return false };
        task.abort();
        true
    }
}

impl russh::server::Handler for Handler {
    type Error = Error;

    /// The token has opened this connection, and may act as any user. One that is missing is reported on each
    /// channel, where there is room for a message.
    async fn auth_none(&mut self, user: &str) -> Result<Auth, Error> {
        self.login.user = user.into();
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        client: &mut Session,
    ) -> Result<(), Error> {
        reply.accept().await;
        let id = channel.id();
        let task = self.spawn(session::serve(self.login.clone(), channel, client.handle()));
        self.sessions.insert(id, SessionTask { task, request_bytes: 0 });
        Ok(())
    }

    /// The task may be waiting for its program to read, and then would not see the channel close.
    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        if let Some(session) = self.sessions.remove(&id) {
            session.task.abort();
        }
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        term: &str,
        _columns: u32,
        _rows: u32,
        _width: u32,
        _height: u32,
        _modes: &[(Pty, u32)],
        client: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, term.len(), self.backend.can(Ability::Terminals), client)
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _is_single: bool,
        protocol: &str,
        cookie: &str,
        _screen: u32,
        client: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, protocol.len() + cookie.len(), false, client)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        client: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, 64 + name.len() + value.len(), true, client)
    }

    async fn agent_request(&mut self, _: ChannelId, _: &mut Session) -> Result<bool, Error> {
        Ok(true)
    }

    async fn shell_request(&mut self, id: ChannelId, client: &mut Session) -> Result<(), Error> {
        self.answer(id, 0, true, client)
    }

    async fn exec_request(&mut self, id: ChannelId, line: &[u8], client: &mut Session) -> Result<(), Error> {
        self.answer(id, line.len(), true, client)
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        client: &mut Session,
    ) -> Result<(), Error> {
        self.answer(id, name.len(), name == session::SFTP, client)
    }

    async fn signal(&mut self, id: ChannelId, signal: Sig, client: &mut Session) -> Result<(), Error> {
        let bytes = if let Sig::Custom(name) = signal { name.len() } else { 0 };
        self.answer(id, bytes, true, client)
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _origin: &str,
        _origin_port: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let target = Target::Port { host: host.into(), port };
        self.spawn(forwarding::serve_local(self.login.clone(), target, channel, reply));
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.spawn(forwarding::serve_local(self.login.clone(), Target::Socket(path.into()), channel, reply));
        Ok(())
    }

    /// Always on loopback, as `sshd` does by default.
    async fn tcpip_forward(
        &mut self,
        host: &str,
        port: &mut u32,
        client: &mut Session,
    ) -> Result<bool, Error> {
        let Ok(wanted) = u16::try_from(*port) else { return Ok(false) };
        let remote = Remote::Port { host: host.into(), port: *port };
        let address = SocketAddress::Tcp((Ipv4Addr::LOCALHOST, wanted).into());
        let Some(bound) = self.listen(remote, address, client).await else { return Ok(false) };
        *port = bound;
        Ok(true)
    }

    async fn cancel_tcpip_forward(&mut self, host: &str, port: u32, _: &mut Session) -> Result<bool, Error> {
        Ok(self.stop_listening(&Remote::Port { host: host.into(), port }))
    }

    async fn streamlocal_forward(&mut self, path: &str, client: &mut Session) -> Result<bool, Error> {
        let address = SocketAddress::Unix(path.as_bytes().to_vec().into());
        Ok(self.listen(Remote::Socket(path.into()), address, client).await.is_some())
    }

    async fn cancel_streamlocal_forward(&mut self, path: &str, _: &mut Session) -> Result<bool, Error> {
        Ok(self.stop_listening(&Remote::Socket(path.into())))
    }
}
