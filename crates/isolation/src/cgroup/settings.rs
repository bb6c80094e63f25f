//! Which cgroup files carry which limits and counters, in each version.

use std::path::Path;

use arenite_protocol::{UsageFile, UsageSource, UsageSources};

use super::controller::{Controller, Version};
use crate::Limits;

/// The child of the sandbox's cgroup that has the real limits.
pub const WORKLOAD: &str = "workload";

/// Room above the workload's limits for the agent, its logs, and its reapers and workers.
const AGENT_MEMORY: u64 = 128 << 20;
const AGENT_TASKS: u64 = 2048;

/// The most that `pids.max` takes.
const MOST_TASKS: u64 = 1 << 22;

/// The kernel's default, in both versions.
const CPU_PERIOD_MICROS: f64 = 100_000.0;

#[derive(Debug, PartialEq)]
pub struct Setting {
    /// Relative to the sandbox's cgroup.
    pub file: String,
    pub value: String,
    /// The `errno` that means that the setting is not needed.
    pub ignored_errno: Option<i32>,
}

pub fn limits(version: Version, controller: Controller, limits: &Limits) -> Vec<Setting> {
    let set = |file: String, value: String, ignored_errno| Setting { file, value, ignored_errno };
    let both = |name: &str, own: u64, with_agent: u64, ignored_errno| {
        [
            set(name.into(), with_agent.to_string(), ignored_errno),
            set(format!("{WORKLOAD}/{name}"), own.to_string(), ignored_errno),
        ]
    };
    let memory = |name, ignored_errno| {
        both(
            name,
            limits.memory_bytes.value(),
            limits.memory_bytes.value().saturating_add(AGENT_MEMORY),
            ignored_errno,
        )
    };
    // A kernel that does not count swap or sockets lacks their files.
    let absent = Some(libc::ENOENT);
    let quota = limits.cpus.map(|cpus| (cpus.value() * CPU_PERIOD_MICROS).round() as u64);
    // The agent may spend as much again on the workload's output.
    let with_agent = |quota| 2 * quota + CPU_PERIOD_MICROS as u64 / 10;
    match (controller, version, quota) {
        (Controller::Memory, Version::V1, _) => {
            // Version 1 counts TCP's buffers apart from other memory, and only once they have a limit.
            let tcp = set(
                format!("{WORKLOAD}/memory.kmem.tcp.limit_in_bytes"),
                limits.memory_bytes.value().to_string(),
                absent,
            );
            memory("memory.limit_in_bytes", None)
                .into_iter()
                .chain(memory("memory.memsw.limit_in_bytes", absent))
                .chain([tcp])
                .collect()
        }
        (Controller::Memory, Version::V2, _) => memory("memory.max", None)
            .into_iter()
            .chain([set("memory.swap.max".into(), "0".into(), absent)])
            .collect(),
        (Controller::Pids, ..) => {
            // Each background job can hold on to a reaper.
            let own = u64::from(limits.tasks.value()).min(MOST_TASKS);
            both("pids.max", own, (2 * own + AGENT_TASKS).min(MOST_TASKS), None).into()
        }
        // Version 1 refuses a quota above an ancestor's, which then is the limit.
        (Controller::Cpu, Version::V1, Some(quota)) => {
            both("cpu.cfs_quota_us", quota, with_agent(quota), Some(libc::EINVAL)).into()
        }
        (Controller::Cpu, Version::V2, Some(quota)) => both("cpu.max", quota, with_agent(quota), None).into(),
        _ => Vec::new(),
    }
}

#[derive(Clone, Copy)]
pub enum Counter {
    CpuNanos,
    MemoryBytes,
    CacheBytes,
    PeakMemoryBytes,
    OomKills,
    Tasks,
    RefusedForks,
}

pub fn usage_sources(
    version: Version,
    mut file: impl FnMut(Controller, &str) -> Option<UsageFile>,
) -> UsageSources {
    let mut usage_source = |counter| {
        let (controller, name, prefix, scale) = source(version, counter);
        Some(UsageSource { file: file(controller, name)?, prefix: prefix.into(), scale })
    };
    UsageSources {
        cpu_nanos: usage_source(Counter::CpuNanos),
        memory_bytes: usage_source(Counter::MemoryBytes),
        cache_bytes: usage_source(Counter::CacheBytes),
        peak_memory_bytes: usage_source(Counter::PeakMemoryBytes),
        oom_kills: usage_source(Counter::OomKills),
        tasks: usage_source(Counter::Tasks),
        refused_forks: usage_source(Counter::RefusedForks),
    }
}

/// The controller and file that hold a counter, the start of its line, and its unit.
pub fn source(version: Version, counter: Counter) -> (Controller, &'static str, &'static str, u64) {
    match (counter, version) {
        (Counter::CpuNanos, Version::V1) => (Controller::CpuAccounting, "cpuacct.usage", "", 1),
        (Counter::CpuNanos, Version::V2) => (Controller::CpuAccounting, "cpu.stat", "usage_usec ", 1000),
        (Counter::MemoryBytes, Version::V1) => (Controller::Memory, "memory.usage_in_bytes", "", 1),
        (Counter::MemoryBytes, Version::V2) => (Controller::Memory, "memory.current", "", 1),
        (Counter::CacheBytes, Version::V1) => (Controller::Memory, "memory.stat", "cache ", 1),
        (Counter::CacheBytes, Version::V2) => (Controller::Memory, "memory.stat", "file ", 1),
        (Counter::PeakMemoryBytes, Version::V1) => (Controller::Memory, "memory.max_usage_in_bytes", "", 1),
        (Counter::PeakMemoryBytes, Version::V2) => (Controller::Memory, "memory.peak", "", 1),
        (Counter::OomKills, Version::V1) => (Controller::Memory, "memory.oom_control", "oom_kill ", 1),
        (Counter::OomKills, Version::V2) => (Controller::Memory, "memory.events", "oom_kill ", 1),
        (Counter::Tasks, _) => (Controller::Pids, "pids.current", "", 1),
        (Counter::RefusedForks, _) => (Controller::Pids, "pids.events", "max ", 1),
    }
}

/// For an agent that sees its own cgroups in the usual place.
pub fn usage_sources_inside(version: Version) -> UsageSources {
    usage_sources(version, |controller, name| {
        let hierarchy = if version == Version::V1 { controller.name() } else { "" };
        Some(UsageFile::At(Path::new("/sys/fs/cgroup").join(hierarchy).join(name)))
    })
}
