//! Groups of sandboxes, and the compose files that they are made from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::network::NetworkPolicy;
use crate::sandboxes::HostMount;
use crate::volumes::{PlannedVolume, VolumeMount};

/// The server reads no file and no variable of its own for this. A plan says which ones it still wants.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ComposeRequest {
    /// The group's. By default the file's `name`, or else that of its folder.
    pub name: Option<String>,
    /// Paths among `files`. Each is merged over those before it. Relative paths in them start at the first's folder.
    pub compose_files: Vec<String>,
    /// Paths among `files`, which take the place of `.env`.
    pub env_files: Vec<String>,
    /// The text of the client's files, by path. `null` says that there is no such file.
    pub files: BTreeMap<String, Option<String>>,
    /// The client's variables. `null` says that one is not set.
    pub variables: BTreeMap<String, Option<String>>,
    /// A service that has `profiles` is made only if one of them is here.
    pub profiles: Vec<String>,
    /// Lets the services mount folders of the server's machine. It needs the owner's token.
    pub allow_host: bool,
    /// For every service that names no `runtime`. By default the server's.
    pub backend: Option<String>,
    /// For the services that have a way out. Public by default.
    pub network: Option<NetworkPolicy>,
    /// The sandboxes are deleted after this long. None by default.
    pub lifetime: Option<String>,
    /// For every sandbox, beside its service's labels.
    pub tags: BTreeMap<String, String>,
}

/// While it wants any files or variables, it has nothing else: add those to the request, and ask again.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct ComposePlan {
    pub wanted_files: Vec<String>,
    pub wanted_variables: Vec<String>,
    pub name: String,
    pub services: BTreeMap<String, PlannedService>,
    /// By the name that each has in the workspace.
    #[serde(default)]
    pub volumes: BTreeMap<String, PlannedVolume>,
    /// Where the group will differ from what the files ask for.
    pub warnings: Vec<String>,
}

/// What is null is left to the image, or to the server.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct PlannedService {
    /// The name that its sandbox will have.
    pub sandbox: String,
    pub image: String,
    /// The client builds this under the name `image`, before it creates the group.
    pub build: Option<PlannedBuild>,
    pub pull: PullPolicy,
    pub backend: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub tty: bool,
    pub stdin: bool,
    pub envs: BTreeMap<String, String>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
    pub tags: BTreeMap<String, String>,
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    /// Each of its networks, with the names that it has there.
    pub networks: BTreeMap<String, BTreeSet<String>>,
    /// Whether it has a way out of the group.
    pub reaches_outside: bool,
    /// Names with fixed addresses. `host-gateway` stands for the server's machine.
    pub extra_hosts: BTreeMap<String, Vec<String>>,
    pub mounts: Vec<HostMount>,
    #[serde(default)]
    pub volumes: Vec<VolumeMount>,
    pub depends_on: BTreeMap<String, DependencyCondition>,
    pub health_check: PlannedHealthCheck,
    pub restart: RestartPolicy,
    /// How often `on_failure` restarts it. Null is no limit.
    pub most_restarts: Option<u32>,
    pub stop_signal: Option<String>,
    pub stop_grace_period: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PlannedBuild {
    /// The client's folder.
    pub context: String,
    /// The client's file. By default the one in `context`.
    pub dockerfile: Option<String>,
    pub args: BTreeMap<String, String>,
    pub target: Option<String>,
    pub no_cache: bool,
    /// Whether its steps may reach the outside.
    pub has_network: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullPolicy {
    #[default]
    Missing,
    Never,
    Always,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DependencyCondition {
    Started,
    Healthy,
    Completed,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RestartPolicy {
    #[default]
    No,
    Always,
    OnFailure,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct PlannedHealthCheck {
    /// `NONE`, `CMD` and its words, or `CMD-SHELL` and a line. If it is empty, the image's test is used.
    pub test: Vec<String>,
    pub interval: Option<String>,
    pub timeout: Option<String>,
    pub start_period: Option<String>,
    pub start_interval: Option<String>,
    pub retries: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupSummary {
    pub name: String,
    /// The names of its members.
    pub sandboxes: Vec<String>,
    /// How many of them are running.
    pub running: usize,
    /// Of its oldest member.
    pub create_time: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupList {
    pub groups: Vec<GroupSummary>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupDetails {
    pub name: String,
    /// By the sandbox's name.
    pub members: Vec<GroupMember>,
    /// What could not be enforced at the members' latest starts. The answer to a create has the plan's too.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupMember {
    pub sandbox: String,
    /// Null for a sandbox that was not made from a compose file.
    pub service: Option<String>,
    /// The sandbox's.
    pub state: String,
    /// By which the other members reach it. Null if it is on no network.
    pub address: Option<String>,
    /// Each of its networks, with the names that it has there beside the sandbox's.
    pub networks: BTreeMap<String, BTreeSet<String>>,
    /// Of the latest run of the service's command, while the sandbox runs.
    pub command_id: Option<String>,
    /// If that run has ended.
    pub exit_code: Option<u8>,
}
