//! What is stored of a named sandbox. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arenite_egress::{Policy, Proxy};
use arenite_image::memory::Memory;
use arenite_image::{Image, Layer};
use arenite_isolation::{Ability, Backend, Facts, Limits, Unenforced};
use serde::{Deserialize, Serialize};

use crate::life::{Keep, Life, State};
use crate::membership::{Membership, Service};
use crate::resources::OwnResources;
use crate::secret::{HeaderRule, SecretGrant};

/// The owner's workspace. `run` and the `image` commands use its images too.
pub const DEFAULT_WORKSPACE: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub backend: Backend,
    /// An account of the image. Its home is the working folder, unless the image names one.
    pub user: String,
    pub sudo: bool,
    pub limits: Limits,
    pub network: Policy,
    /// What `network` permits goes through this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretGrant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub header_rules: Vec<HeaderRule>,
    pub env: BTreeMap<String, String>,
    /// The variables of `env` that hold the sandbox's id. A fork gets its own id in them.
    pub id_variables: Vec<String>,
    /// Only the owner's token sees a sandbox that has any.
    #[serde(default, skip_serializing_if = "OwnResources::is_empty")]
    pub resources: OwnResources,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeUse>,
    /// The Python modules that are imported before each program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub preload: Vec<String>,
    /// Whether Python starts without a memory file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cold: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<Membership>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    pub life: Life,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// The secret of each published port.
    pub published: BTreeMap<u16, String>,
    /// What a dialect keeps for itself, under its own name.
    pub notes: BTreeMap<String, serde_json::Value>,
}

/// A volume, as one sandbox mounts it. A volume's name, size and owner never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeUse {
    pub id: String,
    pub name: String,
    pub size_bytes: u64,
    pub owner: (u32, u32),
    pub destination: PathBuf,
    pub is_read_only: bool,
    /// Whether it gets a copy of what the image has at the destination, if it is empty at a start.
    pub is_filled_from_image: bool,
}

impl Settings {
    /// Whoever can use the sandbox has its resources of the host, and can reach those of its group.
    pub fn is_owners_only(&self) -> bool {
        !self.resources.is_empty() || self.group.as_ref().is_some_and(|group| group.is_owners_only)
    }

    /// Its membership, if that gives it anything to look up or to reach.
    pub fn connected_group(&self) -> Option<&Membership> {
        self.group.as_ref().filter(|group| !group.attachments.is_empty())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub name: String,
    pub workspace: String,
    pub state: State,
    pub settings: Settings,
    /// The image or snapshot that it was made from. `None` is the `host` image. It never changes, and is
    /// stored apart.
    #[serde(skip)]
    pub image: Option<Arc<Image>>,
    pub created: SystemTime,
    /// When the settings last changed.
    pub updated: SystemTime,
    /// Of the latest launch.
    pub facts: Option<Facts>,
    pub started: Option<SystemTime>,
    /// How many commands it has been given, over all its starts. It is stored apart.
    #[serde(skip)]
    pub executions: u64,
    /// Why its delete has failed, if it has.
    pub error: Option<String>,
    /// What its next start goes on from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
    /// The layer of the memory that it is running from. Its processes have mapped those files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<Layer>,
    /// What it lost when its memory was last saved or restored, in words for the user.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_carried: Vec<String>,
}

impl Record {
    /// All that [`Self::state_name`] gives.
    pub const STATE_NAMES: [&str; 7] =
        ["starting", "running", "paused", "suspended", "stopping", "stopped", "deleting"];

    pub fn state_name(&self) -> &'static str {
        if self.is_suspended() { "suspended" } else { self.state.name() }
    }

    /// One that was paused when it lost its memory only counts as stopped.
    pub fn is_suspended(&self) -> bool {
        self.state == State::Suspended && self.memory.as_ref().is_some_and(|memory| memory.layer.is_some())
    }

    /// Those that it needs beside its image's.
    pub fn memory_layers(&self) -> Vec<Layer> {
        let saved = self.memory.as_ref().and_then(|memory| memory.layer.as_ref());
        saved.into_iter().chain(&self.restored_from).cloned().collect()
    }

    /// The name that its image or snapshot had.
    pub fn image_name(&self) -> &str {
        self.image.as_ref().map_or(Image::HOST, |image| &image.name)
    }

    /// Whether the files outside the home lie where they outlive the sandbox's processes.
    pub fn can_keep_all(&self) -> bool {
        let Some(facts) = &self.facts else { return true };
        let is_in_memory = facts.backend.can(Ability::Snapshots) && !facts.can_snapshot;
        facts.backend.can(Ability::KeepingAllFiles) && !is_in_memory
    }

    /// What a stop really keeps.
    pub fn keep(&self) -> Keep {
        let wanted = self.settings.life.keep;
        if self.can_keep_all() { wanted } else { wanted.min(Keep::Home) }
    }

    /// As of the latest launch.
    pub fn unenforced(&self) -> Unenforced {
        self.facts.as_ref().map(|facts| facts.unenforced).unwrap_or_default()
    }

    /// One that is being deleted comes back into view if that fails.
    pub fn is_listed(&self) -> bool {
        self.state != State::Deleting || self.error.is_some()
    }
}
