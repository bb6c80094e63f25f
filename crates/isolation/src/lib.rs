//! Back ends. Each starts the agent in a confined place, and knows nothing of commands or files.
//!
//! A back end is a folder that implements two traits: `Driver` launches sandboxes and cleans up after them,
//! and `Handle` controls one that runs. `drivers` maps each [`Backend`] to its own.
//!
//! All that a launch makes is named in the sandbox's folder before it is made, so [`clean`] can
//! undo a launch from the folder alone, whoever started it and however that process ended.

mod agent_process;
mod backend;
mod boot;
mod build_step;
mod capture;
mod cgroup;
mod cleanup;
mod container;
mod cores;
mod disk;
mod docker;
mod driver;
mod drivers;
mod error;
mod executable;
mod folder;
mod gvisor;
mod handle;
mod ids;
mod limits;
mod native;
mod nested;
mod network;
mod own_files;
mod own_images;
mod privileged_files;
mod process;
mod processes;
mod removal;
mod running;
mod seccomp;
mod spec;
mod unmounter;
mod user_setup;

pub use backend::{Ability, Backend, Support};
pub use boot::Tether;
pub use build_step::{AddedPath, BuildStep, MemoryFile, StepMount, StepMountSource};
pub use capture::{Attempt, Capture, Rejection};
pub use cgroup::{MemoryCeiling, make_room_for_cgroups};
pub use cleanup::{Remains, clean, reset};
pub use disk::{Area, Enforcement};
pub use driver::Launched;
pub use drivers::launch;
pub use error::{Error, ErrorKind};
pub use executable::AGENT_DIGEST;
pub use ids::{NOBODY, grant_ownership, is_host_root, overlay_marks, seek_ownership};
pub use limits::{DiskLimit, Limit, Limits, Unenforced};
pub use network::ADDRESS;
pub use own_files::OwnFiles;
pub use own_images::OwnImages;
pub use processes::Processes;
pub use removal::remove_tree;
pub use running::Running;
pub use spec::{
    Access, Facts, FileChange, LaunchMode, Layout, Mount, Restore, Script, Spec, VolumeAccess, WritableVolume,
};
pub use unmounter::{HeldMounts, Unmounter};
