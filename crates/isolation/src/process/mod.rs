//! The `process` back end: the host's own processes, held by Landlock and seccomp where the kernel
//! has them. It needs no privilege, and it is not a container.

mod ruleset;

use std::fs;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use arenite_protocol::Ids;
use arenite_sys::process::Fork;
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, CapabilitiesSecureBits, CapabilitySet};

use crate::agent::{Bequest, During, Handover};
use crate::cgroup::Cgroups;
use crate::disk::Disks;
use crate::error::{Context, Error};
use crate::folder::Record;
use crate::ids::{NOBODY, is_kernels_root};
use crate::seccomp::{Confinement, Policy};
use crate::{Backend, Facts, Launched, Layout, Spec, cores, mount_table};

const NOT_A_CONTAINER: &str = "the process back end is not a container: the program runs among the host's own processes, so do not give it hostile code";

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
    if as_nobody {
        warnings.push(
            "started by root, the program can read root's private files under /usr; run as an ordinary user"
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
    // The way to the workspace, and perhaps to Python, leads through folders that only root may enter.
    // A default container has only the wider capability, which Landlock holds in since it guards truncation.
    let passage = match (as_nobody, held.contains(CapabilitySet::DAC_READ_SEARCH)) {
        (true, true) => CapabilitySet::DAC_READ_SEARCH,
        (true, false) if landlock.is_some() && arenite_sys::filters::landlock_version() >= Some(3) => {
            held & CapabilitySet::DAC_OVERRIDE
        }
        _ => CapabilitySet::empty(),
    };
    let confine = || {
        handover.wait_for_parent()?;
        cgroups.join_as_agent().during("join the cgroups")?;
        let cores = spec.limits.cpus.and_then(|cpus| cores::choose(cpus.value(), &spec.id));
        cores.map_or(Ok(()), |cores| cores::pin(&cores)).during("set the CPU affinity")?;
        rustix::process::chdir("/").during("leave the caller's folder")?;
        if as_nobody {
            thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)
                .during("keep capabilities")?;
        }
        let bequest = Bequest {
            executable: crate::executable::in_memory().during("load the agent")?,
            cgroups: cgroups.open_for_agent(None).during("open the cgroups")?,
            leases: &[],
            landlock,
            filter,
            contained: false,
            root_capabilities: CapabilitySet::empty(),
            user_capabilities: passage,
            groups: Default::default(),
            sudo: false,
        };
        // The extra one is for borrowing the file of a large `fallocate`.
        let for_root = TO_SWITCH_USERS | CapabilitySet::SYS_PTRACE;
        handover.become_agent(if as_nobody { for_root | passage } else { passage }, bequest)
    };
    let fork = Fork { keep: &keep, cgroup: birthplace.as_ref().map(AsFd::as_fd), ..Fork::default() };
    let pid = fork.run(|| handover.in_child(confine)).step("start a process")?;
    let (tether, _) = handover.see_through(
        pid,
        || record.note_agent(pid),
        |failure| Error::failed(failure.step, failure.cause),
    )?;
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
