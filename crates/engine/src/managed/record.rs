//! What is stored of a named sandbox. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arenite_egress::Policy;
use arenite_isolation::{Backend, Facts, Limits};
use serde::{Deserialize, Serialize};

use super::{Aside, Lease, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// An account of the image. Its home is the working folder, unless the image names one.
    pub user: String,
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    /// Whether the home outlives a stop.
    pub persistent: bool,
    pub idle_timeout: Option<Duration>,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
    #[serde(default)]
    pub network: Policy,
    /// When the sandbox is deleted, whatever its state.
    #[serde(default)]
    pub expires: Option<SystemTime>,
    /// The secret of each published port.
    #[serde(default)]
    pub published: BTreeMap<u16, String>,
    /// The name that its image or snapshot had. `None` is the `host` image.
    #[serde(default)]
    pub image: Option<String>,
    /// A build's step is not listed, and does not outlive the server.
    #[serde(default)]
    pub for_build: bool,
    /// `None` is the server's. Once made, a sandbox keeps the one that it had.
    #[serde(default)]
    pub backend: Option<Backend>,
    #[serde(default)]
    pub lease: Option<Lease>,
    /// Whether all files outlive a stop, where the back end can do that.
    #[serde(default)]
    pub keeps_all: bool,
    #[serde(default)]
    pub sudo: bool,
    /// What a dialect keeps for itself, under its own name.
    #[serde(default)]
    pub notes: BTreeMap<String, serde_json::Value>,
}

impl Settings {
    /// What a sandbox is, unless its creator says otherwise.
    pub fn new(user: &str, limits: Limits) -> Self {
        Self {
            user: user.into(),
            limits,
            env: BTreeMap::new(),
            persistent: true,
            idle_timeout: None,
            display_name: None,
            tags: BTreeMap::new(),
            network: Policy::PUBLIC,
            expires: None,
            published: BTreeMap::new(),
            image: None,
            for_build: false,
            backend: None,
            lease: None,
            keeps_all: false,
            sudo: false,
            notes: BTreeMap::new(),
        }
    }
}

/// What a sandbox will be known by.
pub struct Identity {
    pub id: String,
    pub name: String,
    /// Whether the engine may put another id in its place, also where a name or a variable is the id.
    pub(super) is_provisional: bool,
}

impl Identity {
    pub fn fixed(id: String) -> Self {
        Self { name: id.clone(), id, is_provisional: false }
    }

    /// Without a name, the id serves as one.
    pub fn new(name: Option<String>) -> Self {
        let id = crate::id::sandbox_id();
        Self { name: name.unwrap_or_else(|| id.clone()), id, is_provisional: true }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub name: String,
    #[serde(default = "default_workspace")]
    pub workspace: String,
    pub state: State,
    pub settings: Settings,
    pub created: SystemTime,
    /// When the settings last changed.
    pub updated: SystemTime,
    /// Of the latest launch.
    pub facts: Option<Facts>,
    #[serde(default)]
    pub started: Option<SystemTime>,
    /// How many commands it has been given, over all its starts.
    #[serde(default)]
    pub executions: u64,
    #[serde(default)]
    pub aside: Option<Aside>,
}

fn default_workspace() -> String {
    super::DEFAULT_WORKSPACE.into()
}

impl Record {
    pub(super) fn change_id(&mut self, id: &str) {
        let old = std::mem::replace(&mut self.id, id.into());
        self.settings
            .env
            .values_mut()
            .chain([&mut self.name])
            .filter(|text| **text == old)
            .for_each(|text| *text = id.into());
    }

    /// Whether a stop leaves what lies outside the home.
    pub(super) fn keeps_rest(&self) -> bool {
        self.settings.keeps_all && self.facts.as_ref().is_some_and(|facts| facts.can_snapshot)
    }

    pub(super) fn is_listed(&self) -> bool {
        self.state != State::Deleting && !self.settings.for_build
    }
}
