//! A running sandbox of the `gvisor` back end. The host sees the supervisor in place of the agent.

use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::checkpoint::Request;
use super::{overhead, save};
use crate::agent_process::AgentProcess;
use crate::container::step::ROOT;
use crate::handle::Handle;
use crate::network::{self, Network, RAW_TCP, RAW_UDP};
use crate::{Error, HeldMounts, Limits, Processes, cores};

pub struct GvisorHandle {
    agent: AgentProcess,
    /// See [`save::check_room`].
    last_heap: AtomicU64,
}

impl GvisorHandle {
    pub fn new(agent: AgentProcess) -> Self {
        Self { agent, last_heap: AtomicU64::new(save::FIRST_HEAP) }
    }
}

impl Handle for GvisorHandle {
    fn agent(&self) -> &AgentProcess {
        &self.agent
    }

    /// These are gVisor's own, which hold the sandbox's files open for it.
    fn processes(&self) -> Processes {
        Processes::in_container(self.agent.pid, Path::new("/").join(ROOT))
    }

    /// gVisor's own kernel counts the tasks and the cores, and learns of both only when it starts.
    fn check_limits(&self, old: &Limits, new: &Limits) -> Result<(), Error> {
        if new.tasks.value() != old.tasks.value() {
            return Err(Error::needs_stop(
                "the gvisor back end cannot change the process limit of a running sandbox",
            ));
        }
        if cores::count(new) != cores::count(old) {
            return Err(Error::needs_stop(
                "the gvisor back end cannot change how many cores a running sandbox has",
            ));
        }
        self.agent.cgroups.check_memory_fits(&overhead::add_to(*old), &overhead::add_to(*new))
    }

    fn set_limits(&self, limits: &Limits) -> Result<(), Error> {
        self.agent.cgroups.update(&overhead::add_to(*limits))
    }

    fn can_save(&self) -> Result<(), Error> {
        save::check_possible(&self.agent)
    }

    fn save(&self, folder: &Path, most_bytes: u64, is_ending: bool) -> Result<(), Error> {
        self.can_save()?;
        if let Some(memory) = self.agent.cgroups.memory_use() {
            let [outside_home, home] = self.processes().deleted_file_bytes("/".as_ref());
            let last_heap = self.last_heap.load(Ordering::Relaxed);
            save::check_room(&memory, last_heap, outside_home.saturating_add(home), folder, most_bytes)?;
        }
        save::save(&self.agent, folder, most_bytes, &Request { may_disconnect: is_ending })?;
        if let Some(memory) = self.agent.cgroups.memory_use() {
            self.last_heap.store(memory.anonymous, Ordering::Relaxed);
        }
        Ok(())
    }

    fn network(&self) -> Option<&dyn Network> {
        Some(self)
    }

    fn hold_mounts(&self) -> Option<HeldMounts> {
        HeldMounts::of(self.agent.pid)
    }
}

/// gVisor's network stack copies its route when it starts, and nothing outside can change it later.
impl Network for GvisorHandle {
    fn open(&self) -> io::Result<[OwnedFd; 2]> {
        network::sockets_in(&self.agent, [RAW_TCP, RAW_UDP])
    }

    fn can_close(&self) -> bool {
        false
    }

    fn close(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn bind_transparent(&self, address: SocketAddrV4) -> io::Result<OwnedFd> {
        network::bind_transparent_in(&self.agent, address)
    }
}
