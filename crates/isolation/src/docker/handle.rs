//! A running sandbox of the `docker` back end. Its process and its namespaces may be another user's.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use arenite_protocol::{NetworkRequest, Opening, Request, VERSION, frame};
use arenite_sys::namespaces::SocketKind;
use arenite_sys::sockets;
use rustix::net::sockopt;

use super::container::{self, Container};
use super::info::Info;
use super::settings;
use crate::agent_process::AgentProcess;
use crate::error::Context;
use crate::handle::Handle;
use crate::network::{ADDRESS, Network, RAW_TCP, RAW_UDP, STREAM};
use crate::{Error, Limits, Processes, cores};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct DockerHandle(pub AgentProcess);

impl Handle for DockerHandle {
    fn agent(&self) -> &AgentProcess {
        &self.0
    }

    fn processes(&self) -> Processes {
        Processes::in_container(self.0.pid, "/".into())
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }

    /// With cgroup v2, the engine would kill programs to get below the new limit.
    fn check_limits(&self, old: &Limits, new: &Limits) -> Result<(), Error> {
        let limit = new.memory_bytes.value();
        if limit >= old.memory_bytes.value() {
            return Ok(());
        }
        let (client, name) = container::locate(&self.0.folder()).step("reach Docker")?;
        if Container::named(&client, &name).memory_in_use().step("read the container's memory use")? > limit {
            return Err(Error::memory_in_use());
        }
        Ok(())
    }

    fn set_limits(&self, limits: &Limits) -> Result<(), Error> {
        let (client, name) = container::locate(&self.0.folder()).step("reach Docker")?;
        // In an update, a quota that is left out stays as it is.
        let mut update = serde_json::json!({});
        let enforced = Info::of(&client)?.enforced();
        if enforced.cpus {
            update["CpuQuota"] = (-1).into();
        }
        settings::add_limits(&mut update, limits, false, enforced);
        cores::update(&self.0, limits)?;
        Container::named(&client, &name).update(&update).step("change the container's limits")?;
        super::meminfo::write(&self.0.folder(), limits).step("write /proc/meminfo")?;
        Ok(())
    }

    fn kill(&self) {
        if self.0.kill().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            let _ = container::release(&self.0.folder());
        }
    }
}

/// We cannot enter the container's network namespace, so the agent makes the sockets and passes them out.
impl Network for DockerHandle {
    fn open(&self) -> io::Result<[OwnedFd; 2]> {
        self.ask_agent(NetworkRequest::Open(ADDRESS), [RAW_TCP, RAW_UDP])
    }

    fn close(&self) -> io::Result<()> {
        self.ask_agent(NetworkRequest::Close, [])?;
        Ok(())
    }

    fn bind_transparent(&self, address: SocketAddrV4) -> io::Result<OwnedFd> {
        let [socket] = self.ask_agent(NetworkRequest::BindTransparent(address), [STREAM])?;
        Ok(socket)
    }
}

impl DockerHandle {
    /// The agent is untrusted, so each descriptor must prove to be of its kind.
    fn ask_agent<const N: usize>(
        &self,
        request: NetworkRequest,
        kinds: [SocketKind; N],
    ) -> io::Result<[OwnedFd; N]> {
        let agent = self.0.connect()?;
        agent.set_nonblocking(false)?;
        agent.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        frame::send(&agent, &Opening { version: VERSION, request: Request::Network(request) })?;
        let (errno, received) = sockets::receive_descriptors(agent.as_fd())?;
        if errno != 0 {
            return Err(io::Error::from_raw_os_error(errno.into()));
        }
        for (socket, kind) in received.iter().zip(kinds) {
            if kind_of(socket)? != kind {
                return Err(io::ErrorKind::InvalidData.into());
            }
            rustix::io::ioctl_fionbio(socket, true)?;
        }
        received.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
    }
}

fn kind_of(socket: &OwnedFd) -> io::Result<SocketKind> {
    Ok((sockopt::socket_domain(socket)?, sockopt::socket_type(socket)?, sockopt::socket_protocol(socket)?))
}
