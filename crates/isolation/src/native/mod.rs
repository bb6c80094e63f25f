//! The `native` back end: the agent itself in an enclosure, under a seccomp filter.

mod views;

use std::convert::Infallible;

use arenite_sys::namespaces::PendingNetwork;
use rustix::thread::CapabilitySet;

use crate::agent::{AGENT_INSIDE, Bequest, During, Failure, ROOT_CAPABILITIES};
use crate::enclosure::{self, Child, Plan, Site, Tenant, step};
use crate::ids::Block;
use crate::seccomp::Confinement;
use crate::{Error, Launched, Spec, executable};

/// The extra ones are for cgroup namespaces, and for borrowing the file of a large `fallocate`. They also
/// protect the agent where ids are shared: the kernel lets no process trace or reschedule one that has a
/// capability that it lacks.
const AGENT_CAPABILITIES: CapabilitySet =
    ROOT_CAPABILITIES.union(CapabilitySet::SYS_ADMIN).union(CapabilitySet::SYS_PTRACE);

pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    enclosure::launch(spec, &Native)
}

pub struct Native;

impl Tenant for Native {
    const CONFINEMENT: Confinement = Confinement::Namespaces;
    const PROTECTIONS: &[(&str, &str)] = &[
        ("namespaces", "user, mount, PID, network, IPC, UTS and cgroup"),
        ("system calls", "a seccomp allow-list, and no_new_privs"),
    ];

    fn furnish(&self, site: &Site<'_>, plan: &mut Plan) {
        views::devices(site, plan);
        plan.steps.extend(site.spec.sudo.then(|| step::agent_at(step::staged(AGENT_INSIDE))));
        views::kernel_views(site, plan);
    }

    fn move_in(&self, child: &Child<'_>) -> Result<Infallible, Failure> {
        // This takes as long as all the mounts.
        let network = PendingNetwork::start().during("make the namespaces")?;
        child.build()?;
        network.enter().during("make the network namespace")?;
        child.finish_building()?;
        let cgroups =
            child.cgroups.open_for_agent(Some(&step::staged("/sys/fs/cgroup"))).during("open the cgroups")?;
        let executable = executable::open(step::AGENT.as_ref()).during("open the agent")?;
        enclosure::enter(step::ROOT).during("enter the new root")?;
        child.settle(Block::agent)?;
        let bequest = Bequest {
            executable,
            cgroups,
            leases: child.leases,
            landlock: None,
            filter: Some(child.filter),
            contained: true,
            root_capabilities: ROOT_CAPABILITIES,
            user_capabilities: CapabilitySet::empty(),
            groups: (child.site.user.uid, child.site.user.groups.clone()),
            sudo: child.site.spec.sudo,
        };
        child.handover.become_agent(AGENT_CAPABILITIES, bequest)
    }
}
