//! Namespaces, an overlay root and cgroups, around a tenant: the agent itself, or a kernel that runs it.
//!
//! As root, the child builds the sandbox with the host's rights and enters the user namespace last.
//! The other namespaces then belong to the host, and no capability inside has power over them.
//! Without root, the user namespace has to come first.

mod draft;
mod hindrance;
mod mounts;
mod plan;
mod rootfs;
mod site;
pub mod step;

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use arenite_image::{HOSTNAME, HostImage};
use arenite_sys::namespaces::{self, Namespaces};
use arenite_sys::process::Fork;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitiesSecureBits, LinkNameSpaceType};

pub use self::mounts::enter;
pub use self::plan::Plan;
use self::rootfs::Rootfs;
pub use self::site::Site;
use crate::agent::{During, Failure, Handover};
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::error::{Context, Error};
use crate::folder::Record;
use crate::ids::{self, Block, Ids};
use crate::seccomp::{Confinement, Policy};
use crate::{Ability, Access, Facts, Launched, Limits, Mount, Spec, Support, cores, mount_table};

pub trait Tenant {
    const CONFINEMENT: Confinement;
    /// Beside those that any tenant has.
    const PROTECTIONS: &[(&str, &str)];

    /// Adds its own steps, once the root file system is there.
    fn furnish(&self, site: &Site<'_>, plan: &mut Plan);

    /// Where a folder of the host is mounted.
    fn place_of(&self, _number: usize, mount: &Mount) -> PathBuf {
        step::staged(&mount.destination)
    }

    /// What the cgroups allow.
    fn limits(&self, asked: Limits) -> Limits {
        asked
    }

    /// Runs in the child, which has its mount, PID, IPC and UTS namespaces and nothing in them.
    fn move_in(&self, child: &Child<'_>) -> Result<Infallible, Failure>;
}

pub fn launch<T: Tenant>(spec: &Spec, tenant: &T) -> Result<Launched, Error> {
    let explain = |failure| hindrance::explain(spec.backend, failure);
    let ids = Ids::choose(spec.backend)?;
    let (block, lease) =
        if let Ids::Own(block, lease) = &ids { Some((*block, lease.as_fd())) } else { None }.unzip();
    let mut one_id = matches!(ids, Ids::Callers(None));
    let make_do_with_one_id = || match Ability::ManyIds.on(spec.backend) {
        Support::Yes => Err(Error::unavailable(spec.backend, ids::NEEDS_IDS)),
        _ => Ok(Ids::Callers(None).describe()),
    };
    let mut described = if one_id { make_do_with_one_id()? } else { ids.describe() };
    let host_mounts = mount_table::read();
    let cgroups = Cgroups::plan(spec, &host_mounts);
    let mut warnings = Vec::from_iter(cgroups.review(&spec.limits)?);
    let rootfs = Rootfs::open(spec, one_id)?;
    let disks = Disks::provide(spec, &mut warnings)?;
    let cores = spec.limits.cpus.and_then(|cpus| cores::choose(cpus.value(), &spec.id));
    let site = Site::survey(spec, &rootfs, &disks, block, &cgroups, &host_mounts, cores.as_deref())?;
    let (plan, limits) = (Plan::new(&site, tenant), tenant.limits(spec.limits));

    let record = Record::begin(&spec.folder, &cgroups)?;
    // In version 2 the child is born in its cgroup. In version 1 it joins later, so the cgroups can
    // be made while it mounts.
    if cgroups.is_unified() {
        cgroups.create(&limits)?;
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
    let leases: Vec<_> = rootfs.host.iter().map(HostImage::lease).chain(lease).collect();
    let keep: Vec<_> = handover
        .descriptors()
        .into_iter()
        .chain(leases.iter().copied())
        .chain(id_maps.iter().map(AsFd::as_fd))
        .collect();
    let filter = Policy {
        confinement: T::CONFINEMENT,
        forbid_set_id: spec.mounts.iter().any(|mount| mount.access == Access::Write),
        preallocation: disks.preallocation(spec),
        feign_chown: one_id && rootfs.host.is_none(),
        agent_needs_clone3: cgroups.is_unified(),
    };
    let child = Child {
        site: &site,
        handover: &handover,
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
        cgroup: birthplace.as_ref().map(AsFd::as_fd),
    };
    let pid = fork.run(|| handover.in_child(|| tenant.move_in(&child)));
    let pid = pid.during("make the namespaces").map_err(explain)?;

    let layout = &rootfs.inhabitant.layout;
    let prepare = || {
        record.note_agent(pid)?;
        if let Ids::Callers(subordinate) = &ids
            && !ids::map_to_caller(pid, layout.user, rootfs.callers_id, subordinate.as_ref())
                .during("map the user's id")
                .map_err(explain)?
        {
            (described, one_id) = (make_do_with_one_id()?, true);
        }
        if cgroups.is_unified() { Ok(()) } else { cgroups.create(&limits) }
    };
    let (tether, more_warnings) = handover.see_through(pid, prepare, explain)?;
    let on_disk = !more_warnings.iter().any(|warning| warning == plan::IN_MEMORY);
    warnings.extend(more_warnings);
    let shared =
        [("ids", described), ("files", "the host's /usr under a private overlay; nothing else of the host")];
    let protections =
        T::PROTECTIONS.iter().chain(&shared).map(|(subject, text)| ((*subject).into(), (*text).into()));
    Ok(Launched {
        pid,
        tether,
        facts: Facts {
            backend: spec.backend,
            layout: layout.clone(),
            protections: protections.chain(cgroups.describe()).chain([disks.describe()]).collect(),
            warnings,
            guards: disks.guards(),
            can_snapshot: on_disk,
            home_is_layer: spec.image.is_some(),
            one_id,
            sudo: spec.sudo,
            unenforced: cgroups.unenforced(),
        },
    })
}

pub struct Child<'a> {
    pub site: &'a Site<'a>,
    pub handover: &'a Handover,
    pub cgroups: &'a Cgroups,
    pub leases: &'a [BorrowedFd<'a>],
    pub filter: Policy,
    plan: &'a Plan,
    /// The first is the sandbox's own user namespace. Without root there are none.
    id_maps: &'a [OwnedFd],
}

impl Child<'_> {
    /// Carries out the plan's first steps, and joins the cgroups.
    pub fn build(&self) -> Result<(), Failure> {
        rustix::system::sethostname(HOSTNAME.as_bytes()).during("set the host name")?;
        // A new namespace starts with the host's.
        rustix::system::setdomainname(b"(none)").during("clear the NIS domain name")?;
        if let Some(block) = self.site.block {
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
        self.carry_out(&self.plan.steps)?;
        self.site.block.map_or(Ok(()), |_| self.handover.wait_for_parent())?;
        self.cgroups.join_as_agent().during("join the cgroups")
    }

    pub fn finish_building(&self) -> Result<(), Failure> {
        self.carry_out(&self.plan.late_steps)
    }

    fn carry_out(&self, steps: &[step::Step]) -> Result<(), Failure> {
        mounts::carry_out(steps, self.id_maps, |warning| self.handover.warn(warning))
    }

    /// Goes to the sandbox's cores, and as root leaves the host's rights behind for an id of the block.
    pub fn settle(&self, id: fn(&Block) -> u32) -> Result<(), Failure> {
        self.site.cores.map_or(Ok(()), cores::pin).during("set the CPU affinity")?;
        let Some((block, namespace)) = self.site.block.zip(self.id_maps.first()) else { return Ok(()) };
        let (uid, gid) = (Uid::from_raw_unchecked(id(&block)), Gid::from_raw_unchecked(id(&block)));
        thread::set_thread_res_gid(gid, gid, gid)
            .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
            .during("take the agent's id")?;
        thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
            .during("enter the user namespace")
    }
}
