//! Configures an agent that another program starts.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use arenite_protocol::{Boot, CgroupEntry, ConnectionSource, ExternalBoot, SetupStep, UsageSources, frame};
use rustix::thread::CapabilitySet;

use crate::Spec;

/// The configuration of such an agent, which starts as root and as PID 1.
pub struct ExternalAgent<'a> {
    pub spec: &'a Spec,
    pub user: &'a arenite_image::accounts::User,
    /// Its executable, inside.
    pub agent: &'a str,
    pub connections: ConnectionSource,
    pub usage: UsageSources,
    /// Those that `connections` and `usage` name.
    pub descriptors: Vec<BorrowedFd<'a>>,
    pub setup_steps: Vec<SetupStep>,
    pub root_capabilities: CapabilitySet,
}

impl ExternalAgent<'_> {
    /// The tasks that are not the workload's: the agent, and unless it reaps for itself, one command's reaper.
    pub fn own_tasks(is_tethered: bool) -> u64 {
        if is_tethered { 1 } else { 2 }
    }

    pub fn send(self, socket: &UnixStream) -> io::Result<()> {
        let tethered = self.spec.is_tethered();
        let boot = Boot {
            connections: self.connections,
            leases: Vec::new(),
            tethered,
            reapers: !tethered,
            cgroup: CgroupEntry::Join(Vec::new()),
            usage: self.usage,
            cgroup_namespace: false,
            root_capabilities: self.root_capabilities.bits(),
            user_capabilities: 0,
            groups: (self.user.uid, self.user.groups.clone()),
            landlock: None,
            seccomp: Vec::new(),
            sudo: if self.spec.sudo { Some(self.agent.into()) } else { None },
            meminfo: None,
        };
        let numbers = self.descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        arenite_sys::sockets::send_descriptors(socket.as_fd(), 0, &self.descriptors)?;
        frame::send(socket, &ExternalBoot { numbers, setup_steps: self.setup_steps, boot })
    }
}
