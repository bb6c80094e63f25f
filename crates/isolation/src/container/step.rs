//! The steps that build a sandbox's file system.
//!
//! They run in a private staging folder, in which `root` becomes the sandbox's `/`. An image or a
//! snapshot can have a link anywhere, so a step that goes below `root` resolves its path as the sandbox would.

use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountFlags};

use crate::{MemoryFile, Script};

pub const ROOT: &str = "root";
pub const AGENT: &str = "agent";
pub const MEMINFO: &str = "meminfo";

/// A second overlay of the same layers, whose changes last. Only the home is taken from it.
pub const PERSISTENT: &str = "persistent";

/// The staging path of a path in the sandbox.
pub fn staged(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ROOT).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Mounts the staging folder on this one, and goes there.
    Stage(PathBuf),
    /// Unless it is there.
    Folder(PathBuf, u32),
    File(PathBuf, String),
    /// A file that everyone may read, and only its owner write.
    PublicFile(PathBuf, Vec<u8>),
    Link {
        at: PathBuf,
        to: PathBuf,
    },
    /// A character device, by its major and minor number.
    Device(PathBuf, u32, u32),
    /// Makes a folder of the sandbox, unless it is there.
    EnsureFolder(OwnedFolder),
    /// As `EnsureFolder`, in [`PERSISTENT`], and mounts it at its place in `root`. No link may lie on the way.
    Home(OwnedFolder),
    /// Lets the owner into a folder of ours that a sandbox has had, and may have closed.
    RestoreOwnerAccess(PathBuf),
    /// Adds to a file of the sandbox.
    Append(PathBuf, String),
    /// Makes a new file of the sandbox, with this owner.
    Script(Script, (u32, u32)),
    /// Removes a folder of ours, if it is there.
    Remove(PathBuf),
    /// Mounts the ext4 file system of a device.
    Disk {
        device: PathBuf,
        at: PathBuf,
    },
    /// Makes the folder `layer`, which changes these files of `lower` when it lies above that in an overlay.
    /// A file without content is taken out.
    Mask {
        layer: PathBuf,
        lower: PathBuf,
        files: Vec<(PathBuf, Option<Vec<u8>>)>,
    },
    /// If the staged volume `to` is empty, copies into it the folder that the sandbox has at `from`.
    FillVolume {
        from: PathBuf,
        to: PathBuf,
        most_bytes: u64,
    },
    /// Sets the owner of a folder of ours.
    Chown(PathBuf, (u32, u32)),
    Copy {
        from: PathBuf,
        to: PathBuf,
        owner: Option<(u32, u32)>,
    },
    Mount {
        kind: &'static str,
        at: PathBuf,
        flags: MountFlags,
        options: String,
    },
    /// Mounts with `reader`'s rights to files, which an overlay then keeps for its lower layers.
    MountAs {
        reader: u32,
        step: Box<Step>,
    },
    /// Makes the mount point if need be. Below `root`, links in `at` resolve as they will inside.
    Bind {
        from: PathBuf,
        at: PathBuf,
        flags: MountAttrFlags,
        id_map: Option<usize>,
        /// Whether the caller chose it. No link may then lead it onto the root, `/proc` or `/sys`.
        by_caller: bool,
        /// False for a path that was resolved when it was given. A link there now may be a sandbox's doing.
        follow_links: bool,
    },
    /// Mounts what lies at `path` in the folder `within` on the sandbox's path `at`. No link leads out of either.
    BindWithin {
        within: PathBuf,
        path: PathBuf,
        at: PathBuf,
        flags: MountAttrFlags,
    },
    /// Makes a file in the staging folder.
    MemoryFile(PathBuf, MemoryFile),
    /// Tells the launcher how much of a path of the sandbox is missing, before a later step makes it.
    ReportAdded {
        path: PathBuf,
        bytes: u64,
    },
    /// Fails unless this file may be executed.
    CheckExecutable(PathBuf),
    /// Sets a sysctl of the sandbox's own namespaces, if the kernel has it.
    Sysctl(&'static str, String),
    Warn(String),
    /// Tells the launcher that the root's changes are kept in memory, where no snapshot can get them.
    ReportInMemory,
    /// The first of these lists that works.
    FirstOf(Vec<Vec<Step>>),
}

/// A folder that should be the user's. The ids are those of the namespace that the steps run in.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedFolder {
    pub path: PathBuf,
    pub owner: (u32, u32),
    /// One that is there already is given too, if this id has it.
    pub take_from: Option<u32>,
}

pub const SAFE: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
pub const READ_ONLY: MountAttrFlags = SAFE.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
pub const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub fn bind(
    from: impl Into<PathBuf>,
    at: impl Into<PathBuf>,
    flags: MountAttrFlags,
    id_map: Option<usize>,
) -> Step {
    Step::Bind { from: from.into(), at: at.into(), flags, id_map, by_caller: false, follow_links: true }
}

pub fn mount(
    kind: &'static str,
    at: impl Into<PathBuf>,
    flags: MountFlags,
    options: impl Into<String>,
) -> Step {
    Step::Mount { kind, at: at.into(), flags, options: options.into() }
}

/// A step whose failure is ignored.
pub fn optional(step: Step) -> Step {
    Step::FirstOf(vec![vec![step], vec![]])
}

pub fn folder(path: impl Into<PathBuf>) -> Step {
    Step::Folder(path.into(), 0o755)
}

/// Puts the agent's executable where it can be run. The data folder may forbid that.
pub fn agent_at(at: PathBuf) -> Step {
    Step::FirstOf(vec![
        vec![Step::CheckExecutable(AGENT.into()), bind(AGENT, &at, READ_ONLY, None)],
        vec![Step::Copy { from: AGENT.into(), to: at, owner: None }],
    ])
}
