//! The step from the agent's side to the workload's: its cgroup, its user and its filters.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arenite_protocol::{Boot, CgroupEntry, Ids};
use arenite_sys::filters;
use arenite_sys::namespaces::{self, Namespaces};
use arenite_sys::process::Fork;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Gid, Pid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::boot::{BootDescriptors, SessionLeader};
use crate::disk::Disk;
use crate::usage::UsageCounters;

pub struct Workload {
    pub counters: UsageCounters,
    pub reapers: bool,
    pub disk: Disk,
    pub session_leader: SessionLeader,
    pub stack_bytes: u64,
    task_lists: Vec<OwnedFd>,
    cgroup_folder: Option<OwnedFd>,
    cgroup_namespace: bool,
    root_capabilities: CapabilitySet,
    user_capabilities: CapabilitySet,
    groups: (u32, Vec<u32>),
    landlock: Option<OwnedFd>,
    seccomp: Vec<[u8; 8]>,
}

impl Workload {
    pub fn new(
        boot: Boot,
        session_leader: SessionLeader,
        descriptors: &mut BootDescriptors,
    ) -> io::Result<Self> {
        let (task_lists, cgroup_folder) = match boot.cgroup {
            CgroupEntry::Join(lists) => (lists, None),
            CgroupEntry::CloneInto(folder) => (Vec::new(), Some(folder)),
        };
        Ok(Self {
            counters: UsageCounters::new(boot.usage, descriptors)?,
            reapers: boot.reapers,
            disk: Disk::new()?,
            session_leader,
            stack_bytes: 8 << 20,
            task_lists: task_lists
                .into_iter()
                .map(|number| descriptors.take(number))
                .collect::<io::Result<_>>()?,
            cgroup_folder: cgroup_folder.map(|number| descriptors.take(number)).transpose()?,
            cgroup_namespace: boot.cgroup_namespace,
            root_capabilities: CapabilitySet::from_bits_retain(boot.root_capabilities),
            user_capabilities: CapabilitySet::from_bits_retain(boot.user_capabilities),
            groups: boot.groups,
            landlock: boot.landlock.map(|number| descriptors.take(number)).transpose()?,
            seccomp: boot.seccomp,
        })
    }

    /// `others`, and what a process must keep open to call [`Self::fork`].
    pub fn descriptors<'a>(&'a self, others: &[BorrowedFd<'a>]) -> Vec<BorrowedFd<'a>> {
        let mut descriptors = self.descriptors_to_enter(others);
        descriptors.extend(self.cgroup_folder.as_ref().map(AsFd::as_fd));
        descriptors
    }

    /// These leave out the cgroup's folder. A path through `/proc/self/fd` would lead a worker to the limits.
    fn descriptors_to_enter<'a>(&'a self, others: &[BorrowedFd<'a>]) -> Vec<BorrowedFd<'a>> {
        let own = self.task_lists.iter().chain(&self.landlock);
        own.map(AsFd::as_fd).chain([self.disk.as_fd()]).chain(others.iter().copied()).collect()
    }

    /// Forks a child that becomes part of the workload, as `user`. `body` is told whether it did.
    pub fn fork(
        &self,
        user: Ids,
        groups: Option<&[u32]>,
        keep: &[BorrowedFd<'_>],
        body: impl FnOnce(io::Result<()>) -> i32,
    ) -> io::Result<Pid> {
        self.fork_after(|| Ok(()), user, groups, keep, body)
    }

    /// As [`Self::fork`]. The child first calls `prepare`, while it has the agent's rights.
    pub fn fork_after(
        &self,
        prepare: impl FnOnce() -> io::Result<()>,
        user: Ids,
        groups: Option<&[u32]>,
        keep: &[BorrowedFd<'_>],
        body: impl FnOnce(io::Result<()>) -> i32,
    ) -> io::Result<Pid> {
        let cgroup = self.cgroup_folder.as_ref().map(AsFd::as_fd);
        Fork { keep: &self.descriptors_to_enter(keep), cgroup, ..Fork::default() }
            .run(|| body(prepare().and_then(|()| self.enter(user, groups))))
    }

    fn enter(&self, user: Ids, groups: Option<&[u32]>) -> io::Result<()> {
        for list in &self.task_lists {
            rustix::io::write(list, b"0")?;
        }
        if self.cgroup_namespace {
            namespaces::unshare(Namespaces::CGROUP)?;
        }
        // When the whole machine runs short, the workload goes before anything else.
        if let Ok(score) =
            rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
        {
            let _ = rustix::io::write(score, b"1000");
        }
        process::umask(Mode::from_raw_mode(0o022));
        self.become_user(user, groups)?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        if let Some(ruleset) = &self.landlock {
            filters::enter_landlock(ruleset.as_fd())?;
        }
        if !self.seccomp.is_empty() {
            filters::install_seccomp(&self.seccomp)?;
        }
        Ok(())
    }

    /// Fails if that is over the hard limit.
    pub fn set_stack_limit(&mut self, bytes: u64) -> io::Result<()> {
        if process::getrlimit(process::Resource::Stack).maximum.is_some_and(|most| bytes > most) {
            return Err(Errno::PERM.into());
        }
        self.stack_bytes = bytes;
        Ok(())
    }

    /// The sandbox's own user.
    pub fn uid(&self) -> u32 {
        self.groups.0
    }

    pub fn become_user(&self, user: Ids, groups: Option<&[u32]>) -> io::Result<()> {
        let held = thread::capabilities(None)?.permitted;
        if held.contains(CapabilitySet::SETPCAP) {
            for surplus in (held - self.root_capabilities - self.user_capabilities).iter() {
                thread::remove_capability_from_bounding_set(surplus)?;
            }
        }
        let groups = groups.unwrap_or(if user.uid == self.uid() { &self.groups.1 } else { &[] });
        match thread::set_thread_groups(
            &groups.iter().copied().map(Gid::from_raw_unchecked).collect::<Vec<_>>(),
        ) {
            // A namespace with a single id may not change its groups.
            Ok(()) | Err(Errno::PERM) => {}
            Err(error) => return Err(error.into()),
        }
        let uid = Uid::from_raw_unchecked(user.uid);
        let gid = Gid::from_raw_unchecked(user.gid);
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        // What stays inheritable stays ambient, and so outlasts `exec` for a user who is not root.
        let inheritable = held & self.user_capabilities;
        let kept = if user.uid == 0 { held & self.root_capabilities } else { inheritable };
        Ok(thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?)
    }
}

/// For root: keeps its rights, while what it makes is `owner`'s. Not every kernel has `setfsuid`.
pub fn act_for(owner: Ids) -> io::Result<()> {
    let held = thread::capabilities(None)?;
    thread::set_thread_res_gid(None, Gid::from_raw_unchecked(owner.gid), None)?;
    thread::set_thread_res_uid(None, Uid::from_raw_unchecked(owner.uid), None)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(thread::set_capabilities(None, held)?)
}
