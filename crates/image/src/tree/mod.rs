//! Work on whole trees of files: unpacking, copying, measuring and syncing.
//!
//! A tree may come from a stranger, or be changing under a sandbox's hands. So each step is relative
//! to an open folder, and no link is followed. Without root, this runs in a user namespace in which
//! the caller is root.

mod copy;
mod measure;
mod sync;
mod unpack;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use arenite_sys::space::{Gauge, Space};
use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use self::copy::{Copier, Origin};
pub use self::measure::{Size, measure};
pub use self::sync::sync;
pub use self::unpack::{Unpacked, Unpacking};

/// The highest id that a sandbox has.
const NOBODY: u32 = 65_534;

/// Where the kernel's overlay keeps its marks, which depends on who mounts it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Marks {
    Trusted,
    User,
}

impl Marks {
    pub fn name(self, mark: &str) -> String {
        format!("{}.overlay.{mark}", if matches!(self, Self::Trusted) { "trusted" } else { "user" })
    }

    pub fn is_opaque(self, folder: impl AsFd) -> bool {
        let mut value = [0];
        rustix::fs::fgetxattr(folder, self.name("opaque"), &mut value).is_ok() && value == *b"y"
    }

    /// Hides what lower layers have in the same folder.
    fn make_opaque(self, folder: impl AsFd) -> io::Result<()> {
        Ok(rustix::fs::fsetxattr(folder, self.name("opaque"), b"y", XattrFlags::empty())?)
    }
}

/// Whether an attribute is a file's own business, and means nothing to the kernel.
fn is_plain_attribute(name: &[u8]) -> bool {
    name.starts_with(b"user.") && !name.starts_with(b"user.overlay.")
}

fn kind(found: &Stat) -> FileType {
    FileType::from_raw_mode(found.st_mode)
}

fn is_whiteout(found: &Stat) -> bool {
    kind(found) == FileType::CharacterDevice && found.st_rdev == 0
}

fn make_whiteout(folder: impl AsFd, name: impl rustix::path::Arg) -> Result<(), Errno> {
    rustix::fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)
}

fn open_folder(parent: impl AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn create_file(folder: impl AsFd, name: impl rustix::path::Arg) -> Result<std::fs::File, Errno> {
    let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, new, Mode::RUSR | Mode::WUSR).map(Into::into)
}

/// Removes an entry of a tree that we are making.
fn clear(folder: BorrowedFd<'_>, name: &std::ffi::OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => std::fs::remove_dir_all(
            std::path::Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
        ),
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Attributes {
    owner: (u32, u32),
    mode: u32,
    modified: Timespec,
}

impl Attributes {
    fn of(found: &Stat) -> Self {
        let modified = Timespec { tv_sec: found.st_mtime as _, tv_nsec: found.st_mtime_nsec as _ };
        Self { owner: (found.st_uid, found.st_gid), mode: found.st_mode & 0o7777, modified }
    }

    fn times(&self) -> Timestamps {
        Timestamps { last_access: self.modified, last_modification: self.modified }
    }

    /// Where the caller has only one id, everything stays the caller's.
    fn give(&self, chown: impl FnOnce(Option<Uid>, Option<Gid>) -> Result<(), Errno>) -> Result<(), Errno> {
        let (uid, gid) = (self.owner.0.min(NOBODY), self.owner.1.min(NOBODY));
        match chown(Some(Uid::from_raw_unchecked(uid)), Some(Gid::from_raw_unchecked(gid))) {
            Err(Errno::INVAL) => Ok(()),
            given => given,
        }
    }

    /// The owner comes first, since changing it clears the set-id bits.
    fn apply(&self, file: impl AsFd) -> io::Result<()> {
        self.give(|uid, gid| rustix::fs::fchown(&file, uid, gid))?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(self.mode))?;
        Ok(rustix::fs::futimens(&file, &self.times())?)
    }

    /// For a link or a FIFO that we have just made, and cannot open.
    fn apply_at(&self, folder: BorrowedFd<'_>, name: &std::ffi::OsStr, kind: FileType) -> io::Result<()> {
        self.give(|uid, gid| rustix::fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW))?;
        if kind != FileType::Symlink {
            rustix::fs::chmodat(folder, name, Mode::from_raw_mode(self.mode), AtFlags::empty())?;
        }
        Ok(rustix::fs::utimensat(folder, name, &self.times(), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Whether a disk is down to `reserve` bytes, or, if it keeps a reserve at all, to its last inodes.
pub fn is_short(space: &Space, reserve: u64) -> bool {
    space.free_bytes < reserve || (reserve > 0 && space.free_inodes < (space.inodes / 50).min(65_536))
}

/// Counts what is about to be written, and stops short of the disk's reserve.
pub struct Budget {
    disk: Gauge,
    reserve: u64,
    pub spent: u64,
    checked: u64,
}

impl Budget {
    pub fn new(folder: &std::path::Path, reserve: u64) -> io::Result<Self> {
        Ok(Self { disk: Gauge::of(folder)?, reserve, spent: 0, checked: 0 })
    }

    pub fn spend(&mut self, bytes: u64) -> io::Result<()> {
        const STRIDE: u64 = 1 << 20;
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.checked {
            if is_short(&self.disk.read()?, bytes.saturating_add(self.reserve)) {
                let message = "the data folder's disk is down to its reserve; free some space";
                return Err(io::Error::new(io::ErrorKind::StorageFull, message));
            }
            self.checked = self.spent.saturating_add(STRIDE);
        }
        Ok(())
    }
}

/// The entries of a folder, but for `.` and `..`.
fn names(folder: impl AsFd) -> io::Result<Vec<std::ffi::OsString>> {
    use std::os::unix::ffi::OsStrExt;
    let mut names = Vec::new();
    for entry in rustix::fs::Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        names.extend((name != b"." && name != b"..").then(|| std::ffi::OsStr::from_bytes(name).to_owned()));
    }
    Ok(names)
}
