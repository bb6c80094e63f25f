//! A running sandbox of the `process` back end.

use crate::Processes;
use crate::agent_process::AgentProcess;
use crate::handle::Handle;
use crate::network::Network;

pub struct ProcessHandle(pub AgentProcess);

impl Handle for ProcessHandle {
    fn agent(&self) -> &AgentProcess {
        &self.0
    }

    fn processes(&self) -> Processes {
        Processes::on_host(self.0.pid)
    }

    fn network(&self) -> Option<&dyn Network> {
        None
    }
}
