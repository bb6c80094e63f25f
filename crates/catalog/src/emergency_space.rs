//! Some blocks and inodes that are set aside in the data folder. When something else has filled the disk,
//! releasing them lets a server start, and lets sandboxes and images be deleted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;

/// Enough for the database's log and a trial sandbox.
const BYTES: u64 = 4 << 20;
const INODES: u64 = 48;

#[derive(Clone)]
pub struct EmergencySpace {
    data: PathBuf,
}

impl EmergencySpace {
    pub fn of(data: &Path) -> Self {
        Self { data: data.into() }
    }

    /// Releases the space on a full disk, and sets it aside where there is room.
    pub fn adjust(&self) -> io::Result<()> {
        let disk = rustix::fs::statvfs(&self.data)?;
        let has_room = |times| {
            // Some file systems count no inodes.
            let has_inodes = disk.f_files == 0 || disk.f_favail >= times * INODES;
            has_inodes && disk.f_bavail * disk.f_frsize >= times * BYTES
        };
        let folder = self.data.join("ballast");
        if !has_room(1) {
            return fs::remove_dir_all(folder);
        }
        if has_room(4) && !folder.exists() {
            fs::create_dir(&folder)?;
            for number in 1..INODES {
                File::create(folder.join(number.to_string()))?;
            }
            rustix::fs::fallocate(File::create(folder.join("0"))?, FallocateFlags::empty(), 0, BYTES)?;
        }
        Ok(())
    }
}
