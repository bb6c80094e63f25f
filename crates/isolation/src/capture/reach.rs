//! Gets at a sandbox's network namespace: by going there, or where it is not ours, through the agent.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use arenite_protocol::{NetworkRequest, Opening, Request, VERSION, frame};
use arenite_sys::namespaces::{Namespaces, SocketKind, sockets_in};
use arenite_sys::{routes, sockets};
use rustix::net::{AddressFamily, SocketType, ipproto, sockopt};

use super::ADDRESS;
use crate::ids::is_kernels_root;
use crate::{Backend, Running};

const NETLINK: SocketKind = (AddressFamily::NETLINK, SocketType::RAW, None);
const RAW: [SocketKind; 2] = [
    (AddressFamily::INET, SocketType::RAW, Some(ipproto::TCP)),
    (AddressFamily::INET, SocketType::RAW, Some(ipproto::UDP)),
];
const STREAM: SocketKind = (AddressFamily::INET, SocketType::STREAM, Some(ipproto::TCP));

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Reach {
    pub sandbox: Arc<Running>,
    pub backend: Backend,
}

impl Reach {
    /// Sees to the route, and gives a raw socket for TCP and one for UDP.
    pub fn open(&self) -> io::Result<[OwnedFd; 2]> {
        match self.backend {
            Backend::Docker => self.ask(NetworkRequest::Open(ADDRESS), RAW),
            // Its route was made before it started.
            Backend::Gvisor => self.make(RAW),
            Backend::Native | Backend::Process => {
                let [segments, datagrams, netlink] = self.make([RAW[0], RAW[1], NETLINK])?;
                routes::route_all_to_loopback(netlink.as_fd(), ADDRESS).map(|()| [segments, datagrams])
            }
        }
    }

    pub fn close(&self) -> io::Result<()> {
        if self.backend == Backend::Docker {
            return self.ask(NetworkRequest::Close, []).map(drop);
        }
        let [netlink] = self.make([NETLINK])?;
        routes::remove_default_route(netlink.as_fd())
    }

    pub fn stand_in(&self, address: SocketAddrV4) -> io::Result<OwnedFd> {
        if self.backend == Backend::Docker {
            return self.ask(NetworkRequest::StandIn(address), [STREAM]).map(|[socket]| socket);
        }
        let [socket] = self.make([STREAM])?;
        sockets::stand_in(socket.as_fd(), address).map(|()| socket)
    }

    fn make<const N: usize>(&self, kinds: [SocketKind; N]) -> io::Result<[OwnedFd; N]> {
        // Without root, our power over the network namespace comes from the user namespace that owns it.
        let namespaces =
            if is_kernels_root() { Namespaces::NETWORK } else { Namespaces::NETWORK | Namespaces::USER };
        sockets_in(self.sandbox.as_fd(), namespaces, kinds)
    }

    /// The agent is untrusted, so each descriptor must prove to be of its kind.
    fn ask<const N: usize>(
        &self,
        request: NetworkRequest,
        kinds: [SocketKind; N],
    ) -> io::Result<[OwnedFd; N]> {
        let agent = self.sandbox.connect()?;
        agent.set_nonblocking(false)?;
        agent.set_read_timeout(Some(PATIENCE))?;
        frame::send(&agent, &Opening { version: VERSION, request: Request::Network(request) })?;
        let (errno, given) = sockets::take(agent.as_fd())?;
        if errno != 0 {
            return Err(io::Error::from_raw_os_error(errno.into()));
        }
        for (socket, kind) in given.iter().zip(kinds) {
            if (
                sockopt::socket_domain(socket)?,
                sockopt::socket_type(socket)?,
                sockopt::socket_protocol(socket)?,
            ) != kind
            {
                return Err(io::ErrorKind::InvalidData.into());
            }
            rustix::io::ioctl_fionbio(socket, true)?;
        }
        given.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
    }
}
