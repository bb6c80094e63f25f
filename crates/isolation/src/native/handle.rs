//! A running sandbox of the `native` back end.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, OwnedFd};

use arenite_sys::routes;

use crate::agent_process::AgentProcess;
use crate::handle::Handle;
use crate::network::{self, ADDRESS, NETLINK, Network, RAW_TCP, RAW_UDP};
use crate::{HeldMounts, Processes};

pub struct NativeHandle(pub AgentProcess);

impl Handle for NativeHandle {
    fn agent(&self) -> &AgentProcess {
        &self.0
    }

    fn processes(&self) -> Processes {
        Processes::in_container(self.0.pid, "/".into())
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }

    fn hold_mounts(&self) -> Option<HeldMounts> {
        HeldMounts::of(self.0.pid)
    }
}

impl Network for NativeHandle {
    fn open(&self) -> io::Result<[OwnedFd; 2]> {
        let [tcp, udp, netlink] = network::sockets_in(&self.0, [RAW_TCP, RAW_UDP, NETLINK])?;
        routes::route_all_to_loopback(netlink.as_fd(), ADDRESS)?;
        Ok([tcp, udp])
    }

    fn close(&self) -> io::Result<()> {
        let [netlink] = network::sockets_in(&self.0, [NETLINK])?;
        routes::remove_default_route(netlink.as_fd())
    }

    fn bind_transparent(&self, address: SocketAddrV4) -> io::Result<OwnedFd> {
        network::bind_transparent_in(&self.0, address)
    }
}
