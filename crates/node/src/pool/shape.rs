//! What makes two sandboxes alike enough for one to be started in place of the other.

use std::sync::Arc;

use arenite_catalog::Settings;
use arenite_image::Image;
use arenite_isolation::{Backend, Limits};
use arenite_sandbox::SandboxSpec;

use crate::services::Services;

/// All that the launch of a `native` sandbox depends on, if it has only the server's resources.
#[derive(Clone, PartialEq)]
pub struct Shape {
    pub workspace: String,
    /// `None` is `host`.
    pub image: Option<ImageContent>,
    pub user: String,
    pub limits: Limits,
    pub sudo: bool,
    pub has_network: bool,
}

/// Compares by layers and settings, so a name that is given to another image no longer leads to the old spares.
#[derive(Clone)]
pub struct ImageContent {
    id: String,
    image: Arc<Image>,
}

impl PartialEq for ImageContent {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.image.callers_id == other.image.callers_id
    }
}

impl Shape {
    /// `None` if such a sandbox cannot be started in advance.
    pub fn of(workspace: &str, settings: &Settings, image: Option<&Arc<Image>>) -> Option<Self> {
        let has_own_mounts = !settings.resources.is_empty() || !settings.volumes.is_empty();
        if has_own_mounts || !can_be_pooled(settings.backend, &settings.limits) {
            return None;
        }
        Some(Self {
            workspace: workspace.into(),
            image: image.map(|image| ImageContent { id: image.id(), image: image.clone() }),
            user: settings.user.clone(),
            limits: settings.limits,
            sudo: settings.sudo,
            has_network: !settings.network.is_none() || settings.connected_group().is_some(),
        })
    }

    pub(super) fn image(&self) -> Option<&Image> {
        Some(&self.image.as_ref()?.image)
    }

    pub(super) fn spec(&self, services: &Services) -> SandboxSpec {
        SandboxSpec {
            image: self.image().cloned(),
            user: Some(self.user.clone()),
            sudo: self.sudo,
            resources: services.defaults.resources_for(self.image()),
            memory_files: services.memory_files(&self.workspace),
            ..SandboxSpec::new(Some(Backend::Native), self.limits)
        }
    }
}

/// A disk limit that is asked for takes a file system of its own.
pub fn can_be_pooled(backend: Backend, limits: &Limits) -> bool {
    backend == Backend::Native && !limits.disk.asked() && !limits.home_disk.asked()
}
