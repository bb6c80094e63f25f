//! What a container is given, in the engine's terms. Nothing here touches the machine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use arenite_image::{HOSTNAME, RESOLVER};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use crate::boot::{ExternalAgent, capabilities};
use crate::cgroup::Enforced;
use crate::{Error, Limits, Spec, VolumeAccess};

pub const BOOT_INSIDE: &str = "/dev/.arenite-boot";

/// Less than in a container of ours, since this root is the host's.
pub const ROOT_CAPABILITIES: CapabilitySet = capabilities::ROOT_CAPABILITIES
    .difference(CapabilitySet::SETPCAP)
    .difference(CapabilitySet::NET_BIND_SERVICE)
    .difference(CapabilitySet::SYS_CHROOT);

const CPU_PERIOD_MICROS: f64 = 100_000.0;

pub fn text(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::refused(format!("Docker cannot mount {path:?}, which is not UTF-8")))
}

pub fn bind(source: &Path, target: &Path, writable: bool) -> Result<Value, Error> {
    // Mounts that came along would stay writable.
    let options = json!({"NonRecursive": true});
    Ok(
        json!({"Type": "bind", "Source": text(source)?, "Target": text(target)?, "ReadOnly": !writable, "BindOptions": options}),
    )
}

/// As [`bind`], but the engine first fills the folder with what the image has there.
pub fn seeded(source: &Path, target: &Path) -> Result<Value, Error> {
    let driver = json!({"Name": "local", "Options": {"type": "none", "o": "bind", "device": text(source)?}});
    Ok(json!({"Type": "volume", "Target": text(target)?, "VolumeOptions": {"DriverConfig": driver}}))
}

/// As [`bind`], with each of the `points` that lies below `source`.
pub fn tree(
    source: &Path,
    target: &Path,
    writable: bool,
    points: &BTreeSet<PathBuf>,
) -> Result<Vec<Value>, Error> {
    let below = points
        .iter()
        .filter_map(|point| point.strip_prefix(source).ok())
        .filter(|rest| rest.parent().is_some());
    let below = below.map(|rest| bind(&source.join(rest), &target.join(rest), writable));
    [bind(source, target, writable)].into_iter().chain(below).collect()
}

pub fn system(folders: &[PathBuf], points: &BTreeSet<PathBuf>) -> Result<Vec<Value>, Error> {
    Ok(folders
        .iter()
        .map(|folder| tree(folder, folder, false, points))
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

/// What every container of ours has.
pub fn base(image: &str, argv: &[&str], capabilities: CapabilitySet, mounts: Vec<Value>) -> Value {
    json!({
        "Image": image,
        "Entrypoint": argv,
        "User": "0:0",
        "WorkingDir": "/",
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGKILL",
        "HostConfig": {
            "AutoRemove": true,
            "Init": false,
            "NetworkMode": "none",
            "IpcMode": "private",
            "CapDrop": ["ALL"],
            "CapAdd": capabilities::names(capabilities).collect::<Vec<_>>(),
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
            "Mounts": mounts,
        },
    })
}

pub fn sandbox(
    spec: &Spec,
    image: &str,
    agent: &str,
    read_only: &[PathBuf],
    mounts: Vec<Value>,
    enforced: Enforced,
) -> Value {
    // The agent takes capabilities away from commands, and makes the route and the sockets of the capture.
    let mut capabilities = ROOT_CAPABILITIES | CapabilitySet::SETPCAP;
    capabilities.set(CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW, spec.online);
    // And it confines its file workers to such a volume.
    let serves_volume =
        spec.volumes().any(|(mount, _)| mount.destination == Path::new(VolumeAccess::FOR_FILE_CALLS));
    capabilities.set(CapabilitySet::SYS_CHROOT, serves_volume);
    let mut settings = base(image, &[agent, BOOT_INSIDE], capabilities, mounts);
    settings["Hostname"] = HOSTNAME.into();
    settings["Labels"] = json!({"arenite.sandbox": spec.id, "arenite.folder": spec.folder.to_string_lossy()});
    let host_config = &mut settings["HostConfig"];
    add_limits(host_config, &spec.limits, spec.is_tethered(), enforced);
    for (name, value) in [
        ("ShmSize", json!(spec.limits.tmpfs_bytes())),
        ("ReadonlyPaths", json!(read_only)),
        ("Dns", json!([RESOLVER])),
        ("DnsSearch", json!(["."])),
        ("DnsOptions", json!(["ndots:1"])),
        ("ExtraHosts", json!([format!("{HOSTNAME}:127.0.1.1")])),
    ] {
        host_config[name] = value;
    }
    settings
}

/// Adds to a container's `HostConfig`, or to the body of an update. Leaves out the limits that are not `enforced`.
pub fn add_limits(config: &mut Value, limits: &Limits, is_tethered: bool, enforced: Enforced) {
    if enforced.memory {
        let memory = limits.memory_bytes.value().min(i64::MAX as u64);
        config["Memory"] = memory.into();
        config["MemorySwap"] = memory.into();
    }
    if enforced.tasks {
        let tasks = u64::from(limits.tasks.value()) + ExternalAgent::own_tasks(is_tethered);
        config["PidsLimit"] = tasks.min(1 << 22).into();
    }
    if enforced.cpus
        && let Some(cpus) = limits.cpus
    {
        config["CpuQuota"] = ((cpus.value() * CPU_PERIOD_MICROS).round() as u64).into();
    }
}
