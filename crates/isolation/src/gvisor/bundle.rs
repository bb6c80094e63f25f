//! What `runsc` is told to run: an OCI bundle, whose folder is the root of its jail.

use std::{fs, io};

use arenite_image::HOSTNAME;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::boot::capabilities::{self, ROOT_CAPABILITIES};
use crate::container::PlanInputs;
use crate::container::step::{AGENT, ROOT};
use crate::executable::AGENT_INSIDE;
use crate::{Access, Mount};

/// The extra one lets the agent fork at the limit on tasks, and keeps the workload from tracing it.
const AGENT_CAPABILITIES: CapabilitySet = ROOT_CAPABILITIES.union(CapabilitySet::SYS_RESOURCE);

/// Where in the jail the saved processes lie that a sandbox starts with.
pub const SAVED: &str = "saved";

/// Where in the jail a folder lies that gVisor mounts by itself. It then sees what the host changes there.
/// `None` for one that is simply part of the root.
pub fn separate_mount(number: usize, mount: &Mount) -> Option<String> {
    if mount.access == Access::Programs { None } else { Some(format!("mounts/{number}")) }
}

pub fn write(inputs: &PlanInputs<'_>) -> io::Result<()> {
    let bind = |source: &str, destination: &std::path::Path, access: Access| {
        let is_writable = access.is_writable();
        let options = ["rbind", "nosuid", "nodev", if is_writable { "rw" } else { "ro" }];
        let destination =
            destination.to_str().ok_or_else(|| io::Error::other("a mount's path is not UTF-8"))?;
        io::Result::Ok(
            json!({"type": "bind", "source": format!("/{source}"), "destination": destination, "options": options}),
        )
    };
    let size = format!("size={}", inputs.spec.limits.tmpfs_bytes());
    let mut mounts = vec![
        json!({"type": "tmpfs", "source": "tmpfs", "destination": "/dev/shm", "options": ["mode=1777", size]}),
        bind(AGENT, AGENT_INSIDE.as_ref(), Access::Read)?,
    ];
    for (number, source) in inputs.sources.iter().enumerate() {
        if let Some(place) = separate_mount(number, source.mount) {
            mounts.push(bind(&place, &source.mount.destination, source.mount.access)?);
        }
    }
    let capabilities: Vec<_> =
        capabilities::names(AGENT_CAPABILITIES).map(|name| format!("CAP_{name}")).collect();
    let config = json!({
        "ociVersion": "1.0.2",
        "hostname": HOSTNAME,
        "root": {"path": format!("/{ROOT}")},
        "mounts": mounts,
        "process": {
            "args": [AGENT_INSIDE, "-"],
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "noNewPrivileges": true,
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
        },
        "linux": {
            "namespaces": [
                {"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}, {"type": "user"},
                {"type": "network", "path": "/proc/self/ns/net"},
            ],
            "uidMappings": same_ids("/proc/self/uid_map")?,
            "gidMappings": same_ids("/proc/self/gid_map")?,
        },
    });
    fs::write("/config.json", config.to_string())
}

/// Each of our ids as itself. No range of a map may span two of its parent's.
fn same_ids(map: &str) -> io::Result<Vec<Value>> {
    let range = |line: &str| match line.split_whitespace().flat_map(str::parse).collect::<Vec<u32>>()[..] {
        [first, _, count] => Some(json!({"containerID": first, "hostID": first, "size": count})),
        _ => None,
    };
    Ok(fs::read_to_string(map)?.lines().filter_map(range).collect())
}
