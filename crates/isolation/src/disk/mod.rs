//! The places on disk that a sandbox writes to, and what holds each to its limit.

mod loop_image;
mod quota;

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::loop_image::Device;
pub(crate) use self::loop_image::MOUNT_OPTIONS;
pub(crate) use self::quota::lift as lift_quota;
use crate::error::{Context, Error};
use crate::seccomp::Preallocation;
use crate::{Ability, Access, Life, Space, Spec};

/// The folder of an image's file system that holds the area, beside `lost+found`.
pub(crate) const IN_IMAGE: &str = "files";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Guard {
    /// Nothing in the kernel. The caller has to measure, and to step in.
    #[default]
    Watched,
    /// A btrfs quota, which counts no inodes.
    QuotaGroup,
    ProjectQuota,
    /// A file system of its own, in a sparse file.
    LoopImage,
}

/// A folder, or in its place a file of the same name with `.img` added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Area(pub PathBuf);

impl Area {
    /// The overlays' upper layers within an area.
    pub const ROOT_UPPER: &str = "root";
    pub const USR_UPPER: &str = "usr";
    /// Has one for each draft, under its number.
    pub const DRAFT_UPPERS: &str = "drafts";
    /// Where a snapshot's layer has those. No sandbox can write there.
    pub const DRAFTS_IN_LAYER: &str = "dev/drafts";
    /// The overlays' own folders, which no sandbox sees.
    pub const WORK_FOLDERS: [&str; 3] = ["root.work", "usr.work", "drafts.work"];

    /// For all but the home, of the sandbox in `folder`.
    pub fn within(folder: &Path) -> Self {
        Self(folder.join("disk"))
    }

    pub fn image(&self) -> PathBuf {
        self.0.with_extension("img")
    }

    pub fn exists(&self) -> bool {
        self.0.exists() || self.image().exists()
    }

    /// Opens the area's top, whether or not its sandbox runs.
    pub fn open(&self) -> io::Result<OwnedFd> {
        match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => loop_image::open(&self.image()),
            folder => folder.map(Into::into),
        }
    }

    pub fn remove(&self) -> io::Result<()> {
        crate::docker::remove_home(self)?;
        crate::docker::remove_kept(self)?;
        match fs::remove_file(self.image()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => crate::remove_tree(&self.0),
        }
    }
}

/// An area that is ready for a launch.
pub(crate) struct Provided {
    pub area: Area,
    pub guard: Guard,
    pub device: Option<Device>,
}

/// A sandbox's areas.
pub(crate) struct Disks {
    pub rest: Provided,
    pub home: Option<Provided>,
}

impl Disks {
    pub fn provide(spec: &Spec, warnings: &mut Vec<String>) -> Result<Self, Error> {
        let mut provide = |area: Area, space| {
            let step = format!("make the sandbox's disk in {}", area.0.display());
            provide(area, space, spec, warnings).step(step)
        };
        let rest = provide(spec.rest.clone(), spec.limits.disk)?;
        let home =
            if let Life::Independent { home: Some(home) } = &spec.life { Some(home.clone()) } else { None };
        Ok(Self { rest, home: home.map(|home| provide(home, spec.limits.home_disk)).transpose()? })
    }

    /// A quota holds a sandbox to its limit, but not out of the reserve, so only loop images need no pacing.
    /// Space that is allocated in those takes nothing from the machine's disk until it is written.
    pub fn preallocation(&self, spec: &Spec) -> Preallocation {
        if self.home.iter().chain([&self.rest]).all(|provided| provided.guard == Guard::LoopImage) {
            return Preallocation::Allowed;
        }
        let mut disk_bytes = spec.limits.disk.bytes.value();
        if self.home.is_some() {
            disk_bytes = disk_bytes.max(spec.limits.home_disk.bytes.value());
        }
        // No limit covers a mounted folder.
        if spec.mounts.iter().any(|mount| mount.access == Access::Write) {
            disk_bytes = u64::MAX;
        }
        Preallocation::Paced { disk_bytes }
    }

    pub fn guards(&self) -> [Guard; 2] {
        [self.rest.guard, self.home.as_ref().map_or(Guard::Watched, |home| home.guard)]
    }

    pub fn describe(&self) -> (String, String) {
        let text = match self.rest.guard {
            Guard::Watched if crate::ids::is_kernels_root() => {
                format!(
                    "{WATCHED}. The kernel enforces a limit that you set, and any on a file system with quotas"
                )
            }
            Guard::Watched => format!("{WATCHED}. Only root can have the kernel enforce it"),
            Guard::QuotaGroup => "a btrfs quota; inodes are watched".into(),
            Guard::ProjectQuota => "a project quota".into(),
            Guard::LoopImage => "a file system of its own".into(),
        };
        ("disk".into(), text)
    }
}

const WATCHED: &str = "watched: a writer is killed past the limit, with a measured overshoot of 4 to \
                       25 MiB, and up to 82 MiB among 20,000 files";

/// An area that exists already keeps its kind.
fn provide(area: Area, space: Space, spec: &Spec, warnings: &mut Vec<String>) -> io::Result<Provided> {
    let with = |guard, device| Ok(Provided { area: area.clone(), guard, device });
    if area.image().exists() {
        return with(Guard::LoopImage, Some(loop_image::attach(&area.image())?));
    }
    if crate::ids::is_kernels_root() {
        let offered = quota::offered(&area.0);
        let is_whole =
            offered == Guard::ProjectQuota || (offered == Guard::QuotaGroup && space.inodes.is_none());
        if space.asked() && !is_whole && spec.backend.can(Ability::KernelDiskLimits) && !area.0.exists() {
            match loop_image::make(&area.image(), space, spec.durable) {
                Ok(device) => return with(Guard::LoopImage, Some(device)),
                Err(cause) => {
                    let whose = if area.0 == spec.rest.0 { "the" } else { "the home's" };
                    warnings.push(format!(
                        "{whose} disk limit is watched, and not enforced by the kernel: {cause}"
                    ))
                }
            }
        }
        if offered != Guard::Watched {
            return with(quota::apply(&area.0, offered, space)?, None);
        }
    }
    fs::create_dir_all(&area.0)?;
    with(Guard::Watched, None)
}
