//! How a [`crate::Capture`] gets at a sandbox's network.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};

use arenite_sys::namespaces::{self, Namespaces, SocketKind};
use arenite_sys::sockets;
use rustix::net::{AddressFamily, SocketType, ipproto};

use crate::agent_process::AgentProcess;
use crate::ids::is_host_root;

/// A sandbox's own address. RFC 7335 sets its block aside for use within one host.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);

pub const RAW_TCP: SocketKind = (AddressFamily::INET, SocketType::RAW, Some(ipproto::TCP));
pub const RAW_UDP: SocketKind = (AddressFamily::INET, SocketType::RAW, Some(ipproto::UDP));
pub const STREAM: SocketKind = (AddressFamily::INET, SocketType::STREAM, Some(ipproto::TCP));
pub const NETLINK: SocketKind = (AddressFamily::NETLINK, SocketType::RAW, None);

/// The calls block. The sockets that they return do not.
pub trait Network {
    /// Routes outbound packets to where they can be captured. Returns a raw socket for TCP and one for UDP.
    fn open(&self) -> io::Result<[OwnedFd; 2]>;

    /// Whether the route can be removed.
    fn can_close(&self) -> bool {
        true
    }

    /// Removes the route.
    fn close(&self) -> io::Result<()>;

    /// A TCP socket in the sandbox's network that is bound to a destination outside it.
    fn bind_transparent(&self, address: SocketAddrV4) -> io::Result<OwnedFd>;
}

/// Makes sockets in the agent's network namespace, which must be one that Arenite has made.
pub fn sockets_in<const N: usize>(agent: &AgentProcess, kinds: [SocketKind; N]) -> io::Result<[OwnedFd; N]> {
    // Without root, our power over the network namespace comes from the user namespace that owns it.
    let to_enter = if is_host_root() { Namespaces::NETWORK } else { Namespaces::NETWORK | Namespaces::USER };
    namespaces::sockets_in(agent.as_fd(), to_enter, kinds)
}

/// [`Network::bind_transparent`], in such a namespace.
pub fn bind_transparent_in(agent: &AgentProcess, address: SocketAddrV4) -> io::Result<OwnedFd> {
    let [socket] = sockets_in(agent, [STREAM])?;
    sockets::bind_transparent(socket.as_fd(), address)?;
    Ok(socket)
}
