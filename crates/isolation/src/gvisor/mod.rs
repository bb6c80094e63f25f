//! The `gvisor` back end: `runsc` in a container of ours, and the agent on its kernel.
//!
//! So images, snapshots, ids and limits are those of `native`, and whoever gets out of gVisor is still
//! within those namespaces. There `runsc` has a jail: a root with the sandbox's files and little else.
//!
//! To save a sandbox, the host (`save`) asks the supervisor (`checkpoint`) to run `runsc checkpoint`. The `manifest`
//! goes with the result, and says where it can be restored.

mod bundle;
mod checkpoint;
mod handle;
mod manifest;
mod open_files;
mod overhead;
mod process;
mod runsc;
mod save;
mod supervisor;

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use arenite_image::RESOLVER;
use arenite_sys::namespaces::{self, Namespaces};
use arenite_sys::routes;
use arenite_sys::shared_child::Program;
use rustix::mount::{MountAttrFlags, MountFlags};

use self::checkpoint::SaveSocket;
use self::handle::GvisorHandle;
use self::runsc::{Runsc, SIDECARS};
use self::supervisor::PLACEHOLDER;
use crate::agent_process::AgentProcess;
use crate::boot::{BootFailure, During};
use crate::container::step::{
    AGENT, PLAIN, READ_ONLY, ROOT, SAFE, Step, agent_at, bind, folder, mount, optional, staged,
};
use crate::container::{self, Child, Init, Plan, PlanInputs};
use crate::driver::Driver;
use crate::handle::Handle;
use crate::seccomp::Confinement;
use crate::{ADDRESS, Error, Launched, Limits, Mount, Spec};

/// The program in [`SIDECARS`] that is gVisor's kernel.
const SENTRY: &str = "gvisor_sentry";

const JAIL: &str = "jail";

const MTU: u32 = 1500;

pub struct Gvisor;

impl Driver for Gvisor {
    fn launch(&self, spec: &Spec) -> Result<Launched, Error> {
        let runsc = Runsc::find(!spec.is_tethered())?;
        if spec.restore.is_some() && runsc.checkpoints.is_none() {
            return Err(Error::refused(format!("cannot {}: this runsc is too old", manifest::RESTORE_STEP)));
        }
        container::launch(spec, &runsc)
    }

    fn attach(&self, agent: AgentProcess) -> Box<dyn Handle> {
        Box::new(GvisorHandle::new(agent))
    }
}

fn in_jail(path: impl AsRef<Path>) -> PathBuf {
    Path::new(JAIL).join(path)
}

impl Init for Runsc {
    const CONFINEMENT: Confinement = Confinement::OwnKernel;
    const BECOMES_AGENT: bool = false;
    const PROTECTIONS: &[(&str, &str)] = &[
        ("namespaces", "user, mount, PID, network, IPC and UTS, around gVisor's own"),
        ("system calls", "answered by gVisor's kernel and network stack, in user space"),
    ];

    fn add_steps(&self, inputs: &PlanInputs<'_>, plan: &mut Plan) {
        plan.steps.extend([folder(JAIL), mount("tmpfs", JAIL, PLAIN, "mode=755")]);
        for name in ["proc", "proc.whole", "tmp", "state"] {
            plan.steps.push(Step::Folder(in_jail(name), 0o777));
        }
        plan.steps.extend([
            mount("proc", in_jail("proc"), PLAIN | MountFlags::NOEXEC, ""),
            // `runsc` may mount a /proc only where one is fully visible, and part of the first gets covered.
            mount("proc", in_jail("proc.whole"), PLAIN | MountFlags::NOEXEC, ""),
            bind(&self.path, in_jail("runsc"), READ_ONLY, None),
            agent_at(in_jail(AGENT)),
            bind("/dev/null", in_jail("dev/null"), MountAttrFlags::MOUNT_ATTR_RDONLY, None),
        ]);
        // `runsc` shows its sandbox as much memory as it finds here.
        plan.meminfo(inputs, in_jail("proc/meminfo"));
        plan.steps.push(match &inputs.spec.restore {
            Some(restore) => bind(&restore.folder, in_jail(bundle::SAVED), READ_ONLY, inputs.own_map()),
            None => optional(Step::Append(PLACEHOLDER.into(), String::new())),
        });
        // One by one, since each may be a link to a place that the jail lacks.
        for sidecar in &self.sidecars {
            let at = in_jail(SIDECARS).join(sidecar.file_name().unwrap_or_default());
            plan.steps.push(bind(sidecar, at, READ_ONLY, None));
        }
        plan.late_steps.push(bind(ROOT, in_jail(ROOT), SAFE, None));
    }

    fn mount_point(&self, number: usize, mount: &Mount) -> PathBuf {
        match bundle::separate_mount(number, mount) {
            Some(place) => in_jail(place),
            None => staged(&mount.destination),
        }
    }

    fn limits(&self, asked: Limits) -> Limits {
        overhead::add_to(asked)
    }

    fn run(&self, child: &Child<'_>) -> Result<Program, BootFailure> {
        child.build()?;
        child.finish_building()?;
        let cgroups = child.cgroups.open_for_agent(false).during("open the cgroups")?;
        let alarm = child.cgroups.kill_all_on_oom().during("watch the memory limit")?;
        // Were its code charged to the workload, it would be read over and over near the limit, and not be killed.
        let runsc = fs::File::open(in_jail("runsc")).during("open runsc")?;
        let _ = arenite_sys::memory::preload(&runsc);
        if let Ok(sentry) = fs::File::open(in_jail(SIDECARS).join(SENTRY)) {
            let _ = arenite_sys::memory::preload(&sentry);
        }
        let mut saves = None;
        if let Some(checkpoints) = &self.checkpoints {
            let socket = SaveSocket::make(&child.inputs.spec.folder).during("make the socket for saves")?;
            saves = Some((checkpoints, socket));
        }
        container::pivot_root(JAIL).during("enter the new root")?;
        child.drop_host_rights(|block| block.first)?;
        // `runsc` needs power over these two, so they are made within the user namespace.
        namespaces::unshare(Namespaces::NETWORK | Namespaces::MOUNT).during("make the network namespace")?;
        if child.inputs.spec.online {
            make_network_devices().during("make the network devices, of the kind veth")?;
        }
        bundle::write(child.inputs).during("describe the sandbox to runsc")?;
        if let Some(checkpoints) = &self.checkpoints
            && child.inputs.spec.restore.is_some()
        {
            manifest::check(child, checkpoints).map_err(io::Error::other).during(manifest::RESTORE_STEP)?;
        }
        let Err(failure) = supervisor::serve(child, &cgroups, alarm, saves);
        Err(failure)
    }
}

/// Makes a veth pair. gVisor's network stack takes one end. What comes out of the other is caught as on any back end.
fn make_network_devices() -> io::Result<()> {
    // `runsc` would take a device that has any address.
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
    for devices in ["all", "default"] {
        fs::write(format!("/proc/sys/net/ipv4/conf/{devices}/arp_ignore"), "0")?;
    }
    namespaces::bring_up_loopback()?;
    routes::add_veth_pair(routes::socket()?.as_fd(), ADDRESS, RESOLVER, MTU)?;
    // Older versions of `runsc` take a namespace for the host's if it has a certain sysctl, which since
    // Linux 6.10 every namespace has. So hide them all.
    Ok(rustix::mount::mount("tmpfs", "/proc/sys/net", "tmpfs", PLAIN, None)?)
}
