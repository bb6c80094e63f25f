//! The `native` back end: the agent itself in a container of ours, under a seccomp filter.

mod handle;
mod kernel_mounts;

use std::fs::File;
use std::io;

use arenite_protocol::Launch;
use arenite_sys::namespaces::PendingNetwork;
use arenite_sys::shared_child::Program;
use rustix::thread::CapabilitySet;

use self::handle::NativeHandle;
use crate::agent_process::AgentProcess;
use crate::boot::capabilities::ROOT_CAPABILITIES;
use crate::boot::{AgentConfig, BootFailure, During};
use crate::container::{self, Child, Init, Plan, PlanInputs, step};
use crate::driver::Driver;
use crate::executable::{self, AGENT_INSIDE};
use crate::handle::Handle;
use crate::ids::Block;
use crate::seccomp::Confinement;
use crate::{Error, Launched, Spec};

/// The extra ones are for cgroup namespaces, and for borrowing the file of a large `fallocate`. They also
/// protect the agent where ids are shared: the kernel lets no process trace or reschedule one that has a
/// capability that it lacks.
const AGENT_CAPABILITIES: CapabilitySet =
    ROOT_CAPABILITIES.union(CapabilitySet::SYS_ADMIN).union(CapabilitySet::SYS_PTRACE);

pub struct Native;

impl Driver for Native {
    fn launch(&self, spec: &Spec) -> Result<Launched, Error> {
        container::launch(spec, self)
    }

    fn attach(&self, agent: AgentProcess) -> Box<dyn Handle> {
        Box::new(NativeHandle(agent))
    }
}

impl Init for Native {
    const CONFINEMENT: Confinement = Confinement::Namespaces;
    const BECOMES_AGENT: bool = true;
    const PROTECTIONS: &[(&str, &str)] = &[
        ("namespaces", "user, mount, PID, network, IPC, UTS and cgroup"),
        ("system calls", "a seccomp allow-list, and no_new_privs"),
    ];

    fn add_steps(&self, inputs: &PlanInputs<'_>, plan: &mut Plan) {
        kernel_mounts::devices(inputs, plan);
        if inputs.spec.sudo {
            plan.steps.push(step::agent_at(step::staged(AGENT_INSIDE)));
        }
        kernel_mounts::proc_and_sys(inputs, plan);
        if let Some(restore) = &inputs.spec.restore {
            kernel_mounts::saved_memory(restore, plan);
        }
    }

    fn run(&self, child: &Child<'_>) -> Result<Program, BootFailure> {
        if let Some(clocks) = child.inputs.spec.restore.as_ref().and_then(|restore| restore.clocks)
            && let Err(cause) = arenite_sys::clocks::advance_to(&clocks)
        {
            let warning = format!("the monotonic clock has gone back, for lack of a time namespace: {cause}");
            child.channel.tell(&[Launch::Warning(warning)]);
        }
        // This takes as long as all the mounts.
        let network = PendingNetwork::start().during("make the namespaces")?;
        child.build()?;
        network.enter().during("make the network namespace")?;
        child.finish_building()?;
        let cgroups = child.cgroups.open_for_agent(true).during("open the cgroups")?;
        let executable = executable::open(step::AGENT.as_ref()).during("open the agent")?;
        let meminfo = open_meminfo(child.inputs).during("open /proc/meminfo")?;
        container::pivot_root(step::ROOT).during("enter the new root")?;
        child.drop_host_rights(Block::agent)?;
        let config = AgentConfig {
            executable,
            cgroups,
            leases: child.leases,
            landlock: None,
            filter: Some(child.filter),
            contained: true,
            root_capabilities: ROOT_CAPABILITIES,
            user_capabilities: CapabilitySet::empty(),
            groups: (child.inputs.user.uid, child.inputs.user.groups.clone()),
            sudo: child.inputs.spec.sudo,
            meminfo,
        };
        child.channel.prepare_agent(AGENT_CAPABILITIES, config)
    }
}

fn open_meminfo(inputs: &PlanInputs<'_>) -> io::Result<Option<[File; 2]>> {
    let Some(limit) = &inputs.memory_limit_file else { return Ok(None) };
    Ok(Some([File::options().write(true).open(step::MEMINFO)?, File::open(limit)?]))
}
