//! A sandbox's cgroups, in either version.
//!
//! Each hierarchy has one capped cgroup for the sandbox, with the workload in a child that has the
//! real limits. So a workload at its limit cannot starve or kill the agent. The agent is in the
//! outer cgroup itself in version 1, and in a second child in version 2, which forbids that.

mod advice;
mod ceiling;
mod locate;
mod membership;
mod out_of_memory;
mod review;
mod scope;
mod settings;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use arenite_protocol::{CgroupEntry, GaugeFile, Gauges};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

pub use self::ceiling::MemoryCeiling;
pub use self::locate::{make_room, parents};
pub use self::out_of_memory::Alarm;
pub use self::review::{describe, review};
use crate::error::{Context, Error};
use crate::mount_table::MountEntry;
use crate::{Ability, Life, Limits, Spec, Unenforced};

const WORKLOAD: &str = "workload";
const AGENT: &str = "agent";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Controller {
    Memory,
    Pids,
    Cpu,
    CpuAccounting,
    Freezer,
}

impl Controller {
    const ALL: [Self; 5] = [Self::Memory, Self::Pids, Self::Cpu, Self::CpuAccounting, Self::Freezer];

    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
            Self::CpuAccounting => "cpuacct",
            Self::Freezer => "freezer",
        }
    }
}

/// The order of every `enforced`.
const LIMITING: [Controller; 3] = [Controller::Memory, Controller::Pids, Controller::Cpu];

#[derive(Debug, Serialize, Deserialize)]
struct Group {
    path: PathBuf,
    version: Version,
    controllers: Vec<Controller>,
}

impl Group {
    /// Where there is nothing to limit, the agent stays out and one cgroup is enough.
    fn holds_agent(&self) -> bool {
        let limits =
            |controller: &Controller| !matches!(controller, Controller::CpuAccounting | Controller::Freezer);
        self.version == Version::V2 || self.controllers.iter().any(limits)
    }

    fn workload(&self) -> PathBuf {
        if self.holds_agent() { self.path.join(WORKLOAD) } else { self.path.clone() }
    }

    /// Parents first.
    fn folders(&self) -> impl DoubleEndedIterator<Item = PathBuf> {
        let agent = (self.version == Version::V2).then(|| self.path.join(AGENT));
        [Some(self.path.clone()), agent, self.holds_agent().then(|| self.workload())].into_iter().flatten()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cgroups(Vec<Group>);

impl Cgroups {
    /// Chooses the cgroups, without making them.
    pub fn plan(spec: &Spec, mounts: &[MountEntry]) -> Self {
        let needed = |controller: &Controller| {
            *controller != Controller::Freezer
                || (matches!(spec.life, Life::Independent { .. }) && spec.backend.can(Ability::Freezer))
        };
        let writable = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        let parents = parents(mounts).into_iter().filter_map(|mut parent| {
            parent.controllers.retain(needed);
            (!parent.controllers.is_empty() && writable(&parent.path)).then_some(parent)
        });
        let name = format!("arenite-{}", spec.id);
        Self(
            parents
                .map(|parent| Group {
                    path: parent.path.join(&name),
                    version: parent.version,
                    controllers: parent.controllers,
                })
                .collect(),
        )
    }

    fn with(&self, controller: Controller) -> Option<&Group> {
        self.0.iter().find(|group| group.controllers.contains(&controller))
    }

    pub fn is_unified(&self) -> bool {
        self.0.iter().any(|group| group.version == Version::V2)
    }

    fn enforced(&self) -> [bool; 3] {
        LIMITING.map(|controller| self.with(controller).is_some())
    }

    /// The disk is not a matter for cgroups, and counts as enforced.
    pub fn unenforced(&self) -> Unenforced {
        Unenforced {
            memory: self.with(Controller::Memory).is_none(),
            cpus: self.with(Controller::Cpu).is_none(),
            tasks: self.with(Controller::Pids).is_none(),
            disk: false,
        }
    }

    pub fn review(&self, limits: &Limits) -> Result<Option<String>, Error> {
        let lacking: Vec<_> =
            LIMITING.into_iter().filter(|controller| self.with(*controller).is_none()).collect();
        if lacking.is_empty() {
            return Ok(None);
        }
        let fix = advice::Machine::examine().advise(&lacking, lacking.len() < LIMITING.len());
        review(limits, self.enforced(), &fix)
    }

    pub fn describe(&self) -> Option<(String, String)> {
        describe(if self.is_unified() { Version::V2 } else { Version::V1 }, self.enforced())
    }

    pub fn create(&self, limits: &Limits) -> Result<(), Error> {
        for group in &self.0 {
            for folder in group.folders() {
                fs::create_dir(&folder).step(format_args!("make the cgroup {}", folder.display()))?;
                if group.version == Version::V2 && folder == group.path {
                    let limiting =
                        group.controllers.iter().filter(|controller| LIMITING.contains(controller));
                    let request: String =
                        limiting.map(|controller| format!("+{} ", controller.name())).collect();
                    write(&folder.join("cgroup.subtree_control"), &request)
                        .step("enable the cgroup controllers")?;
                }
            }
            for setting in group
                .controllers
                .iter()
                .flat_map(|controller| settings::limits(group.version, *controller, limits))
            {
                match write(&group.path.join(&setting.file), &setting.value) {
                    Err(error) if error.raw_os_error() == setting.excuse => {}
                    written => written
                        .step(format_args!("set the cgroup's {} to {}", setting.file, setting.value))?,
                }
            }
        }
        Ok(())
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
                let cpuset = cpuset.map(|mount| mount.point.join("cpuset.cpus")).filter(|file| file.exists());
                let ours = shown
                    .into_iter()
                    .filter_map(|controller| Some((self.with(controller)?.workload(), controller.name())));
                ours.chain(cpuset.map(|file| (file, "cpuset/cpuset.cpus"))).collect()
            }
            None => Vec::new(),
        }
    }

    /// In version 2, the cgroup that the agent is born in.
    pub fn agent_birthplace(&self) -> Result<Option<OwnedFd>, Error> {
        let group = self.0.iter().find(|group| group.version == Version::V2);
        group
            .map(|group| File::open(group.path.join(AGENT)).map(OwnedFd::from))
            .transpose()
            .step("open the agent's cgroup")
    }

    /// In version 1, moves the caller in as the agent. Moving one thread, through `tasks`, avoids
    /// the machine-wide lock that `cgroup.procs` takes.
    pub fn join_as_agent(&self) -> io::Result<()> {
        let groups = self.0.iter().filter(|group| group.version == Version::V1 && group.holds_agent());
        groups.into_iter().try_for_each(|group| write(&group.path.join("tasks"), "0"))
    }

    /// In version 2, lets an agent that acts as `uid` start children in the workload's cgroup.
    pub fn delegate_to(&self, uid: u32) -> io::Result<()> {
        let groups = self.0.iter().filter(|group| group.version == Version::V2);
        let lists =
            groups.flat_map(|group| [group.path.join("cgroup.procs"), group.workload().join("cgroup.procs")]);
        lists.into_iter().try_for_each(|list| std::os::unix::fs::chown(list, Some(uid), None))
    }

    /// Opens what the agent needs. `unified_view` replaces the path of a version 2 workload cgroup,
    /// so that the agent's folder descriptor leads nowhere else.
    pub fn open_for_agent(&self, unified_view: Option<&Path>) -> io::Result<AgentAccess> {
        let mut files = Vec::<OwnedFd>::new();
        let mut keep = |file: File| {
            let number = file.as_raw_fd();
            files.push(file.into());
            number
        };
        let entry = match self.0.first() {
            Some(group) if group.version == Version::V2 => {
                CgroupEntry::BornIn(keep(File::open(unified_view.unwrap_or(&group.workload()))?))
            }
            _ => {
                let lists = self.0.iter().map(|group| {
                    File::options().write(true).open(group.workload().join("tasks")).map(&mut keep)
                });
                CgroupEntry::Join(lists.collect::<io::Result<_>>()?)
            }
        };
        let gauges = self.0.first().map_or(Gauges::default(), |group| {
            settings::gauges(group.version, |controller, name| {
                let file = File::open(self.with(controller)?.workload().join(name)).ok()?;
                Some(GaugeFile::Open(keep(file)))
            })
        });
        Ok(AgentAccess { entry, gauges, files })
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
        self.0.iter().for_each(|group| drop(fs::remove_dir(group.workload())));
    }

    /// Kills whatever is still in the cgroups, and removes them.
    pub fn remove(&self) -> io::Result<()> {
        let give_up = Instant::now() + Duration::from_secs(10);
        for folder in self.0.iter().flat_map(|group| group.folders().rev()) {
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

pub struct AgentAccess {
    pub entry: CgroupEntry,
    pub gauges: Gauges,
    files: Vec<OwnedFd>,
}

impl AgentAccess {
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.files.iter().map(AsFd::as_fd)
    }

    /// Those of `entry`, and those of `gauges`.
    pub fn split(&self) -> (Vec<BorrowedFd<'_>>, Vec<BorrowedFd<'_>>) {
        self.descriptors().partition(|fd| match &self.entry {
            CgroupEntry::Join(lists) => lists.contains(&fd.as_raw_fd()),
            CgroupEntry::BornIn(folder) => *folder == fd.as_raw_fd(),
        })
    }
}

/// For an agent that sees its own cgroups in the usual place.
pub fn gauges_inside(version: Version) -> Gauges {
    settings::gauges(version, |controller, name| {
        let hierarchy = if version == Version::V1 { controller.name() } else { "" };
        Some(GaugeFile::At(Path::new("/sys/fs/cgroup").join(hierarchy).join(name)))
    })
}

fn write(file: &Path, value: &str) -> io::Result<()> {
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
