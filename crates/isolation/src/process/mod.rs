//! The `process` back end: the host's own processes, held by Landlock and seccomp where the kernel
//! has them. It needs no privilege, and it is not a container.

mod ruleset;
mod shortcuts;

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use arenite_protocol::Ids;
use arenite_sys::process::Fork;
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet};

use self::shortcuts::Shortcuts;
use crate::agent::{Bequest, During, Failure, Handover};
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::error::{Context, Error};
use crate::folder::Record;
use crate::ids::{NOBODY, is_kernels_root};
use crate::seccomp::{Confinement, Policy};
use crate::{Backend, Facts, Launched, Layout, Spec, cores, mount_table};

const NOT_A_CONTAINER: &str = "the process back end is not a container: the program runs among the host's own processes, so do not give it hostile code";

const OPEN_USR: &str = "started by root, where it cannot mount or with a Python that only root may read, the program \
                        can read root's private files under /usr; run as an ordinary user";

/// What an agent started by root needs to run commands as `nobody` and to end them.
const TO_SWITCH_USERS: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::CHOWN);

pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    let cgroups = Cgroups::plan(spec, &mount_table::read());
    let mut warnings = vec![NOT_A_CONTAINER.to_owned()];
    warnings.extend(cgroups.review(&spec.limits)?);
    // Landlock does not guard modes and owners, so the host's root must not stay root.
    let held = thread::capabilities(None).step("read this process's capabilities")?.effective;
    let as_nobody = is_kernels_root() && held.contains(TO_SWITCH_USERS) && can_be_nobody();
    if is_kernels_root() && !as_nobody {
        warnings.push(
            "the program runs with root's id, as this process cannot change it; run as an ordinary user"
                .into(),
        );
    }
    let disks = Disks::provide(spec, &mut warnings)?;
    let layout = make_layout(spec, &disks, as_nobody)?;
    let landlock = ruleset::build(spec, &layout)
        .map_err(|error| Error::failed("make the Landlock rules", std::io::Error::other(error)))?;
    let filter = Policy {
        confinement: Confinement::None,
        forbid_set_id: true,
        preallocation: disks.preallocation(spec),
        feign_chown: false,
        agent_needs_clone3: cgroups.is_unified(),
    };
    let filter = Some(filter).filter(|_| arenite_sys::filters::seccomp_available());
    let mut protections = vec![("ids".to_owned(), if as_nobody { "nobody" } else { "your own" }.to_owned())];
    ruleset::report(landlock.is_some(), &mut protections, &mut warnings);
    match filter {
        Some(_) => protections.push(("system calls".into(), "a seccomp allow-list, without sockets".into())),
        None => warnings.push(
            "this kernel has no seccomp: the program can use the network and the host's sockets".into(),
        ),
    }
    protections.extend(cgroups.describe().into_iter().chain([disks.describe()]));

    let record = Record::begin(&spec.folder, &cgroups)?;
    cgroups.create(&spec.limits)?;
    let birthplace = cgroups.agent_birthplace()?;
    let handover = Handover::new(spec)?;
    let landlock = landlock.as_ref().map(AsFd::as_fd);
    let keep: Vec<_> = handover.descriptors().into_iter().chain(landlock).collect();
    let confine = || {
        handover.wait_for_parent()?;
        cgroups.join_as_agent().during("join the cgroups")?;
        let cores = spec.limits.cpus.and_then(|cpus| cores::choose(cpus.value(), &spec.id));
        cores.map_or(Ok(()), |cores| cores::pin(&cores)).during("set the CPU affinity")?;
        rustix::process::chdir("/").during("leave the caller's folder")?;
        let (mut own_capabilities, mut user_capabilities) = (CapabilitySet::empty(), CapabilitySet::empty());
        if as_nobody {
            thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
                .during("keep capabilities")?;
            if make_shortcuts(spec, &disks)? {
                // This one permits nothing. But the host's other processes of `nobody` lack it, and so
                // cannot trace the program or reach its files through `/proc`.
                user_capabilities = held & CapabilitySet::NET_BROADCAST;
            } else {
                user_capabilities = right_to_pass(held, landlock.is_some());
                handover.warn(OPEN_USR.into());
            }
            // The extra one is for borrowing the file of a large `fallocate`.
            own_capabilities = TO_SWITCH_USERS | CapabilitySet::SYS_PTRACE | user_capabilities;
        }
        let bequest = Bequest {
            executable: crate::executable::in_memory().during("load the agent")?,
            cgroups: cgroups.open_for_agent(None).during("open the cgroups")?,
            leases: &[],
            landlock,
            filter,
            contained: false,
            root_capabilities: CapabilitySet::empty(),
            user_capabilities,
            groups: Default::default(),
            sudo: false,
        };
        handover.become_agent(own_capabilities, bequest)
    };
    let fork = Fork { keep: &keep, cgroup: birthplace.as_ref().map(AsFd::as_fd), ..Fork::default() };
    let pid = fork.run(|| handover.in_child(confine)).step("start a process")?;
    let (tether, more_warnings) = handover.see_through(
        pid,
        || record.note_agent(pid),
        |failure| Error::failed(failure.step, failure.cause),
    )?;
    warnings.extend(more_warnings);
    Ok(Launched {
        pid,
        tether,
        facts: Facts {
            backend: Backend::Process,
            layout,
            protections,
            warnings,
            guards: disks.guards(),
            can_snapshot: false,
            home_is_layer: false,
            one_id: true,
            sudo: false,
            unenforced: cgroups.unenforced(),
        },
    })
}

/// The way to the workspace, and perhaps to Python, leads through folders that only root may enter.
/// Returns whether `nobody` now has one of its own.
fn make_shortcuts(spec: &Spec, disks: &Disks) -> Result<bool, Failure> {
    let rest = disks.rest.area.0.as_path();
    let mut paths = vec![rest];
    paths.extend(disks.home.as_ref().map(|home| home.area.0.as_path()));
    for mount in &spec.mounts {
        if !mount.source.metadata().is_ok_and(|found| found.permissions().mode() & 0o004 != 0) {
            return Ok(false);
        }
        paths.push(&mount.source);
    }
    let Ok(shortcuts) = Shortcuts::prepare(&paths) else { return Ok(false) };
    // The data folder keeps the host's users away.
    fs::set_permissions(rest, fs::Permissions::from_mode(0o755)).during("open the sandbox's folder")?;
    shortcuts.mount().during("mount the sandbox's folders")?;
    Ok(true)
}

/// The capability that takes `nobody` through those folders where there are no shortcuts.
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
    fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.lines().any(covers))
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
        made.step(format_args!("make {}", path.display())).map(|()| path)
    };
    let rest = &disks.rest.area.0;
    let home = make(disks.home.as_ref().map_or(rest.join("home"), |home| home.area.0.clone()))?;
    // A user who has closed its own home could not even run the command that opens it.
    let opened = home.metadata().map(|found| fs::Permissions::from_mode(found.permissions().mode() | 0o700));
    opened.and_then(|mode| fs::set_permissions(&home, mode)).step("open the home")?;
    Ok(Layout {
        user,
        user_name: spec.user.clone().unwrap_or_else(|| "sandbox".into()),
        home,
        workspace: make(rest.join("workspace"))?,
        scripts: make(rest.join("scripts"))?,
        temporary: Some(make(rest.join("tmp"))?),
        search_path: arenite_image::search_path(),
        shell: arenite_image::shell(),
        workdir: None,
        env: Default::default(),
    })
}
