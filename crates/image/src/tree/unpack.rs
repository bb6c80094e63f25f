//! Unpacks a layer's archive into the form that the kernel's overlay takes.
//!
//! Whatever depends on the lower layers is left until the end, so that an image's layers can unpack side by side.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_sys::descriptors::path_of;
use rustix::fs::{self, AtFlags, FileType, Mode, Timespec, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::attributes::Attributes;
use super::budget::Budget;
use super::entries::{clear, create_file, kind, make_whiteout, names, open_folder};
use super::marks::{Marks, is_plain_attribute};
use super::{incoming, lost_owners};
use crate::archive::{self, ArchiveEnd, Extent};
use crate::digest::Hashing;
use crate::error::refused;
use crate::owners::{LayerOwners, stored_id};
use crate::view::View;

/// The most that may follow an archive's end.
const LONGEST_PADDING: u64 = 64 << 20;

/// A file has to reach the disk in the end, which takes as long again unless it starts after each so many bytes.
const WRITEBACK_STRIDE: u64 = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Unpacking {
    pub archive: Extent,
    /// Whether the archive is still being downloaded.
    pub is_growing: bool,
    /// The folder to make.
    pub into: PathBuf,
    /// Whether the lowest layer lies on the `host` image.
    pub on_host: bool,
    pub marks: Marks,
    pub most_bytes: u64,
    pub reserve: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unpacked {
    /// Of the archive, decompressed.
    pub digest: String,
    pub bytes: u64,
    pub has_end_mark: bool,
    /// Whether other lower layers would have given other files.
    pub needs_lowers: bool,
    pub owners: LayerOwners,
}

impl Unpacking {
    /// `lowers` gives the folders of the layers below, lowest first. It is called late, and may wait for them.
    pub fn run(self, lowers: impl FnOnce() -> Vec<PathBuf>) -> io::Result<Unpacked> {
        std::fs::create_dir(&self.into)?;
        let mut stream = Hashing::new(incoming::open(&self.archive, self.is_growing)?);
        let mut layer = LayerWriter {
            root: File::open(&self.into)?.into(),
            lowers: LazyCell::new(Box::new(lowers)),
            budget: Budget::new(&self.into, self.reserve)?,
            job: &self,
            has_one_id: lost_owners::has_one_id(),
            owners: LayerOwners::default(),
            buffer: vec![0; 256 << 10],
            last_folder: None,
            folders: BTreeMap::new(),
            hidden: BTreeSet::new(),
            copied_up: BTreeSet::new(),
            path_bytes: 0,
            needs_lowers: false,
            hides_lowers: false,
        };
        let ending = archive::each_entry_with_headers(&mut stream, |names, headers, entry| {
            let named = |cause: io::Error| {
                let why = arenite_common::plain(&cause);
                io::Error::new(cause.kind(), format!("at {:?}: {why}", names.path))
            };
            layer.add(&names, headers, entry).map_err(named)?;
            Ok(true)
        })?;
        let padding = io::copy(&mut (&mut stream).take(LONGEST_PADDING), &mut io::sink());
        if padding.map_err(archive::damaged)? == LONGEST_PADDING {
            return Err(refused("it goes on for over 64 MiB past its end"));
        }
        layer.finish()?;
        Ok(Unpacked {
            digest: stream.hasher.finish(),
            bytes: layer.budget.spent,
            has_end_mark: ending == ArchiveEnd::Marked,
            needs_lowers: layer.needs_lowers,
            owners: layer.owners,
        })
    }
}

type Lowers<'a> = LazyCell<Vec<PathBuf>, Box<dyn FnOnce() -> Vec<PathBuf> + 'a>>;

struct LayerWriter<'a> {
    job: &'a Unpacking,
    root: OwnedFd,
    lowers: Lowers<'a>,
    budget: Budget,
    has_one_id: bool,
    owners: LayerOwners,
    buffer: Vec<u8>,
    last_folder: Option<(PathBuf, OwnedFd)>,
    /// Their attributes are set last, since making an entry changes its folder's time. One that the archive has left
    /// out has `None`.
    folders: BTreeMap<PathBuf, Option<Attributes>>,
    /// The paths that have a whiteout.
    hidden: BTreeSet<PathBuf>,
    /// Files of lower layers, copied for the sake of a hard link.
    copied_up: BTreeSet<PathBuf>,
    path_bytes: usize,
    needs_lowers: bool,
    hides_lowers: bool,
}

/// Whether an entry would change one of the folders that a launch mounts the kernel's on.
fn is_in_kernel_folder(path: &Path) -> bool {
    let top = path.iter().next().unwrap_or_default().as_bytes();
    matches!(top.strip_prefix(b".wh.").unwrap_or(top), b"dev" | b"proc" | b"sys")
}

impl LayerWriter<'_> {
    fn spend(&mut self, size: u64) -> io::Result<()> {
        let blocks = size.max(1).checked_next_multiple_of(4096).unwrap_or(u64::MAX);
        if self.budget.spent.saturating_add(blocks) > self.job.most_bytes {
            let most = self.job.most_bytes >> 20;
            return Err(refused(format!("it unpacks to over {most} MiB; allow more with --max-size")));
        }
        self.budget.spend(blocks)
    }

    /// Opens a folder of this layer, and makes it if the archive has left it out.
    fn folder(&mut self, path: &Path) -> io::Result<OwnedFd> {
        if let Some((_, folder)) = self.last_folder.as_ref().filter(|(last, _)| last == path) {
            return folder.try_clone();
        }
        let mut folder = self.root.try_clone()?;
        let mut reached = PathBuf::new();
        for name in path {
            reached.push(name);
            folder = match open_folder(&folder, name) {
                Ok(next) => next,
                Err(Errno::NOENT) => {
                    self.spend(0)?;
                    self.defer(&reached, None)?;
                    self.needs_lowers = true;
                    self.make_folder(folder.as_fd(), name)?
                }
                Err(_) => {
                    return Err(refused(format!(
                        "{reached:?} is a link or a file, so this could lead outside"
                    )));
                }
            };
        }
        self.last_folder = Some((reached, folder.try_clone()?));
        Ok(folder)
    }

    fn below(&self) -> View {
        View::new(self.lowers.to_vec())
    }

    fn open_own(&self, folder: &Path) -> io::Result<Result<OwnedFd, Errno>> {
        Ok(folder.iter().try_fold(self.root.try_clone()?, open_folder))
    }

    /// Whether this layer has a whiteout for the path, or for a folder above it.
    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }

    /// Counts a path that is kept in memory.
    fn remember(&mut self, path: &Path) -> io::Result<()> {
        self.path_bytes += path.as_os_str().len() + size_of::<(PathBuf, Attributes)>();
        if self.path_bytes > archive::MOST_PATH_BYTES {
            return Err(refused("it has too many folders and whiteouts"));
        }
        Ok(())
    }

    fn defer(&mut self, folder: &Path, attributes: Option<Attributes>) -> io::Result<()> {
        self.folders.insert(folder.into(), attributes);
        self.remember(folder)
    }

    fn apply(&self, attributes: &Attributes, file: impl AsFd) -> io::Result<()> {
        if self.has_one_id {
            lost_owners::record(&file, attributes.owner);
        }
        attributes.apply(file)
    }

    /// For a file or a folder of a lower layer.
    fn attributes_of(&self, lower: &impl AsFd) -> io::Result<Attributes> {
        let mut attributes = Attributes::of(&fs::fstat(lower)?);
        if self.has_one_id {
            attributes.owner = lost_owners::recorded(&path_of(&lower.as_fd())).unwrap_or((0, 0));
        }
        Ok(attributes)
    }

    fn make_folder(&self, parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<OwnedFd> {
        let replaces = match open_folder(parent, name) {
            Ok(folder) => return Ok(folder),
            Err(error) => error != Errno::NOENT,
        };
        if replaces {
            clear(parent, name)?;
        }
        fs::mkdirat(parent, name, Mode::from_raw_mode(0o755))?;
        let folder = open_folder(parent, name)?;
        if replaces {
            self.job.marks.make_opaque(&folder)?;
        }
        Ok(folder)
    }

    fn add(
        &mut self,
        names: &archive::Names,
        headers: &[u8],
        entry: &mut tar::Entry<'_, impl Read>,
    ) -> io::Result<()> {
        self.spend(entry.size())?;
        let path = &names.path;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        // Other images get a layer on top that resets these.
        if self.job.on_host && is_in_kernel_folder(path) {
            return Ok(());
        }
        let Some(hidden) = name.as_bytes().strip_prefix(b".wh.") else {
            let folder = self.folder(parent)?;
            return self.make(names, headers, folder.as_fd(), name, entry);
        };
        // Where this layer has removed or replaced a folder, there is nothing left in it to hide.
        match self.open_own(parent)? {
            Err(Errno::NOTDIR | Errno::LOOP) => return Ok(()),
            Err(Errno::NOENT) if self.is_hidden(parent) => return Ok(()),
            _ => {}
        }
        let folder = self.folder(parent)?;
        match hidden {
            b".wh..opq" if parent.as_os_str().is_empty() => self.hides_lowers = true,
            b".wh..opq" => self.job.marks.make_opaque(folder)?,
            b"" | b"." | b".." => return Err(refused("this whiteout could lead outside")),
            hidden => {
                let name = OsStr::from_bytes(hidden);
                let path = parent.join(name);
                if self.copied_up.remove(&path) {
                    clear(folder.as_fd(), name)?;
                }
                self.remember(&path)?;
                self.hidden.insert(path);
            }
        }
        Ok(())
    }

    /// A whiteout hides only what the layers below have.
    fn hide(&self, folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        match make_whiteout(folder, name) {
            Err(Errno::EXIST) => match open_folder(folder, name) {
                Ok(own) => self.job.marks.make_opaque(own),
                Err(_) => Ok(()),
            },
            made => Ok(made?),
        }
    }

    fn make(
        &mut self,
        archive::Names { path, target }: &archive::Names,
        headers: &[u8],
        folder: BorrowedFd<'_>,
        name: &OsStr,
        entry: &mut tar::Entry<'_, impl Read>,
    ) -> io::Result<()> {
        let header = entry.header();
        let mut id = |written: io::Result<u64>| {
            let id = written.map_or(0, |id| u32::try_from(id).unwrap_or(u32::MAX));
            self.owners.note(id);
            stored_id(id)
        };
        let attributes = Attributes {
            owner: (id(header.uid()), id(header.gid())),
            mode: header.mode().map_err(archive::damaged)? & 0o7777,
            modified: Timespec { tv_sec: header.mtime().unwrap_or(0) as _, tv_nsec: 0 },
        };
        let entry_type = header.entry_type();
        // Before there was a type for folders, a last slash marked one.
        if entry_type.is_dir() || (entry_type.is_file() && entry.path_bytes().ends_with(b"/")) {
            self.defer(path, Some(attributes))?;
            return set_xattrs(self.make_folder(folder, name)?.as_fd(), headers);
        }
        if self.folders.remove(path).is_some() {
            self.last_folder = None;
        }
        self.copied_up.remove(path);
        clear(folder, name)?;
        match entry_type {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let file = create_file(folder, name)?;
                self.fill(&file, entry.size(), entry)?;
                set_xattrs(file.as_fd(), headers)?;
                self.apply(&attributes, file)
            }
            // Any target will do, since nothing follows a layer's links on the host.
            EntryType::Symlink => {
                fs::symlinkat(target.as_slice(), folder, name)?;
                attributes.apply_at(folder, name, FileType::Symlink)
            }
            EntryType::Link => self.link(&archive::inside(target)?, folder, name),
            EntryType::Fifo => {
                fs::mknodat(folder, name, FileType::Fifo, Mode::empty(), 0)?;
                attributes.apply_at(folder, name, FileType::Fifo)
            }
            // A sandbox has its own /dev, and can open no other device.
            EntryType::Char | EntryType::Block => Ok(()),
            other => {
                Err(refused(format!("entries of type {:?} are not supported", char::from(other.as_byte()))))
            }
        }
    }

    fn fill(&mut self, mut file: &File, size: u64, content: &mut impl Read) -> io::Result<()> {
        let mut written = 0;
        while written < size {
            let len = content.read(&mut self.buffer).map_err(archive::damaged)?;
            if len == 0 {
                return Err(refused("the archive is cut short"));
            }
            file.write_all(&self.buffer[..len])?;
            let strides_before = written / WRITEBACK_STRIDE;
            written += len as u64;
            if written / WRITEBACK_STRIDE > strides_before || (written == size && size >= 256 << 10) {
                arenite_sys::disks::start_writeback(file.as_fd())?;
            }
        }
        Ok(())
    }

    fn link(&mut self, target: &Path, folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let missing = || refused(format!("the hard link to {target:?} points outside, or at no file"));
        let (parent, last) = target.parent().zip(target.file_name()).ok_or_else(missing)?;
        let parent = self.folder(parent)?;
        if fs::statat(&parent, last, AtFlags::SYMLINK_NOFOLLOW).is_err() {
            if self.is_hidden(target) {
                return Err(missing());
            }
            self.copied_up.insert(target.into());
            // Layers share no files, so both names get a copy of the lower one.
            let mut lower = self.below().open(target).ok_or_else(missing)?;
            self.spend(lower.metadata()?.len())?;
            let mut copy = create_file(&parent, last)?;
            io::copy(&mut lower, &mut copy)?;
            self.apply(&self.attributes_of(&lower)?, copy)?;
            self.needs_lowers = true;
        }
        fs::linkat(&parent, last, folder, name, AtFlags::empty()).map_err(|_| missing())
    }

    /// One of this layer's folders, unless it has gone, or nothing below shows through it.
    fn open_merged(&self, path: &Path) -> io::Result<Option<OwnedFd>> {
        let mut folder = self.root.try_clone()?;
        for name in path {
            match open_folder(&folder, name) {
                Ok(next) if !self.job.marks.is_opaque(&next) => folder = next,
                _ => return Ok(None),
            }
        }
        Ok(Some(folder))
    }

    fn make_whiteouts(&mut self, below: &View) -> io::Result<()> {
        for path in &self.hidden {
            let Some((parent, name)) = path.parent().zip(path.file_name()) else { continue };
            // In a folder that no lower layer has, the kernel would list the whiteout.
            if !self.job.on_host && below.find(path).is_none() {
                self.needs_lowers = true;
            } else if let Some(folder) = self.open_merged(parent)? {
                self.hide(folder.as_fd(), name)?;
            }
        }
        // The kernel ignores the mark on a layer's root.
        if self.hides_lowers {
            for lower in self.lowers.iter() {
                for name in names(File::open(lower)?)? {
                    self.hide(self.root.as_fd(), &name)?;
                }
            }
            self.needs_lowers = true;
        }
        Ok(())
    }

    /// The highest layer's folder is the one that shows, so one that is only implied has to look like the one below.
    fn inherited(&self, below: &View, folder: &Path) -> io::Result<Option<Attributes>> {
        match below.find(folder) {
            Some(lower) if kind(&fs::fstat(&lower)?).is_dir() && !self.is_hidden(folder) => {
                self.attributes_of(&lower).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        let below = self.below();
        self.make_whiteouts(&below)?;
        // A launch lays this folder of every layer over the host's, and would follow a link.
        if self.job.on_host {
            self.last_folder = None;
            let usr = self.folder("usr".as_ref());
            if usr.is_err() || self.hides_lowers {
                return Err(refused("it lies on the host image, but removes or replaces /usr"));
            }
        }
        for (path, attributes) in &self.folders {
            let attributes = match attributes {
                Some(listed) => Some(*listed),
                None => self.inherited(&below, path)?,
            };
            // A later entry may have taken the place of a folder above it.
            if let (Some(attributes), Ok(folder)) = (attributes, self.open_own(path)?) {
                self.apply(&attributes, folder)?;
            }
        }
        Ok(())
    }
}

fn set_xattrs(file: BorrowedFd<'_>, headers: &[u8]) -> io::Result<()> {
    for (key, value) in archive::pax_records(headers) {
        if key.starts_with(b"GNU.sparse.") {
            return Err(refused(
                "sparse files in the pax form are not supported; make the archive without --sparse",
            ));
        }
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.").filter(|name| is_plain_attribute(name)) {
            // Not every file system has room for them, and no program depends on one.
            let _ = fs::fsetxattr(file, name, value, XattrFlags::empty());
        }
    }
    Ok(())
}
