//! Saving a Python context, and what else a sandbox has in memory.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Ids;

#[derive(Debug, Serialize, Deserialize)]
pub struct SaveContext {
    /// The id of its driver.
    pub command: String,
    /// How long the driver has to answer.
    pub patience: Duration,
    /// Where the memory files are that it may have been restored from.
    pub memory_folders: Vec<PathBuf>,
}

/// A context that stands still. Its memory file follows: `saved_bytes` as they are, the rest as `Data`, and `Done`.
///
/// It goes on when the host closes the connection. If the host sends a byte instead, that is answered with `Done`, and
/// the context is killed when the connection closes or the sandbox's programs are ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldContext {
    /// What a restored copy will lack.
    pub lost: Vec<String>,
    pub user: Ids,
    pub saved_bytes: u64,
    /// The memory files that have to lie beside the new one, under the same names. Each comes with its inode.
    pub earlier_files: Vec<(PathBuf, u64)>,
}

/// What a sandbox has in memory beside its drivers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub process_count: u32,
    /// Of the first few.
    pub process_names: Vec<String>,
    pub has_files_in_dev_shm: bool,
    /// No process has had a higher id, unless the ids have wrapped around.
    pub last_pid: u32,
    pub boot_id: String,
}
