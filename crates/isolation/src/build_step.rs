//! What a build's step needs of a launch, beyond what any sandbox gets.

use std::fmt;
use std::path::{Path, PathBuf};

use arenite_image::Layer;
use arenite_protocol::Ids;
use serde::{Deserialize, Serialize};

/// The default is that of a sandbox which is no step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BuildStep {
    /// Whether the image is taken just as it is: no account is added to it, and no home is made.
    pub is_bare: bool,
    /// They are mounted in this order.
    pub mounts: Vec<StepMount>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepMount {
    pub at: PathBuf,
    pub source: StepMountSource,
    pub is_writable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepMountSource {
    /// What lies at `path` in stored layers, which are given lowest first. Changes go to [`StepMount::upper`].
    Layers { layers: Vec<Layer>, path: PathBuf },
    /// An empty folder in memory.
    Memory { most_bytes: Option<u64> },
    /// A file in memory.
    File(MemoryFile),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MemoryFile {
    pub content: Vec<u8>,
    pub owner: Ids,
    pub mode: u32,
}

/// The content may be a secret.
impl fmt::Debug for MemoryFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("MemoryFile").finish_non_exhaustive()
    }
}

impl StepMount {
    /// Has the upper layer of each mount of layers.
    pub(crate) const UPPERS: &str = "mounts";

    /// Where in the sandbox's area the changes to the mount with this number lie.
    pub fn upper(number: usize) -> PathBuf {
        Path::new(Self::UPPERS).join(number.to_string())
    }
}

/// Something that the launch has made in the root file system, such as a mount point.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddedPath {
    /// From the root, and through no link.
    pub path: PathBuf,
    /// Of a file.
    pub bytes: u64,
}
