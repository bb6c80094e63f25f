//! The steps that give a sandbox its `/dev`, `/proc` and `/sys`.

use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountFlags};

use crate::container::step::{PLAIN, READ_ONLY, Step, bind, folder, mount, optional, staged};
use crate::container::{Plan, PlanInputs};
use crate::ids::NOBODY;
use crate::{Restore, cores};

pub fn devices(inputs: &PlanInputs<'_>, plan: &mut Plan) {
    // Shared memory lives here too.
    let options = format!("mode=755,size={}", inputs.spec.limits.tmpfs_bytes());
    plan.steps.extend([
        mount("tmpfs", staged("/dev"), MountFlags::NOSUID, options),
        Step::Folder(staged("/dev/shm"), 0o1777),
        folder(staged("/dev/pts")),
    ]);
    let terminals = "newinstance,ptmxmode=666,mode=600,max=512";
    plan.steps.push(mount("devpts", staged("/dev/pts"), MountFlags::NOSUID | MountFlags::NOEXEC, terminals));
    for (name, major, minor) in
        [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)]
    {
        let at = staged("/dev").join(name);
        let mut ways = Vec::new();
        // Making a device is quicker, but takes the host's root.
        if inputs.block.is_some() {
            ways.push(vec![Step::Device(at.clone(), major, minor)]);
        }
        ways.push(vec![bind(Path::new("/dev").join(name), at, MountAttrFlags::MOUNT_ATTR_RDONLY, None)]);
        plan.steps.push(Step::FirstOf(ways));
    }
    let links = [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "/proc/self/fd/0"),
        ("stdout", "/proc/self/fd/1"),
        ("stderr", "/proc/self/fd/2"),
    ];
    plan.steps.extend(links.map(|(name, to)| Step::Link { at: staged("/dev").join(name), to: to.into() }));
}

pub fn proc_and_sys(inputs: &PlanInputs<'_>, plan: &mut Plan) {
    plan.steps.push(mount("proc", staged("/proc"), PLAIN | MountFlags::NOEXEC, ""));
    // Capabilities inside do not reach the network namespace, so low ports and ping need these.
    plan.late_steps.push(Step::Sysctl("net/ipv4/ip_unprivileged_port_start", "0".into()));
    let (lowest, highest) = match inputs.block {
        Some(block) => (block.first, block.first + NOBODY),
        None => (inputs.user.gid, inputs.user.gid),
    };
    plan.late_steps.push(Step::Sysctl("net/ipv4/ping_group_range", format!("{lowest} {highest}")));
    // Root inside owns the agent's entries, and could raise its OOM score.
    plan.steps.push(bind(staged("/proc/1"), staged("/proc/1"), READ_ONLY, None));
    // No namespace covers these. The kernel's command line can hold the machine's name, ids and addresses.
    let boot_id = inputs.spec.restore.as_ref().and_then(|it| it.boot_id.clone()).unwrap_or_else(new_boot_id);
    for (path, text) in [("/proc/sys/kernel/random/boot_id", boot_id + "\n"), ("/proc/cmdline", "\n".into())]
    {
        let own = PathBuf::from(path.replace('/', "-"));
        plan.steps.extend([Step::File(own.clone(), text), bind(own, staged(path), READ_ONLY, None)]);
    }
    plan.meminfo(inputs, staged(arenite_protocol::Meminfo::PATH));
    if inputs.block.is_none() {
        // It lists the keys of the user whose id the sandbox shares.
        plan.steps.push(optional(bind(
            "/dev/null",
            staged("/proc/keys"),
            MountAttrFlags::MOUNT_ATTR_RDONLY,
            None,
        )));
    }
    let cpus = Path::new("/sys/devices/system/cpu");
    // A host may have no /sys.
    plan.steps.push(optional(bind(cpus, staged(cpus), READ_ONLY, None)));
    if let Some(file) = &inputs.online_file {
        plan.steps.push(bind(file, staged(cores::ONLINE), READ_ONLY, None));
    } else if let Some(cores) = inputs.cores {
        plan.steps.extend([
            Step::File("online".into(), cores::list(cores)),
            bind("online", staged(cores::ONLINE), READ_ONLY, None),
        ]);
    }
    for (cgroup, name) in &inputs.cgroup_views {
        plan.late_steps.push(bind(cgroup, staged("/sys/fs/cgroup").join(name), READ_ONLY, None));
    }
}

pub fn saved_memory(restore: &Restore, plan: &mut Plan) {
    plan.steps.push(bind(&restore.folder, staged(Restore::MOUNT_POINT), READ_ONLY, None));
    // Libraries such as OpenSSL take a new process id for the sign that they have been copied. And an id that a
    // restored program remembers must not come to mean another process.
    plan.late_steps.push(Step::Sysctl("kernel/ns_last_pid", restore.last_pid.to_string()));
}

/// A random UUID, of version 4, as the kernel shows one.
fn new_boot_id() -> String {
    let hex = arenite_image::random_name();
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
