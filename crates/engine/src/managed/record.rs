//! What is stored of a named sandbox. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use arenite_isolation::{Facts, Limits};
use serde::{Deserialize, Serialize};

use super::State;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// An account of the image. Its home is the working folder.
    pub user: String,
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    /// Whether the home outlives a stop.
    pub persistent: bool,
    pub idle_timeout: Option<Duration>,
    pub display_name: Option<String>,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    pub name: String,
    pub state: State,
    pub settings: Settings,
    pub created: SystemTime,
    /// When the settings last changed.
    pub updated: SystemTime,
    /// Of the latest launch.
    pub facts: Option<Facts>,
}
