//! Workers that connect or listen for the host, with the rights of a user of the sandbox.
//!
//! A listening socket is shared. The agent makes it, and keeps it for as long as the worker that has bound it lives.
//! So the agent can give it to the workers that each wait for one connection.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use arenite_protocol::{Account, Refusal, Reply, SocketAddress, frame};
use arenite_sys::process::Fork;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::process::{self, Pid};

use crate::commands::Commands;
use crate::connection::Connection;
use crate::relay;

pub fn connect(
    commands: &mut Commands,
    connection: &Connection,
    user: &Account,
    address: &SocketAddress,
) -> Result<(), Refusal> {
    let open = || match address {
        SocketAddress::Tcp(address) => relay::connect_tcp(*address),
        SocketAddress::Unix(path) => Ok(UnixStream::connect(OsStr::from_bytes(path))?.into()),
    };
    let body =
        |entered: io::Result<()>| i32::from(relay::join(connection, entered.and_then(|()| open())).is_err());
    commands
        .add_worker(|workload| workload.fork(user.ids, user.groups.as_deref(), &[connection.as_fd()], body))
}

/// Each is known by the process id of its worker.
#[derive(Default)]
pub struct Listeners(Vec<(Pid, OwnedFd)>);

impl Listeners {
    pub fn add(
        &mut self,
        commands: &mut Commands,
        connection: &Connection,
        user: &Account,
        address: &SocketAddress,
    ) -> Result<(), Refusal> {
        let family = match address {
            SocketAddress::Tcp(SocketAddr::V4(_)) => AddressFamily::INET,
            SocketAddress::Tcp(SocketAddr::V6(_)) => AddressFamily::INET6,
            SocketAddress::Unix(_) => AddressFamily::UNIX,
        };
        commands.add_worker(|workload| {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
            let keep = [connection.as_fd(), socket.as_fd()];
            let body = |entered| i32::from(hold(connection, entered, &socket, address).is_err());
            let worker = workload.fork(user.ids, user.groups.as_deref(), &keep, body)?;
            self.0.push((worker, socket));
            Ok(worker)
        })
    }

    pub fn accept(
        &self,
        commands: &mut Commands,
        connection: &Connection,
        listener: i32,
    ) -> Result<(), Refusal> {
        let found = self.0.iter().find(|(worker, _)| worker.as_raw_pid() == listener);
        let Some((_, socket)) = found else { return Err(Refusal::Os(Errno::NOENT.raw_os_error())) };
        let fork = Fork { keep: &[connection.as_fd(), socket.as_fd()], ..Fork::default() };
        let body = || i32::from(relay::join(connection, wait_for_client(connection, socket)).is_err());
        commands.add_worker(|_| fork.run(body))
    }

    /// Closes the sockets whose workers have ended.
    pub fn prune(&mut self, commands: &Commands) {
        self.0.retain(|(worker, _)| commands.has_worker(*worker));
    }
}

/// Listens until the host hangs up.
fn hold(
    connection: &Connection,
    entered: io::Result<()>,
    socket: &OwnedFd,
    address: &SocketAddress,
) -> io::Result<()> {
    let (mut host, _) = connection.blocking()?;
    let port = match entered.and_then(|()| listen(socket, address)) {
        Ok(port) => port,
        Err(error) => return frame::send(host, &Reply::Refused(error.into())),
    };
    if frame::send(host, &Reply::Listening { listener: process::getpid().as_raw_pid(), port }).is_ok() {
        let _ = host.read(&mut [0]);
    }
    // The workers that have accepted a connection still have the socket open.
    let _ = net::shutdown(socket, net::Shutdown::Read);
    match address {
        SocketAddress::Tcp(_) => Ok(()),
        SocketAddress::Unix(path) => std::fs::remove_file(OsStr::from_bytes(path)),
    }
}

/// Returns the port.
fn listen(socket: &OwnedFd, address: &SocketAddress) -> io::Result<u16> {
    let mut port = 0;
    match address {
        SocketAddress::Tcp(address) => {
            sockopt::set_socket_reuseaddr(socket, true)?;
            net::bind(socket, address)?;
            port = SocketAddr::try_from(net::getsockname(socket)?)?.port();
        }
        SocketAddress::Unix(path) => {
            process::umask(Mode::from_raw_mode(0o177));
            net::bind(socket, &SocketAddrUnix::new(path.as_slice())?)?;
        }
    }
    net::listen(socket, 128)?;
    Ok(port)
}

fn wait_for_client(connection: &Connection, socket: &OwnedFd) -> io::Result<OwnedFd> {
    loop {
        let mut waits = [PollFd::new(connection, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        match poll(&mut waits, None) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        // The host sends nothing before our answer, so it has gone.
        if !waits[0].revents().is_empty() || waits[1].revents().contains(PollFlags::HUP) {
            return Err(Errno::NOENT.into());
        }
        match net::accept_with(socket, SocketFlags::CLOEXEC) {
            Ok(client) => {
                // A Unix socket has no such option.
                let _ = sockopt::set_tcp_nodelay(&client, true);
                return Ok(client);
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
