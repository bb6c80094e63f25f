//! Some blocks and inodes that a server holds in its data folder. When something else has filled the disk,
//! giving them up lets it start, and delete.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;

/// Enough for the database's log and a trial sandbox.
const BYTES: u64 = 4 << 20;
const INODES: u64 = 48;

#[derive(Clone)]
pub(super) struct Ballast(PathBuf);

impl Ballast {
    pub fn of(data: &Path) -> Self {
        Self(data.join("ballast"))
    }

    /// Gives it up on a full disk, and takes it on where there is room.
    pub fn trim(&self) -> io::Result<()> {
        let disk = rustix::fs::statvfs(self.0.parent().unwrap_or(&self.0))?;
        // Some file systems count no inodes.
        let has_room = |times| {
            disk.f_bavail * disk.f_frsize >= times * BYTES
                && (disk.f_files == 0 || disk.f_favail >= times * INODES)
        };
        if !has_room(1) {
            return fs::remove_dir_all(&self.0);
        }
        if has_room(4) && !self.0.exists() {
            fs::create_dir(&self.0)?;
            (1..INODES).try_for_each(|number| File::create(self.0.join(number.to_string())).map(drop))?;
            rustix::fs::fallocate(File::create(self.0.join("0"))?, FallocateFlags::empty(), 0, BYTES)?;
        }
        Ok(())
    }
}
