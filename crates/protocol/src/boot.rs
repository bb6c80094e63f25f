//! What a back end and the agent tell each other while a sandbox starts.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::RawFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Ids;

/// The agent's one argument is the number of the socket on which this arrives. Every descriptor
/// named here was left open for it. Where that cannot be done, it comes within an [`Arrival`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Boot {
    pub door: Door,
    /// Locks that must be held for as long as the sandbox lives.
    pub leases: Vec<RawFd>,
    /// Whether the sandbox ends when the boot socket closes.
    pub tethered: bool,
    /// Whether commands that overlap get keepers. A sandbox with only one command needs none.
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
    /// Grants `sudo` to the user of `groups`, and says where commands can find the agent's executable.
    pub sudo: Option<PathBuf>,
}

/// Where `sudo` is put: in the first of these that can be written to.
pub const SUDO_FOLDERS: [&str; 2] = ["/usr/local/bin", "/opt/arenite/bin"];

/// For an agent that another program starts. Its argument is then the path of a socket to connect to, or
/// `-` for one on stdin. First comes a byte with the descriptors, and then this.
#[derive(Debug, Serialize, Deserialize)]
pub struct Arrival {
    /// The number by which `boot` knows each of the descriptors.
    pub numbers: Vec<RawFd>,
    /// What the back end could not do from outside.
    pub chores: Vec<Chore>,
    pub boot: Boot,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Chore {
    /// Later chores leave alone what lies below these, by whatever links they would get there.
    Spare(Vec<PathBuf>),
    /// Sees to it that a folder exists, if it can. `owner` gets a new one, and one that `take_from` has.
    Provide {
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
    Reopen(PathBuf),
    /// With `AT_NO_AUTOMOUNT`, that is.
    WarnUnlessStatWorks(String),
    Pin {
        cores: Vec<usize>,
    },
    /// For each user who lacks `CAP_SYS_RESOURCE`.
    LimitTasks(u64),
    Filter(Vec<[u8; 8]>),
}

/// Adds a line to a table of users or groups. A sandbox that has kept its files has one of that name already,
/// perhaps with another home or shell, and that stays.
pub fn append_account(table: &mut File, line: &str) -> io::Result<()> {
    let mut had = Vec::new();
    table.take(1 << 20).read_to_end(&mut had)?;
    let name = line.trim_start().split_inclusive(':').next().unwrap_or_default();
    let is_there = had.split_inclusive(|byte| *byte == b'\n').any(|other| other.starts_with(name.as_bytes()));
    if is_there { Ok(()) } else { table.write_all(line.as_bytes()) }
}

/// How the host's connections come in.
#[derive(Debug, Serialize, Deserialize)]
pub enum Door {
    Listener(RawFd),
    /// A socket on which each arrives as a descriptor.
    Hatch(RawFd),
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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gauges {
    pub cpu_nanos: Option<Gauge>,
    pub memory_bytes: Option<Gauge>,
    pub cache_bytes: Option<Gauge>,
    pub peak_memory_bytes: Option<Gauge>,
    pub oom_kills: Option<Gauge>,
    pub tasks: Option<Gauge>,
    pub refused_forks: Option<Gauge>,
}

/// A number in a file: the rest of the first line that starts with `prefix`, times `scale`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gauge {
    pub file: GaugeFile,
    pub prefix: String,
    pub scale: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GaugeFile {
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
}
