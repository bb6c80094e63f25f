//! Which cgroup files carry which limits and figures, in each version.

use arenite_protocol::{Gauge, GaugeFile, Gauges};

use super::{Controller, Version, WORKLOAD};
use crate::Limits;

/// Room above the workload's limits for the agent, its logs, and its keepers and workers.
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
    pub excuse: Option<i32>,
}

pub fn limits(version: Version, controller: Controller, limits: &Limits) -> Vec<Setting> {
    let set = |file: String, value: String, excuse| Setting { file, value, excuse };
    let both = |name: &str, own: u64, with_agent: u64, excuse| {
        [
            set(name.into(), with_agent.to_string(), excuse),
            set(format!("{WORKLOAD}/{name}"), own.to_string(), excuse),
        ]
    };
    let memory = |name, excuse| {
        both(
            name,
            limits.memory_bytes.value(),
            limits.memory_bytes.value().saturating_add(AGENT_MEMORY),
            excuse,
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
            // Each background job can hold on to a keeper.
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
pub enum Figure {
    CpuNanos,
    MemoryBytes,
    CacheBytes,
    PeakMemoryBytes,
    OomKills,
    Tasks,
    RefusedForks,
}

pub fn gauges(version: Version, mut file: impl FnMut(Controller, &str) -> Option<GaugeFile>) -> Gauges {
    let mut gauge = |figure| {
        let (controller, name, prefix, scale) = source(version, figure);
        Some(Gauge { file: file(controller, name)?, prefix: prefix.into(), scale })
    };
    Gauges {
        cpu_nanos: gauge(Figure::CpuNanos),
        memory_bytes: gauge(Figure::MemoryBytes),
        cache_bytes: gauge(Figure::CacheBytes),
        peak_memory_bytes: gauge(Figure::PeakMemoryBytes),
        oom_kills: gauge(Figure::OomKills),
        tasks: gauge(Figure::Tasks),
        refused_forks: gauge(Figure::RefusedForks),
    }
}

/// The controller and file that hold a figure, the start of its line, and its unit.
pub fn source(version: Version, figure: Figure) -> (Controller, &'static str, &'static str, u64) {
    match (figure, version) {
        (Figure::CpuNanos, Version::V1) => (Controller::CpuAccounting, "cpuacct.usage", "", 1),
        (Figure::CpuNanos, Version::V2) => (Controller::CpuAccounting, "cpu.stat", "usage_usec ", 1000),
        (Figure::MemoryBytes, Version::V1) => (Controller::Memory, "memory.usage_in_bytes", "", 1),
        (Figure::MemoryBytes, Version::V2) => (Controller::Memory, "memory.current", "", 1),
        (Figure::CacheBytes, Version::V1) => (Controller::Memory, "memory.stat", "cache ", 1),
        (Figure::CacheBytes, Version::V2) => (Controller::Memory, "memory.stat", "file ", 1),
        (Figure::PeakMemoryBytes, Version::V1) => (Controller::Memory, "memory.max_usage_in_bytes", "", 1),
        (Figure::PeakMemoryBytes, Version::V2) => (Controller::Memory, "memory.peak", "", 1),
        (Figure::OomKills, Version::V1) => (Controller::Memory, "memory.oom_control", "oom_kill ", 1),
        (Figure::OomKills, Version::V2) => (Controller::Memory, "memory.events", "oom_kill ", 1),
        (Figure::Tasks, _) => (Controller::Pids, "pids.current", "", 1),
        (Figure::RefusedForks, _) => (Controller::Pids, "pids.events", "max ", 1),
    }
}
