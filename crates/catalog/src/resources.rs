//! What of the host one sandbox was given at its creation. This is part of the data format.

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
}

impl OwnResources {
    pub fn is_empty(&self) -> bool {
        self.mounts.is_empty() && self.python.is_none() && self.requirements.is_empty()
    }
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
