//! Says which limits hold.

use super::{LIMITING, Version};
use crate::{Error, Limits};

/// Refuses a limit that was asked for and is not enforced. Returns the warning for defaults.
pub fn review(limits: &Limits, enforced: [bool; 3], fix: &str) -> Result<Option<String>, Error> {
    let wanted = [
        ("memory", Some(limits.memory_bytes.asked())),
        ("process", Some(limits.tasks.asked())),
        ("CPU", limits.cpus.map(|cpus| cpus.asked())),
    ];
    let mut lacking = Vec::new();
    for ((name, asked), _) in wanted.into_iter().zip(enforced).filter(|(_, enforced)| !enforced) {
        if asked == Some(true) {
            return Err(Error::refused(format!(
                "cannot enforce the {name} limit: {fix}, or leave the limit out"
            )));
        }
        lacking.extend(asked.map(|_| name));
    }
    let Some((last, others)) = lacking.split_last() else { return Ok(None) };
    let others = if others.is_empty() { String::new() } else { others.join(", ") + " or " };
    Ok(Some(format!("no {others}{last} limit is enforced: {fix}")))
}

pub fn describe(version: Version, enforced: [bool; 3]) -> Option<(String, String)> {
    let names: Vec<_> =
        [0, 2, 1].into_iter().filter(|at| enforced[*at]).map(|at| LIMITING[at].name()).collect();
    let version = if version == Version::V2 { 2 } else { 1 };
    (!names.is_empty()).then(|| ("limits".into(), format!("cgroup v{version}: {}", names.join(", "))))
}
