//! One of the areas that a running sandbox writes to, and how much it holds.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;

use arenite_common::{Result, on_disk};
use arenite_image::tree::Size;
use arenite_isolation::{Area, DiskLimit, Enforcement};

use super::measure::{measure, skipped_folders};
use crate::instance::{BytesByArea, Instance};

/// Which of the sandbox's files an area has.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    OutsideHome,
    Home,
    All,
}

impl Contents {
    fn part_of(self, bytes: BytesByArea) -> u64 {
        match self {
            Self::OutsideHome => bytes.outside_home,
            Self::Home => bytes.home,
            Self::All => bytes.outside_home.saturating_add(bytes.home),
        }
    }
}

pub struct WatchedArea {
    pub files: Area,
    pub enforcement: Enforcement,
    /// Of what the kernel does not limit.
    pub limit: Size,
    contents: Contents,
    is_layer: bool,
    /// The top of a loop image's file system, once that has been opened.
    mounted_image: OnceLock<Option<OwnedFd>>,
}

impl WatchedArea {
    pub fn new(instance: &Instance, files: Area, contents: Contents, limit: DiskLimit) -> Self {
        let facts = instance.facts();
        let [rootfs_enforcement, home_enforcement] = facts.disk_enforcement;
        let enforcement = if contents == Contents::Home { home_enforcement } else { rootfs_enforcement };
        let is_layer = contents != Contents::Home || facts.home_is_layer;
        Self { contents, is_layer, ..Self::plain(files, enforcement, limit) }
    }

    /// One that is no overlay's layer.
    pub fn plain(files: Area, enforcement: Enforcement, limit: DiskLimit) -> Self {
        let limit = match enforcement {
            Enforcement::Watched => Size { bytes: limit.bytes.value(), inodes: limit.inodes() },
            Enforcement::QuotaGroup => Size { bytes: u64::MAX, inodes: limit.inodes() },
            Enforcement::ProjectQuota | Enforcement::LoopImage => Size { bytes: u64::MAX, inodes: u64::MAX },
        };
        Self {
            files,
            enforcement,
            limit,
            contents: Contents::All,
            is_layer: false,
            mounted_image: OnceLock::new(),
        }
    }

    /// What is left of its limit.
    pub fn headroom(&self, size: Size) -> Size {
        Size {
            bytes: self.limit.bytes.saturating_sub(size.bytes),
            inodes: self.limit.inodes.saturating_sub(size.inodes),
        }
    }

    pub fn is_over(&self, size: Size) -> bool {
        size.bytes > self.limit.bytes || size.inodes > self.limit.inodes
    }

    /// Then it is measured only while the machine's disk is short.
    pub fn is_limited_by_kernel(&self) -> bool {
        matches!(self.enforcement, Enforcement::LoopImage | Enforcement::ProjectQuota)
    }

    /// `deleted_files` are those that the sandbox's processes still have open.
    pub async fn size(&self, instance: &Instance, deleted_files: BytesByArea) -> Result<Size> {
        if self.enforcement == Enforcement::LoopImage {
            return Ok(Size { bytes: self.bytes_in_image_file().max(self.bytes_inside_image()), inodes: 0 });
        }
        let size = measure(&self.files, skipped_folders(self.is_layer)).await?;
        let uploads = self.contents.part_of(instance.bytes_being_uploaded());
        // Where the upload's worker can be looked into, its files are among the deleted ones.
        let unlisted = self.contents.part_of(deleted_files).max(uploads);
        Ok(Size { bytes: size.bytes.saturating_add(unlisted), ..size })
    }

    /// What has been written to a loop image, and has yet to reach its file.
    pub fn unflushed_bytes(&self) -> u64 {
        if self.enforcement != Enforcement::LoopImage {
            return 0;
        }
        self.bytes_inside_image().saturating_sub(self.bytes_in_image_file())
    }

    fn bytes_in_image_file(&self) -> u64 {
        self.files.image().metadata().map_or(0, |image| image.blocks() * 512)
    }

    fn bytes_inside_image(&self) -> u64 {
        if let Some(top) = self.mounted_image.get_or_init(|| on_disk(|| self.files.open()).ok())
            && let Ok(disk) = rustix::fs::fstatvfs(top)
        {
            return disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize;
        }
        0
    }
}
