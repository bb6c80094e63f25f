//! What a back end and the agent tell each other while a sandbox starts.

use std::os::fd::RawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Ids;

/// The agent's one argument is the number of the socket on which this arrives. Every descriptor
/// named here was left open for it. Where that cannot be done, it comes within an [`ExternalBoot`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Boot {
    pub connections: ConnectionSource,
    /// Locks that must be held for as long as the sandbox lives.
    pub leases: Vec<RawFd>,
    /// Whether the sandbox ends when the boot socket closes.
    pub tethered: bool,
    /// Whether each of several commands gets a reaper, which is its subreaper. A sandbox with only one command needs none.
    pub reapers: bool,
    pub cgroup: CgroupEntry,
    pub usage: UsageSources,
    /// Whether each command gets a cgroup namespace rooted where it runs.
    pub cgroup_namespace: bool,
    /// The capabilities that a command keeps if it runs as root, and if it does not.
    pub root_capabilities: u64,
    pub user_capabilities: u64,
    /// A user, and the groups that it has beside its own. Other users have none.
    pub groups: (u32, Vec<u32>),
    /// A Landlock rule set and a seccomp program for commands, on top of the agent's own.
    pub landlock: Option<RawFd>,
    pub seccomp: Vec<[u8; 8]>,
    /// Grants `sudo` to the user of `groups`, and says where commands can find the agent's executable.
    pub sudo: Option<PathBuf>,
    /// The file that is mounted on `/proc/meminfo`, for the agent to keep current, and the cgroup's file of the limit.
    pub meminfo: Option<[RawFd; 2]>,
}

/// Where `sudo` is put: in the first of these that can be written to.
pub const SUDO_FOLDERS: [&str; 2] = ["/usr/local/bin", "/opt/arenite/bin"];

/// For an agent that another program starts. Its argument is then the path of a socket to connect to, or
/// `-` for one on stdin. First comes a byte with the descriptors, and then this.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExternalBoot {
    /// The number by which `boot` knows each of the descriptors.
    pub numbers: Vec<RawFd>,
    /// What the back end could not do from outside.
    pub setup_steps: Vec<SetupStep>,
    pub boot: Boot,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SetupStep {
    /// Later steps change nothing below these paths, even through a link.
    Protect(Vec<PathBuf>),
    /// Makes a folder if it can, and gives it to `owner`. One that exists is given only if `take_from` owns it.
    EnsureFolder {
        path: PathBuf,
        owner: Ids,
        take_from: Option<u32>,
    },
    Append {
        path: PathBuf,
        text: String,
    },
    Remove(PathBuf),
    /// Lets its owner into a folder. A user who has closed its home could not even run the command that opens it.
    RestoreOwnerAccess(PathBuf),
    /// Sends this warning if `stat` with `AT_NO_AUTOMOUNT` fails.
    WarnUnlessStatWorks(String),
    PinCores {
        cores: Vec<usize>,
    },
    /// Sets `RLIMIT_NPROC`, which binds each user who lacks `CAP_SYS_RESOURCE`.
    LimitTasks(u64),
    Seccomp(Vec<[u8; 8]>),
    /// Starts each command in the session of its parent, so that its process group is not an orphaned one.
    ///
    /// Linux sends SIGHUP to a group with a stopped member only when the group becomes orphaned. gVisor sends it
    /// whenever a process leaves such a group, and the agent stops programs to pause or examine them.
    AvoidOrphanedGroups,
}

/// How the host's connections come in.
#[derive(Debug, Serialize, Deserialize)]
pub enum ConnectionSource {
    Listener(RawFd),
    /// A socket on which each arrives as a descriptor.
    Passed(RawFd),
    /// All share the socket on its stdout, as a [`crate::link::Link`].
    Link,
}

/// How a child of the agent gets into the workload's cgroup.
#[derive(Debug, Serialize, Deserialize)]
pub enum CgroupEntry {
    /// It writes itself into each of these `tasks` files (version 1), of which there may be none.
    Join(Vec<RawFd>),
    /// It is cloned into this cgroup (version 2).
    CloneInto(RawFd),
}

/// Where to read each figure of [`crate::Usage`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UsageSources {
    pub cpu_nanos: Option<UsageSource>,
    pub memory_bytes: Option<UsageSource>,
    pub cache_bytes: Option<UsageSource>,
    pub peak_memory_bytes: Option<UsageSource>,
    pub oom_kills: Option<UsageSource>,
    pub tasks: Option<UsageSource>,
    pub refused_forks: Option<UsageSource>,
}

/// A number in a file: the rest of the first line that starts with `prefix`, times `scale`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsageSource {
    pub file: UsageFile,
    pub prefix: String,
    pub scale: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UsageFile {
    Open(RawFd),
    /// It may be missing.
    At(PathBuf),
}

/// Sent from the new sandbox: any warnings, `Confined`, then `Ready`. `Failed` can come at any point.
#[derive(Debug, Serialize, Deserialize)]
pub enum Launch {
    Warning(String),
    Failed {
        step: String,
        errno: i32,
    },
    /// Only starting the agent is left, and requests can already be queued for it.
    Confined,
    Ready,
    /// As `Failed`, for a cause that has no number.
    GaveUp {
        step: String,
        cause: String,
    },
    /// As `Failed`, for a step that mounts a new file system of this type.
    MountFailed {
        step: String,
        errno: i32,
        file_system: String,
    },
    /// The root's changes are kept in memory, since the disk cannot carry an overlay.
    RootfsInMemory,
    /// After the tether has been cut: no process is left but the agent.
    WorkloadEnded,
}
