//! The folders that a sandbox writes to, and how to reach a file in them while it may be moving things.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use arenite_sys::descriptors::path_of;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::tree::entries::kind;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// An overlay's upper layer, in which only the kernel can have made marks.
    Upper,
    /// The same, over a folder of the host.
    UpperOverHost,
    /// A folder that the sandbox has had as it is. What looks like a mark there is a forgery.
    Plain,
}

pub struct Source {
    /// `None` if it does not exist.
    pub top: Option<OwnedFd>,
    pub origin: Origin,
    /// Its place in the layer.
    pub at: PathBuf,
}

/// Tells a source from one that has been made in its place, as after a stop that did not keep it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceId {
    origin: Origin,
    at: PathBuf,
    inode: u64,
    born: Option<(i64, u32)>,
}

impl SourceId {
    pub fn is_surely(&self, other: &Self) -> bool {
        self == other && self.born.is_some()
    }
}

impl Source {
    pub(super) fn id(&self) -> io::Result<Option<SourceId>> {
        let Some(top) = &self.top else { return Ok(None) };
        let found = fs::statx(top, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME)?;
        let mut born = None;
        if found.stx_mask & StatxFlags::BTIME.bits() != 0 {
            born = Some((found.stx_btime.tv_sec, found.stx_btime.tv_nsec));
        }
        Ok(Some(SourceId { origin: self.origin, at: self.at.clone(), inode: found.stx_ino, born }))
    }
}

/// Opens the folder at `path` below `top`, through no link.
pub fn open_below(top: impl AsFd, path: &[OsString]) -> Result<OwnedFd, Errno> {
    // So many of the longest names still fit in a path.
    const AT_ONCE: usize = 15;
    let (first, rest) = path.split_at(path.len().min(AT_ONCE));
    let mut relative = PathBuf::from(".");
    relative.extend(first);
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = fs::openat2(top, relative, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    if rest.is_empty() { Ok(folder) } else { open_below(folder, rest) }
}

/// Whether an error says that an entry has been removed or replaced since it was listed.
pub fn has_gone(error: Errno) -> bool {
    matches!(error, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

/// Opens a regular file for reading. Anything else is `NOENT`, and is not opened: that would wake a FIFO's writer.
pub fn open_file(folder: impl AsFd, name: &OsStr) -> Result<File, Errno> {
    let held = fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    if kind(&fs::fstat(&held)?) != FileType::RegularFile {
        return Err(Errno::NOENT);
    }
    let flags = OFlags::NONBLOCK | OFlags::NOATIME | OFlags::CLOEXEC;
    Ok(fs::open(path_of(&held), flags, Mode::empty())?.into())
}

/// One folder of the layer, as the sources have it. It is opened when a file of it is first needed.
pub struct SourceFolder<'a> {
    sources: &'a [Source],
    path: &'a [OsString],
    opened: Option<(u8, OwnedFd)>,
}

impl<'a> SourceFolder<'a> {
    pub fn new(sources: &'a [Source], path: &'a [OsString]) -> Self {
        Self { sources, path, opened: None }
    }

    pub fn open_file(&mut self, source: u8, name: &OsStr) -> Result<File, Errno> {
        let folder = match self.opened.take() {
            Some((opened, folder)) if opened == source => folder,
            _ => {
                let Source { top, at, .. } = self.sources.get(usize::from(source)).ok_or(Errno::NOENT)?;
                let within = self.path.get(at.iter().count()..).ok_or(Errno::NOENT)?;
                open_below(top.as_ref().ok_or(Errno::NOENT)?, within)?
            }
        };
        open_file(&self.opened.insert((source, folder)).1, name)
    }
}
