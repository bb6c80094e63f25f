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

    fn folder(&self) -> PathBuf {
        self.data.join("ballast")
    }

    /// Whether the disk has that many times the emergency space free.
    pub(crate) fn has_room(&self, times: u64) -> io::Result<bool> {
        let disk = rustix::fs::statvfs(&self.data)?;
        // Some file systems count no inodes.
        let has_inodes = disk.f_files == 0 || disk.f_favail >= times * INODES;
        Ok(has_inodes && disk.f_bavail * disk.f_frsize >= times * BYTES)
    }

    pub fn release_if_full(&self) -> io::Result<()> {
        if self.has_room(1)? { Ok(()) } else { fs::remove_dir_all(self.folder()) }
    }

    /// Releases the space on a full disk, and sets it aside where there is room.
    pub fn adjust(&self) -> io::Result<()> {
        let folder = self.folder();
        if folder.exists() || !self.has_room(4)? {
            return self.release_if_full();
        }
        fs::create_dir(&folder)?;
        for number in 1..INODES {
            File::create(folder.join(number.to_string()))?;
        }
        Ok(rustix::fs::fallocate(File::create(folder.join("0"))?, FallocateFlags::empty(), 0, BYTES)?)
    }
}
