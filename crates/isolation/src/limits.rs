//! A sandbox's resource limits.

use serde::{Deserialize, Serialize};

/// Where a limit cannot be enforced, one that was asked for is refused and a default is a warning.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit<T> {
    Asked(T),
    Default(T),
}

impl<T: Copy> Limit<T> {
    pub fn value(self) -> T {
        let (Self::Asked(value) | Self::Default(value)) = self;
        value
    }

    pub fn asked(self) -> bool {
        matches!(self, Self::Asked(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Limit<u64>,
    pub cpus: Option<Limit<f64>>,
    /// Processes and threads together.
    pub tasks: Limit<u32>,
    /// For all that is not a persistent home.
    #[serde(default = "DiskLimit::default_rootfs")]
    pub disk: DiskLimit,
    #[serde(default = "DiskLimit::default_home")]
    pub home_disk: DiskLimit,
}

impl Limits {
    /// Limits that nobody has asked for.
    pub fn by_default(memory_bytes: u64, cpus: Option<f64>, tasks: u32) -> Self {
        Self {
            memory_bytes: Limit::Default(memory_bytes),
            cpus: cpus.map(Limit::Default),
            tasks: Limit::Default(tasks),
            disk: DiskLimit::default_rootfs(),
            home_disk: DiskLimit::default_home(),
        }
    }

    /// The size of a tmpfs. Its files count against the memory limit, so some is left to run `rm` with.
    pub(crate) fn tmpfs_bytes(&self) -> u64 {
        let limit = self.memory_bytes.value();
        limit - (limit / 4).min(64 << 20)
    }
}

/// How much of a disk may be used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskLimit {
    pub bytes: Limit<u64>,
    /// By default one for every 8 KiB.
    pub inodes: Option<u64>,
}

impl DiskLimit {
    fn default_rootfs() -> Self {
        Self { bytes: Limit::Default(10 << 30), inodes: None }
    }

    fn default_home() -> Self {
        Self { bytes: Limit::Default(100 << 30), inodes: None }
    }

    pub fn of_volume(size_bytes: u64) -> Self {
        Self { bytes: Limit::Asked(size_bytes), inodes: None }
    }

    /// With what has been asked for in place of what this has.
    pub fn with(self, bytes: Option<u64>, inodes: Option<u64>) -> Self {
        Self { bytes: bytes.map_or(self.bytes, Limit::Asked), inodes: inodes.or(self.inodes) }
    }

    pub fn inodes(self) -> u64 {
        self.inodes.unwrap_or(self.bytes.value() / 8192)
    }

    pub fn asked(self) -> bool {
        self.bytes.asked() || self.inodes.is_some()
    }
}

/// The kinds of limit that are not enforced for this sandbox, whether or not it was given one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unenforced {
    pub memory: bool,
    pub cpus: bool,
    pub tasks: bool,
    pub disk: bool,
}
