//! The `gvisor` back end: `runsc` in an enclosure, and the agent on its kernel.
//!
//! So images, snapshots, ids and limits are those of `native`, and whoever gets out of gVisor is still
//! within those namespaces. There `runsc` has a cell: a root with the sandbox's files and little else.

mod bundle;
mod porter;

use std::convert::Infallible;
use std::fs;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use arenite_image::RESOLVER;
use arenite_sys::namespaces::{self, Namespaces};
use arenite_sys::routes;
use rustix::mount::{MountAttrFlags, MountFlags};

use crate::agent::{During, Failure};
use crate::enclosure::step::{
    AGENT, PLAIN, READ_ONLY, ROOT, SAFE, Step, agent_at, bind, folder, mount, staged,
};
use crate::enclosure::{self, Child, Plan, Site, Tenant};
use crate::error::Context;
use crate::seccomp::Confinement;
use crate::{ADDRESS, Access, Backend, Error, Launched, Limit, Limits, Mount, Spec};

/// Names the `runsc` to use, in place of the one on `PATH`.
const CHOSEN: &str = "ARENITE_RUNSC";

/// The folder beside `runsc` in which it looks for its other programs, and its variable for another place.
const SIDECARS: &str = "gvisor-bin";
const SIDECARS_CHOSEN: &str = "GVISOR_SIDECAR_BINARIES_DIR";

/// The one of those that is gVisor's kernel.
const SENTRY: &str = "gvisor_sentry";

const CELL: &str = "cell";

/// Over an empty `/tmp`, `runsc` mounts one in memory, which no snapshot would have. The agent removes this.
const PLACEHOLDER: &str = "/tmp/.arenite";

/// What gVisor takes for itself. Each of the sandbox's tasks costs it a few of the host's.
const OWN_MEMORY: u64 = 48 << 20;
const OWN_TASKS: u32 = 512;

const MTU: u32 = 1500;

pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    let runsc = find_runsc()?;
    let sidecars = find_sidecars(&runsc)?;
    enclosure::launch(spec, &Gvisor { runsc, sidecars })
}

/// The programs that come with `runsc`. An older one has none.
fn find_sidecars(runsc: &Path) -> Result<Vec<PathBuf>, Error> {
    let folder = match std::env::var_os(SIDECARS_CHOSEN) {
        Some(chosen) if !chosen.is_empty() => std::path::absolute(chosen).step("find gVisor's programs")?,
        _ => runsc.with_file_name(SIDECARS),
    };
    match fs::read_dir(&folder) {
        Ok(entries) => Ok(entries.flatten().map(|entry| entry.path()).filter(|path| path.exists()).collect()),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(Error::unavailable(
            Backend::Gvisor,
            format_args!("cannot list {folder:?}: {cause}; make it readable, as runsc needs what is in it"),
        )),
    }
}

fn find_runsc() -> Result<PathBuf, Error> {
    let chosen = std::env::var_os(CHOSEN).filter(|path| !path.is_empty()).map(PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin".into());
    let on_path = || {
        std::env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .map(|folder| folder.join("runsc"))
            .collect()
    };
    let usable =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    let found = chosen.clone().map_or_else(on_path, |path| vec![path]).into_iter().find(usable);
    found.and_then(|path| path.canonicalize().ok()).ok_or_else(|| {
        let why = chosen
            .map_or(format!("there is no runsc on PATH; install gVisor, or set {CHOSEN}"), |path| {
                format!("{CHOSEN} is {path:?}, which is no program")
            });
        Error::unavailable(Backend::Gvisor, why)
    })
}

fn in_cell(path: impl AsRef<Path>) -> PathBuf {
    Path::new(CELL).join(path)
}

/// Where in the cell a folder lies that gVisor mounts by itself. It then sees what the host changes there.
fn apart(number: usize, mount: &Mount) -> Option<String> {
    (mount.access != Access::Programs).then(|| format!("mounts/{number}"))
}

struct Gvisor {
    runsc: PathBuf,
    sidecars: Vec<PathBuf>,
}

impl Tenant for Gvisor {
    const CONFINEMENT: Confinement = Confinement::OwnKernel;
    const PROTECTIONS: &[(&str, &str)] = &[
        ("namespaces", "user, mount, PID, network, IPC and UTS, around gVisor's own"),
        ("system calls", "answered by gVisor's kernel and network stack, in user space"),
    ];

    fn furnish(&self, _: &Site<'_>, plan: &mut Plan) {
        plan.steps.extend([folder(CELL), mount("tmpfs", CELL, PLAIN, "mode=755")]);
        for name in ["proc", "proc.whole", "tmp", "state"] {
            plan.steps.push(Step::Folder(in_cell(name), 0o777));
        }
        plan.steps.extend([
            mount("proc", in_cell("proc"), PLAIN | MountFlags::NOEXEC, ""),
            // Only where all of one is in sight may `runsc` mount another, and part of the first gets covered.
            mount("proc", in_cell("proc.whole"), PLAIN | MountFlags::NOEXEC, ""),
            bind(&self.runsc, in_cell("runsc"), READ_ONLY, None),
            agent_at(in_cell(AGENT)),
            bind("/dev/null", in_cell("dev/null"), MountAttrFlags::MOUNT_ATTR_RDONLY, None),
            Step::FirstOf(vec![vec![Step::Append(PLACEHOLDER.into(), String::new())], vec![]]),
        ]);
        // One by one, since each may be a link to a place that the cell lacks.
        for sidecar in &self.sidecars {
            let at = in_cell(SIDECARS).join(sidecar.file_name().unwrap_or_default());
            plan.steps.push(bind(sidecar, at, READ_ONLY, None));
        }
        plan.late_steps.push(bind(ROOT, in_cell(ROOT), SAFE, None));
    }

    fn place_of(&self, number: usize, mount: &Mount) -> PathBuf {
        apart(number, mount).map_or_else(|| staged(&mount.destination), in_cell)
    }

    fn limits(&self, asked: Limits) -> Limits {
        Limits {
            memory_bytes: Limit::Asked(asked.memory_bytes.value().saturating_add(OWN_MEMORY)),
            tasks: Limit::Asked(asked.tasks.value().saturating_mul(8).saturating_add(OWN_TASKS)),
            ..asked
        }
    }

    fn move_in(&self, child: &Child<'_>) -> Result<Infallible, Failure> {
        child.build()?;
        child.finish_building()?;
        let cgroups = child.cgroups.open_for_agent(None).during("open the cgroups")?;
        let alarm = child.cgroups.die_together().during("watch the memory limit")?;
        // Were its code charged to the workload, it would be read over and over near the limit, and not be killed.
        let runsc = fs::File::open(in_cell("runsc")).during("open runsc")?;
        let _ = arenite_sys::memory::bring_in(&runsc);
        if let Ok(sentry) = fs::File::open(in_cell(SIDECARS).join(SENTRY)) {
            let _ = arenite_sys::memory::bring_in(&sentry);
        }
        enclosure::enter(CELL).during("enter the new root")?;
        child.settle(|block| block.first)?;
        // `runsc` needs power over these two, so they are made within the user namespace.
        namespaces::unshare(Namespaces::NETWORK | Namespaces::MOUNT).during("make the network namespace")?;
        if child.site.spec.online {
            lay_cable().during("make the network devices, of the kind veth")?;
        }
        bundle::write(child.site).during("describe the sandbox to runsc")?;
        porter::serve(child, &cgroups, alarm)
    }
}

/// gVisor's network stack takes one end. What comes out of the other is caught as on any back end.
fn lay_cable() -> std::io::Result<()> {
    // `runsc` would take a device that has any address.
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    for devices in ["all", "default"] {
        fs::write(format!("/proc/sys/net/ipv4/conf/{devices}/arp_ignore"), "0")?;
    }
    namespaces::raise_loopback()?;
    routes::lay_cable(routes::socket()?.as_fd(), ADDRESS, RESOLVER, MTU)?;
    // By a setting in here, which every namespace has had since Linux 6.10, older versions of `runsc` take
    // this one for the host's.
    Ok(rustix::mount::mount("tmpfs", "/proc/sys/net", "tmpfs", PLAIN, None)?)
}
