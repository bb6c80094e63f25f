//! A running sandbox of the `native` back end.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, OwnedFd};

use arenite_sys::namespaces::{self, Namespaces};
use arenite_sys::routes;

use crate::agent_process::AgentProcess;
use crate::error::Context;
use crate::handle::Handle;
use crate::ids::is_host_root;
use crate::network::{self, ADDRESS, NETLINK, Network, RAW_TCP, RAW_UDP};
use crate::{Error, HeldMounts, Limits, Processes, cores};

pub struct NativeHandle(pub AgentProcess);

impl Handle for NativeHandle {
    fn agent(&self) -> &AgentProcess {
        &self.0
    }

    fn processes(&self) -> Processes {
        Processes::in_container(self.0.pid, "/".into())
    }

    fn set_limits(&self, limits: &Limits) -> Result<(), Error> {
        self.resize_shared_memory(limits)?;
        cores::update(&self.0, limits)?;
        self.0.cgroups.update(limits)
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }

    fn hold_mounts(&self) -> Option<HeldMounts> {
        HeldMounts::of(self.0.pid)
    }
}

impl NativeHandle {
    /// `/dev/shm` is a folder of the tmpfs at `/dev`.
    fn resize_shared_memory(&self, limits: &Limits) -> Result<(), Error> {
        let table = std::fs::read(format!("/proc/{}/mountinfo", self.0.pid.as_raw_pid()))
            .step("list the sandbox's mounts")?;
        let table = String::from_utf8_lossy(&table);
        // A folder of the host may be mounted on top, and its file system is not ours to resize.
        if table.lines().filter(|line| line.split(' ').nth(4) == Some("/dev")).count() != 1 {
            return Ok(());
        }
        // Without root, our power over the mount namespace comes from the user namespace that owns it.
        let to_enter = if is_host_root() { Namespaces::MOUNT } else { Namespaces::MOUNT | Namespaces::USER };
        match namespaces::resize_tmpfs_in(self.0.as_fd(), to_enter, c"/dev", limits.tmpfs_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Err(Error::memory_in_use()),
            resized => resized.step("resize /dev/shm"),
        }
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
