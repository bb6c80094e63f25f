//! The `docker` back end: the agent as the first process of a container that has no network.
//!
//! The container has one socket of ours, on which the agent is briefed and given its listener. After
//! that the socket is dead, so nothing inside can reach the agent or the host.

mod client;
mod container;
mod endpoint;
mod home;
mod images;
mod kept;
mod settings;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;

use arenite_protocol::{Chore, Door, Ids};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;
use serde_json::Value;

use self::client::{Answer, Client, unavailable};
use self::container::Container;
pub use self::container::release;
pub use self::home::remove as remove_home;
pub use self::images::DockerImages;
use self::images::HostSkeleton;
pub use self::kept::remove as remove_kept;
use crate::agent::{AGENT_INSIDE, Briefing, LAUNCH_PATIENCE, Tether};
use crate::cgroup::{self, Cgroups, Version};
use crate::error::{Context, Error};
use crate::folder::{self, Record};
use crate::inhabitant::Inhabitant;
use crate::seccomp::{Confinement, Policy, Preallocation};
use crate::{Access, Backend, Facts, Launched, Life, Spec, Unenforced, cores, executable, mount_table};

const BOOT_SOCKET: &str = "boot.sock";

/// The machine's UUID and serial numbers, which the host's root may read.
const FIRMWARE_IDS: &str = "/sys/devices/virtual/dmi";

const OPEN_USR: &str =
    "root inside is the host's root, and can read root's private files under /usr; give --user or --image";
const NO_DISK_LIMIT: &str = "no disk limit is enforced on the docker back end; use native or gvisor";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Info {
    server_version: String,
    cgroup_version: String,
    memory_limit: bool,
    pids_limit: bool,
    cpu_cfs_quota: bool,
}

pub fn launch(spec: &Spec) -> Result<Launched, Error> {
    let client = Client::find()?;
    let info: Info = client.ask("GET", "/info").and_then(Answer::json).step("ask Docker what it can do")?;
    let enforced = [info.memory_limit, info.pids_limit, info.cpu_cfs_quota];
    let mut warnings = Vec::from_iter(cgroup::review(
        &spec.limits,
        enforced,
        "this Docker engine lacks the cgroup controller; see `docker info`",
    )?);
    warnings.push(NO_DISK_LIMIT.into());
    let record = Record::begin(&spec.folder, &Cgroups::default())?;
    let cores = spec.limits.cpus.and_then(|cpus| cores::choose(cpus.value(), &spec.id));
    let (image, inhabitant, mut mounts) = furnish(&client, spec, cores.as_deref())?;
    // By a link and a volume, an image can have a file of its own at any path that it can foresee.
    let agent = format!("{AGENT_INSIDE}-{}", arenite_image::random_name());
    mounts.push(settings::bind(
        &executable::stored(&spec.images).step("store the agent")?,
        agent.as_ref(),
        false,
    )?);
    warnings
        .extend((spec.image.is_none() && (inhabitant.user.uid == 0 || spec.sudo)).then(|| OPEN_USR.into()));

    warnings.extend(closed_mounts(spec, inhabitant.layout.user));

    let (listener, boot) =
        (folder::listen(&spec.folder)?, listen_for_boot(spec).step("make the boot socket")?);
    let mut settings =
        settings::sandbox(spec, &image, &agent, &shared_in_proc().step("list /proc")?, mounts, enforced);
    if fs::exists("/proc/sys/net/ipv6").unwrap_or_default() {
        // Or there would be no ::1.
        settings["HostConfig"]["Sysctls"] = serde_json::json!({"net.ipv6.conf.lo.disable_ipv6": "0"});
    }
    let area = spec.durable.then_some(&spec.rest);
    let earlier = area.map(|_| kept::restore(&client, spec, &mut settings));
    let earlier = earlier.transpose().step("take the files over from the sandbox's last container")?;
    let container =
        Container::create(&client, &spec.folder, &spec.id, &settings, area).map_err(explain_refusal)?;
    if let Some(earlier) = earlier {
        if earlier.is_lost {
            warnings.push(kept::LOST.into());
        }
        kept::hand_over(&client, spec, earlier, &container).step("record the container")?;
    }
    let socket = container.start().and_then(|end| meet(&boot, end)).step("start the container")?;
    let pid = arenite_sys::sockets::peer(socket.as_fd()).step("find the agent")?;
    let pid =
        pid.ok_or_else(|| unavailable("the engine's containers are outside this process's PID namespace"))?;
    record.note_agent(pid)?;

    let version = if info.cgroup_version == "2" { Version::V2 } else { Version::V1 };
    let briefing = Briefing {
        spec,
        user: &inhabitant.user,
        agent: &agent,
        door: Door::Listener(listener.as_raw_fd()),
        gauges: cgroup::gauges_inside(version),
        descriptors: vec![listener.as_fd()],
        chores: chores(spec, &inhabitant, cores),
        root_capabilities: settings::ROOT_CAPABILITIES,
    };
    briefing.send(&socket).step("brief the agent")?;
    let (tether, _) =
        Tether::follow(socket, false).map_err(|failure| Error::failed(failure.step, failure.cause))?;
    let facts = Facts {
        backend: Backend::Docker,
        layout: inhabitant.layout,
        protections: protections(&info).chain(cgroup::describe(version, enforced)).collect(),
        warnings,
        guards: Default::default(),
        can_snapshot: false,
        home_is_layer: false,
        one_id: false,
        sudo: spec.sudo,
        unenforced: Unenforced {
            memory: !info.memory_limit,
            cpus: !info.cpu_cfs_quota,
            tasks: !info.pids_limit,
            disk: true,
        },
    };
    Ok(Launched { pid, tether, facts })
}

/// Docker cannot map a mount's owner to the sandbox's user. Warns of each that the user then cannot write to.
fn closed_mounts(spec: &Spec, user: Ids) -> Vec<String> {
    let mut warnings = Vec::new();
    for mount in spec.mounts.iter().filter(|mount| mount.access == Access::Write) {
        let Ok(found) = mount.source.metadata() else { continue };
        let is_open = found.mode() & 0o002 != 0 || (found.gid() == user.gid && found.mode() & 0o020 != 0);
        if user.uid != 0 && user.uid != found.uid() && !is_open {
            warnings.push(format!(
                "the sandbox's user cannot write to {}, as Docker cannot map its owner; use native, or give it to the id {}",
                mount.source.display(),
                user.uid
            ));
        }
    }
    warnings
}

fn explain_refusal(cause: io::Error) -> Error {
    if cause.to_string().contains("bind source path does not exist") {
        let why =
            "the engine does not see this process's files, as from a virtual machine or around a container";
        unavailable(format_args!("{why}: {cause}"))
    } else {
        Error::failed("make the container", cause)
    }
}

/// What an enclosure does from outside, and in a container only the agent can.
fn chores(spec: &Spec, inhabitant: &Inhabitant, cores: Option<Vec<usize>>) -> Vec<Chore> {
    let filter = Policy {
        confinement: Confinement::Namespaces,
        forbid_set_id: spec.mounts.iter().any(|mount| mount.access == Access::Write),
        preallocation: Preallocation::Below2GiB,
        feign_chown: false,
        agent_needs_clone3: false,
    };
    let mut chores = vec![Chore::Spare(spec.mounts.iter().map(|mount| mount.destination.clone()).collect())];
    chores.extend(inhabitant.chores(&spec.life));
    if let Life::Independent { home: Some(_) } = spec.life {
        // It is ours until its first start.
        let (path, ours) = (inhabitant.layout.home.clone(), rustix::process::geteuid().as_raw());
        chores.push(Chore::Provide {
            path: path.clone(),
            owner: inhabitant.layout.user,
            take_from: Some(ours),
        });
        chores.push(Chore::Reopen(path));
    }
    chores.extend(cores.map(|cores| Chore::Pin { cores }));
    chores.push(Chore::Filter(filter.for_agent()));
    chores
}

fn protections(info: &Info) -> impl Iterator<Item = (String, String)> {
    let protections = [
        ("namespaces", format!("a container of Docker {}, with no network device", info.server_version)),
        ("ids", "the engine's: unless it is rootless or remaps them, root inside is the host's root".into()),
        (
            "files",
            "the host's /usr, read-only, and all of it readable by root inside; nothing else of the host"
                .into(),
        ),
        ("system calls", "Docker's filter, a seccomp allow-list, and no_new_privs".into()),
    ];
    protections.into_iter().map(|(subject, text)| (subject.into(), text))
}

/// The image to run, its user, and all that is mounted.
fn furnish(
    client: &Client,
    spec: &Spec,
    cores: Option<&[usize]>,
) -> Result<(String, Inhabitant, Vec<Value>), Error> {
    let points = mount_points();
    let (image, inhabitant, mut mounts) = match &spec.image {
        Some(image) => {
            let id = images::id_of(client, image)?;
            let survey = images::survey(client, spec, image, &id).step("read the image's accounts")?;
            (id, Inhabitant::of(spec, image, survey)?, Vec::new())
        }
        None => {
            let inhabitant = Inhabitant::of_host_image(spec)?;
            let skeleton = HostSkeleton::provide(client, &spec.images).step("give Docker the host image")?;
            (skeleton.name, inhabitant, settings::system(&skeleton.folders, &points)?)
        }
    };
    mounts.push(settings::bind(&spec.folder.join(BOOT_SOCKET), settings::BOOT_INSIDE.as_ref(), false)?);
    if let Some(cores) = cores {
        let online = spec.folder.join("online");
        fs::write(&online, cores::list(cores))
            .and_then(|()| fs::set_permissions(&online, fs::Permissions::from_mode(0o644)))
            .step("list the cores")?;
        mounts.push(settings::bind(&online, "/sys/devices/system/cpu/online".as_ref(), false)?);
    }
    if fs::exists(FIRMWARE_IDS).unwrap_or_default() {
        let empty = spec.folder.join("empty");
        fs::create_dir_all(&empty).step("hide the machine's serial numbers")?;
        mounts.push(settings::bind(&empty, FIRMWARE_IDS.as_ref(), false)?);
    }
    if let Life::Independent { home: Some(home) } = &spec.life {
        let is_new = home::provide(home, client, &spec.images).step("make the home")?;
        let at = &inhabitant.layout.home;
        mounts.push(if is_new && spec.image.is_some() {
            settings::seeded(&home.0, at)?
        } else {
            settings::bind(&home.0, at, true)?
        });
    }
    for mount in &spec.mounts {
        mount.source.metadata().step(format_args!("mount {}", mount.source.display()))?;
        mount.check()?;
        mounts.extend(settings::tree(
            &mount.source,
            &mount.destination,
            mount.access == Access::Write,
            &points,
        )?);
    }
    Ok((image, inhabitant, mounts))
}

fn mount_points() -> BTreeSet<PathBuf> {
    mount_table::read().into_iter().map(|mount| mount.point).collect()
}

/// What root inside owns in `/proc`, and must not change: the agent's entries, and the kernel's own, whose
/// modes are the same for the whole machine.
fn shared_in_proc() -> io::Result<Vec<PathBuf>> {
    let mut paths = vec!["/proc/1".into()];
    for entry in fs::read_dir("/proc")?.flatten() {
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        paths.extend((!is_process && !entry.file_type()?.is_symlink()).then(|| entry.path()));
    }
    Ok(paths)
}

fn listen_for_boot(spec: &Spec) -> io::Result<UnixListener> {
    let opened = File::open(&spec.folder)?;
    let listener = UnixListener::bind(folder::path_of(&opened).join(BOOT_SOCKET))?;
    // The data folder keeps all but the container away.
    fs::set_permissions(spec.folder.join(BOOT_SOCKET), fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// Waits for the agent to call, or for the container's `end`.
fn meet(boot: &UnixListener, end: Answer) -> io::Result<UnixStream> {
    let mut waits = [PollFd::new(boot, PollFlags::IN), PollFd::new(end.body.get_ref(), PollFlags::IN)];
    let patience = Timespec::try_from(LAUNCH_PATIENCE).ok();
    rustix::io::retry_on_intr(|| poll(&mut waits, patience.as_ref()))?;
    match waits.map(|wait| !wait.revents().is_empty()) {
        [true, _] => Ok(boot.accept()?.0),
        [_, true] => Err(io::Error::other(format!(
            "the agent ended at once, with code {}",
            end.json::<Value>()?["StatusCode"]
        ))),
        _ => Err(io::ErrorKind::TimedOut.into()),
    }
}
