//! A running sandbox of the `process` back end.

use crate::agent_process::AgentProcess;
use crate::handle::Handle;
use crate::network::Network;
use crate::{Error, Limits, Processes, cores};

pub struct ProcessHandle(pub AgentProcess);

impl Handle for ProcessHandle {
    fn agent(&self) -> &AgentProcess {
        &self.0
    }

    fn processes(&self) -> Processes {
        Processes::on_host(self.0.pid)
    }

    fn set_limits(&self, limits: &Limits) -> Result<(), Error> {
        cores::update(&self.0, limits)?;
        self.0.cgroups.update(limits)
    }

    fn network(&self) -> Option<&dyn Network> {
        None
    }
}
