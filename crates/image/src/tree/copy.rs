//! Copies what a sandbox has written into a new layer.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom, Stat, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use super::budget::Budget;
use super::entries::{clear, create_file, is_whiteout, kind, make_whiteout, names, open_folder};
use super::marks::{Marks, is_plain_attribute};

/// Each level takes two descriptors, and a frame of the stack.
const DEEPEST: usize = 400;

/// A launch mounts on these, and must find them as the image has them.
const RESERVED: [&str; 3] = ["dev", "proc", "sys"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// An overlay's upper layer, in which only the kernel can have made marks.
    Upper,
    /// A folder that the sandbox has had as it is. What looks like a mark there is a forgery.
    Plain,
}

pub struct Copier {
    layer: OwnedFd,
    marks: Marks,
    origin: Origin,
    pub budget: Budget,
    /// The path in the layer of what is being copied.
    path: PathBuf,
    /// Where each file with several names was first copied to.
    copied: HashMap<(u64, u64), PathBuf>,
    buffer: Vec<u8>,
}

impl Copier {
    /// Makes the folder `layer`.
    pub fn new(layer: &Path, marks: Marks, reserve: u64) -> io::Result<Self> {
        std::fs::create_dir(layer)?;
        Ok(Self {
            layer: File::open(layer)?.into(),
            marks,
            origin: Origin::Plain,
            budget: Budget::new(layer, reserve)?,
            path: PathBuf::new(),
            copied: HashMap::new(),
            buffer: vec![0; 128 << 10],
        })
    }

    /// Copies the folder `from` to the path `at` of the layer, in place of anything but a folder there.
    pub fn add(&mut self, from: OwnedFd, origin: Origin, at: &Path) -> io::Result<()> {
        let mut to = self.layer.try_clone()?;
        for name in at {
            to = make_folder(to.as_fd(), name)?;
        }
        self.origin = origin;
        self.path = at.into();
        self.folder(from, to, 0).map_err(|cause| match cause.raw_os_error() {
            Some(_) => io::Error::new(
                cause.kind(),
                format!("{:.300}: {cause}", format!("{:?}", Path::new("/").join(&self.path))),
            ),
            None => cause,
        })
    }

    fn folder(&mut self, from: OwnedFd, to: OwnedFd, depth: usize) -> io::Result<()> {
        if depth > DEEPEST {
            return Err(crate::error::refused(format!("it has folders nested over {DEEPEST} deep")));
        }
        self.budget.spend(4096)?;
        let at_root = self.path.as_os_str().is_empty();
        for name in
            names(&from)?.iter().filter(|name| !at_root || !RESERVED.iter().any(|reserved| name == reserved))
        {
            self.path.push(name);
            match self.entry(from.as_fd(), to.as_fd(), name, depth) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.path.pop(),
            };
        }
        self.copy_attributes(from.as_fd(), to.as_fd(), &fs::fstat(&from)?)
    }

    fn entry(
        &mut self,
        from: BorrowedFd<'_>,
        to: BorrowedFd<'_>,
        name: &OsStr,
        depth: usize,
    ) -> io::Result<()> {
        let found = fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        match kind(&found) {
            FileType::Directory => {
                return self.folder(open_folder(from, name)?, make_folder(to, name)?, depth + 1);
            }
            FileType::RegularFile => return self.file(from, to, name),
            FileType::Symlink => fs::symlinkat(fs::readlinkat(from, name, Vec::new())?, to, name)?,
            FileType::Fifo => fs::mknodat(to, name, FileType::Fifo, Mode::empty(), 0)?,
            _ if is_whiteout(&found) && self.origin == Origin::Upper => return Ok(make_whiteout(to, name)?),
            // A socket means nothing without its process.
            _ => return Ok(()),
        }
        self.budget.spend(512)?;
        Attributes::of(&found).apply_at(to, name, kind(&found))
    }

    fn file(&mut self, from: BorrowedFd<'_>, to: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let unchanged = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOATIME | OFlags::CLOEXEC;
        let source = File::from(fs::openat(from, name, unchanged, Mode::empty())?);
        let found = fs::fstat(&source)?;
        if found.st_nlink > 1 {
            let first = self.copied.entry((found.st_dev, found.st_ino)).or_insert_with(|| self.path.clone());
            if *first != self.path {
                return Ok(fs::linkat(&self.layer, &*first, to, name, AtFlags::empty())?);
            }
        }
        let size = found.st_size as u64;
        let allocated = found.st_blocks as u64 * 512;
        self.budget.spend(allocated.max(512))?;
        let copy = create_file(to, name)?;
        if allocated >= size {
            copy_range(&source, &copy, 0, size)?;
        } else {
            copy_sparse(&source, &copy, size)?;
        }
        self.copy_attributes(source.as_fd(), copy.as_fd(), &found)
    }

    fn copy_attributes(&mut self, from: BorrowedFd<'_>, to: BorrowedFd<'_>, found: &Stat) -> io::Result<()> {
        Attributes::of(found).apply(to)?;
        let (list, value) = self.buffer.split_at_mut(64 << 10);
        let len = match fs::flistxattr(from, &mut *list) {
            Err(Errno::NOTSUP) => 0,
            len => len?,
        };
        for name in list[..len].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            let is_mark =
                || ["opaque", "redirect"].iter().any(|mark| self.marks.name(mark).as_bytes() == name);
            if is_plain_attribute(name)
                || name.starts_with(b"system.posix_acl_")
                || (self.origin == Origin::Upper && is_mark())
            {
                let len = fs::fgetxattr(from, name, &mut *value)?;
                fs::fsetxattr(to, name, &value[..len], XattrFlags::empty())?;
            }
        }
        Ok(())
    }
}

fn make_folder(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<OwnedFd> {
    match fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)) {
        Err(Errno::EXIST) if open_folder(parent, name).is_err() => {
            clear(parent, name)?;
            make_folder(parent, name)
        }
        Ok(()) | Err(Errno::EXIST) => Ok(open_folder(parent, name)?),
        Err(error) => Err(error.into()),
    }
}

fn copy_sparse(source: &File, copy: &File, size: u64) -> io::Result<()> {
    let mut at = 0;
    loop {
        let start = match fs::seek(source, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return copy.set_len(size),
            start => start?,
        };
        at = fs::seek(source, SeekFrom::Hole(start))?;
        copy_range(source, copy, start, at)?;
    }
}

const WRITEBACK_STRIDE: u64 = 16 << 20;

/// Where the file system can, the copy shares the source's blocks.
fn copy_range(mut source: &File, mut copy: &File, mut at: u64, end: u64) -> io::Result<()> {
    while at < end {
        let mut to = at;
        let len = (end - at).min(WRITEBACK_STRIDE) as usize;
        match fs::copy_file_range(source, Some(&mut at), copy, Some(&mut to), len) {
            Ok(0) => break,
            // The copy has to reach the disk in the end, which takes as long again unless it starts now.
            Ok(copied) if copied >= 1 << 20 => arenite_sys::disks::start_writeback(copy.as_fd())?,
            Ok(_) => {}
            Err(Errno::XDEV | Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => {
                source.seek(io::SeekFrom::Start(at))?;
                copy.seek(io::SeekFrom::Start(at))?;
                return io::copy(&mut source.take(end - at), &mut copy).map(drop);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
