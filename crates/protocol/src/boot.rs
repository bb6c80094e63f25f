//! What a back end and the agent tell each other while a sandbox starts.

use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

/// The agent's one argument is the number of the socket on which this arrives. Every descriptor
/// named here was left open for it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Boot {
    pub listener: RawFd,
    /// Locks that must be held for as long as the sandbox lives.
    pub leases: Vec<RawFd>,
    /// Whether the sandbox ends when the boot socket closes.
    pub tethered: bool,
    /// Whether each command gets a keeper. The agent can be that for a sandbox with only one command.
    pub keepers: bool,
    pub cgroup: CgroupEntry,
    pub gauges: Gauges,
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
}

/// How a child of the agent gets into the workload's cgroup.
#[derive(Debug, Serialize, Deserialize)]
pub enum CgroupEntry {
    /// It writes itself into each of these `tasks` files (version 1), of which there may be none.
    Join(Vec<RawFd>),
    /// It is born in this folder (version 2).
    BornIn(RawFd),
}

/// Where to read each figure of [`crate::Usage`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Gauges {
    pub cpu_nanos: Option<Gauge>,
    pub memory_bytes: Option<Gauge>,
    pub peak_memory_bytes: Option<Gauge>,
    pub oom_kills: Option<Gauge>,
    pub tasks: Option<Gauge>,
    pub refused_forks: Option<Gauge>,
}

/// A number in a file: the rest of the first line that starts with `prefix`, times `scale`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Gauge {
    pub file: RawFd,
    pub prefix: String,
    pub scale: u64,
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
}
