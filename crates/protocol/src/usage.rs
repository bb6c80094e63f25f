//! What a sandbox has used.

use serde::{Deserialize, Serialize};

/// Figures for the whole workload. Each is absent where no cgroup counts it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_nanos: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// The part of that which holds files.
    pub cache_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub tasks: Option<u64>,
    pub refused_forks: Option<u64>,
    pub running_commands: u32,
    /// How long ago the last command ended.
    pub since_last_command: Option<std::time::Duration>,
}
