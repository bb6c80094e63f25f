//! A container that Arenite builds itself, for `native` and `gvisor`: namespaces, an overlay root and cgroups.
//!
//! As root, the child builds the sandbox with the host's rights and enters the user namespace last.
//! The other namespaces then belong to the host, and no capability inside has power over them.
//! Without root, the user namespace has to come first.

mod child;
mod diagnosis;
mod fill;
mod host_overlay;
mod inputs;
mod mask;
mod mounts;
mod plan;
mod rootfs;
pub mod step;
mod step_mounts;
mod volumes;

use std::os::fd::AsFd;
use std::path::PathBuf;

use arenite_sys::edits::{self, Edit};
use arenite_sys::mount_table;
use arenite_sys::namespaces::{self, Namespaces};
use arenite_sys::process::Fork;
use arenite_sys::shared_child::{Failure, Program, SharedChild};
use rustix::process::Pid;

pub use self::child::Child;
pub use self::inputs::PlanInputs;
pub use self::mounts::pivot_root;
pub use self::plan::Plan;
use self::rootfs::Rootfs;
use crate::boot::{BOOT_TIMEOUT, BootChannel, BootFailure, During};
use crate::cgroup::Cgroups;
use crate::disk::{Disks, PreparedVolume};
use crate::error::{Context, Error};
use crate::folder::Record;
use crate::ids::{self, HostIds};
use crate::seccomp::{Confinement, Policy};
use crate::{Ability, Access, Facts, Launched, Limits, Mount, Spec, Support, cores};

/// The exit code of a launcher that cannot go on. It is that of any failure of Arenite's own.
const FAILED: u8 = 125;

/// What a back end runs as the container's first process: the agent itself, or a kernel that runs it.
pub trait Init {
    const CONFINEMENT: Confinement;
    /// Whether [`Self::run`] returns. Until then, the child can use the launcher's memory.
    const BECOMES_AGENT: bool;
    /// Beside those that any container has.
    const PROTECTIONS: &[(&str, &str)];

    /// Adds its own steps, once the root file system is there.
    fn add_steps(&self, inputs: &PlanInputs<'_>, plan: &mut Plan);

    /// Where a folder of the host is mounted.
    fn mount_point(&self, _number: usize, mount: &Mount) -> PathBuf {
        step::staged(&mount.destination)
    }

    /// What the cgroups allow.
    fn limits(&self, asked: Limits) -> Limits {
        asked
    }

    /// Runs in the child, which has its mount, PID, IPC and UTS namespaces and nothing in them.
    /// Returns the agent for the child to execute, or never.
    fn run(&self, child: &Child<'_>) -> Result<Program, BootFailure>;
}

pub fn launch<T: Init>(spec: &Spec, init: &T) -> Result<Launched, Error> {
    let explain = |failure| diagnosis::explain(spec.backend, failure);
    let ids = HostIds::choose(spec.backend)?;
    let mut block = None;
    let mut leases = Vec::new();
    if let HostIds::Own(own, lease) = &ids {
        block = Some(*own);
        leases.push(lease.as_fd());
    }
    let mut one_id = matches!(ids, HostIds::Callers(None));
    if one_id {
        check_one_id_is_enough(spec)?;
    }
    let host_mounts = mount_table::read();
    let cgroups = Cgroups::plan(spec, &host_mounts);
    let mut warnings = Vec::new();
    if let Some(warning) = cgroups.check_limits(&spec.limits)? {
        warnings.push(warning);
    }
    let rootfs = Rootfs::open(spec, one_id)?;
    if let Some(host) = &rootfs.host {
        leases.push(host.lease());
    }
    let disks = Disks::prepare(spec, &mut warnings)?;
    let cores = cores::choose(spec);
    let inputs = PlanInputs::gather(spec, &rootfs, &disks, block, &cgroups, &host_mounts, cores.as_deref())?;
    let plan = plan(&inputs, init);
    let limits = init.limits(spec.limits);

    let record = Record::begin(&spec.folder, &cgroups)?;
    // In version 2 the child starts in its cgroup. In version 1 it joins later, so the cgroups can
    // be made while it mounts.
    let mut late_cgroups = Vec::new();
    if cgroups.is_unified() {
        cgroups.create(&limits)?;
        if let Some(block) = block {
            cgroups.delegate_to(block.first).step("delegate the workload's cgroup")?;
        }
    } else {
        late_cgroups = cgroups.creation(&limits)?;
    }
    let agent_cgroup = cgroups.agent_cgroup()?;
    let channel = BootChannel::new(spec)?;
    let mut id_maps = Vec::new();
    for map in &plan.id_maps {
        let namespace = namespaces::user_namespace(map.owner, &map.users, &map.groups);
        id_maps.push(namespace.during("make the namespaces").map_err(explain)?);
    }
    let mut keep = channel.descriptors().to_vec();
    keep.extend(&leases);
    keep.extend(id_maps.iter().map(AsFd::as_fd));
    let filter = Policy {
        confinement: T::CONFINEMENT,
        forbid_set_id: spec.has_writable_mount(),
        preallocation: disks.preallocation(spec),
        fake_chown: one_id && rootfs.host.is_none(),
        holds_renames: (block.is_none() || !spec.is_tethered()) && spec.overlaid_mounts().next().is_some(),
        agent_needs_clone3: cgroups.is_unified(),
    };
    let child = Child {
        inputs: &inputs,
        channel: &channel,
        plan: &plan,
        id_maps: &id_maps,
        cgroups: &cgroups,
        leases: &leases,
        filter,
    };
    let first = Namespaces::MOUNT | Namespaces::PID | Namespaces::IPC | Namespaces::UTS;
    let fork = Fork {
        keep: &keep,
        namespaces: if block.is_some() { first } else { first | Namespaces::USER },
        cgroup: agent_cgroup.as_ref().map(AsFd::as_fd),
    };
    let layout = &rootfs.user_setup.layout;
    let prepare = |pid| {
        record.note_agent(pid)?;
        if let HostIds::Callers(subordinate) = &ids {
            let mapped = ids::map_to_caller(
                pid,
                layout.user,
                rootfs.callers_id,
                &rootfs.high_ids,
                subordinate.as_ref(),
            );
            let has_other_ids = mapped.during("map the user's id").map_err(explain)?;
            if !has_other_ids {
                check_one_id_is_enough(spec)?;
                one_id = true;
            }
        }
        Ok(())
    };
    // A process that shares its memory cannot enter a time namespace.
    let has_own_clocks = spec.restore.as_ref().is_some_and(|restore| restore.clocks.is_some());
    let (pid, prepared) = if T::BECOMES_AGENT && !has_own_clocks && SharedChild::is_possible(&fork) {
        start_in_our_memory(fork, init, &child, prepare, &late_cgroups)?
    } else {
        start_forked(fork, init, &child, prepare, &late_cgroups)?
    };
    let (tether, report) = channel.wait_for_agent(pid, prepared, explain)?;
    warnings.extend(report.warnings);

    let shared = [
        ("ids", if one_id { HostIds::Callers(None).describe() } else { ids.describe() }),
        ("files", "the host's /usr under a private overlay; nothing else of the host"),
    ];
    let mut protections = Vec::new();
    for (subject, text) in T::PROTECTIONS.iter().chain(&shared) {
        protections.push((subject.to_string(), text.to_string()));
    }
    if let Some(limits) = cgroups.describe() {
        protections.push(limits);
    }
    protections.push(disks.describe());
    let facts = Facts {
        backend: spec.backend,
        layout: layout.clone(),
        protections,
        warnings,
        disk_enforcement: disks.enforcement(),
        can_snapshot: !report.rootfs_in_memory,
        home_is_layer: spec.image.is_some(),
        added: report.added,
        one_id,
        sudo: spec.sudo,
        unenforced: cgroups.unenforced(),
        warm_group: None,
        writable_volumes: PreparedVolume::writable(&disks.volumes),
    };
    Ok(Launched { pid, tether, facts })
}

/// Starts the child, calls `prepare` with its pid, and makes `late_cgroups` while it mounts.
/// Returns the pid, and whether the launcher's part has worked.
fn start_in_our_memory(
    fork: Fork<'_>,
    init: &impl Init,
    child: &Child<'_>,
    prepare: impl FnOnce(Pid) -> Result<(), Error>,
    late_cgroups: &[Edit],
) -> Result<(Pid, Result<(), Error>), Error> {
    let explain = |failure| diagnosis::explain(child.inputs.spec.backend, failure);
    let body = || child.channel.confine_child(|| init.run(child));
    let waiting = SharedChild::start(fork, &body).during("make the namespaces").map_err(explain)?;
    let pid = waiting.pid();
    prepare(pid)?;
    let prepared = match waiting.run(late_cgroups, child.channel.cue_pipe(), BOOT_TIMEOUT, FAILED) {
        Ok(()) => Ok(()),
        Err(Failure::Edit(edit, errno)) => Err(Cgroups::explain(edit, errno)),
        Err(Failure::Exec(cause)) => Err(explain(BootFailure::new("execute the agent", cause))),
    };
    Ok((pid, prepared))
}

/// As [`start_in_our_memory`], for a child that needs its own.
fn start_forked(
    fork: Fork<'_>,
    init: &impl Init,
    child: &Child<'_>,
    prepare: impl FnOnce(Pid) -> Result<(), Error>,
    late_cgroups: &[Edit],
) -> Result<(Pid, Result<(), Error>), Error> {
    let explain = |failure| diagnosis::explain(child.inputs.spec.backend, failure);
    let pid = fork.run(|| child.channel.in_child(|| init.run(child)));
    let pid = pid.during("make the namespaces").map_err(explain)?;
    let prepared = prepare(pid).and_then(|()| {
        edits::apply(late_cgroups).map_err(|(edit, errno)| Cgroups::explain(edit, errno))?;
        child.channel.cue_child()
    });
    Ok((pid, prepared))
}

/// A back end that promises several users to everyone cannot run without subordinate ids.
fn check_one_id_is_enough(spec: &Spec) -> Result<(), Error> {
    if Ability::ManyIds.on(spec.backend) == Support::Yes {
        return Err(Error::unavailable(spec.backend, ids::NEEDS_IDS));
    }
    Ok(())
}

fn plan(inputs: &PlanInputs<'_>, init: &impl Init) -> Plan {
    let mut plan = Plan::with_rootfs(inputs);
    volumes::stage(&mut plan, inputs);
    init.add_steps(inputs, &mut plan);
    plan.user_folders(inputs);
    plan.script(inputs);
    host_overlay::add_image_changes(&mut plan, inputs);
    for (number, source) in inputs.sources.iter().enumerate() {
        let at = init.mount_point(number, source.mount);
        match &source.overlaid {
            Some(overlaid) => host_overlay::add_steps(&mut plan, inputs, source, overlaid, at),
            None if matches!(source.mount.access, Access::Volume(_)) => {
                volumes::mount(&mut plan, inputs, source.mount, at)
            }
            None => plan.host_folder(inputs, source, at),
        }
    }
    step_mounts::add_steps(&mut plan, inputs);
    plan
}
