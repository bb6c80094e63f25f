//! How much memory and how many descriptors the machine has left for this process.

use std::fs;
use std::sync::LazyLock;

use arenite_common::units::show_size;
use arenite_common::{ErrorKind, Result};
use rustix::process::{Resource, getrlimit};

/// What the machine can give without swapping, or this process's cgroup if that has less.
pub fn free_memory() -> u64 {
    static CEILING: LazyLock<Option<arenite_isolation::MemoryCeiling>> =
        LazyLock::new(arenite_isolation::MemoryCeiling::find);
    let figures = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let available = figures
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok());
    let in_cgroup = CEILING.as_ref().and_then(arenite_isolation::MemoryCeiling::room);
    available.map(|kibibytes| kibibytes << 10).into_iter().chain(in_cgroup).min().unwrap_or(u64::MAX)
}

pub fn total_memory() -> u64 {
    let machine = rustix::system::sysinfo();
    machine.totalram * u64::from(machine.mem_unit)
}

/// The size of the machine's root file system.
pub fn total_disk() -> u64 {
    rustix::fs::statvfs("/").map_or(0, |disk| disk.f_blocks * disk.f_frsize)
}

pub fn check_memory(reserve: u64) -> Result<()> {
    if free_memory() >= reserve {
        return Ok(());
    }
    let reserve = show_size(reserve);
    Err(ErrorKind::Exhausted.error(format!(
        "the machine's free memory is down to its reserve of {reserve}; stop or delete sandboxes"
    )))
}

pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize
}

/// How many more can be opened before only that many sixteenths are left.
fn descriptors_above(sixteenths: u64) -> u64 {
    const OPEN: &str = "/proc/self/fd";
    let limit = descriptor_limit() as u64;
    // Since Linux 6.2 the folder's size is their number.
    let open = fs::metadata(OPEN).map(|found| found.len()).ok().filter(|count| *count > 0);
    let open = open.or_else(|| Some(fs::read_dir(OPEN).ok()?.count() as u64)).unwrap_or(0);
    (limit - sixteenths * (limit / 16).max(24).min(limit / 4)).saturating_sub(open)
}

/// How many more can be opened before sandboxes can no longer be started.
pub fn spare_descriptors() -> usize {
    descriptors_above(2) as usize
}

/// Fails unless that many sixteenths are left: launches stop first, then commands, and the last is for deletes.
pub fn check_descriptors(sixteenths: u64) -> Result<()> {
    if descriptors_above(sixteenths) > 0 {
        return Ok(());
    }
    let limit = descriptor_limit();
    Err(ErrorKind::Exhausted.error(format!(
        "the server is near its limit of {limit} file descriptors; stop or delete sandboxes, or start it with a higher `ulimit -n`"
    )))
}
