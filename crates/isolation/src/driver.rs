//! What a back end implements, apart from the [`Handle`] of a running sandbox.

use std::io;
use std::path::Path;

use rustix::process::Pid;

use crate::agent_process::AgentProcess;
use crate::handle::Handle;
use crate::{Area, Error, Facts, OwnFiles, OwnImages, Spec, Tether};

pub struct Launched {
    /// The sandbox's first process. Unless another program has started it, a child of the caller.
    pub pid: Pid,
    pub tether: Tether,
    pub facts: Facts,
}

pub trait Driver: Sync {
    /// `spec` asks only for abilities that the back end has.
    fn launch(&self, spec: &Spec) -> Result<Launched, Error>;

    /// The handle of a sandbox that this back end has launched, in this process or in another.
    fn attach(&self, agent: AgentProcess) -> Box<dyn Handle>;

    /// Ends and removes what the back end has made outside `folder`, other than cgroups.
    /// Every back end is asked about every folder, so it must ignore one that is not its own.
    fn release(&self, _folder: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Removes what the back end keeps of `area` elsewhere, and the files in it that only the back end can remove.
    /// Every back end is asked about every area.
    fn remove_area(&self, _area: &Area) -> io::Result<()> {
        Ok(())
    }

    fn own_files(&self) -> Option<&dyn OwnFiles> {
        None
    }

    fn own_images(&self) -> Option<&dyn OwnImages> {
        None
    }
}
