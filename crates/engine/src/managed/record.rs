//! What is stored of a named sandbox. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arenite_egress::Policy;
use arenite_isolation::{Ability, Backend, Facts, Limits, Unenforced};
use serde::{Deserialize, Serialize};

use super::{Aside, Lease, State};

/// Which files outlive a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    Nothing,
    Home,
    All,
}

impl Keep {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Home => "home",
            Self::All => "all",
        }
    }

    /// The error says what to write.
    pub fn parse(name: &str) -> Result<Self, &'static str> {
        let is_meant = |keep: &Self| keep.name().eq_ignore_ascii_case(name.trim());
        [Self::All, Self::Home, Self::Nothing].into_iter().find(is_meant).ok_or("choose all, home or nothing")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// An account of the image. Its home is the working folder, unless the image names one.
    pub user: String,
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    pub keep: Keep,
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
            keep: Keep::All,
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
    /// Why its delete has failed, if it has.
    #[serde(default)]
    pub error: Option<String>,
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

    /// Whether the files outside the home lie where they outlive the sandbox's processes.
    pub fn can_keep_all(&self) -> bool {
        let Some(facts) = &self.facts else { return true };
        let is_in_memory = facts.backend.can(Ability::Snapshots) && !facts.can_snapshot;
        facts.backend.can(Ability::KeepingAllFiles) && !is_in_memory
    }

    /// What a stop really keeps.
    pub fn keep(&self) -> Keep {
        if self.can_keep_all() { self.settings.keep } else { self.settings.keep.min(Keep::Home) }
    }

    /// As of the latest launch.
    pub fn unenforced(&self) -> Unenforced {
        self.facts.as_ref().map(|facts| facts.unenforced).unwrap_or_default()
    }

    /// One that is being deleted comes back into view if that fails.
    pub(super) fn is_listed(&self) -> bool {
        self.error.is_some() || (self.state != State::Deleting && !self.settings.for_build)
    }
}
