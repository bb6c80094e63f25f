//! What this dialect keeps in a sandbox's notes. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;

use arenite_catalog::Settings;
use serde::{Deserialize, Serialize};

const NAME: &str = "e2b";

/// The default is that of a sandbox which another dialect has made.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct E2bSettings {
    pub template: Option<String>,
    /// Whether its ports are open to whoever knows its id.
    pub public_ports: bool,
    pub masked_host: Option<String>,
    pub internet: Option<bool>,
    /// The outbound rules, as they were written.
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

impl E2bSettings {
    pub fn of(settings: &Settings) -> Self {
        settings.notes.get(NAME).and_then(|note| Self::deserialize(note).ok()).unwrap_or_default()
    }

    pub fn store_in(&self, notes: &mut BTreeMap<String, serde_json::Value>) {
        notes.insert(NAME.into(), serde_json::json!(self));
    }
}
