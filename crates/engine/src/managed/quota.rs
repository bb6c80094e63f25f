//! What a workspace may hold. A sandbox counts with its limits, whatever it uses of them. No I/O.

use arenite_isolation::{Limit, Limits, Unenforced};
use serde::{Deserialize, Serialize};

use super::{Record, State};
use crate::error::{ErrorKind, Result};
use crate::units::{LEAST_DISK, LEAST_MEMORY, show_size};

/// For how many sandboxes the defaults leave room, where their number has no quota.
const USUAL_SHARES: u64 = 4;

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
    pub(super) fn with(self, Record { settings, state, .. }: &Record) -> Self {
        let Limits { memory_bytes, disk, home_disk, .. } = settings.limits;
        let home = if settings.for_build { 0 } else { home_disk.bytes.value() };
        Self {
            sandboxes: self.sandboxes + u64::from(!settings.for_build),
            memory_bytes: self.memory_bytes.saturating_add(if *state == State::Stopped {
                0
            } else {
                memory_bytes.value()
            }),
            disk_bytes: self.disk_bytes.saturating_add(disk.bytes.value()).saturating_add(home),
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

    /// Lowers the limits that nobody has asked for to one sandbox's share.
    pub(super) fn fit(self, limits: &mut Limits) {
        let shares = self.sandboxes.unwrap_or(USUAL_SHARES).max(1);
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
    pub(super) fn check(self, workspace: &str, before: Holdings, after: Holdings) -> Result<()> {
        let count: fn(u64) -> String = |count| count.to_string();
        let rows = [
            (self.sandboxes, before.sandboxes, after.sandboxes, count, "sandboxes", "delete one"),
            (
                self.memory_bytes,
                before.memory_bytes,
                after.memory_bytes,
                show_size,
                "of memory",
                "stop a sandbox, or ask for less",
            ),
            (
                self.disk_bytes,
                before.disk_bytes,
                after.disk_bytes,
                show_size,
                "of disk",
                "delete sandboxes, snapshots or images, or ask for less",
            ),
        ];
        for (quota, before, after, show, what, fix) in rows {
            if let Some(quota) = quota.filter(|quota| after > before.max(*quota)) {
                let (quota, before, more) = (show(quota), show(before), show(after - before));
                return Err(ErrorKind::Exhausted.error(format!(
                    "the workspace {workspace:?} has a quota of {quota} {what}, holds {before}, and would need {more} more; {fix}"
                )));
            }
        }
        Ok(())
    }
}
