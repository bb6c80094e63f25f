//! How full a file system is at this moment.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub bytes: u64,
    pub free_bytes: u64,
    /// Zero on a file system that has no fixed number.
    pub inodes: u64,
    pub free_inodes: u64,
}

pub struct SpaceMeter {
    folder: File,
    /// btrfs leaves what has been written out of `statfs` until its next commit, and counts it in these.
    pending: Vec<File>,
}

impl SpaceMeter {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let folder = File::open(folder)?;
        let mut pending = Vec::new();
        if let Some(id) = crate::disks::btrfs_id(folder.as_fd()) {
            let id = format!("{id:032x}");
            let id = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
            for name in ["may_use", "reserved"] {
                if let Ok(counter) = File::open(format!("/sys/fs/btrfs/{id}/allocation/data/bytes_{name}")) {
                    pending.push(counter);
                }
            }
        }
        Ok(Self { folder, pending })
    }

    pub fn read(&self) -> io::Result<DiskSpace> {
        let number = |counter: &File| {
            let mut digits = [0; 24];
            let len = counter.read_at(&mut digits, 0).ok()?;
            str::from_utf8(&digits[..len]).ok()?.trim().parse::<u64>().ok()
        };
        let pending = self.pending.iter().filter_map(number).sum();
        let disk = rustix::fs::fstatvfs(&self.folder)?;
        Ok(DiskSpace {
            bytes: disk.f_blocks * disk.f_frsize,
            free_bytes: (disk.f_bavail * disk.f_frsize).saturating_sub(pending),
            inodes: disk.f_files,
            free_inodes: disk.f_favail,
        })
    }

    /// Makes recent deletions count, where they do not at once. That can take seconds.
    pub fn settle(&self) {
        if !self.pending.is_empty() {
            let _ = rustix::fs::syncfs(&self.folder);
        }
    }
}
