//! A place on disk that a sandbox writes to.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::loop_image;

/// What enforces an area's limit.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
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
    /// Has one for each overlaid mount, under its number.
    pub const MOUNT_UPPERS: &str = "drafts";
    /// Where a snapshot's layer has those. No sandbox can write there.
    pub const MOUNTS_IN_LAYER: &str = "dev/drafts";
    /// The working folder of a run whose overlays are in memory. No other sandbox has this.
    pub const RUN_WORKDIR: &str = "workspace";
    /// The overlays' own folders, which no sandbox sees.
    pub const WORK_FOLDERS: [&str; 3] = ["root.work", "usr.work", "drafts.work"];

    /// The name of every volume's area. Its loop image has the files at the top, since Docker can mount no less.
    pub const VOLUME: &str = "volume";

    /// For all but the home, of the sandbox in `folder`.
    pub fn within(folder: &Path) -> Self {
        Self(folder.join("disk"))
    }

    pub fn image(&self) -> PathBuf {
        self.0.with_extension("img")
    }

    /// A copy of the loop image for a new limit, until that limit has been stored.
    pub(crate) fn resized_image(&self) -> PathBuf {
        self.0.with_extension("resized")
    }

    /// A folder that [`crate::OwnFiles`] has filled, from which the next launch takes the area's files.
    pub fn pending_import(&self) -> PathBuf {
        self.0.with_extension("import")
    }

    pub fn exists(&self) -> bool {
        self.0.exists() || self.image().exists()
    }

    /// Opens the area's top, whether or not its sandbox runs.
    pub fn open(&self) -> io::Result<OwnedFd> {
        match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let top = if self.0.ends_with(Self::VOLUME) { "." } else { loop_image::IN_IMAGE };
                loop_image::open(&self.image(), top)
            }
            folder => folder.map(Into::into),
        }
    }
}
