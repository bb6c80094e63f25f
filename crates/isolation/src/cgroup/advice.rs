//! Says what would get this machine the cgroup controllers that a launch lacks.

use std::fs;
use std::path::Path;

use rustix::fs::{StatVfsMountFlags, statvfs};

use super::controller::{Controller, Version};
use super::locate::{DELEGATED, SCOPE, own_cgroups};
use super::membership::{Place, read_membership, unified_path};

const NONE: &str = "no cgroup is delegated to this process";

/// All that the advice depends on.
#[derive(Clone, Default)]
pub struct Machine {
    is_root: bool,
    is_wsl: bool,
    /// In a container that cannot write to its cgroups.
    is_read_only: bool,
    is_version_1: bool,
    /// The version 2 cgroup of this process.
    own_cgroup: String,
    /// Whether the user has named a cgroup to use.
    is_chosen: bool,
    /// The controllers that the kernel offers, in either version.
    offered: Vec<Controller>,
    has_systemd: bool,
    /// Whether the systemd that would make our scope runs: the user's own, or for root the system's.
    has_manager: bool,
}

impl Machine {
    pub fn examine() -> Self {
        let membership = read_membership();
        let mounts = arenite_sys::mount_table::read();
        let own = own_cgroups(&membership, &mounts);
        let is_version_1 = own.iter().any(|own| own.version == Version::V1);
        let mut offered: Vec<Controller> = own.into_iter().flat_map(|own| own.controllers).collect();
        if !is_version_1 && let Ok(listed) = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers") {
            offered.retain(|controller| listed.split_whitespace().any(|name| name == controller.name()));
        }
        let is_writable = statvfs("/sys/fs/cgroup/memory")
            .or_else(|_| statvfs("/sys/fs/cgroup"))
            .is_ok_and(|it| !it.f_flag.contains(StatVfsMountFlags::RDONLY));
        Self {
            is_root: rustix::process::geteuid().is_root(),
            is_wsl: rustix::system::uname().release().to_string_lossy().contains("microsoft"),
            // A virtual machine that was made from a container's image looks like a container too.
            is_read_only: crate::nested::in_container() && !is_writable,
            is_version_1,
            own_cgroup: unified_path(&membership).unwrap_or_default().into(),
            is_chosen: std::env::var_os(DELEGATED).is_some_and(|path| !path.is_empty() && path != SCOPE),
            offered,
            has_systemd: Path::new("/run/systemd/system").exists(),
            has_manager: super::scope::manager_socket().exists(),
        }
    }

    /// The cause and the remedy. `has_others` is whether any controller could be had.
    pub fn advise(&self, lacking: &[Controller], has_others: bool) -> String {
        if self.is_read_only {
            return "cgroups are read-only in this container; limit the container instead".into();
        }
        if self.offered.is_empty() {
            return format!("{NONE}, as none is mounted; run `mount -t cgroup2 none /sys/fs/cgroup` as root");
        }
        if let Some(absent) = lacking.iter().find(|controller| !self.offered.contains(controller)) {
            let name = absent.name();
            return format!(
                "the kernel offers no {name} controller here; boot with `cgroup_enable={name}`, or have it \
                 delegated to this container"
            );
        }
        if self.is_version_1 {
            return self.advise_on_version_1();
        }
        if self.is_chosen {
            return format!(
                "{NONE} with that controller; have {DELEGATED} name one that is empty, that you may write to, \
                 and whose parent lists it in cgroup.subtree_control"
            );
        }
        if !self.has_systemd && self.is_wsl {
            return format!(
                "{NONE}; put `systemd=true` under [boot] in /etc/wsl.conf, and run `wsl --shutdown`"
            );
        }
        if !self.has_systemd {
            return format!(
                "{NONE}, and no systemd runs; as root, make an empty cgroup and name it in {DELEGATED}"
            );
        }
        self.advise_on_systemd(has_others)
    }

    fn advise_on_version_1(&self) -> String {
        let switch = if self.is_wsl {
            "put `kernelCommandLine = cgroup_no_v1=all` under [wsl2] in .wslconfig and run `wsl --shutdown`"
        } else {
            "boot with `systemd.unified_cgroup_hierarchy=1`"
        };
        format!(
            "{NONE}, and `systemd-run --user` cannot give one while the machine has cgroup v1; run as root, or {switch}"
        )
    }

    fn advise_on_systemd(&self, has_others: bool) -> String {
        let place = Place::of(&self.own_cgroup);
        if has_others && !self.is_root && place != Place::Managed {
            return "systemd does not delegate that controller to users; run `sudo systemctl edit user@.service`, \
                    add `Delegate=cpu memory pids` under [Service], and reboot"
                .into();
        }
        if place == Place::Managed && self.own_cgroup.contains(".service") {
            return format!(
                "{NONE} with that controller; give its unit `Delegate=yes`, and no other process"
            );
        }
        if !self.has_manager && !self.is_root {
            return format!(
                "{NONE}, and your own systemd does not run; start it with `sudo loginctl enable-linger $USER`"
            );
        }
        let user = if self.is_root { "" } else { " --user" };
        format!("{NONE}; start it with `systemd-run{user} --scope -p Delegate=yes`")
    }
}

#[cfg(test)]
mod tests {
    use super::super::controller::LIMITING;
    use super::*;

    fn login() -> Machine {
        Machine {
            own_cgroup: "/user.slice/user-1000.slice/user@1000.service/app.slice/arenite-1.scope".into(),
            offered: Controller::ALL.into(),
            has_systemd: true,
            has_manager: true,
            ..Machine::default()
        }
    }

    #[test]
    fn a_systemd_that_delegates_only_memory_and_pids_is_told_to_delegate_cpu() {
        let advice = login().advise(&[Controller::Cpu], true);
        assert!(advice.contains("Delegate=cpu memory pids") && !advice.contains("systemd-run"), "{advice}");
    }

    #[test]
    fn each_cause_gets_its_own_remedy() {
        for (machine, remedy) in [
            (login(), "`systemd-run --user --scope"),
            (Machine { is_root: true, ..login() }, "`systemd-run --scope"),
            (Machine { has_manager: false, ..login() }, "enable-linger"),
            (Machine { own_cgroup: "/system.slice/job.service".into(), ..login() }, "give its unit"),
            (Machine { has_systemd: false, ..login() }, "name it in ARENITE_CGROUP"),
            (Machine { has_systemd: false, is_wsl: true, ..login() }, "/etc/wsl.conf"),
            (Machine { is_version_1: true, ..login() }, "unified_cgroup_hierarchy=1"),
            (Machine { is_version_1: true, is_wsl: true, ..login() }, "cgroup_no_v1=all"),
            (Machine { is_chosen: true, ..login() }, "cgroup.subtree_control"),
            (Machine { offered: vec![Controller::Pids, Controller::Cpu], ..login() }, "cgroup_enable=memory"),
            (Machine { offered: Vec::new(), ..login() }, "mount -t cgroup2"),
            (Machine { is_read_only: true, ..login() }, "limit the container"),
        ] {
            let advice = machine.advise(&LIMITING, false);
            assert!(advice.contains(remedy), "{advice}");
        }
    }
}
