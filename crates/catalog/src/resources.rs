//! What of the host one sandbox was given at its creation. This is part of the data format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arenite_image::Layer;
use arenite_isolation::Mount;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OwnResources {
    /// No source had a link in its path.
    pub mounts: Vec<Mount>,
    pub python: Option<OwnPython>,
    /// A path among them is absolute, and had no link in it.
    pub requirements: Vec<String>,
    /// Of the image that the sandbox was created from. Packages are installed on these alone, since a fork's later
    /// layers have what a sandbox wrote, and the installer has the index's login.
    pub base_layers: Vec<Layer>,
    pub installed: Option<InstalledPackages>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<OwnProject>,
}

impl OwnResources {
    pub fn is_empty(&self) -> bool {
        self.mounts.is_empty()
            && self.python.is_none()
            && self.requirements.is_empty()
            && self.project.is_none()
    }
}

/// The folder that the sandbox works in, under an overlay. No path here had a link in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnProject {
    pub path: PathBuf,
    /// Its git repository, if that lies elsewhere, and the objects which that borrows.
    pub repository: Option<PathBuf>,
    pub object_stores: Vec<Mount>,
    /// No secret at or below these is hidden.
    pub revealed: Vec<PathBuf>,
    /// Its creator's own git settings, and patterns.
    pub git_config: BTreeMap<String, String>,
    pub git_ignore: String,
    pub git_attributes: String,
}

/// It is looked up once, since that may run a program, and the sandbox may be able to change its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnPython {
    pub executable: PathBuf,
    pub virtual_environment: Option<PathBuf>,
    /// The folders that it needs, each with the real path that its source had.
    pub mounts: Vec<(Mount, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstalledPackages {
    /// The name of their folder in the cache, which may have been deleted.
    pub folder: PathBuf,
    /// A digest of the requirements, the server's included, and of the Python that they were installed for.
    pub digest: String,
}
