//! Back ends. Each starts the agent in a confined place, and knows nothing of commands or files.
//!
//! All that a launch makes is named in the sandbox's folder before it is made, so [`clean`] can
//! undo a launch from the folder alone, whoever started it and however that process ended.

mod agent;
mod cgroup;
mod cores;
mod disk;
mod error;
mod executable;
mod folder;
mod ids;
mod mount_table;
mod native;
mod process;
mod removal;
mod seccomp;
mod spec;
mod writers;

pub use agent::Tether;
pub use disk::{Area, Guard};
pub use error::{Error, ErrorKind};
pub use folder::{Running, clean, reset};
pub use ids::{grant_ownership, overlay_marks, seek_ownership};
pub use native::capture::{ADDRESS, Attempt, Capture, Rejection};
pub use removal::remove_tree;
pub use spec::*;

/// Starts a sandbox in `spec.folder`, which must exist and be empty. After a failure, as after the
/// sandbox's end, the caller calls [`clean`].
///
/// The calling process must have one thread.
pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    match spec.backend {
        Backend::Native => native::launch(spec),
        Backend::Process => process::launch(spec),
    }
}

/// Readies this process's cgroup for sandboxes. A launch does so too, but in version 2 it can only
/// while the process is alone there, so call this before starting others.
pub fn make_room_for_cgroups() {
    cgroup::parents(&mount_table::read());
}
