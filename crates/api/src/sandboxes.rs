//! Sandboxes, and their usage figures.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::network::NetworkPolicy;
use crate::project::GitSettings;
use crate::volumes::VolumeMount;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSandbox {
    /// By default the sandbox's id.
    pub name: Option<String>,
    /// `host` by default. One that is not stored is pulled.
    pub image: Option<String>,
    /// The sandbox gets its files and memory, and its source's limits and variables unless others are given.
    pub snapshot: Option<String>,
    /// False takes only the snapshot's files. With true, it is an error if its memory does not suit these settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_memory: Option<bool>,
    /// `gvisor`, `native`, `docker` or `process`, if the operator allows it. By default the server's.
    pub backend: Option<String>,
    /// By default the image's; else root, or on `host` sandbox-agent.
    pub user: Option<String>,
    /// Whether the user may become root with `sudo`. False by default.
    pub sudo: bool,
    /// Any text of up to 256 characters.
    pub display_name: Option<String>,
    /// Up to 64 KiB in all. A listing can filter by them.
    pub tags: BTreeMap<String, String>,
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
    /// The sandbox is stopped after this long without use. None by default.
    pub idle_timeout: Option<String>,
    /// The sandbox is deleted after this long. None by default.
    pub lifetime: Option<String>,
    /// Like `lifetime`, but it does not run while the sandbox is paused, and ends as `on_timeout` says.
    pub timeout: Option<String>,
    /// `delete` by default.
    pub on_timeout: Option<OnTimeout>,
    /// Whether a command, a file call or a connection resumes the sandbox if it is paused. False by default.
    pub wake_on_use: Option<bool>,
    /// The sandbox is deleted once it has been paused for this long. None by default.
    pub paused_retention: Option<String>,
    /// Public by default.
    pub network: Option<NetworkPolicy>,
    /// The names of the secrets that its requests may use. Each one's variable has a placeholder.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The sandboxes of one group reach each other by name, whatever their `network` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Up to 32 volumes of the workspace. A snapshot hands none on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeMount>,
    /// Folders of the server's machine, besides those that the server mounts. This field, `python` and `packages`
    /// need the owner's token, and no other token sees a sandbox that has any of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<HostMount>,
    /// The absolute path of a Python or its environment, in place of the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<String>,
    /// Python packages, besides the server's: requirements as pip takes them, or absolute paths.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// The absolute path of a folder of the server's machine. The sandbox works in an overlay of it, at the same
    /// path. By default the snapshot's. Like `mounts`, it needs the owner's token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The paths in the project at and below which secret files are shown. `.` shows all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include_secrets: Vec<String>,
    /// For the project. By default those of the server's user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git_settings: Option<GitSettings>,
    /// Python modules that are imported before each program and context, besides the server's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preload: Vec<String>,
    /// Whether Python starts afresh each time, and never from a memory file. False by default.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cold: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HostMount {
    /// An absolute path on the server's machine.
    pub source: String,
    /// An absolute path in the sandbox.
    pub destination: String,
    /// False by default.
    #[serde(default)]
    pub writable: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnTimeout {
    Delete,
    Pause,
    /// Ends the processes and keeps all files, as a pause with `keep_memory: false` does.
    PauseWithoutMemory,
}

/// A field that is left out stays as it is. A duration is removed by `null` or `0s`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxUpdate {
    /// `null` or an empty name removes it.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub display_name: Option<Option<String>>,
    /// Sets these tags, and removes those that are `null`. Other tags stay.
    pub tags: BTreeMap<String, Option<String>>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    /// Outside the home, and in it too unless `home_disk_bytes` is given.
    pub disk_bytes: Option<u64>,
    pub inodes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
    pub home_inodes: Option<u64>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<Option<String>>,
    /// Counts from now.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Option<String>>,
    /// Counts from now, even if that makes it end sooner.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Option<String>>,
    pub on_timeout: Option<OnTimeout>,
    pub wake_on_use: Option<bool>,
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub paused_retention: Option<Option<String>>,
}

/// Tells a field that is `null` from one that is left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRequest {
    /// Extends the renewable timeout, if the sandbox has one with less than this left.
    pub timeout: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct PauseRequest {
    /// True by default. False ends the processes and keeps all files, whatever `keep` says.
    pub keep_memory: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SandboxDetails {
    pub name: String,
    pub id: String,
    /// `starting`, `running`, `paused`, `suspended`, `stopping`, `stopped` or `deleting`.
    pub state: String,
    /// Why its delete has failed. The server goes on trying.
    pub error: Option<String>,
    pub backend: Option<String>,
    pub user: String,
    #[serde(default)]
    pub sudo: bool,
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
    /// What the renewable timeout was last set to.
    pub timeout: Option<String>,
    /// When it ends. Null while the sandbox is paused.
    pub timeout_time: Option<String>,
    pub on_timeout: Option<OnTimeout>,
    #[serde(default)]
    pub wake_on_use: bool,
    pub paused_retention: Option<String>,
    /// Which files outlive a stop: `all`, `home` or `nothing`.
    pub keep: String,
    /// Whether any do.
    pub persistent: bool,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub envs: BTreeMap<String, String>,
    pub create_time: String,
    /// When its settings last changed.
    pub update_time: Option<String>,
    /// When it was last started.
    pub start_time: Option<String>,
    /// When it is deleted, by whichever lifetime or timeout ends first.
    pub expire_time: Option<String>,
    pub network: NetworkPolicy,
    /// The names of those that it may use.
    #[serde(default)]
    pub secrets: Vec<String>,
    pub group: Option<String>,
    /// Its name in the compose file that it was made from.
    pub service: Option<String>,
    #[serde(default)]
    pub volumes: Vec<VolumeMount>,
    /// This, `python` and `packages` are the sandbox's own, without the server's.
    #[serde(default)]
    pub mounts: Vec<HostMount>,
    /// The path of the interpreter.
    pub python: Option<String>,
    #[serde(default)]
    pub packages: Vec<String>,
    /// The folder that it has an overlay of.
    pub project: Option<String>,
    /// The address of each published port.
    pub published: BTreeMap<String, String>,
    /// Over all its starts.
    pub command_count: u64,
    /// What could not be enforced at the latest start.
    pub warnings: Vec<String>,
    /// Of the memory that its next start goes on from.
    #[serde(default)]
    pub saved_memory_bytes: u64,
    /// What was lost when its memory was last saved or restored.
    #[serde(default)]
    pub not_carried: Vec<String>,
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
    /// Whether the time before it was not sampled, so that a plot must not join it to the sample before.
    pub after_gap: bool,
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
