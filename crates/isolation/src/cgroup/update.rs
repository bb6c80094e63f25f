//! Changes the limits of cgroups that are in use. No change kills a program.

use std::path::Path;

use super::ceiling::read_number;
use super::controller::{Controller, Version};
use super::groups::{Cgroups, Group, write};
use super::settings::{self, Setting};
use crate::Limits;
use crate::error::{Context, Error};

impl Cgroups {
    /// Refuses to lower the memory limit below what the workload uses.
    pub fn check_memory_fits(&self, old: &Limits, new: &Limits) -> Result<(), Error> {
        let limit = new.memory_bytes.value();
        if limit < old.memory_bytes.value()
            && let Some(memory) = self.memory_use()
            && memory.total > limit
        {
            return Err(Error::memory_in_use());
        }
        Ok(())
    }

    /// Passes over a limit that has no controller here.
    pub fn update(&self, limits: &Limits) -> Result<(), Error> {
        if let Some(group) = self.with(Controller::Pids) {
            apply(group, &settings::limits(group.version, Controller::Pids, limits))?;
        }
        if let Some(group) = self.with(Controller::Cpu) {
            update_cpu(group, limits)?;
        }
        match self.with(Controller::Memory) {
            Some(group) if group.version == Version::V1 => update_memory_v1(group, limits),
            Some(group) => update_memory_v2(group, limits),
            None => Ok(()),
        }
    }
}

/// The old quotas are lifted first. Version 1 refuses a quota that is below a child's or above an ancestor's,
/// and in the second case the ancestor's has to hold, and not the old one.
fn update_cpu(group: &Group, limits: &Limits) -> Result<(), Error> {
    let (name, unlimited) =
        if group.version == Version::V1 { ("cpu.cfs_quota_us", "-1") } else { ("cpu.max", "max") };
    for folder in [&group.workload(), &group.path] {
        set(folder, name, unlimited)?;
    }
    apply(group, &settings::limits(group.version, Controller::Cpu, limits))
}

/// The kernel refuses a limit that it cannot reach by dropping caches.
fn update_memory_v1(group: &Group, limits: &Limits) -> Result<(), Error> {
    let all = settings::limits(Version::V1, Controller::Memory, limits);
    let is_rise =
        |setting: &Setting| setting.value.parse().ok() > read_number(&group.path.join(&setting.file), "");
    // The limit of memory and swap together may never be below that of memory. So it rises first, and falls last.
    let (with_swap, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|setting| setting.file.contains("memsw"));
    let (rising, falling): (Vec<_>, Vec<_>) = with_swap.into_iter().partition(is_rise);
    apply(group, &rising)?;
    apply(group, &others)?;
    apply(group, &falling)
}

/// The kernel kills programs to get below `memory.max`. To get below `memory.high` it only drops caches.
fn update_memory_v2(group: &Group, limits: &Limits) -> Result<(), Error> {
    let (workload, limit) = (group.workload(), limits.memory_bytes.value());
    set(&workload, "memory.high", &limit.to_string())?;
    let is_lowered = read_number(&workload.join("memory.max"), "").is_none_or(|current| limit < current);
    let updated = if is_lowered && read_number(&workload.join("memory.current"), "").unwrap_or(0) > limit {
        Err(Error::memory_in_use())
    } else {
        apply(group, &settings::limits(Version::V2, Controller::Memory, limits))
    };
    set(&workload, "memory.high", "max")?;
    updated
}

fn apply(group: &Group, settings: &[Setting]) -> Result<(), Error> {
    for Setting { file, value, ignored_errno } in settings {
        match write(&group.path.join(file), value) {
            Err(error) if error.raw_os_error() == *ignored_errno => {}
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => return Err(Error::memory_in_use()),
            written => written.step(format_args!("set the cgroup's {file} to {value}"))?,
        }
    }
    Ok(())
}

fn set(folder: &Path, name: &str, value: &str) -> Result<(), Error> {
    write(&folder.join(name), value).step(format_args!("set the cgroup's {name} to {value}"))
}
