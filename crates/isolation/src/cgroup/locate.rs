//! Finds the cgroups beneath which this process may make others.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;

use arenite_sys::mount_table::{self, MountEntry};

use super::controller::{Controller, Version};
use super::membership::{Place, read_membership, unified_path};

/// A delegated version 2 cgroup to use in place of our own, or [`SCOPE`].
pub(super) const DELEGATED: &str = "ARENITE_CGROUP";

/// Asks systemd for one, even where our own would do.
pub(super) const SCOPE: &str = "scope";

/// Where this process moves to, since a version 2 cgroup with processes cannot limit its children.
const OWN_LEAF: &str = "arenite-supervisor";

#[derive(Debug, PartialEq)]
pub struct Parent {
    pub path: PathBuf,
    pub version: Version,
    pub controllers: Vec<Controller>,
}

impl Parent {
    pub fn is_writable(&self) -> bool {
        rustix::fs::access(&self.path, rustix::fs::Access::WRITE_OK).is_ok()
    }
}

/// Readies this process's cgroup for sandboxes, or has systemd move it to one that can be. In version 2
/// that works only while the process is alone there, so call this before starting others. Later calls do nothing.
pub fn make_room_for_cgroups() {
    static DONE: Once = Once::new();
    DONE.call_once(make_room);
}

fn make_room() {
    let membership = read_membership();
    let mounts = mount_table::read();
    if !own_cgroups(&membership, &mounts).iter().any(|own| own.version == Version::V2) {
        return;
    }
    let Some(own) = unified_path(&membership) else { return };
    let place = Place::of(own);
    let chosen = std::env::var_os(DELEGATED).unwrap_or_default();
    let suffices = || {
        parents(&mounts)
            .iter()
            .any(|parent| parent.controllers.contains(&Controller::Memory) && parent.is_writable())
    };
    if chosen == SCOPE || (!suffices() && chosen.is_empty() && place != Place::Managed) {
        // Root's scope is made by the system's manager, and has to be told to stay within the login's limits.
        let slice = match place {
            Place::Login { slice } if rustix::process::geteuid().is_root() => Some(slice),
            _ => None,
        };
        // If this fails, each launch says what is not enforced.
        let _ = super::scope::enter(slice);
        parents(&mounts);
    }
}

pub fn parents(mounts: &[MountEntry]) -> Vec<Parent> {
    let mut parents = own_cgroups(&read_membership(), mounts);
    if let [parent @ Parent { version: Version::V2, .. }] = parents.as_mut_slice() {
        if let Some(delegated) = std::env::var_os(DELEGATED).filter(|path| !path.is_empty() && path != SCOPE)
        {
            parent.path = delegated.into();
        } else if parent.path.ends_with(OWN_LEAF) {
            parent.path.pop();
        }
        let enabled = enable_controllers(&parent.path).unwrap_or_default();
        // Counting CPU time and freezing are built in.
        let built_in =
            |controller: &Controller| matches!(controller, Controller::CpuAccounting | Controller::Freezer);
        parent.controllers.retain(|controller| {
            built_in(controller) || enabled.split_whitespace().any(|name| name == controller.name())
        });
    }
    parents
}

/// The version 1 cgroups of this process if that version has the limits, else its version 2 cgroup.
pub(super) fn own_cgroups(membership: &str, mounts: &[MountEntry]) -> Vec<Parent> {
    let locate = |line: &str| {
        let (names, path) = line.split_once(':')?.1.split_once(':')?;
        let version = if names.is_empty() { Version::V2 } else { Version::V1 };
        let listed =
            |list: &str, controller: Controller| list.split(',').any(|name| name == controller.name());
        let controllers: Vec<_> =
            Controller::ALL.into_iter().filter(|c| version == Version::V2 || listed(names, *c)).collect();
        let first = *controllers.first()?;
        let path = mounts.iter().rev().find_map(|mount| {
            let serves = match version {
                Version::V1 => mount.kind == "cgroup" && listed(&mount.options, first),
                Version::V2 => mount.kind == "cgroup2",
            };
            if !serves {
                return None;
            }
            Some(mount.point.join(Path::new(path).strip_prefix(&mount.root).ok()?))
        })?;
        Some(Parent { path, version, controllers })
    };
    let mut found: Vec<Parent> = membership.lines().filter_map(locate).collect();
    // A VPN or a container manager may mount one controller as version 1 on a machine that is otherwise unified.
    let has_limits = |parent: &Parent| {
        parent.controllers.contains(&Controller::Memory) || parent.controllers.contains(&Controller::Pids)
    };
    if found.iter().any(|parent| parent.version == Version::V1 && has_limits(parent)) {
        found.retain(|parent| parent.version == Version::V1);
    } else if found.iter().any(|parent| parent.version == Version::V2) {
        found.retain(|parent| parent.version == Version::V2);
    }
    found
}

/// Returns the controllers that the children of `cgroup` have.
fn enable_controllers(cgroup: &Path) -> io::Result<String> {
    let control = cgroup.join("cgroup.subtree_control");
    let available = fs::read_to_string(cgroup.join("cgroup.controllers"))?;
    let enabled = fs::read_to_string(&control)?;
    let has = |list: &str, name: &str| list.split_whitespace().any(|listed| listed == name);
    let missing =
        ["memory", "pids", "cpu"].into_iter().filter(|name| has(&available, name) && !has(&enabled, name));
    let request: String = missing.map(|name| format!("+{name} ")).collect();
    if request.is_empty() {
        return Ok(enabled);
    }
    let is_root = !cgroup.join("cgroup.type").exists();
    let members = fs::read_to_string(cgroup.join("cgroup.procs"))?;
    if !is_root && !members.is_empty() {
        // Other processes are not ours to move.
        if members.trim() != std::process::id().to_string() {
            return Ok(enabled);
        }
        fs::create_dir_all(cgroup.join(OWN_LEAF))?;
        fs::write(cgroup.join(OWN_LEAF).join("cgroup.procs"), "0")?;
    }
    fs::write(&control, request)?;
    fs::read_to_string(control)
}

#[cfg(test)]
mod tests {
    use super::*;
    use arenite_sys::mount_table::parse;

    #[test]
    fn version_1_wins_on_a_hybrid_host_and_shared_hierarchies_stay_together() {
        let mounts = parse(
            b"30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw\n\
              31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
              32 25 0:28 /box /my\\040groups rw master:2 - cgroup cgroup rw,memory\n",
        );
        let found =
            own_cgroups("4:memory:/box/job\n3:cpu,cpuacct:/\n2:pids:/\n1:name=systemd:/\n0::/job\n", &mounts);
        let v1 = |path: &str, controllers: &[Controller]| Parent {
            path: path.into(),
            version: Version::V1,
            controllers: controllers.to_vec(),
        };
        let shared = v1("/sys/fs/cgroup/cpu,cpuacct", &[Controller::Cpu, Controller::CpuAccounting]);
        assert_eq!(found, [v1("/my groups/job", &[Controller::Memory]), shared]);
    }

    #[test]
    fn a_stray_version_1_hierarchy_does_not_hide_version_2() {
        let mounts = parse(
            b"30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n\
              31 25 0:27 / /run/net_cls rw - cgroup cgroup rw,net_cls\n\
              32 25 0:28 / /run/freezer rw - cgroup cgroup rw,freezer\n",
        );
        for stray in ["1:net_cls:/", "1:name=systemd:/", "2:freezer:/"] {
            let found = own_cgroups(&format!("{stray}\n0::/job\n"), &mounts);
            let (path, controllers) = ("/sys/fs/cgroup/job".into(), Controller::ALL.to_vec());
            assert_eq!(found, [Parent { path, version: Version::V2, controllers }]);
        }
    }

    #[test]
    fn a_unified_host_has_one_parent() {
        let mounts = parse(b"30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n");
        let found = own_cgroups("0::/user.slice/a:b.scope\n", &mounts);
        let path = "/sys/fs/cgroup/user.slice/a:b.scope".into();
        assert_eq!(found, [Parent { path, version: Version::V2, controllers: Controller::ALL.to_vec() }]);
    }
}
