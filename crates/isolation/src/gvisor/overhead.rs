//! What gVisor takes for itself. It shares the workload's cgroups, so their limits are higher by that much.

use crate::{Limit, Limits};

const OWN_MEMORY: u64 = 48 << 20;
const OWN_TASKS: u32 = 512;

/// Each of the sandbox's tasks costs gVisor a few of the host's.
const HOST_TASKS_PER_TASK: u32 = 8;

pub fn add_to(limits: Limits) -> Limits {
    Limits {
        memory_bytes: Limit::Asked(limits.memory_bytes.value().saturating_add(OWN_MEMORY)),
        tasks: Limit::Asked(
            limits.tasks.value().saturating_mul(HOST_TASKS_PER_TASK).saturating_add(OWN_TASKS),
        ),
        ..limits
    }
}
