//! The container's first process, before it becomes the agent or its supervisor.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arenite_image::HOSTNAME;
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitiesSecureBits, LinkNameSpaceType};

use super::inputs::PlanInputs;
use super::plan::Plan;
use super::{mounts, step};
use crate::boot::{BootChannel, BootFailure, During};
use crate::cgroup::Cgroups;
use crate::cores;
use crate::ids::Block;
use crate::seccomp::Policy;

pub struct Child<'a> {
    pub inputs: &'a PlanInputs<'a>,
    pub channel: &'a BootChannel,
    pub cgroups: &'a Cgroups,
    pub leases: &'a [BorrowedFd<'a>],
    pub filter: Policy,
    pub(super) plan: &'a Plan,
    /// As the plan lists them. Without root there are none.
    pub(super) id_maps: &'a [OwnedFd],
}

impl Child<'_> {
    /// Carries out the plan's first steps, and joins the cgroups.
    pub fn build(&self) -> Result<(), BootFailure> {
        rustix::system::sethostname(HOSTNAME.as_bytes()).during("set the host name")?;
        // A new namespace starts with the host's.
        rustix::system::setdomainname(b"(none)").during("clear the NIS domain name")?;
        if let Some(block) = self.inputs.block {
            // From here on, changing ids leaves the capabilities alone.
            thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
                .during("keep capabilities")?;
            thread::set_thread_groups(&[]).during("drop the host's groups")?;
            arenite_sys::credentials::act_on_files_as(block.first, block.first)
                .during("act as the sandbox's root")?;
        } else {
            // Nothing can be made until the parent has mapped our id.
            self.channel.wait_for_parent()?;
        }
        self.apply(&self.plan.steps)?;
        if self.inputs.block.is_some() {
            self.channel.wait_for_parent()?;
        }
        self.cgroups.join_as_agent().during("join the cgroups")
    }

    pub fn finish_building(&self) -> Result<(), BootFailure> {
        self.apply(&self.plan.late_steps)
    }

    fn apply(&self, steps: &[step::Step]) -> Result<(), BootFailure> {
        let messages = RefCell::new(Vec::new());
        mounts::apply(steps, self.id_maps, |message| messages.borrow_mut().push(message))?;
        self.channel.tell(&messages.into_inner());
        Ok(())
    }

    /// Pins itself to the sandbox's cores. As root, it then takes `id` and enters the user namespace.
    pub fn drop_host_rights(&self, id: fn(&Block) -> u32) -> Result<(), BootFailure> {
        if let Some(cores) = self.inputs.cores {
            cores::pin(cores).during("set the CPU affinity")?;
        }
        let Some((block, namespace)) = self.inputs.block.zip(self.id_maps.get(self.plan.own_namespace))
        else {
            return Ok(());
        };
        let uid = Uid::from_raw_unchecked(id(&block));
        let gid = Gid::from_raw_unchecked(id(&block));
        thread::set_thread_res_gid(gid, gid, gid)
            .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
            .during("take the agent's id")?;
        thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::User))
            .during("enter the user namespace")
    }
}
