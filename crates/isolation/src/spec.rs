//! What to launch, and what came of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arenite_image::{Image, accounts};
use arenite_protocol::Ids;
use serde::{Deserialize, Serialize};

use crate::{Ability, AddedPath, Area, Backend, BuildStep, Enforcement, Error, Limits, Unenforced};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Programs, at their own path. Of a folder that everyone may enter, only what everyone may read.
    Programs,
    /// What the source's owner may read.
    Read,
    Write,
    /// As `Read`, but under a writable overlay: the changes go to the sandbox's own area, and the source stays as it is.
    Overlay,
    /// The source is the path of an [`Area`] that other sandboxes may have too.
    Volume(VolumeAccess),
}

impl Access {
    pub(crate) fn is_writable(self) -> bool {
        self == Self::Overlay || self.changes_source()
    }

    /// Whether the sandbox can change the source itself.
    pub(crate) fn changes_source(self) -> bool {
        matches!(self, Self::Write | Self::Volume(VolumeAccess { is_writable: true, .. }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeAccess {
    pub size_bytes: u64,
    /// See [`Self::owner_to_swap_with`]. `None` shows every owner as it is stored, which the file calls need.
    pub owner: Option<Ids>,
    pub is_writable: bool,
    /// If the volume is empty, it first gets a copy of what the image has at the destination.
    pub is_filled_from_image: bool,
}

impl VolumeAccess {
    /// Where a sandbox has the volume if it exists only to read and write that volume's files.
    pub const FOR_FILE_CALLS: &str = "/.arenite-volume";

    /// The stored owner whose files should belong to `user`, in a sandbox on the `host` image. That image's
    /// accounts stand for one person, so each has the others' files. Any other account, such as a database's,
    /// keeps its number.
    pub(crate) fn owner_to_swap_with(&self, user: Ids) -> Option<Ids> {
        let is_ours = |ids: Ids| accounts::ALL.iter().any(|account| account.id == ids.uid);
        self.owner.filter(|owner| *owner != user && is_ours(*owner) && is_ours(user))
    }
}

/// A volume that a running sandbox can write to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WritableVolume {
    pub area: Area,
    pub destination: PathBuf,
    pub size_bytes: u64,
    pub enforcement: Enforcement,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub backend: Backend,
    /// Unique in its data folder.
    pub id: String,
    pub folder: PathBuf,
    /// The area for all that it writes outside a persistent home. What an earlier launch has left there shows again.
    pub rootfs: Area,
    pub images: PathBuf,
    /// `None` is the `host` image, as it is.
    pub image: Option<Image>,
    /// An account of the image. By default its own choice, else root, or on `process` the caller.
    pub user: Option<String>,
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    pub build_step: BuildStep,
    /// Only the back ends that have overlaid mounts take these.
    pub files: Vec<FileChange>,
    pub mode: LaunchMode,
    /// Whether its files must survive a power cut. Otherwise `fsync` on an overlay does nothing.
    pub durable: bool,
    /// Whether it may ever be given outbound network.
    pub online: bool,
    /// Whether its user may become root.
    pub sudo: bool,
    /// Only `native` takes one.
    pub script: Option<Script>,
    pub restore: Option<Restore>,
}

/// How a file differs from what the image or a mount has at its path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileChange {
    /// For a file of an overlaid mount. The sandbox may make its own in that place.
    Hide(PathBuf),
    /// Gives it this content, for this launch. It is read-only, unless it lies in an overlaid mount.
    Show(PathBuf, Vec<u8>),
    /// For a file of the image, unless that has the line already.
    AddLine(PathBuf, String),
}

/// Saved memory that a sandbox starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    /// It never changes, and many sandboxes may use it at once. With [`Ability::SavedProcesses`], it has what
    /// [`crate::Running::save`] wrote, and the sandbox comes up as it was then. Otherwise it is
    /// mounted at [`Self::MOUNT_POINT`].
    pub folder: PathBuf,
    /// New processes get higher ids than this.
    pub last_pid: u32,
    /// In place of a new one.
    pub boot_id: Option<String>,
    /// What its clocks must show at least, where the machine's show less, as after a reboot.
    pub clocks: Option<arenite_sys::clocks::Clocks>,
}

impl Restore {
    pub const MOUNT_POINT: &str = "/dev/.arenite-memory";
}

/// A program of the user's that is written along with the root file system, before any folder of the host is mounted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub path: PathBuf,
    pub text: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LaunchMode {
    /// The sandbox is for one command, and ends with its [`crate::Tether`].
    Tethered,
    /// The sandbox outlives its launcher, can be frozen, and keeps the user's home apart, if at all.
    Detached { home: Option<Area> },
}

impl Spec {
    /// Refuses what its back end cannot do.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let needs = [
            (Ability::Projects, self.overlaid_mounts().next().is_some()),
            (Ability::Mounts, self.mounts.iter().any(|mount| mount.access != Access::Programs)),
            (Ability::Images, self.image.is_some()),
            (Ability::StoredImages, self.image.as_ref().is_some_and(|image| !image.layers.is_empty())),
            (Ability::ChoiceOfUser, self.user.is_some() && self.is_tethered()),
            (Ability::DiskLimits, self.limits.disk.asked() || self.limits.home_disk.asked()),
        ];
        for (ability, is_needed) in needs {
            if is_needed {
                self.backend.require(ability)?;
            }
        }
        self.check_nothing_is_mounted_in_volumes()
    }

    /// Another sandbox could move such a mount's place, or put a link there.
    fn check_nothing_is_mounted_in_volumes(&self) -> Result<(), Error> {
        for (volume, _) in self.volumes() {
            let is_inside = |mount: &&Mount| {
                !std::ptr::eq(*mount, volume) && mount.destination.starts_with(&volume.destination)
            };
            if let Some(inner) = self.mounts.iter().find(is_inside) {
                return Err(Error::refused(format!(
                    "cannot mount a volume on {:?}, since something else is mounted on {:?}; choose another destination",
                    volume.destination, inner.destination
                )));
            }
        }
        Ok(())
    }

    /// For what is made outside the data folder. A restored backup may run beside its original, with the same ids.
    pub(crate) fn unique_name(&self) -> String {
        let folder = arenite_image::digest::of(self.images.as_os_str().as_encoded_bytes());
        format!("{}-{}", &folder[..8], self.id)
    }

    pub(crate) fn volumes(&self) -> impl Iterator<Item = (&Mount, VolumeAccess)> {
        self.mounts.iter().filter_map(|mount| match mount.access {
            Access::Volume(access) => Some((mount, access)),
            _ => None,
        })
    }

    pub(crate) fn is_tethered(&self) -> bool {
        matches!(self.mode, LaunchMode::Tethered)
    }

    pub(crate) fn overlaid_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.access == Access::Overlay)
    }

    pub(crate) fn has_writable_mount(&self) -> bool {
        self.mounts.iter().any(|mount| mount.access == Access::Write)
    }
}

/// The sandbox as its commands see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub user: Ids,
    pub user_name: String,
    pub home: PathBuf,
    /// The working folder of a one-shot run: `workdir` if there is one, and else a folder of its own.
    #[serde(rename = "workspace")]
    pub run_workdir: PathBuf,
    /// A place for a program's own text, outside the working folder.
    pub scripts: PathBuf,
    /// The place for temporary files, where that is not `/tmp`.
    pub temporary: Option<PathBuf>,
    pub search_path: Vec<PathBuf>,
    /// What runs a command that is given as one string.
    #[serde(default = "arenite_image::shell")]
    pub shell: PathBuf,
    /// The working folder and the variables that the image asks for.
    #[serde(default)]
    pub workdir: Option<PathBuf>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    pub backend: Backend,
    pub layout: Layout,
    /// The protections in force, as (subject, description).
    pub protections: Vec<(String, String)>,
    pub warnings: Vec<String>,
    /// Of the root file system, and of the home.
    #[serde(default, rename = "guards")]
    pub disk_enforcement: [Enforcement; 2],
    /// Whether all that the sandbox writes lands in its areas, as layers.
    #[serde(default)]
    pub can_snapshot: bool,
    /// Whether the home's area holds an overlay's upper layer, and not the home itself.
    #[serde(default)]
    pub home_is_layer: bool,
    /// For a build's step: what is no part of its result. Each folder comes before its content.
    #[serde(default)]
    pub added: Vec<AddedPath>,
    /// Whether there is no user but its own.
    #[serde(default)]
    pub one_id: bool,
    #[serde(default)]
    pub sudo: bool,
    #[serde(default)]
    pub unenforced: Unenforced,
    /// The folder in the cache from which it gets memory files.
    #[serde(default)]
    pub warm_group: Option<PathBuf>,
    #[serde(default)]
    pub writable_volumes: Vec<WritableVolume>,
}
