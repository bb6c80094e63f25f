//! Sandboxes, and their usage figures.

use std::collections::BTreeMap;

use arenite_engine::network::Policy;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NetworkPolicy;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSandbox {
    /// By default the sandbox's id.
    pub name: Option<String>,
    /// `host` by default. One that is not stored is pulled.
    pub image: Option<String>,
    pub snapshot: Option<String>,
    /// `gvisor`, `native`, `docker` or `process`, if the operator allows it. By default the server's.
    pub backend: Option<String>,
    /// By default the image's; else root, or on `host` sandbox-agent.
    pub user: Option<String>,
    /// Given to every command.
    pub envs: BTreeMap<String, String>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    /// Processes and threads together.
    pub pids: Option<u32>,
    /// Outside the home, and in it too unless that has its own.
    pub disk_bytes: Option<u64>,
    pub inodes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
    pub home_inodes: Option<u64>,
    /// Which files outlive a stop: `all`, the default, `home` or `nothing`.
    pub keep: Option<String>,
    pub idle_timeout: Option<String>,
    /// The sandbox is deleted after this long. None by default.
    pub lifetime: Option<String>,
    /// Public by default.
    #[schema(value_type = Option<NetworkPolicy>)]
    pub network: Option<Policy>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxDetails {
    pub name: String,
    pub id: String,
    /// `starting`, `running`, `paused`, `stopping`, `stopped` or `deleting`.
    pub state: String,
    /// Why its delete has failed. The server goes on trying.
    pub error: Option<String>,
    pub backend: Option<String>,
    pub user: String,
    pub home: Option<String>,
    /// This and the other limits are null where they are not enforced.
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    pub disk_bytes: Option<u64>,
    pub inodes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
    pub home_inodes: Option<u64>,
    /// The name that its image or snapshot had.
    pub image: String,
    pub idle_timeout: Option<String>,
    /// Which files outlive a stop: `all`, `home` or `nothing`.
    pub keep: String,
    /// Whether any do.
    pub persistent: bool,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub envs: BTreeMap<String, String>,
    pub create_time: String,
    /// When it is deleted, by whichever lifetime or timeout ends first.
    pub expire_time: Option<String>,
    #[schema(value_type = NetworkPolicy)]
    pub network: Policy,
    /// The address of each published port.
    pub published: BTreeMap<String, String>,
    /// Over all its starts.
    pub command_count: u64,
    /// What could not be enforced at the latest start.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxPage {
    pub sandboxes: Vec<SandboxDetails>,
    pub next_page_token: Option<String>,
}

/// Since the latest start. A figure is null where no cgroup counts it, or the sandbox is stopped.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub cpu_ms: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    pub pids: Option<u64>,
    pub running_commands: u32,
    /// What it has written outside its home, and in it. Its image does not count.
    pub disk_bytes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct Sample {
    pub time: String,
    /// How many were busy, on average, since the sample before.
    pub cores: Option<f64>,
    /// Without the cache of files.
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub struct SampleList {
    pub samples: Vec<Sample>,
}
