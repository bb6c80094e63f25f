//! How much memory a workload holds that the kernel cannot take back.

use std::path::PathBuf;

use super::ceiling::read_number;
use super::controller::{Controller, Version};
use super::groups::Cgroups;

pub struct MemoryUse {
    pub limit: u64,
    /// Without the page cache.
    pub total: u64,
    /// The part of that which is shared memory, or in a tmpfs.
    pub shared: u64,
    /// The part that is processes' own heaps and stacks.
    pub anonymous: u64,
}

impl Cgroups {
    /// `None` without a memory controller.
    pub fn memory_limit_file(&self) -> Option<PathBuf> {
        let group = self.with(Controller::Memory)?;
        let name = if group.version == Version::V1 { "memory.limit_in_bytes" } else { "memory.max" };
        Some(group.workload().join(name))
    }

    /// `None` without a memory controller.
    pub fn memory_use(&self) -> Option<MemoryUse> {
        let group = self.with(Controller::Memory)?;
        let read = |name: &str, prefix: &str| read_number(&group.workload().join(name), prefix);
        let stat = |prefix| read("memory.stat", prefix).unwrap_or(0);
        let (usage, anonymous) = match group.version {
            Version::V1 => ("memory.usage_in_bytes", "rss "),
            Version::V2 => ("memory.current", "anon "),
        };
        Some(MemoryUse {
            limit: read_number(&self.memory_limit_file()?, "").unwrap_or(u64::MAX),
            total: read(usage, "").unwrap_or(0).saturating_sub(stat("active_file ") + stat("inactive_file ")),
            shared: stat("shmem "),
            anonymous: stat(anonymous),
        })
    }
}
