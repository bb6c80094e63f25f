//! What to launch, and what came of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arenite_image::Image;
use arenite_protocol::Ids;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::{Area, Backend, Guard};

/// Where a limit cannot be enforced, one that was asked for is refused and a default is a warning.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit<T> {
    Asked(T),
    Default(T),
}

impl<T: Copy> Limit<T> {
    pub fn value(self) -> T {
        let (Self::Asked(value) | Self::Default(value)) = self;
        value
    }

    pub fn asked(self) -> bool {
        matches!(self, Self::Asked(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Limit<u64>,
    pub cpus: Option<Limit<f64>>,
    /// Processes and threads together.
    pub tasks: Limit<u32>,
    /// For all that is not a lasting home.
    #[serde(default = "Space::usual")]
    pub disk: Space,
    #[serde(default = "Space::usual_home")]
    pub home_disk: Space,
}

impl Limits {
    /// Limits that nobody has asked for.
    pub fn by_default(memory_bytes: u64, cpus: Option<f64>, tasks: u32) -> Self {
        Self {
            memory_bytes: Limit::Default(memory_bytes),
            cpus: cpus.map(Limit::Default),
            tasks: Limit::Default(tasks),
            disk: Space::usual(),
            home_disk: Space::usual_home(),
        }
    }

    /// Files in memory count against the limit. Filling it all would leave none for the `rm`.
    pub(crate) fn room_in_memory(&self) -> u64 {
        let limit = self.memory_bytes.value();
        limit - (limit / 4).min(64 << 20)
    }
}

/// How much of a disk may be used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Space {
    pub bytes: Limit<u64>,
    /// By default one for every 8 KiB.
    pub inodes: Option<u64>,
}

impl Space {
    fn usual() -> Self {
        Self { bytes: Limit::Default(10 << 30), inodes: None }
    }

    fn usual_home() -> Self {
        Self { bytes: Limit::Default(100 << 30), inodes: None }
    }

    /// With what has been asked for in place of what this has.
    pub fn with(self, bytes: Option<u64>, inodes: Option<u64>) -> Self {
        Self { bytes: bytes.map_or(self.bytes, Limit::Asked), inodes: inodes.or(self.inodes) }
    }

    pub fn inodes(self) -> u64 {
        self.inodes.unwrap_or(self.bytes.value() / 8192)
    }

    pub fn asked(self) -> bool {
        self.bytes.asked() || self.inodes.is_some()
    }
}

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
    /// As that, but under an overlay: the changes go to the sandbox's own area, and the source stays as it is.
    Draft,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub backend: Backend,
    /// Unique on this machine.
    pub id: String,
    pub folder: PathBuf,
    /// For all that it writes outside a lasting home. What an earlier launch has left there shows again.
    pub rest: Area,
    pub images: PathBuf,
    /// `None` is the `host` image, as it is.
    pub image: Option<Image>,
    /// An account of the image. By default its own choice, else root, or on `process` the caller.
    pub user: Option<String>,
    pub limits: Limits,
    pub mounts: Vec<Mount>,
    /// Files of a draft that are taken out of it before anything runs.
    pub hidden: Vec<PathBuf>,
    pub life: Life,
    /// Whether its files must survive a power cut. Otherwise `fsync` on an overlay does nothing.
    pub durable: bool,
    /// Whether it may ever be given a way out.
    pub online: bool,
    /// Whether its user may become root.
    pub sudo: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Life {
    /// The sandbox is for one command, and ends with [`Launched::tether`].
    Tethered,
    /// The sandbox outlives its launcher, can be frozen, and keeps the user's home apart, if at all.
    Independent { home: Option<Area> },
}

/// The sandbox as its commands see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub user: Ids,
    pub user_name: String,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// A place for a program's own text, outside the workspace.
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
    /// Of the disk, and of the home.
    #[serde(default)]
    pub guards: [Guard; 2],
    /// Whether all that the sandbox writes lands in its areas, as layers.
    #[serde(default)]
    pub can_snapshot: bool,
    /// Whether the home's area holds an overlay's upper layer, and not the home itself.
    #[serde(default)]
    pub home_is_layer: bool,
    /// Whether there is no user but its own.
    #[serde(default)]
    pub one_id: bool,
    #[serde(default)]
    pub sudo: bool,
    #[serde(default)]
    pub unenforced: Unenforced,
}

/// The kinds of limit that nothing holds this sandbox to, whether or not it was given one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unenforced {
    pub memory: bool,
    pub cpus: bool,
    pub tasks: bool,
    pub disk: bool,
}

pub struct Launched {
    /// The sandbox's first process. Unless another program has started it, a child of the caller.
    pub pid: Pid,
    pub tether: crate::Tether,
    pub facts: Facts,
}
