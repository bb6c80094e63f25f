//! Makes, joins, freezes and removes a sandbox's cgroups.
//!
//! Each hierarchy has one capped cgroup for the sandbox, with the workload in a child that has the
//! real limits. So a workload at its limit cannot starve or kill the agent. The agent is in the
//! outer cgroup itself in version 1, and in a second child in version 2, which forbids that.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arenite_protocol::{CgroupEntry, UsageFile, UsageSources};
use arenite_sys::edits::{self, Edit};
use arenite_sys::mount_table::MountEntry;
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::controller::{Controller, LIMITING, Version};
use super::enforced::Enforced;
use super::locate::parents;
use super::settings::{Setting, WORKLOAD};
use super::{advice, settings};
use crate::error::{Context, Error};
use crate::{Ability, Limits, Spec, Unenforced};

const AGENT: &str = "agent";

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Group {
    pub path: PathBuf,
    pub version: Version,
    controllers: Vec<Controller>,
}

impl Group {
    /// Where there is nothing to limit, the agent stays out and one cgroup is enough.
    fn holds_agent(&self) -> bool {
        let limits =
            |controller: &Controller| !matches!(controller, Controller::CpuAccounting | Controller::Freezer);
        self.version == Version::V2 || self.controllers.iter().any(limits)
    }

    pub(super) fn workload(&self) -> PathBuf {
        if self.holds_agent() { self.path.join(WORKLOAD) } else { self.path.clone() }
    }

    /// Parents first.
    fn folders(&self) -> Vec<PathBuf> {
        let mut folders = vec![self.path.clone()];
        if self.version == Version::V2 {
            folders.push(self.path.join(AGENT));
        }
        if self.holds_agent() {
            folders.push(self.workload());
        }
        folders
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cgroups(Vec<Group>);

impl Cgroups {
    /// Chooses the cgroups, without making them.
    pub fn plan(spec: &Spec, mounts: &[MountEntry]) -> Self {
        let needs_freezer = !spec.is_tethered() && spec.backend.can(Ability::Freezer);
        let mut groups = Vec::new();
        for mut parent in parents(mounts) {
            if !needs_freezer {
                parent.controllers.retain(|controller| *controller != Controller::Freezer);
            }
            if !parent.controllers.is_empty() && parent.is_writable() {
                let path = parent.path.join(format!("arenite-{}", spec.unique_name()));
                groups.push(Group { path, version: parent.version, controllers: parent.controllers });
            }
        }
        Self(groups)
    }

    pub(super) fn with(&self, controller: Controller) -> Option<&Group> {
        self.0.iter().find(|group| group.controllers.contains(&controller))
    }

    pub fn is_unified(&self) -> bool {
        self.0.iter().any(|group| group.version == Version::V2)
    }

    fn enforced(&self) -> Enforced {
        Enforced {
            memory: self.with(Controller::Memory).is_some(),
            tasks: self.with(Controller::Pids).is_some(),
            cpus: self.with(Controller::Cpu).is_some(),
        }
    }

    /// The disk is not a matter for cgroups, and counts as enforced.
    pub fn unenforced(&self) -> Unenforced {
        self.enforced().unenforced()
    }

    /// Refuses a limit that was asked for and is not enforced. Returns the warning for defaults.
    pub fn check_limits(&self, limits: &Limits) -> Result<Option<String>, Error> {
        let lacking: Vec<_> =
            LIMITING.into_iter().filter(|controller| self.with(*controller).is_none()).collect();
        if lacking.is_empty() {
            return Ok(None);
        }
        let fix = advice::Machine::examine().advise(&lacking, lacking.len() < LIMITING.len());
        self.enforced().check(limits, &fix)
    }

    pub fn describe(&self) -> Option<(String, String)> {
        self.enforced().describe(if self.is_unified() { Version::V2 } else { Version::V1 })
    }

    pub fn create(&self, limits: &Limits) -> Result<(), Error> {
        edits::apply(&self.creation(limits)?).map_err(|(edit, errno)| Self::explain(edit, errno))
    }

    /// What [`Self::create`] does.
    pub fn creation(&self, limits: &Limits) -> Result<Vec<Edit>, Error> {
        let name = |path: PathBuf| CString::new(path.into_os_string().into_vec()).step("name a cgroup");
        let mut edits = Vec::new();
        for group in &self.0 {
            for folder in group.folders() {
                let is_top = folder == group.path;
                edits.push(Edit::MakeFolder(name(folder)?));
                if group.version == Version::V2 && is_top {
                    let limiting =
                        group.controllers.iter().filter(|controller| LIMITING.contains(controller));
                    edits.push(Edit::Write {
                        file: name(group.path.join("cgroup.subtree_control"))?,
                        text: limiting.map(|controller| format!("+{} ", controller.name())).collect(),
                        ignored_errno: None,
                    });
                }
            }
            for controller in &group.controllers {
                for Setting { file, value, ignored_errno } in
                    settings::limits(group.version, *controller, limits)
                {
                    edits.push(Edit::Write {
                        file: name(group.path.join(file))?,
                        text: value,
                        ignored_errno,
                    });
                }
            }
        }
        Ok(edits)
    }

    /// The error for a part of [`Self::creation`] that has failed.
    pub fn explain(edit: &Edit, errno: Errno) -> Error {
        let step = match edit {
            Edit::MakeFolder(path) => format!("make the cgroup {}", path.to_string_lossy()),
            Edit::Write { file, text, .. } => {
                format!("set the cgroup's {} to {}", file.to_string_lossy(), text.trim_end())
            }
        };
        Error::failed(step, errno)
    }

    /// Where a workload expects to find its limits: (the cgroup, its name below `/sys/fs/cgroup`).
    pub fn views(&self, mounts: &[MountEntry]) -> Vec<(PathBuf, &'static str)> {
        let shown = [Controller::Memory, Controller::Pids, Controller::Cpu, Controller::CpuAccounting];
        match self.0.first() {
            Some(group) if group.version == Version::V2 => vec![(group.workload(), "")],
            Some(_) => {
                // A JVM heeds no version 1 limit unless it also finds this controller mounted.
                let cpuset = mounts.iter().find(|mount| {
                    mount.kind == "cgroup" && mount.options.split(',').any(|name| name == "cpuset")
                });
                let mut views = Vec::new();
                for controller in shown {
                    if let Some(group) = self.with(controller) {
                        views.push((group.workload(), controller.name()));
                    }
                }
                if let Some(mount) = cpuset
                    && mount.point.join("cpuset.cpus").exists()
                {
                    views.push((mount.point.join("cpuset.cpus"), "cpuset/cpuset.cpus"));
                }
                views
            }
            None => Vec::new(),
        }
    }

    /// In version 2, the cgroup to start the agent in, with `CLONE_INTO_CGROUP`.
    pub fn agent_cgroup(&self) -> Result<Option<OwnedFd>, Error> {
        let Some(group) = self.0.iter().find(|group| group.version == Version::V2) else { return Ok(None) };
        Ok(Some(File::open(group.path.join(AGENT)).step("open the agent's cgroup")?.into()))
    }

    /// In version 1, moves the caller in as the agent. Moving one thread, through `tasks`, avoids
    /// the machine-wide lock that `cgroup.procs` takes.
    pub fn join_as_agent(&self) -> io::Result<()> {
        for group in &self.0 {
            if group.version == Version::V1 && group.holds_agent() {
                write(&group.path.join("tasks"), "0")?;
            }
        }
        Ok(())
    }

    /// In version 2, lets an agent that acts as `uid` start children in the workload's cgroup.
    pub fn delegate_to(&self, uid: u32) -> io::Result<()> {
        for group in self.0.iter().filter(|group| group.version == Version::V2) {
            for folder in [&group.path, &group.workload()] {
                std::os::unix::fs::chown(folder.join("cgroup.procs"), Some(uid), None)?;
            }
        }
        Ok(())
    }

    /// Opens what the agent needs. A `confined` agent gets a version 2 workload cgroup as a mount of its own, so
    /// that the descriptor leads nowhere else. Newer kernels start no child through a mount that is read-only.
    pub fn open_for_agent(&self, confined: bool) -> io::Result<AgentAccess> {
        let mut files = Vec::<OwnedFd>::new();
        let mut keep = |file: File| {
            let number = file.as_raw_fd();
            files.push(file.into());
            number
        };
        let entry = match self.0.first() {
            Some(group) if group.version == Version::V2 && confined => {
                let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
                CgroupEntry::CloneInto(keep(open_tree(CWD, group.workload(), flags)?.into()))
            }
            Some(group) if group.version == Version::V2 => {
                CgroupEntry::CloneInto(keep(File::open(group.workload())?))
            }
            _ => {
                let lists = self.0.iter().map(|group| {
                    File::options().write(true).open(group.workload().join("tasks")).map(&mut keep)
                });
                CgroupEntry::Join(lists.collect::<io::Result<_>>()?)
            }
        };
        let usage = match self.0.first() {
            Some(group) => settings::usage_sources(group.version, |controller, name| {
                let file = File::open(self.with(controller)?.workload().join(name)).ok()?;
                Some(UsageFile::Open(keep(file)))
            }),
            None => UsageSources::default(),
        };
        Ok(AgentAccess { entry, usage, files })
    }

    pub fn can_freeze(&self) -> bool {
        self.with(Controller::Freezer).is_some()
    }

    /// Freezes or thaws the workload, and waits a little for that to take hold.
    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        let Some(group) = self.with(Controller::Freezer) else { return Ok(()) };
        let (control, value, status, done) = match (group.version, frozen) {
            (Version::V1, true) => ("freezer.state", "FROZEN", "freezer.state", "FROZEN"),
            (Version::V1, false) => ("freezer.state", "THAWED", "freezer.state", "THAWED"),
            (Version::V2, true) => ("cgroup.freeze", "1", "cgroup.events", "frozen 1"),
            (Version::V2, false) => ("cgroup.freeze", "0", "cgroup.events", "frozen 0"),
        };
        write(&group.workload().join(control), value)?;
        let give_up = Instant::now() + Duration::from_secs(2);
        while !fs::read_to_string(group.workload().join(status))?.contains(done) && Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// Removes the workload's cgroups if nothing is in them.
    pub fn remove_empty(&self) {
        for group in &self.0 {
            let _ = fs::remove_dir(group.workload());
        }
    }

    /// Kills whatever is still in the cgroups, and removes them.
    pub fn remove(&self) -> io::Result<()> {
        let give_up = Instant::now() + Duration::from_secs(10);
        for folder in self.0.iter().flat_map(|group| group.folders().into_iter().rev()) {
            let mut pause = Duration::from_micros(100);
            while let Err(error) = fs::remove_dir(&folder) {
                match error.kind() {
                    io::ErrorKind::NotFound => break,
                    io::ErrorKind::ResourceBusy if Instant::now() < give_up => kill_members(&folder),
                    _ => return Err(error),
                }
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(20));
            }
        }
        Ok(())
    }
}

/// The open cgroup files with which the agent moves commands into the workload's cgroup, and reads its usage.
pub struct AgentAccess {
    pub entry: CgroupEntry,
    pub usage: UsageSources,
    files: Vec<OwnedFd>,
}

impl AgentAccess {
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.files.iter().map(AsFd::as_fd)
    }

    /// For a process that is about to execute the agent: the files are never closed.
    pub fn leave_open(self) -> (CgroupEntry, UsageSources) {
        for file in self.files {
            let _ = file.into_raw_fd();
        }
        (self.entry, self.usage)
    }

    /// Those of `entry`, and those of `usage`.
    pub fn split(&self) -> (Vec<BorrowedFd<'_>>, Vec<BorrowedFd<'_>>) {
        self.descriptors().partition(|fd| match &self.entry {
            CgroupEntry::Join(lists) => lists.contains(&fd.as_raw_fd()),
            CgroupEntry::CloneInto(folder) => *folder == fd.as_raw_fd(),
        })
    }
}

pub(super) fn write(file: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.as_bytes())
}

fn kill_members(cgroup: &Path) {
    if write(&cgroup.join("cgroup.kill"), "1").is_ok() {
        return;
    }
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        let _ = rustix::process::kill_process(pid, Signal::KILL);
    }
}
