//! Volumes: named folders that outlive sandboxes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVolume {
    /// Up to 128 letters, digits, hyphens, underscores and dots.
    pub name: String,
    /// From 8M to 8T. By default 10G, or less under a quota.
    pub size_bytes: Option<u64>,
    /// Who owns what the volume's file routes write: root, user, sandbox-agent or `UID[:GID]`. By default
    /// sandbox-agent.
    pub user: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub name: String,
    pub id: String,
    pub size_bytes: u64,
    /// Null in a listing that has not asked for it, or if the files cannot be measured.
    pub used_bytes: Option<u64>,
    /// What holds it to its size: `project_quota`, `quota_group`, `loop_image` or `watched`. Null if its files
    /// have been lost.
    pub enforcement: Option<String>,
    /// As `UID:GID`.
    pub user: String,
    /// The compose group that has it to itself.
    pub group: Option<String>,
    /// Those that mount it, running or not.
    pub sandboxes: Vec<String>,
    pub create_time: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VolumeList {
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    /// The volume's.
    pub name: String,
    /// An absolute path in the sandbox.
    pub destination: String,
    /// False by default.
    #[serde(default)]
    pub read_only: bool,
    /// Whether an empty volume first gets a copy of what the image has at the destination. False by default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fill_from_image: bool,
}

/// A volume that a compose file's services use.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct PlannedVolume {
    /// Whether it must exist already. Any other is made if it is missing.
    pub external: bool,
    /// Whether the file gives its whole name, so that other groups can have the same volume.
    pub shared: bool,
    pub size_bytes: Option<u64>,
}
