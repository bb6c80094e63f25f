//! How much memory and disk the machine has.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use arenite_common::units::show_size;
use arenite_common::{ErrorKind, Result};
use arenite_isolation::MemoryCeiling;

/// What the machine can give without swapping, or this process's cgroup if that has less.
pub fn free_memory() -> u64 {
    static CEILING: LazyLock<Option<MemoryCeiling>> = LazyLock::new(MemoryCeiling::find);
    let on_machine = available_memory().unwrap_or(u64::MAX);
    let in_cgroup = CEILING.as_ref().and_then(MemoryCeiling::room).unwrap_or(u64::MAX);
    on_machine.min(in_cgroup)
}

fn available_memory() -> Option<u64> {
    // It is the third line.
    let mut start = [0; 256];
    let len = File::open("/proc/meminfo").ok()?.read(&mut start).ok()?;
    let meminfo = str::from_utf8(&start[..len]).ok()?;
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    let kibibytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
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
