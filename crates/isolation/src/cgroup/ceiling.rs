//! The memory limit that this process and its sandboxes are under together, as in a container or a systemd unit.

use std::fs;
use std::path::{Path, PathBuf};

use arenite_sys::mount_table;

use super::controller::{Controller, Version};
use super::locate::parents;

pub struct MemoryCeiling {
    folder: PathBuf,
    version: Version,
}

impl MemoryCeiling {
    /// The lowest, if there is any.
    pub fn find() -> Option<Self> {
        let own = parents(&mount_table::read())
            .into_iter()
            .find(|it| it.controllers.contains(&Controller::Memory))?;
        let all = own.path.ancestors().map(|folder| Self { folder: folder.into(), version: own.version });
        all.filter_map(|it| Some((it.limit()?, it))).min_by_key(|(limit, _)| *limit).map(|(_, it)| it)
    }

    fn limit(&self) -> Option<u64> {
        let name = if self.version == Version::V1 { "memory.limit_in_bytes" } else { "memory.max" };
        // Version 1 has a huge number for none.
        read_number(&self.folder.join(name), "").filter(|limit| *limit < 1 << 60)
    }

    /// The cache of files can be given up, so it counts as room.
    pub fn room(&self) -> Option<u64> {
        let (used, prefix) = if self.version == Version::V1 {
            ("memory.usage_in_bytes", "total_")
        } else {
            ("memory.current", "")
        };
        let room = self.limit()?.saturating_sub(read_number(&self.folder.join(used), "")?);
        let cache = |kind| {
            read_number(&self.folder.join("memory.stat"), &format!("{prefix}{kind}_file ")).unwrap_or(0)
        };
        Some(room + cache("active") + cache("inactive"))
    }
}

pub(super) fn read_number(file: &Path, prefix: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
}
