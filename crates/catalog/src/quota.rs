//! What a workspace may hold. A sandbox counts with its limits, whatever it uses of them. No I/O.

use arenite_common::units::{LEAST_DISK, LEAST_MEMORY, show_size};
use arenite_common::{Error, ErrorKind, Result};
use arenite_isolation::{Limit, Limits, Unenforced};
use serde::{Deserialize, Serialize};

use crate::record::Record;

/// For how many sandboxes the defaults leave room, where their number has no quota.
const DEFAULT_SHARES: u64 = 4;
/// A larger limit counts as this much, so that sums fit the database's integers.
const LARGEST_COUNTED: u64 = 1 << 51;

/// `None` is no limit. This is part of the data format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub sandboxes: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
}

/// What counts against a [`Quota`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    pub sandboxes: u64,
    /// Of those that are not stopped.
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

impl Holdings {
    /// Of one sandbox, without its image.
    pub(crate) fn of(record: &Record) -> Self {
        let Limits { memory_bytes, disk, home_disk, .. } = record.settings.limits;
        let memory_bytes = if record.state.is_stopped() { 0 } else { memory_bytes.value() };
        let disk_bytes = disk.bytes.value().saturating_add(home_disk.bytes.value());
        Self {
            sandboxes: 1,
            memory_bytes: memory_bytes.min(LARGEST_COUNTED),
            disk_bytes: disk_bytes.min(LARGEST_COUNTED),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            sandboxes: self.sandboxes + other.sandboxes,
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            disk_bytes: self.disk_bytes.saturating_add(other.disk_bytes),
        }
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self {
            sandboxes: self.sandboxes.saturating_sub(other.sandboxes),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
            disk_bytes: self.disk_bytes.saturating_sub(other.disk_bytes),
        }
    }
}

impl Quota {
    /// The first thing that has a quota, and no enforced limit to add up.
    pub fn unenforceable(self, unenforced: Unenforced) -> Option<&'static str> {
        if self.memory_bytes.is_some() && unenforced.memory {
            Some("memory")
        } else if self.disk_bytes.is_some() && unenforced.disk {
            Some("disk")
        } else {
            None
        }
    }

    /// A quota adds up limits, so it means nothing for a sandbox that is not held to its own.
    pub fn check_enforced(self, workspace: &str, unenforced: Unenforced) -> Result<()> {
        let Some(what) = self.unenforceable(unenforced) else { return Ok(()) };
        Err(Error::invalid(format!(
            "the workspace {workspace:?} has a quota of {what}, and no {what} limit would be enforced for this \
             sandbox; choose another back end, or have the quota lifted"
        )))
    }

    /// Lowers the limits that nobody has asked for to one sandbox's share.
    pub fn fit(self, limits: &mut Limits) {
        let shares = self.sandboxes.unwrap_or(DEFAULT_SHARES).max(1);
        let lower = |limit: &mut Limit<u64>, whole: Option<u64>, parts: u64, least| {
            if let (Limit::Default(bytes), Some(whole)) = (limit, whole) {
                *bytes = ((whole / parts) >> 20 << 20).max(least).min(*bytes);
            }
        };
        lower(&mut limits.memory_bytes, self.memory_bytes, shares, LEAST_MEMORY);
        // A third of the disk is left for snapshots and images.
        for space in [&mut limits.disk, &mut limits.home_disk] {
            lower(&mut space.bytes, self.disk_bytes, shares.saturating_mul(3), LEAST_DISK);
        }
    }

    /// Refuses a change from `before` to `after` that grows past the quota.
    pub(crate) fn check(self, workspace: &str, before: Holdings, after: Holdings) -> Result<()> {
        let check = |quota: Option<u64>, before: u64, after: u64, show: fn(u64) -> String, what, fix| {
            match quota {
            Some(quota) if after > before.max(quota) => Err(ErrorKind::Exhausted.error(format!(
                "the workspace {workspace:?} has a quota of {} {what}, holds {}, and would need {} more; {fix}",
                show(quota),
                show(before),
                show(after - before)
            ))),
            _ => Ok(()),
        }
        };
        let show_count = |count: u64| count.to_string();
        check(self.sandboxes, before.sandboxes, after.sandboxes, show_count, "sandboxes", "delete one")?;
        let fix = "stop a sandbox, or ask for less";
        check(self.memory_bytes, before.memory_bytes, after.memory_bytes, show_size, "of memory", fix)?;
        let fix = "delete sandboxes, snapshots, images or volumes, or ask for less";
        check(self.disk_bytes, before.disk_bytes, after.disk_bytes, show_size, "of disk", fix)
    }
}
