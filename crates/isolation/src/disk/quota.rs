//! Limits by the data folder's own file system: a quota group on btrfs, a project quota on ext4 and XFS.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use arenite_sys::disks;

use super::area::Enforcement;
use crate::DiskLimit;

/// The inode number of every subvolume's top.
const SUBVOLUME: u64 = 256;

/// Projects are numbered after their folders, from well above those that people hand out.
const FIRST_PROJECT: u32 = 1 << 30;

/// What the file system could do for a folder at `path`.
pub fn offered(path: &Path) -> Enforcement {
    let Some(Ok(parent)) = path.parent().map(File::open) else { return Enforcement::Watched };
    if disks::is_btrfs(parent.as_fd()) {
        // A group that cannot exist is missing only where there are groups at all.
        let missing = disks::limit_quota_group(parent.as_fd(), u64::MAX, 0);
        let enabled = missing.is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        return if enabled { Enforcement::QuotaGroup } else { Enforcement::Watched };
    }
    if disks::enforces_project_quotas(parent.as_fd()) {
        Enforcement::ProjectQuota
    } else {
        Enforcement::Watched
    }
}

/// Makes the folder if need be. One from before there were quotas can only be watched.
pub fn apply(path: &Path, offered: Enforcement, space: DiskLimit) -> io::Result<Enforcement> {
    let is_new = !path.exists();
    if is_new {
        if offered == Enforcement::QuotaGroup
            && let Some(parent) = path.parent()
            && let Some(name) = path.file_name()
        {
            disks::make_subvolume(File::open(parent)?.as_fd(), name)?;
        } else {
            fs::create_dir(path)?;
        }
    }
    let folder = File::open(path)?;
    let inode = folder.metadata()?.ino();
    if offered == Enforcement::QuotaGroup {
        if inode != SUBVOLUME {
            return Ok(Enforcement::Watched);
        }
        disks::limit_quota_group(folder.as_fd(), 0, space.bytes.value())?;
        return Ok(offered);
    }
    let project = FIRST_PROJECT + (inode % u64::from(FIRST_PROJECT)) as u32;
    if is_new {
        disks::set_project(folder.as_fd(), project)?;
    } else if disks::project_of(folder.as_fd())? != project {
        return Ok(Enforcement::Watched);
    }
    disks::limit_project(folder.as_fd(), project, space.bytes.value(), space.inodes())?;
    Ok(offered)
}

/// On btrfs even a deletion takes a little of the quota, so a full folder could not be removed.
pub fn lift(folder: &std::os::fd::OwnedFd, inode: u64) {
    if inode == SUBVOLUME && disks::is_btrfs(folder.as_fd()) {
        let _ = disks::limit_quota_group(folder.as_fd(), 0, u64::MAX);
    }
}
