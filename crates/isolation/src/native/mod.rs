//! The `native` back end: namespaces, an overlay root, cgroups and a seccomp filter.
//!
//! As root, the child builds the sandbox with the host's rights and enters the user namespace last.
//! The other namespaces then belong to the host, and no capability inside has power over them.
//! Without root, the user namespace has to come first.

pub mod capture;
mod mounts;
mod plan;
mod privileged_files;
mod rootfs;
mod site;
mod step;

use std::convert::Infallible;
use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use arenite_image::{HOSTNAME, HostImage};
use arenite_sys::namespaces::{self, Namespaces, PendingNetwork};
use arenite_sys::process::Fork;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet, LinkNameSpaceType};

use self::plan::Plan;
use self::rootfs::Rootfs;
use self::site::Site;
use crate::agent::{Bequest, During, Failure, Handover};
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::error::{Context, Error, ErrorKind};
use crate::folder::Record;
use crate::ids::{self, Block, Ids};
use crate::seccomp::{Confinement, Policy};
use crate::{Access, Backend, Facts, Launched, Spec, cores, executable, mount_table};

/// What root inside can do: own files and processes, and change users.
const ROOT_CAPABILITIES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT);

/// The extra one is for cgroup namespaces. It also protects the agent where ids are shared: the
/// kernel lets no process trace or reschedule one that has a capability that it lacks.
const AGENT_CAPABILITIES: CapabilitySet = ROOT_CAPABILITIES.union(CapabilitySet::SYS_ADMIN);

pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    let ids = Ids::choose()?;
    let block = if let Ids::Own(block) = &ids { Some(block) } else { None };
    let host_mounts = mount_table::read();
    let cgroups = Cgroups::plan(spec, &host_mounts);
    let mut warnings = Vec::from_iter(cgroups.review(&spec.limits)?);
    let one_id = matches!(ids, Ids::Callers(None));
    let rootfs = Rootfs::open(spec, one_id)?;
    let disks = Disks::provide(spec, &mut warnings)?;
    let cores = spec.limits.cpus.and_then(|cpus| cores::choose(cpus.value(), &spec.id));
    let site = Site::survey(spec, &rootfs, &disks, block, &cgroups, &host_mounts, cores.as_deref())?;
    let plan = Plan::new(&site);

    let record = Record::begin(&spec.folder, &cgroups)?;
    // In version 2 the child is born in its cgroup. In version 1 it joins later, so the cgroups can
    // be made while it mounts.
    if cgroups.is_unified() {
        cgroups.create(&spec.limits)?;
        block
            .map_or(Ok(()), |block| cgroups.delegate_to(block.first))
            .step("delegate the workload's cgroup")?;
    }
    let birthplace = cgroups.agent_birthplace()?;
    let handover = Handover::new(spec)?;
    let id_maps =
        plan.id_maps.iter().map(|map| namespaces::user_namespace(map.owner, &map.users, &map.groups));
    let id_maps: Vec<_> =
        id_maps.collect::<io::Result<_>>().during("make the namespaces").map_err(explain)?;
    let leases: Vec<_> =
        rootfs.host.iter().map(HostImage::lease).chain(block.map(|block| block.lease.as_fd())).collect();
    let keep: Vec<_> = handover
        .descriptors()
        .into_iter()
        .chain(leases.iter().copied())
        .chain(id_maps.iter().map(AsFd::as_fd))
        .collect();
    let forbid_set_id = spec.mounts.iter().any(|mount| mount.access == Access::Write);
    let filter = Policy {
        confinement: Confinement::Namespaces,
        forbid_set_id,
        allow_preallocation: disks.are_images(),
        feign_chown: one_id && rootfs.host.is_none(),
        agent_needs_clone3: cgroups.is_unified(),
    };
    let child = Child {
        handover: &handover,
        plan: &plan,
        user: &rootfs.user,
        id_maps: &id_maps,
        block,
        cgroups: &cgroups,
        cores: cores.as_deref(),
        leases: &leases,
        filter,
    };
    let first = Namespaces::MOUNT | Namespaces::PID | Namespaces::IPC | Namespaces::UTS;
    let fork = Fork {
        keep: &keep,
        namespaces: if block.is_some() { first } else { first | Namespaces::USER },
        cgroup: birthplace.as_ref().map(AsFd::as_fd),
    };
    let pid =
        fork.run(|| handover.in_child(|| child.confine())).during("make the namespaces").map_err(explain)?;

    let mut described = ids.describe();
    let prepare = || {
        record.note_agent(pid)?;
        if let Ids::Callers(subordinate) = &ids
            && !ids::map_to_caller(pid, rootfs.layout.user, rootfs.callers_id, subordinate.as_ref())
                .during("map the user's id")
                .map_err(explain)?
        {
            described = Ids::Callers(None).describe();
        }
        if cgroups.is_unified() { Ok(()) } else { cgroups.create(&spec.limits) }
    };
    let (tether, more_warnings) = handover.see_through(pid, prepare, explain)?;
    let on_disk = !more_warnings.iter().any(|warning| warning == plan::IN_MEMORY);
    warnings.extend(more_warnings);
    let protections = [
        ("namespaces", "user, mount, PID, network, IPC, UTS and cgroup"),
        ("ids", described),
        ("files", "the host's /usr under a private overlay; nothing else of the host"),
        ("system calls", "a seccomp allow-list, and no_new_privs"),
    ];
    let protections = protections
        .map(|(subject, text)| (subject.into(), text.into()))
        .into_iter()
        .chain(cgroups.describe())
        .chain([disks.describe()])
        .collect();
    Ok(Launched {
        pid,
        tether,
        facts: Facts {
            backend: Backend::Native,
            layout: rootfs.layout.clone(),
            protections,
            warnings,
            guards: disks.guards(),
            can_snapshot: on_disk,
            home_is_layer: spec.image.is_some(),
        },
    })
}

/// Tells a machine that forbids the back end from a launch that went wrong.
fn explain(Failure { step, cause }: Failure) -> Error {
    let setting = |name: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|text| text.trim() == value)
    };
    let fix = match cause.raw_os_error() {
        Some(libc::ENOSPC) if setting("user/max_user_namespaces", "0") => {
            "allow user namespaces with `sysctl user.max_user_namespaces=65536`"
        }
        Some(libc::EPERM | libc::EACCES) if step.contains("/proc") => {
            "parts of /proc are masked here; in a container, add `--security-opt systempaths=unconfined`"
        }
        Some(libc::EPERM | libc::EACCES) if setting("kernel/unprivileged_userns_clone", "0") => {
            "allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`, or run as root"
        }
        Some(libc::EPERM | libc::EACCES) if setting("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            "AppArmor restricts user namespaces here; give this program a profile with the `userns` rule, as packaging/arenite.apparmor does"
        }
        Some(libc::EPERM) => {
            "namespaces are restricted here, as in a default container; allow user namespaces, or run as root with CAP_SYS_ADMIN"
        }
        Some(libc::ENOSYS | libc::ENODEV) => "it needs Linux 5.19 or later, with overlayfs",
        _ => return Error::failed(step, cause),
    };
    Error {
        kind: ErrorKind::Unavailable,
        message: format!("the native back end is unavailable: cannot {step}: {cause}; {fix}"),
    }
}

struct Child<'a> {
    handover: &'a Handover,
    plan: &'a Plan,
    user: &'a arenite_image::accounts::User,
    /// The first is the sandbox's own user namespace. Without root there are none.
    id_maps: &'a [OwnedFd],
    block: Option<&'a Block>,
    cgroups: &'a Cgroups,
    cores: Option<&'a [usize]>,
    leases: &'a [BorrowedFd<'a>],
    filter: Policy,
}

impl Child<'_> {
    fn confine(&self) -> Result<Infallible, Failure> {
        // This takes as long as all the mounts.
        let network = PendingNetwork::start().during("make the namespaces")?;
        rustix::system::sethostname(HOSTNAME.as_bytes()).during("set the host name")?;
        if let Some(block) = self.block {
            // From here on, changing ids leaves the capabilities alone.
            thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
                .during("keep capabilities")?;
            thread::set_thread_groups(&[]).during("drop the host's groups")?;
            arenite_sys::credentials::act_on_files_as(block.first, block.first)
                .during("act as the sandbox's root")?;
        } else {
            // Nothing can be made until the parent has mapped our id.
            self.handover.wait_for_parent()?;
        }
        let carry_out = |steps| mounts::carry_out(steps, self.id_maps, |warning| self.handover.warn(warning));
        carry_out(&self.plan.steps)?;
        self.block.map_or(Ok(()), |_| self.handover.wait_for_parent())?;
        network.enter().during("make the network namespace")?;
        self.cgroups.join_as_agent().during("join the cgroups")?;
        carry_out(&self.plan.late_steps)?;
        let cgroups =
            self.cgroups.open_for_agent(Some(&step::staged("/sys/fs/cgroup"))).during("open the cgroups")?;
        let executable = executable::open(step::AGENT.as_ref()).during("open the agent")?;
        mounts::enter_root().during("enter the new root")?;
        self.cores.map_or(Ok(()), cores::pin).during("set the CPU affinity")?;
        if let Some((block, namespace)) = self.block.zip(self.id_maps.first()) {
            let (uid, gid) = (Uid::from_raw_unchecked(block.agent()), Gid::from_raw_unchecked(block.agent()));
            thread::set_thread_res_gid(gid, gid, gid)
                .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
                .during("take the agent's id")?;
            thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
                .during("enter the user namespace")?;
        }
        let bequest = Bequest {
            executable,
            cgroups,
            leases: self.leases,
            landlock: None,
            filter: Some(self.filter),
            contained: true,
            root_capabilities: ROOT_CAPABILITIES,
            user_capabilities: CapabilitySet::empty(),
            groups: (self.user.uid, self.user.groups.clone()),
        };
        self.handover.become_agent(AGENT_CAPABILITIES, bequest)
    }
}
