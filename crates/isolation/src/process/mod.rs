//! The `process` back end: the host's own processes, held by Landlock and seccomp where the kernel
//! has them. It needs no privilege, and it is not a container.

mod bypass;
mod handle;
mod ruleset;

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use arenite_protocol::{Ids, Launch};
use arenite_sys::mount_table;
use arenite_sys::process::Fork;
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet};

use self::bypass::Bypass;
use self::handle::ProcessHandle;
use crate::agent_process::AgentProcess;
use crate::boot::{AgentConfig, BootChannel, BootFailure, During};
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::driver::Driver;
use crate::error::{Context, Error};
use crate::folder::Record;
use crate::handle::Handle;
use crate::ids::{NOBODY, is_host_root};
use crate::seccomp::{Confinement, Policy};
use crate::{Backend, Facts, Launched, Layout, Spec, cores};

const NOT_A_CONTAINER: &str = "the process back end is not a container: the program runs among the host's own processes, so do not give it hostile code";

const OPEN_USR: &str = "started by root, where it cannot mount or with a Python that only root may read, the program \
                        can read root's private files under /usr; run as an ordinary user";

/// What an agent started by root needs to run commands as `nobody` and to end them.
const TO_SWITCH_USERS: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::CHOWN);

pub struct Process;

impl Driver for Process {
    fn launch(&self, spec: &Spec) -> Result<Launched, Error> {
        launch(spec)
    }

    fn attach(&self, agent: AgentProcess) -> Box<dyn Handle> {
        Box::new(ProcessHandle(agent))
    }
}

fn launch(spec: &Spec) -> Result<Launched, Error> {
    let cgroups = Cgroups::plan(spec, &mount_table::read());
    let mut warnings = vec![NOT_A_CONTAINER.to_owned()];
    if let Some(warning) = cgroups.check_limits(&spec.limits)? {
        warnings.push(warning);
    }
    // Landlock does not guard modes and owners, so the host's root must not stay root.
    let held = thread::capabilities(None).step("read this process's capabilities")?.effective;
    let as_nobody = is_host_root() && held.contains(TO_SWITCH_USERS) && can_be_nobody();
    if is_host_root() && !as_nobody {
        warnings.push(
            "the program runs with root's id, as this process cannot change it; run as an ordinary user"
                .into(),
        );
    }
    let disks = Disks::prepare(spec, &mut warnings)?;
    let layout = make_layout(spec, &disks, as_nobody)?;
    let landlock = ruleset::build(spec, &layout)
        .map_err(|error| Error::failed("make the Landlock rules", std::io::Error::other(error)))?;
    let filter = Policy {
        confinement: Confinement::None,
        forbid_set_id: true,
        preallocation: disks.preallocation(spec),
        fake_chown: false,
        holds_renames: false,
        agent_needs_clone3: cgroups.is_unified(),
    };
    let filter = if arenite_sys::filters::seccomp_available() { Some(filter) } else { None };
    let mut protections = vec![("ids".to_owned(), if as_nobody { "nobody" } else { "your own" }.to_owned())];
    ruleset::report(landlock.is_some(), &mut protections, &mut warnings);
    match filter {
        Some(_) => protections.push(("system calls".into(), "a seccomp allow-list, without sockets".into())),
        None => warnings.push(
            "this kernel has no seccomp: the program can use the network and the host's sockets".into(),
        ),
    }
    if let Some(limits) = cgroups.describe() {
        protections.push(limits);
    }
    protections.push(disks.describe());

    let record = Record::begin(&spec.folder, &cgroups)?;
    cgroups.create(&spec.limits)?;
    let agent_cgroup = cgroups.agent_cgroup()?;
    let channel = BootChannel::new(spec)?;
    let landlock = landlock.as_ref().map(AsFd::as_fd);
    let mut keep = channel.descriptors().to_vec();
    if let Some(ruleset) = landlock {
        keep.push(ruleset);
    }
    let confine = || {
        channel.wait_for_parent()?;
        cgroups.join_as_agent().during("join the cgroups")?;
        if let Some(cores) = cores::choose(spec) {
            cores::pin(&cores).during("set the CPU affinity")?;
        }
        rustix::process::chdir("/").during("leave the caller's folder")?;
        let mut own_capabilities = CapabilitySet::empty();
        let mut user_capabilities = CapabilitySet::empty();
        if as_nobody {
            thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
                .during("keep capabilities")?;
            if mount_bypass(spec, &disks)? {
                // This one permits nothing. But the host's other processes of `nobody` lack it, and so
                // cannot trace the program or reach its files through `/proc`.
                user_capabilities = held & CapabilitySet::NET_BROADCAST;
            } else {
                user_capabilities = right_to_pass(held, landlock.is_some());
                channel.tell(&[Launch::Warning(OPEN_USR.into())]);
            }
            // The extra one is for borrowing the file of a large `fallocate`.
            own_capabilities = TO_SWITCH_USERS | CapabilitySet::SYS_PTRACE | user_capabilities;
        }
        let config = AgentConfig {
            executable: crate::executable::in_memory().during("load the agent")?,
            cgroups: cgroups.open_for_agent(false).during("open the cgroups")?,
            leases: &[],
            landlock,
            filter,
            contained: false,
            root_capabilities: CapabilitySet::empty(),
            user_capabilities,
            groups: Default::default(),
            sudo: false,
            meminfo: None,
        };
        channel.prepare_agent(own_capabilities, config)
    };
    let fork = Fork { keep: &keep, cgroup: agent_cgroup.as_ref().map(AsFd::as_fd), ..Fork::default() };
    let pid = fork.run(|| channel.in_child(confine)).step("start a process")?;
    let prepared = record.note_agent(pid).and_then(|()| channel.cue_child());
    let (tether, report) = channel.wait_for_agent(pid, prepared, BootFailure::into_error)?;
    warnings.extend(report.warnings);
    Ok(Launched {
        pid,
        tether,
        facts: Facts {
            backend: Backend::Process,
            layout,
            protections,
            warnings,
            disk_enforcement: disks.enforcement(),
            can_snapshot: false,
            home_is_layer: false,
            added: Vec::new(),
            one_id: true,
            sudo: false,
            unenforced: cgroups.unenforced(),
            warm_group: None,
            writable_volumes: Vec::new(),
        },
    })
}

/// The way to the working folder, and perhaps to Python, leads through folders that only root may enter.
/// Returns whether `nobody` now has a way around them.
fn mount_bypass(spec: &Spec, disks: &Disks) -> Result<bool, BootFailure> {
    let rootfs = disks.rootfs.area.0.as_path();
    let mut paths = vec![rootfs];
    paths.extend(disks.home.as_ref().map(|home| home.area.0.as_path()));
    for mount in &spec.mounts {
        if !mount.source.metadata().is_ok_and(|found| found.permissions().mode() & 0o004 != 0) {
            return Ok(false);
        }
        paths.push(&mount.source);
    }
    let Ok(bypass) = Bypass::prepare(&paths) else { return Ok(false) };
    // The data folder keeps the host's users away.
    fs::set_permissions(rootfs, fs::Permissions::from_mode(0o755)).during("open the sandbox's folder")?;
    bypass.mount().during("mount the sandbox's folders")?;
    Ok(true)
}

/// The capability that takes `nobody` through those folders where there is no bypass.
fn right_to_pass(held: CapabilitySet, has_landlock: bool) -> CapabilitySet {
    if held.contains(CapabilitySet::DAC_READ_SEARCH) {
        return CapabilitySet::DAC_READ_SEARCH;
    }
    // A default container has only the wider one, which Landlock holds in since it guards truncation.
    if has_landlock && arenite_sys::filters::landlock_version() >= Some(3) {
        return held & CapabilitySet::DAC_OVERRIDE;
    }
    CapabilitySet::empty()
}

/// Whether this process's user namespace has that id at all.
fn can_be_nobody() -> bool {
    let covers = |line: &str| match *line.split_whitespace().flat_map(str::parse).collect::<Vec<u64>>() {
        [first, _, count] => (first..first + count).contains(&NOBODY.into()),
        _ => false,
    };
    match fs::read_to_string("/proc/self/uid_map") {
        Ok(map) => map.lines().any(covers),
        Err(_) => true,
    }
}

fn make_layout(spec: &Spec, disks: &Disks, as_nobody: bool) -> Result<Layout, Error> {
    let user = if as_nobody {
        Ids { uid: NOBODY, gid: NOBODY }
    } else {
        Ids { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    };
    let make = |path: PathBuf| {
        let made = fs::create_dir_all(&path)
            .and_then(|()| std::os::unix::fs::lchown(&path, Some(user.uid), Some(user.gid)));
        made.step(format_args!("make {}", path.display()))?;
        Ok::<_, Error>(path)
    };
    let rootfs = &disks.rootfs.area.0;
    let home = match &disks.home {
        Some(home) => make(home.area.0.clone())?,
        None => make(rootfs.join("home"))?,
    };
    // A user who has closed its own home could not even run the command that opens it.
    let mode = home.metadata().step("open the home")?.permissions().mode();
    fs::set_permissions(&home, fs::Permissions::from_mode(mode | 0o700)).step("open the home")?;
    Ok(Layout {
        user,
        user_name: spec.user.clone().unwrap_or_else(|| "sandbox".into()),
        home,
        run_workdir: make(rootfs.join("workspace"))?,
        scripts: make(rootfs.join("scripts"))?,
        temporary: Some(make(rootfs.join("tmp"))?),
        search_path: arenite_image::search_path(),
        shell: arenite_image::shell(),
        workdir: None,
        env: Default::default(),
    })
}
