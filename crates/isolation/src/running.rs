//! A running sandbox, whatever its back end.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustix::process::Pid;

use crate::agent_process::AgentProcess;
use crate::drivers::driver;
use crate::handle::Handle;
use crate::network::Network;
use crate::{Backend, Error, HeldMounts, Limits, Processes};

/// A sandbox whose agent was alive when this was made.
pub struct Running {
    handle: Box<dyn Handle>,
    out_of_memory: OnceLock<u64>,
}

impl Running {
    /// Attaches to a sandbox that this process has just launched.
    pub fn child(folder: &Path, pid: Pid, backend: Backend) -> io::Result<Self> {
        Ok(Self::new(AgentProcess::open(folder, pid)?, backend))
    }

    /// Attaches to the sandbox that runs in `folder`, whoever launched it.
    pub fn find(folder: &Path, backend: Backend) -> io::Result<Self> {
        Ok(Self::new(AgentProcess::find(folder)?, backend))
    }

    fn new(agent: AgentProcess, backend: Backend) -> Self {
        Self { handle: driver(backend).attach(agent), out_of_memory: OnceLock::new() }
    }

    /// A new, non-blocking connection to the agent. Fails with `WouldBlock` if its backlog is full.
    ///
    /// It carries bytes only. A back end may relay it, so it cannot pass descriptors or credentials.
    pub fn connect(&self) -> io::Result<UnixStream> {
        self.handle.connect()
    }

    /// Becomes readable when the agent, and in a container every other process of the sandbox, has exited.
    pub fn exit_signal(&self) -> Arc<OwnedFd> {
        self.handle.agent().pidfd()
    }

    pub fn has_exited(&self) -> bool {
        self.handle.agent().has_exited()
    }

    /// Says that the sandbox's folder has been renamed.
    pub fn moved_to(&self, folder: &Path) {
        self.handle.agent().moved_to(folder);
    }

    /// Refuses a change of limits that [`Self::set_limits`] cannot make, or that would kill a program.
    pub fn check_limits(&self, old: &Limits, new: &Limits) -> Result<(), Error> {
        self.handle.check_limits(old, new)
    }

    /// Sets the memory, CPU and process limits of a detached sandbox. After a failure, set the old ones again.
    pub fn set_limits(&self, limits: &Limits) -> Result<(), Error> {
        self.handle.set_limits(limits)
    }

    /// Where it cannot, the agent has to pause the workload with signals.
    pub fn can_freeze(&self) -> bool {
        self.handle.can_freeze()
    }

    /// Does nothing unless [`Self::can_freeze`].
    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        self.handle.set_frozen(frozen)
    }

    /// Fails, with the remedy, if it is known beforehand that [`Self::save`] would.
    pub fn can_save(&self) -> Result<(), Error> {
        self.handle.can_save()
    }

    /// Writes every process to plain files in the empty `folder`, and fails if they would take over `most_bytes`.
    /// Whatever comes of it, the sandbox goes on as it was. Only one that `is_ending` may lose its outbound connections.
    pub fn save(&self, folder: &Path, most_bytes: u64, is_ending: bool) -> Result<(), Error> {
        self.handle.save(folder, most_bytes, is_ending)
    }

    /// Kills the agent, and in a container everything else with it.
    pub fn kill(&self) {
        self.handle.kill();
    }

    /// Waits for an agent that has been told to exit, and kills it if it does not.
    pub fn wait_for_exit(&self) {
        self.handle.agent().wait_for_exit(|| self.kill());
    }

    /// The processes that the sandbox has at this moment.
    pub fn processes(&self) -> Processes {
        self.handle.processes()
    }

    /// Keeps the sandbox's file systems mounted past its end, for an [`crate::Unmounter`].
    /// `None` if there is no need, or if the sandbox has gone.
    pub fn hold_mounts(&self) -> Option<HeldMounts> {
        self.handle.hold_mounts()
    }

    /// The most memory that the workload had, if it has been killed for that. The answer outlasts the cgroups.
    pub fn peak_if_out_of_memory(&self) -> Option<u64> {
        if let Some(peak) = self.handle.peak_if_out_of_memory() {
            let _ = self.out_of_memory.set(peak);
        }
        self.out_of_memory.get().copied()
    }

    pub fn is_known_out_of_memory(&self) -> bool {
        self.out_of_memory.get().is_some()
    }

    /// Whether the sandbox can be left without a route. If not, a [`crate::Capture`] has to stay and refuse.
    pub fn can_close_network(&self) -> bool {
        self.handle.network().is_none_or(|network| network.can_close())
    }

    /// Removes the route, so that the sandbox's own kernel refuses all outbound traffic.
    pub fn close_network(&self) -> io::Result<()> {
        match self.handle.network() {
            Some(network) => network.close(),
            None => Ok(()),
        }
    }

    pub(crate) fn network(&self) -> io::Result<&dyn Network> {
        self.handle.network().ok_or_else(|| io::ErrorKind::Unsupported.into())
    }
}
