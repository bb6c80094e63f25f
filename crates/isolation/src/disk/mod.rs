//! The places on disk that a sandbox writes to, and what enforces the limit of each.

mod area;
mod loop_image;
mod quota;
mod resize;
mod volume;

use std::os::fd::OwnedFd;
use std::{fs, io};

pub use self::area::{Area, Enforcement};
use self::loop_image::Device;
pub use self::loop_image::{IN_IMAGE, MOUNT_OPTIONS};
pub use self::quota::lift as lift_quota;
pub(crate) use self::volume::PreparedVolume;
use crate::error::{Context, Error};
use crate::seccomp::Preallocation;
use crate::{Ability, Backend, DiskLimit, LaunchMode, Spec};

/// An area that is ready for a launch.
pub(crate) struct PreparedArea {
    pub area: Area,
    pub enforcement: Enforcement,
    pub device: Option<Device>,
}

/// A sandbox's areas.
pub(crate) struct Disks {
    pub rootfs: PreparedArea,
    pub home: Option<PreparedArea>,
    pub volumes: Vec<PreparedVolume>,
}

impl Disks {
    pub fn prepare(spec: &Spec, warnings: &mut Vec<String>) -> Result<Self, Error> {
        let mut prepare = |area: Area, space| {
            let step = format!("make the sandbox's disk in {}", area.0.display());
            prepare(area, space, spec.backend, spec.durable, warnings).step(step)
        };
        let rootfs = prepare(spec.rootfs.clone(), spec.limits.disk)?;
        let home = match &spec.mode {
            LaunchMode::Detached { home: Some(home) } => Some(prepare(home.clone(), spec.limits.home_disk)?),
            _ => None,
        };
        Ok(Self { rootfs, home, volumes: PreparedVolume::all_of(spec)? })
    }

    /// A quota holds a sandbox to its limit, but not out of the reserve, so only loop images need no pacing.
    /// Space that is allocated in those takes nothing from the machine's disk until it is written.
    pub fn preallocation(&self, spec: &Spec) -> Preallocation {
        let volumes = PreparedVolume::writable(&self.volumes);
        let of_areas = self.home.iter().chain([&self.rootfs]).map(|area| area.enforcement);
        let mut enforcements = of_areas.chain(volumes.iter().map(|volume| volume.enforcement));
        if enforcements.all(|enforcement| enforcement == Enforcement::LoopImage) {
            return Preallocation::Allowed;
        }
        let mut disk_bytes = spec.limits.disk.bytes.value();
        if self.home.is_some() {
            disk_bytes = disk_bytes.max(spec.limits.home_disk.bytes.value());
        }
        for volume in &volumes {
            disk_bytes = disk_bytes.max(volume.size_bytes);
        }
        // No limit covers a mounted folder.
        if spec.has_writable_mount() {
            disk_bytes = u64::MAX;
        }
        Preallocation::Paced { disk_bytes }
    }

    pub fn enforcement(&self) -> [Enforcement; 2] {
        [self.rootfs.enforcement, self.home.as_ref().map_or(Enforcement::Watched, |home| home.enforcement)]
    }

    pub fn describe(&self) -> (String, String) {
        let text = match self.rootfs.enforcement {
            Enforcement::Watched if crate::ids::is_host_root() => {
                format!(
                    "{WATCHED}. The kernel enforces a limit that you set at creation, and any on a file system with quotas"
                )
            }
            Enforcement::Watched => format!("{WATCHED}. Only root can have the kernel enforce it"),
            Enforcement::QuotaGroup => "a btrfs quota; inodes are watched".into(),
            Enforcement::ProjectQuota => "a project quota".into(),
            Enforcement::LoopImage => "a file system of its own".into(),
        };
        ("disk".into(), text)
    }
}

const WATCHED: &str = "watched: a writer is killed past the limit, with a measured overshoot of 4 to \
                       25 MiB, and up to 82 MiB among 20,000 files";

impl Area {
    /// Whether the kernel would enforce `space`, for an area that is made here now.
    pub fn would_be_enforced(&self, space: DiskLimit, backend: Backend) -> bool {
        let wants_image = space.asked() && backend.can(Ability::KernelDiskLimits);
        crate::ids::is_host_root() && (wants_image || quota::offered(&self.0) != Enforcement::Watched)
    }

    /// Makes a durable area as a first launch would, and opens its top.
    pub fn create(
        &self,
        space: DiskLimit,
        backend: Backend,
        warnings: &mut Vec<String>,
    ) -> io::Result<OwnedFd> {
        let prepared = prepare(self.clone(), space, backend, true, warnings)?;
        if let Some(device) = &prepared.device {
            rustix::fs::mkdirat(
                loop_image::mount(device)?,
                IN_IMAGE,
                rustix::fs::Mode::from_raw_mode(0o755),
            )?;
        }
        self.open()
    }
}

/// An area that exists already keeps its kind.
fn prepare(
    area: Area,
    space: DiskLimit,
    backend: Backend,
    durable: bool,
    warnings: &mut Vec<String>,
) -> io::Result<PreparedArea> {
    let with = |enforcement, device| Ok(PreparedArea { area: area.clone(), enforcement, device });
    if area.image().exists() {
        area.finish_resize(space, durable)?;
        return with(Enforcement::LoopImage, Some(loop_image::attach(&area.image())?));
    }
    if crate::ids::is_host_root() {
        let offered = quota::offered(&area.0);
        let quota_suffices = offered == Enforcement::ProjectQuota
            || (offered == Enforcement::QuotaGroup && space.inodes.is_none());
        if space.asked() && !quota_suffices && backend.can(Ability::KernelDiskLimits) && !area.0.exists() {
            match loop_image::make(&area.image(), space, durable) {
                Ok(device) => return with(Enforcement::LoopImage, Some(device)),
                Err(cause) => {
                    let whose = if area.0.ends_with("home") { "the home's" } else { "the" };
                    warnings.push(format!(
                        "{whose} disk limit is watched, and not enforced by the kernel: {cause}"
                    ))
                }
            }
        }
        if offered != Enforcement::Watched {
            return with(quota::apply(&area.0, offered, space)?, None);
        }
    }
    fs::create_dir_all(&area.0)?;
    with(Enforcement::Watched, None)
}
