//! What a back end implements for a sandbox that runs. [`crate::Running`] offers it to other crates.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::agent_process::AgentProcess;
use crate::network::Network;
use crate::{Error, HeldMounts, Limits, Processes};

/// The defaults suit a sandbox whose agent listens in its folder, and whose cgroups are Arenite's.
pub trait Handle: Send + Sync {
    fn agent(&self) -> &AgentProcess;

    fn processes(&self) -> Processes;

    /// `None` if the back end gives no sandbox a network.
    fn network(&self) -> Option<&dyn Network>;

    /// Refuses a change of limits that [`Self::set_limits`] cannot make, or that would kill a program.
    fn check_limits(&self, old: &Limits, new: &Limits) -> Result<(), Error> {
        self.agent().cgroups.check_memory_fits(old, new)
    }

    /// Sets the memory, CPU and process limits, whatever they were. A failure may leave some of them set.
    /// The memory limit comes last, since once it has been raised, it may be impossible to lower.
    fn set_limits(&self, limits: &Limits) -> Result<(), Error>;

    fn connect(&self) -> io::Result<UnixStream> {
        self.agent().connect()
    }

    fn can_freeze(&self) -> bool {
        self.agent().cgroups.can_freeze()
    }

    fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        self.agent().cgroups.set_frozen(frozen)
    }

    fn can_save(&self) -> Result<(), Error> {
        Err(Error::refused("this back end cannot save every process"))
    }

    /// See [`crate::Running::save`].
    fn save(&self, _folder: &Path, _most_bytes: u64, _is_ending: bool) -> Result<(), Error> {
        self.can_save()
    }

    fn kill(&self) {
        // This fails only if the agent has already gone.
        let _ = self.agent().kill();
    }

    fn peak_if_out_of_memory(&self) -> Option<u64> {
        self.agent().cgroups.peak_if_out_of_memory()
    }

    /// `None` if the sandbox has no file systems that are slow to unmount.
    fn hold_mounts(&self) -> Option<HeldMounts> {
        None
    }
}
