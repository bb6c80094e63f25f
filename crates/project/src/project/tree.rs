//! Reads the files of a folder that someone else may have filled, without following a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_protocol::FileKind;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// The mode that git gives a symbolic link.
pub const LINK_MODE: u32 = 0o120_000;

pub struct Tree(pub OwnedFd);

impl Tree {
    pub fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(File::open(folder)?.into()))
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.0, Path::new(".").join(path), flags, Mode::empty(), rules)
    }

    /// `None` if there is no such folder.
    pub fn below(&self, folder: &Path) -> io::Result<Option<Self>> {
        match self.open(folder, OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => Ok(Some(Self(opened?))),
        }
    }

    pub fn find(&self, path: &Path) -> io::Result<Option<Entry<'_>>> {
        match self.open(path, OFlags::PATH).and_then(rustix::fs::fstat) {
            Ok(stat) => Ok(Some(Entry {
                tree: self,
                path: path.into(),
                mode: stat.st_mode,
                inode: stat.st_ino,
                stamp: Stamp {
                    size: stat.st_size.try_into().unwrap_or(0),
                    changed: (stat.st_ctime, stat.st_ctime_nsec as u32),
                },
            })),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(self.open(folder, OFlags::DIRECTORY)?)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        Ok(names)
    }

    pub fn overlay_attribute(&self, folder: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
        let name = arenite_isolation::overlay_marks().name(name);
        let mut value = [0; 4096];
        match rustix::fs::fgetxattr(self.open(folder, OFlags::DIRECTORY)?, name, &mut value) {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            len => Ok(Some(value[..len?].into())),
        }
    }
}

/// Differs after any change to a file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    /// The seconds and nanoseconds of its `ctime`, which no program can set.
    pub changed: (i64, u32),
}

pub struct Entry<'a> {
    tree: &'a Tree,
    pub path: PathBuf,
    mode: u32,
    pub inode: u64,
    pub stamp: Stamp,
}

impl Entry<'_> {
    pub fn kind(&self) -> FileKind {
        FileKind::of(self.mode)
    }

    pub fn is_in(&self, tree: &Tree) -> bool {
        std::ptr::eq(self.tree, tree)
    }

    /// `None` for what git has no place for.
    pub fn git_mode(&self) -> Option<u32> {
        match self.kind() {
            FileKind::File if self.mode & 0o100 != 0 => Some(0o100_755),
            FileKind::File => Some(0o100_644),
            FileKind::Symlink => Some(LINK_MODE),
            _ => None,
        }
    }

    /// Of a link, that is its target.
    pub fn content(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(if self.kind() == FileKind::Symlink {
            let target = rustix::fs::readlinkat(self.tree.open(&self.path, OFlags::PATH)?, "", Vec::new())?;
            Box::new(io::Cursor::new(target.into_bytes()))
        } else {
            let file = File::from(self.tree.open(&self.path, OFlags::NONBLOCK)?);
            Box::new(BufReader::with_capacity(64 << 10, file.take(self.stamp.size)))
        })
    }

    pub fn read(&self) -> io::Result<Version> {
        let mut content = Vec::new();
        self.content()?.read_to_end(&mut content)?;
        Ok(Version { mode: self.git_mode().unwrap_or_default(), content })
    }

    pub fn is_same_as(&self, other: &Self) -> io::Result<bool> {
        if self.is_in(other.tree) && self.path == other.path {
            return Ok(true);
        }
        if (self.git_mode(), self.stamp.size) != (other.git_mode(), other.stamp.size) {
            return Ok(false);
        }
        let digest = |entry: &Self| arenite_image::digest::of_stream(entry.content()?);
        Ok(digest(self)? == digest(other)?)
    }
}

/// All that git holds of a file or a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub mode: u32,
    #[serde(serialize_with = "serde_bytes::serialize", deserialize_with = "serde_bytes::deserialize")]
    pub content: Vec<u8>,
}

impl Version {
    pub fn is_link(&self) -> bool {
        self.mode == LINK_MODE
    }
}
