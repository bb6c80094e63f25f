//! The `docker` back end: the agent as the first process of a container that has no network.
//!
//! The container has one socket of ours, on which the agent gets its configuration and its listener. After
//! that the socket is dead, so nothing inside can reach the agent or the host.

mod archives;
mod client;
mod container;
mod endpoint;
mod export;
mod fill;
mod handle;
mod home;
mod images;
mod info;
mod kept;
mod meminfo;
mod settings;
mod volumes;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use arenite_protocol::{ConnectionSource, Ids, SetupStep};
use arenite_sys::descriptors::path_of;
use arenite_sys::mount_table;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::CapabilitySet;
use serde_json::Value;

use self::client::{Answer, Client, unavailable};
use self::container::Container;
use self::handle::DockerHandle;
use self::images::{DockerImages, HostSkeleton};
use self::info::Info;
use crate::agent_process::AgentProcess;
use crate::boot::{BOOT_TIMEOUT, BootFailure, ExternalAgent, Tether};
use crate::cgroup::{self, Cgroups, Version};
use crate::disk::PreparedVolume;
use crate::driver::Driver;
use crate::error::{Context, Error};
use crate::executable::{self, AGENT_INSIDE};
use crate::folder::{self, Record};
use crate::handle::Handle;
use crate::seccomp::{Confinement, Policy, Preallocation};
use crate::user_setup::UserSetup;
use crate::{
    Access, Area, Backend, Facts, LaunchMode, Launched, OwnFiles, OwnImages, Spec, Unenforced, cores,
    privileged_files,
};

const BOOT_SOCKET: &str = "boot.sock";

/// The machine's UUID and serial numbers, which the host's root may read.
const FIRMWARE_IDS: &str = "/sys/devices/virtual/dmi";

const OPEN_USR: &str =
    "root inside is the host's root, and can read root's private files under /usr; give --user or --image";
const NO_DISK_LIMIT: &str = "no disk limit is enforced on the docker back end; use native or gvisor";

pub struct Docker;

impl Driver for Docker {
    fn launch(&self, spec: &Spec) -> Result<Launched, Error> {
        launch(spec)
    }

    fn attach(&self, agent: AgentProcess) -> Box<dyn Handle> {
        Box::new(DockerHandle(agent))
    }

    fn release(&self, folder: &Path) -> io::Result<()> {
        container::release(folder)
    }

    fn remove_area(&self, area: &Area) -> io::Result<()> {
        home::remove(area)?;
        kept::remove(area)?;
        crate::remove_tree(&area.pending_import())
    }

    fn own_files(&self) -> Option<&dyn OwnFiles> {
        Some(&export::DockerFiles)
    }

    fn own_images(&self) -> Option<&dyn OwnImages> {
        Some(&DockerImages)
    }
}

fn launch(spec: &Spec) -> Result<Launched, Error> {
    let client = Client::find()?;
    let info = Info::of(&client)?;
    let enforced = info.enforced();
    let mut warnings = Vec::new();
    let fix = "this Docker engine lacks the cgroup controller; see `docker info`";
    if let Some(warning) = enforced.check(&spec.limits, fix)? {
        warnings.push(warning);
    }
    warnings.push(NO_DISK_LIMIT.into());
    let record = Record::begin(&spec.folder, &Cgroups::default())?;
    let cores = cores::choose(spec);
    let (image, user_setup, mut mounts) = image_and_mounts(&client, spec, cores.as_deref())?;
    // Their loop devices stay attached until the engine has mounted them.
    let volumes = PreparedVolume::all_of(spec)?;
    for volume in &volumes {
        if volume.device.is_none() {
            home::mark(&Area(volume.mount.source.clone()), &client, &spec.images).step("mark a volume")?;
        }
        mounts.push(volumes::mount(volume)?);
    }
    // By a link and a volume, an image can have a file of its own at any path that it can foresee.
    let agent = format!("{AGENT_INSIDE}-{}", arenite_image::random_name());
    mounts.push(settings::bind(
        &executable::stored(&spec.images).step("store the agent")?,
        agent.as_ref(),
        false,
    )?);
    if spec.image.is_none() && (user_setup.user.uid == 0 || spec.sudo) {
        warnings.push(OPEN_USR.into());
    }
    warnings.extend(unwritable_mounts(spec, user_setup.layout.user));
    warnings.extend(volumes::owner_warnings(spec, user_setup.layout.user));

    let listener = folder::listen(&spec.folder)?;
    let boot = listen_for_boot(spec).step("make the boot socket")?;
    let mut settings =
        settings::sandbox(spec, &image, &agent, &shared_in_proc().step("list /proc")?, mounts, enforced);
    if fs::exists("/proc/sys/net/ipv6").unwrap_or_default() {
        // Or there would be no ::1.
        settings["HostConfig"]["Sysctls"] = serde_json::json!({"net.ipv6.conf.lo.disable_ipv6": "0"});
    }
    let container = fill::around(&volumes, || create_container(&client, spec, settings, &mut warnings))?;
    let end = container.start().step("start the container")?;
    let socket = accept_agent(&boot, end).step("start the container")?;
    let pid = arenite_sys::sockets::peer(socket.as_fd()).step("find the agent")?;
    let pid =
        pid.ok_or_else(|| unavailable("the engine's containers are outside this process's PID namespace"))?;
    record.note_agent(pid)?;

    let version = if info.cgroup_version == "2" { Version::V2 } else { Version::V1 };
    let external_agent = ExternalAgent {
        spec,
        user: &user_setup.user,
        agent: &agent,
        connections: ConnectionSource::Listener(listener.as_raw_fd()),
        usage: cgroup::usage_sources_inside(version),
        descriptors: vec![listener.as_fd()],
        setup_steps: setup_steps(spec, &user_setup, cores),
        root_capabilities: settings::ROOT_CAPABILITIES,
    };
    external_agent.send(&socket).step("brief the agent")?;
    let (tether, _) = Tether::follow(socket, false).map_err(BootFailure::into_error)?;
    let mut protections = protections(&info);
    if let Some(limits) = enforced.describe(version) {
        protections.push(limits);
    }
    let facts = Facts {
        backend: Backend::Docker,
        layout: user_setup.layout,
        protections,
        warnings,
        disk_enforcement: Default::default(),
        can_snapshot: false,
        home_is_layer: false,
        added: Vec::new(),
        one_id: false,
        sudo: spec.sudo,
        unenforced: Unenforced { disk: true, ..enforced.unenforced() },
        warm_group: None,
        writable_volumes: PreparedVolume::writable(&volumes),
    };
    Ok(Launched { pid, tether, facts })
}

/// Docker cannot map a mount's owner to the sandbox's user. Warns of each that the user then cannot write to.
fn unwritable_mounts(spec: &Spec, user: Ids) -> Vec<String> {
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

/// The container of a durable sandbox has the files of its last one, and takes its place.
fn create_container<'a>(
    client: &'a Client,
    spec: &Spec,
    mut settings: Value,
    warnings: &mut Vec<String>,
) -> Result<Container<'a>, Error> {
    let create = |settings: &Value, area| {
        Container::create(client, &spec.folder, &spec.id, settings, area)
            .map_err(|cause| explain_refusal(client, spec, settings, cause))
    };
    if !spec.durable {
        return create(&settings, None);
    }
    let previous = kept::restore(client, spec, &mut settings)
        .step("take the files over from the sandbox's last container")?;
    let container = create(&settings, Some(&spec.rootfs))?;
    if previous.is_lost {
        warnings.push(kept::LOST.into());
    }
    kept::switch_to(client, spec, previous, &container).step("record the container")?;
    Ok(container)
}

fn explain_refusal(client: &Client, spec: &Spec, settings: &Value, cause: io::Error) -> Error {
    if cause.kind() == io::ErrorKind::InvalidInput && refuses_our_paths(client, spec, settings) {
        let why =
            "the engine does not see this process's files, as from a virtual machine or around a container";
        return unavailable(format_args!("{why}: {cause}"));
    }
    Error::failed("make the container", cause)
}

/// The engine has one status for all that can be wrong with a request. So ask for a container that has
/// the same image, and only the sources of the bind mounts, which all exist here.
fn refuses_our_paths(client: &Client, spec: &Spec, settings: &Value) -> bool {
    let mut mounts = Vec::new();
    for mount in settings["HostConfig"]["Mounts"].as_array().into_iter().flatten() {
        if mount["Type"] == "bind" {
            let mut mount = mount.clone();
            mount["Target"] = format!("/mnt/{}", mounts.len()).into();
            mounts.push(mount);
        }
    }
    let image = settings["Image"].as_str().unwrap_or_default();
    let probe = settings::base(image, &["none"], CapabilitySet::empty(), mounts);
    // If the engine does make it, it is never started, and cleaning the folder removes it.
    let made = Container::create(client, &spec.folder, &spec.id, &probe, None);
    made.is_err_and(|error| error.kind() == io::ErrorKind::InvalidInput)
}

/// What a launcher does from outside in a container of ours, and in Docker's only the agent can.
fn setup_steps(spec: &Spec, user_setup: &UserSetup, cores: Option<Vec<usize>>) -> Vec<SetupStep> {
    let filter = Policy {
        confinement: Confinement::Namespaces,
        forbid_set_id: spec.has_writable_mount(),
        preallocation: Preallocation::Below2GiB,
        fake_chown: false,
        holds_renames: false,
        agent_needs_clone3: false,
    };
    let mut setup_steps =
        vec![SetupStep::Protect(spec.mounts.iter().map(|mount| mount.destination.clone()).collect())];
    setup_steps.extend(user_setup.setup_steps(&spec.mode));
    if let LaunchMode::Detached { home: Some(_) } = spec.mode {
        // It is ours until its first start.
        let path = user_setup.layout.home.clone();
        let ours = rustix::process::geteuid().as_raw();
        setup_steps.push(SetupStep::EnsureFolder {
            path: path.clone(),
            owner: user_setup.layout.user,
            take_from: Some(ours),
        });
        setup_steps.push(SetupStep::RestoreOwnerAccess(path));
    }
    if let Some(cores) = cores {
        setup_steps.push(SetupStep::PinCores { cores });
    }
    setup_steps.push(SetupStep::Seccomp(filter.for_agent()));
    setup_steps
}

fn protections(info: &Info) -> Vec<(String, String)> {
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
    protections.into_iter().map(|(subject, text)| (subject.into(), text)).collect()
}

/// The image to run, its user, and all that is mounted.
fn image_and_mounts(
    client: &Client,
    spec: &Spec,
    cores: Option<&[usize]>,
) -> Result<(String, UserSetup, Vec<Value>), Error> {
    let points = mount_table::points();
    let (image, user_setup, mut mounts) = match &spec.image {
        Some(image) => {
            let id = images::id_of(client, image)?;
            let accounts =
                images::read_accounts(client, spec, image, &id).step("read the image's accounts")?;
            (id, UserSetup::of(spec, image, accounts)?, Vec::new())
        }
        None => {
            let user_setup = UserSetup::of_host_image(spec)?;
            let skeleton = HostSkeleton::import(client, &spec.images).step("give Docker the host image")?;
            (skeleton.name, user_setup, settings::system(&skeleton.folders, &points)?)
        }
    };
    mounts.push(settings::bind(&spec.folder.join(BOOT_SOCKET), settings::BOOT_INSIDE.as_ref(), false)?);
    // The CPU limit of a detached sandbox can change.
    if cores.is_some() || !spec.is_tethered() {
        let online = cores::write_online(&spec.folder, cores).step("list the cores")?;
        mounts.push(settings::bind(&online, cores::ONLINE.as_ref(), false)?);
    }
    let meminfo = meminfo::write(&spec.folder, &spec.limits).step("write /proc/meminfo")?;
    mounts.push(settings::bind(&meminfo, arenite_protocol::Meminfo::PATH.as_ref(), false)?);
    if fs::exists(FIRMWARE_IDS).unwrap_or_default() {
        let empty = spec.folder.join("empty");
        fs::create_dir_all(&empty).step("hide the machine's serial numbers")?;
        mounts.push(settings::bind(&empty, FIRMWARE_IDS.as_ref(), false)?);
    }
    if let LaunchMode::Detached { home: Some(home) } = &spec.mode {
        let is_new = home::prepare(home, client, &spec.images).step("make the home")?;
        let at = &user_setup.layout.home;
        mounts.push(if is_new && spec.image.is_some() {
            settings::seeded(&home.0, at)?
        } else {
            settings::bind(&home.0, at, true)?
        });
    }
    for mount in spec.mounts.iter().filter(|mount| !matches!(mount.access, Access::Volume(_))) {
        mount.source.metadata().step(format_args!("mount {}", mount.source.display()))?;
        privileged_files::check(mount)?;
        mounts.extend(settings::tree(
            &mount.source,
            &mount.destination,
            mount.access == Access::Write,
            &points,
        )?);
    }
    Ok((image, user_setup, mounts))
}

/// What root inside owns in `/proc`, and must not change: the agent's entries, and the kernel's own, whose
/// modes are the same for the whole machine.
fn shared_in_proc() -> io::Result<Vec<PathBuf>> {
    let mut paths = vec!["/proc/1".into()];
    for entry in fs::read_dir("/proc")?.flatten() {
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if !is_process && !entry.file_type()?.is_symlink() {
            paths.push(entry.path());
        }
    }
    Ok(paths)
}

fn listen_for_boot(spec: &Spec) -> io::Result<UnixListener> {
    let opened = File::open(&spec.folder)?;
    let listener = UnixListener::bind(path_of(&opened).join(BOOT_SOCKET))?;
    // The data folder keeps all but the container away.
    fs::set_permissions(spec.folder.join(BOOT_SOCKET), fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

/// Waits for the agent to connect, or for the container's `end`.
fn accept_agent(boot: &UnixListener, end: Answer) -> io::Result<UnixStream> {
    let mut waits = [PollFd::new(boot, PollFlags::IN), PollFd::new(end.body.get_ref(), PollFlags::IN)];
    let timeout = Timespec::try_from(BOOT_TIMEOUT).ok();
    rustix::io::retry_on_intr(|| poll(&mut waits, timeout.as_ref()))?;
    match waits.map(|wait| !wait.revents().is_empty()) {
        [true, _] => Ok(boot.accept()?.0),
        [_, true] => Err(io::Error::other(format!(
            "the agent ended at once, with code {}",
            end.json::<Value>()?["StatusCode"]
        ))),
        _ => Err(io::ErrorKind::TimedOut.into()),
    }
}
