//! What is stored of a snapshot. This is part of the data format: a new field needs a default.

use std::collections::BTreeMap;

use arenite_image::memory::Memory;
use arenite_image::{Image, Layer};
use arenite_isolation::{Ability, Backend, Limits};
use serde::{Deserialize, Serialize};

use crate::record::{Settings, VolumeUse};
use crate::resources::OwnResources;

/// Its record can also be read as an image. That leaves out all that may be secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(flatten)]
    pub image: Image,
    /// Older snapshots have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<SourceSettings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Memory>,
}

/// Of the sandbox that it was taken of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceSettings {
    /// A sandbox that is made from the snapshot gets these three, unless its creator names others.
    pub limits: Limits,
    pub env: BTreeMap<String, String>,
    pub id_variables: Vec<String>,
    /// These say whether its memory suits another sandbox. A project among the resources is also handed on.
    pub backend: Backend,
    pub sudo: bool,
    pub resources: OwnResources,
    /// The snapshot has none of their files, and does not keep them from being removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeUse>,
}

impl SourceSettings {
    pub fn of(settings: Settings) -> Self {
        let Settings { limits, env, id_variables, backend, sudo, resources, volumes, .. } = settings;
        Self { limits, env, id_variables, backend, sudo, resources, volumes }
    }

    /// Those that `new` names stay as they are.
    pub fn add_variables_to(&self, new: &mut Settings) {
        for (name, value) in &self.env {
            if new.env.contains_key(name) || new.id_variables.contains(name) {
                continue;
            }
            new.env.insert(name.clone(), value.clone());
            if self.id_variables.contains(name) {
                new.id_variables.push(name.clone());
            }
        }
    }

    /// Why a sandbox with the `new` settings cannot have the memory, if that is known. `user` is the source's.
    pub fn find_mismatch(&self, user: Option<&str>, new: &Settings) -> Option<String> {
        if self.backend != new.backend {
            return Some(format!("it was saved on the {} back end", self.backend));
        }
        // Whether a context suits a sandbox shows when it is restored.
        if !self.backend.can(Ability::SavedProcesses) {
            return None;
        }
        if user != Some(&new.user) || self.sudo != new.sudo {
            return Some("it was saved with another user or sudo setting".into());
        }
        let places = |volumes: &[VolumeUse]| -> BTreeMap<_, _> {
            volumes.iter().map(|used| (used.destination.clone(), used.id.clone())).collect()
        };
        if places(&self.volumes) != places(&new.volumes) {
            return Some("it was saved with other volumes".into());
        }
        let (old, new) = (&self.resources, &new.resources);
        if (&old.mounts, &old.python, &old.requirements) != (&new.mounts, &new.python, &new.requirements) {
            return Some("it was saved with other mounts, another Python or other packages".into());
        }
        None
    }
}

impl Snapshot {
    pub fn of_image(image: Image) -> Self {
        Self { image, settings: None, memory: None }
    }

    pub fn layers(&self) -> Vec<Layer> {
        let memory = self.memory.as_ref().and_then(|memory| memory.layer.as_ref());
        self.image.layers.iter().chain(memory).cloned().collect()
    }
}
