//! The cores that a sandbox is shown. The quota does the enforcing; this is so that programs size
//! their thread pools to it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::Errno;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::agent_process::AgentProcess;
use crate::error::{Context, Error};
use crate::{Limits, Spec, processes};

/// In a sandbox's folder: the file that it sees as [`ONLINE`].
const ONLINE_FILE: &str = "online";
pub const ONLINE: &str = "/sys/devices/system/cpu/online";

/// Enough cores for the CPU limit, starting at a place that differs between sandboxes. `None` is all of them.
pub fn choose(spec: &Spec) -> Option<Vec<usize>> {
    choose_by_seed(&spec.limits, &spec.id)
}

fn choose_by_seed(limits: &Limits, seed: impl Hash) -> Option<Vec<usize>> {
    let (count, all) = (count(limits), available());
    if count >= all.len() {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let mut chosen: Vec<usize> =
        all.iter().copied().cycle().skip(hasher.finish() as usize % all.len()).take(count).collect();
    chosen.sort_unstable();
    Some(chosen)
}

/// The cores that this process may use.
fn available() -> Vec<usize> {
    let Ok(ours) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|core| ours.is_set(*core)).collect()
}

/// How many cores a sandbox with these limits has.
pub fn count(limits: &Limits) -> usize {
    match limits.cpus {
        Some(cpus) => available().len().min(cpus.value().ceil() as usize),
        None => available().len(),
    }
}

/// Writes the file that a sandbox sees as [`ONLINE`], and returns its path. The file is mounted, so it is
/// rewritten in place.
pub fn write_online(folder: &Path, cores: Option<&[usize]>) -> io::Result<PathBuf> {
    let text = match cores {
        Some(cores) => list(cores),
        None => fs::read_to_string(ONLINE).unwrap_or_else(|_| list(&available())),
    };
    let path = folder.join(ONLINE_FILE);
    let file = fs::File::options().write(true).create(true).truncate(false).open(&path)?;
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    Ok(path)
}

/// Moves a running sandbox to as many cores as its new CPU limit needs.
pub fn update(agent: &AgentProcess, limits: &Limits) -> Result<(), Error> {
    let current = sched_getaffinity(Some(agent.pid)).step("read the sandbox's CPU affinity")?;
    if current.count() as usize == count(limits) {
        return Ok(());
    }
    let cores = choose_by_seed(limits, agent.pid);
    match pin_all(agent, &to_set(&cores.clone().unwrap_or_else(available))) {
        Err(Errno::PERM) => {
            return Err(Error::needs_stop("this server may not change the cores of the sandbox's processes"));
        }
        pinned => pinned.step("set the CPU affinity")?,
    }
    write_online(&agent.folder(), cores.as_deref()).step("list the cores")?;
    Ok(())
}

/// A new thread has the cores of the one that started it, so this repeats until it finds none to move.
fn pin_all(agent: &AgentProcess, cores: &CpuSet) -> Result<(), Errno> {
    const MOST_PASSES: usize = 8;
    sched_setaffinity(Some(agent.pid), cores)?;
    for _ in 0..MOST_PASSES {
        let mut has_moved_any = false;
        for thread in processes::threads_below(agent.pid) {
            if sched_getaffinity(Some(thread)).is_ok_and(|current| current != *cores) {
                match sched_setaffinity(Some(thread), cores) {
                    Ok(()) | Err(Errno::SRCH) => has_moved_any = true,
                    Err(error) => return Err(error),
                }
            }
        }
        if !has_moved_any {
            break;
        }
    }
    Ok(())
}

/// As `/sys/devices/system/cpu/online` has it.
pub fn list(cores: &[usize]) -> String {
    cores.iter().map(usize::to_string).collect::<Vec<_>>().join(",") + "\n"
}

pub fn pin(cores: &[usize]) -> io::Result<()> {
    Ok(sched_setaffinity(None, &to_set(cores))?)
}

fn to_set(cores: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for core in cores {
        set.set(*core);
    }
    set
}
