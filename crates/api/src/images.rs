//! Images and snapshots.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::volumes::VolumeMount;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImageDetails {
    pub name: String,
    /// The same for two images with the same layers and settings.
    pub id: String,
    /// Of the manifest or index that was pulled.
    pub digest: Option<String>,
    /// Unpacked, with the layers that it shares.
    pub size_bytes: u64,
    pub layers: usize,
    /// Null for `host`.
    pub create_time: Option<String>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub envs: BTreeMap<String, String>,
    /// What `run` starts if it is given no program.
    pub command: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub exposed_ports: Vec<String>,
    /// The first words of `command`, which `ENTRYPOINT` has set.
    #[serde(default)]
    pub entrypoint: Vec<String>,
    /// The `ONBUILD` instructions, for each build that starts from it.
    #[serde(default)]
    pub on_build: Vec<String>,
    pub stop_signal: Option<String>,
    #[serde(default)]
    pub volumes: Vec<String>,
    pub health_check: Option<ImageHealthCheck>,
    /// Whether every workspace may use it.
    #[serde(default)]
    pub shared: bool,
}

/// What an image's `HEALTHCHECK` says. Durations are such as `30s`. Null stands for the default.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImageHealthCheck {
    /// `NONE`, `CMD` and its words, or `CMD-SHELL` and one string.
    pub test: Vec<String>,
    pub interval: Option<String>,
    pub timeout: Option<String>,
    pub start_period: Option<String>,
    pub start_interval: Option<String>,
    pub retries: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ImageList {
    pub images: Vec<ImageDetails>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    pub name: String,
    /// The owner's default is what the server's own Docker settings have.
    pub login: Option<Login>,
    /// What one layer may unpack to. 32 GiB by default.
    pub max_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushRequest {
    /// Its name in the registry, such as `ghcr.io/team/app:1.0`.
    pub name: String,
    /// The owner's default is what the server's own Docker settings have.
    pub login: Option<Login>,
    /// What one layer may hold. 32 GiB by default.
    pub max_bytes: Option<u64>,
}

/// The answer with a saved image has this header once for each thing that its user should know.
pub const WARNING_HEADER: &str = "arenite-warning";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Login {
    #[serde(alias = "Username")]
    pub username: String,
    #[serde(alias = "Secret")]
    pub password: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TagRequest {
    /// The new name, such as `app:v2`. An image that has it loses it.
    pub name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildState {
    /// It has an id, and has not been given its steps yet.
    Requested,
    Running,
    Succeeded,
    Failed,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BuildDetails {
    pub id: String,
    /// The name that the image or the template will have.
    pub image: String,
    pub state: BuildState,
    /// Why it has failed.
    pub error: Option<String>,
    /// The start of the step that it has reached.
    pub step: Option<String>,
    pub create_time: String,
    /// When it times out.
    pub expire_time: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BuildList {
    pub builds: Vec<BuildDetails>,
}

/// The log is complete when `build` has ended and `lines` is empty.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct BuildLog {
    pub build: BuildDetails,
    pub lines: Vec<BuildLogLine>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BuildLogLine {
    pub time: String,
    pub text: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Layer {
        id: String,
        stage: LayerStage,
        bytes: u64,
        total_bytes: u64,
    },
    /// A build has reached a step.
    Step {
        number: usize,
        of: usize,
        text: String,
        cached: bool,
    },
    /// What a step prints.
    Output(String),
    Note(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LayerStage {
    AlreadyStored,
    Downloading,
    Unpacking,
    Uploading,
    Done,
}

/// One line of the answer to a pull, a push, an import or a build. The last is `image` or `error`.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageEvent {
    Progress(Progress),
    Image(Box<ImageDetails>),
    Error { message: String },
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSnapshot {
    pub name: String,
    /// Whether to replace a snapshot of that name. False by default.
    #[serde(default)]
    pub replace: bool,
    /// By default it has as much of the memory as can be saved. False saves only files. With true, it is an error if a
    /// Python context, or on `gvisor` any process, cannot be saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_memory: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub name: String,
    /// The sandbox that it was taken of, and the image that lies under it.
    pub source: String,
    pub image: String,
    /// Of what that sandbox had written.
    pub size_bytes: u64,
    /// Of its memory files.
    #[serde(default)]
    pub saved_memory_bytes: u64,
    /// What that sandbox had in memory, and the snapshot lacks.
    #[serde(default)]
    pub not_carried: Vec<String>,
    /// The volumes that that sandbox had. The snapshot has none of their files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes_left_out: Vec<VolumeMount>,
    pub create_time: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SnapshotList {
    pub snapshots: Vec<Snapshot>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    /// One by default, and 1,000 at most.
    pub count: Option<u32>,
    /// Gives each fork a renewable timeout, which ends as the source's does. None by default.
    pub timeout: Option<String>,
    /// As for a snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_memory: Option<bool>,
}

/// The header that carries a build's secrets: a JSON object of their ids, and their values in base64.
pub const BUILD_SECRETS_HEADER: &str = "Arenite-Build-Secrets";
