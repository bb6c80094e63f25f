//! Which limits the cgroups enforce, and what to say about the others.

use super::controller::Version;
use crate::{Error, Limit, Limits, Unenforced};

#[derive(Clone, Copy)]
pub struct Enforced {
    pub memory: bool,
    pub tasks: bool,
    pub cpus: bool,
}

impl Enforced {
    /// Refuses a limit that was asked for and is not enforced. Returns the warning for defaults.
    pub fn check(self, limits: &Limits, fix: &str) -> Result<Option<String>, Error> {
        let all = [
            ("memory", self.memory, Some(limits.memory_bytes.asked())),
            ("process", self.tasks, Some(limits.tasks.asked())),
            ("CPU", self.cpus, limits.cpus.map(Limit::asked)),
        ];
        let mut lacking = Vec::new();
        for (name, is_enforced, asked) in all {
            match asked {
                Some(true) if !is_enforced => {
                    return Err(Error::refused(format!(
                        "cannot enforce the {name} limit: {fix}, or leave the limit out"
                    )));
                }
                Some(false) if !is_enforced => lacking.push(name),
                _ => {}
            }
        }
        let Some((last, others)) = lacking.split_last() else { return Ok(None) };
        let others = if others.is_empty() { String::new() } else { others.join(", ") + " or " };
        Ok(Some(format!("no {others}{last} limit is enforced: {fix}")))
    }

    /// An entry of [`crate::Facts::protections`], if any limit is enforced.
    pub fn describe(self, version: Version) -> Option<(String, String)> {
        let mut names = Vec::new();
        for (name, is_enforced) in [("memory", self.memory), ("cpu", self.cpus), ("pids", self.tasks)] {
            if is_enforced {
                names.push(name);
            }
        }
        if names.is_empty() {
            return None;
        }
        let version = if version == Version::V2 { 2 } else { 1 };
        Some(("limits".into(), format!("cgroup v{version}: {}", names.join(", "))))
    }

    /// The disk is not a matter for cgroups, and counts as enforced.
    pub fn unenforced(self) -> Unenforced {
        Unenforced { memory: !self.memory, cpus: !self.cpus, tasks: !self.tasks, disk: false }
    }
}
