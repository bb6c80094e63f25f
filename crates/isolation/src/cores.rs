//! The cores that a sandbox is shown. The quota does the enforcing; this is so that programs size
//! their thread pools to it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Spec;

/// Enough cores for the CPU limit, starting at a place that differs between sandboxes. `None` is all of them.
pub fn choose(spec: &Spec) -> Option<Vec<usize>> {
    let count = spec.limits.cpus?.value().ceil() as usize;
    let ours = sched_getaffinity(None).ok()?;
    let all: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|core| ours.is_set(*core)).collect();
    if count >= all.len() {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    spec.id.hash(&mut hasher);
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
    for core in cores {
        set.set(*core);
    }
    Ok(sched_setaffinity(None, &set)?)
}
