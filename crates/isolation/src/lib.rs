//! Back ends. Each starts the agent in a confined place, and knows nothing of commands or files.
//!
//! All that a launch makes is named in the sandbox's folder before it is made, so [`clean`] can
//! undo a launch from the folder alone, whoever started it and however that process ended.

mod agent;
mod backend;
mod capture;
mod cgroup;
mod container;
mod cores;
mod disk;
mod docker;
mod enclosure;
mod error;
mod executable;
mod folder;
mod gvisor;
mod ids;
mod inhabitant;
mod mount_table;
mod native;
mod own_images;
mod privileged_files;
mod process;
mod removal;
mod seccomp;
mod spec;
mod unmounter;
mod writers;

pub use agent::Tether;
pub use backend::{Ability, Backend, Support};
pub use capture::{ADDRESS, Attempt, Capture, Rejection};
pub use cgroup::MemoryCeiling;
pub use disk::{Area, Guard};
pub use error::{Error, ErrorKind};
pub use folder::{Running, clean, reset};
pub use ids::{grant_ownership, overlay_marks, seek_ownership};
pub use own_images::OwnImages;
pub use removal::remove_tree;
pub use spec::*;
pub use unmounter::{HeldMounts, Unmounter};

/// Starts a sandbox in `spec.folder`, which must exist and be empty. After a failure, as after the
/// sandbox's end, the caller calls [`clean`].
///
/// The calling process must have one thread.
pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    spec.check()?;
    match spec.backend {
        Backend::Gvisor => gvisor::launch(spec),
        Backend::Docker => docker::launch(spec),
        Backend::Native => native::launch(spec),
        Backend::Process => process::launch(spec),
    }
}

impl Backend {
    /// `Some` for a back end that keeps its images itself. The others run those of Arenite's store, if any.
    pub fn own_images(self) -> Option<&'static dyn OwnImages> {
        match self {
            Self::Docker => Some(&docker::DockerImages),
            Self::Gvisor | Self::Native | Self::Process => None,
        }
    }
}

/// Readies this process's cgroup for sandboxes, or has systemd move it to one that can be. In version 2
/// that works only while the process is alone there, so call this before starting others.
pub fn make_room_for_cgroups() {
    cgroup::make_room();
}
