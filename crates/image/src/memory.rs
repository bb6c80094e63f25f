//! What is stored of a sandbox's saved memory. This is part of the data format: a new field needs a default.

use serde::{Deserialize, Serialize};

pub use flate2::Crc as Checksum;

use crate::Layer;

/// It is kept apart from any [`crate::Image`], since it holds secrets and an image can be shared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// Whether its files hold every process. Otherwise they hold Python contexts.
    pub has_all_processes: bool,
    /// It has the files, and lies under no root file system.
    pub layer: Option<Layer>,
    pub files: Vec<MemoryFile>,
    /// As the interpreter describes them.
    pub contexts: Vec<serde_json::Value>,
    /// What was in memory and is not here, in words for the user.
    pub not_carried: Vec<String>,
    /// Why none of its state can be restored.
    pub failure: Option<String>,
    pub last_pid: u32,
    /// Only for a suspend, after which the sandbox is to seem as if it had never stopped.
    pub boot_id: Option<String>,
    /// What the contexts' clocks had come to.
    #[serde(default)]
    pub clocks: Option<arenite_sys::clocks::Clocks>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryFile {
    /// Within the layer.
    pub path: String,
    pub bytes: u64,
    pub checksum: u32,
}

impl Memory {
    pub fn bytes(&self) -> u64 {
        self.layer.as_ref().map_or(0, |layer| layer.bytes)
    }

    /// Lets go of the files. What is left tells a sandbox's user what has been lost, and why.
    pub fn give_up(&mut self, why: impl Into<String>) {
        self.layer = None;
        self.files.clear();
        self.failure.get_or_insert(why.into());
    }
}
