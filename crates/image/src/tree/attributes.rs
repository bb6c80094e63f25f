//! A file's owner, mode and time.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{AtFlags, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The highest id that a sandbox has.
const NOBODY: u32 = 65_534;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Timespec")]
struct Time {
    tv_sec: i64,
    tv_nsec: i64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub owner: (u32, u32),
    pub mode: u32,
    #[serde(with = "Time")]
    pub modified: Timespec,
}

impl Attributes {
    pub fn of(found: &Stat) -> Self {
        let modified = Timespec { tv_sec: found.st_mtime as _, tv_nsec: found.st_mtime_nsec as _ };
        Self { owner: (found.st_uid, found.st_gid), mode: found.st_mode & 0o7777, modified }
    }

    fn times(&self) -> Timestamps {
        Timestamps { last_access: self.modified, last_modification: self.modified }
    }

    /// Where the caller has only one id, everything stays the caller's.
    fn set_owner(
        &self,
        chown: impl FnOnce(Option<Uid>, Option<Gid>) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let (uid, gid) = (self.owner.0.min(NOBODY), self.owner.1.min(NOBODY));
        match chown(Some(Uid::from_raw_unchecked(uid)), Some(Gid::from_raw_unchecked(gid))) {
            Err(Errno::INVAL) => Ok(()),
            given => given,
        }
    }

    /// The owner comes first, since changing it clears the set-id bits.
    pub fn apply(&self, file: impl AsFd) -> io::Result<()> {
        self.set_owner(|uid, gid| rustix::fs::fchown(&file, uid, gid))?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(self.mode))?;
        Ok(rustix::fs::futimens(&file, &self.times())?)
    }

    /// For a link or a FIFO that we have just made, and cannot open.
    pub fn apply_at(&self, folder: BorrowedFd<'_>, name: &std::ffi::OsStr, kind: FileType) -> io::Result<()> {
        self.set_owner(|uid, gid| rustix::fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW))?;
        if kind != FileType::Symlink {
            rustix::fs::chmodat(folder, name, Mode::from_raw_mode(self.mode), AtFlags::empty())?;
        }
        Ok(rustix::fs::utimensat(folder, name, &self.times(), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
