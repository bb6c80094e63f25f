//! The cores that a sandbox is shown. The quota does the enforcing; this is so that programs size
//! their thread pools to it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Enough cores for `cpus`, starting at a place that differs between sandboxes, or `None` if that
/// would be all of them.
pub fn choose(cpus: f64, sandbox_id: &str) -> Option<Vec<usize>> {
    let ours = sched_getaffinity(None).ok()?;
    let all: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|core| ours.is_set(*core)).collect();
    let count = Some(cpus.ceil() as usize).filter(|count| *count < all.len())?;
    let mut hasher = DefaultHasher::new();
    sandbox_id.hash(&mut hasher);
    let mut chosen: Vec<usize> =
        all.iter().copied().cycle().skip(hasher.finish() as usize % all.len()).take(count).collect();
    chosen.sort_unstable();
    Some(chosen)
}

/// As `/sys/devices/system/cpu/online` has it.
pub fn list(cores: &[usize]) -> String {
    cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",") + "\n"
}

pub fn pin(cores: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().for_each(|core| set.set(*core));
    Ok(sched_setaffinity(None, &set)?)
}
