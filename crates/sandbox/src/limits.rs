//! The limits that someone asks for, and whether a sandbox can be held to them. No I/O.

use arenite_common::{Error, Result};
use arenite_isolation::{Ability, Backend, Limit, Limits, Unenforced};

/// The limits that someone has asked for.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LimitRequest {
    pub memory_bytes: Option<u64>,
    pub cpus: Option<f64>,
    pub tasks: Option<u32>,
    /// These two hold for the home too, unless that has its own.
    pub disk_bytes: Option<u64>,
    pub inodes: Option<u64>,
    pub home_disk_bytes: Option<u64>,
    pub home_inodes: Option<u64>,
}

impl LimitRequest {
    /// `defaults`, with each limit replaced that is asked for.
    pub fn over(self, defaults: Limits) -> Limits {
        let home_bytes = self.home_disk_bytes.or(self.disk_bytes);
        Limits {
            memory_bytes: self.memory_bytes.map_or(defaults.memory_bytes, Limit::Asked),
            cpus: self.cpus.map(Limit::Asked).or(defaults.cpus),
            tasks: self.tasks.map_or(defaults.tasks, Limit::Asked),
            disk: defaults.disk.with(self.disk_bytes, self.inodes),
            home_disk: defaults.home_disk.with(home_bytes, self.home_inodes.or(self.inodes)),
        }
    }
}

/// Refuses to change a limit that is not enforced. It would have no effect, and the next start would fail.
pub fn check_limits_are_enforced(
    old: &Limits,
    new: &Limits,
    backend: Backend,
    unenforced: Unenforced,
) -> Result<()> {
    if disk_limits_differ(old, new) {
        backend.require(Ability::DiskLimits)?;
    }
    for (name, is_changed, is_unenforced) in [
        ("memory", new.memory_bytes != old.memory_bytes, unenforced.memory),
        ("CPU", new.cpus != old.cpus, unenforced.cpus),
        ("process", new.tasks != old.tasks, unenforced.tasks),
    ] {
        if is_changed && is_unenforced {
            return Err(Error::invalid(format!(
                "cannot enforce the {name} limit: this sandbox has no cgroup for it; run `arenite doctor` on the \
                 server's machine to see why, or leave the limit out"
            )));
        }
    }
    Ok(())
}

pub(crate) fn disk_limits_differ(old: &Limits, new: &Limits) -> bool {
    new.disk != old.disk || new.home_disk != old.home_disk
}
