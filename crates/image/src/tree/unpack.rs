//! Unpacks a layer's archive into the form that the kernel's overlay takes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, Timespec, XattrFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::attributes::Attributes;
use super::budget::Budget;
use super::entries::{clear, create_file, is_whiteout, kind, make_whiteout, names, open_folder};
use super::marks::{Marks, is_plain_attribute};
use crate::archive::{self, ArchiveEnd, Extent};
use crate::digest::Hashing;
use crate::error::refused;
use crate::view::View;

/// The most that may follow an archive's end.
const LONGEST_PADDING: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Unpacking {
    pub archive: Extent,
    /// The folder to make.
    pub into: PathBuf,
    /// The layers below this one, lowest first.
    pub lowers: Vec<PathBuf>,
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
}

impl Unpacking {
    pub fn run(self) -> io::Result<Unpacked> {
        std::fs::create_dir(&self.into)?;
        let mut stream = Hashing::new(archive::decompress(self.archive.open()?)?.0);
        let mut layer = LayerWriter {
            root: File::open(&self.into)?.into(),
            below: View::new(self.lowers.clone()),
            budget: Budget::new(&self.into, self.reserve)?,
            job: &self,
            last_folder: None,
            folders: BTreeMap::new(),
            copied_up: BTreeSet::new(),
            path_bytes: 0,
            needs_lowers: false,
            hides_lowers: false,
        };
        let ending = archive::each_entry(&mut stream, |archive::Names { path, target }, entry| {
            let named = |cause: io::Error| {
                io::Error::new(cause.kind(), format!("at {path:?}: {}", arenite_common::plain(&cause)))
            };
            layer.add(&path, &target, entry).map_err(named)?;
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
        })
    }
}

struct LayerWriter<'a> {
    job: &'a Unpacking,
    root: OwnedFd,
    below: View,
    budget: Budget,
    last_folder: Option<(PathBuf, OwnedFd)>,
    /// Their attributes are set last, since making an entry changes its folder's time.
    folders: BTreeMap<PathBuf, Attributes>,
    /// Files of lower layers, copied for the sake of a hard link.
    copied_up: BTreeSet<PathBuf>,
    path_bytes: usize,
    needs_lowers: bool,
    hides_lowers: bool,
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
                Err(Errno::NOENT) => self.imply_folder(folder.as_fd(), name, &reached)?,
                Err(_) if is_whiteout(&fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?) => {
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

    /// The highest layer's folder is the one that shows, so it has to look like the one below.
    fn imply_folder(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path) -> io::Result<OwnedFd> {
        self.spend(0)?;
        if let Some(lower) = self.below.find(path) {
            let found = fs::fstat(lower)?;
            if kind(&found).is_dir() {
                self.defer(path, Attributes::of(&found))?;
            }
        }
        self.needs_lowers = true;
        self.make_folder(parent, name)
    }

    fn defer(&mut self, folder: &Path, attributes: Attributes) -> io::Result<()> {
        self.path_bytes += folder.as_os_str().len() + size_of::<(PathBuf, Attributes)>();
        self.folders.insert(folder.into(), attributes);
        if self.path_bytes > archive::MOST_PATH_BYTES {
            Err(refused("it has too many folders"))
        } else {
            Ok(())
        }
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

    fn add(&mut self, path: &Path, target: &[u8], entry: &mut tar::Entry<'_, impl Read>) -> io::Result<()> {
        self.spend(entry.size())?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        // Where this layer has put something else in a folder's place, there is nothing left in it to hide.
        if name.as_bytes().starts_with(b".wh.")
            && matches!(
                parent.iter().try_fold(self.root.try_clone()?, open_folder),
                Err(Errno::NOTDIR | Errno::LOOP)
            )
        {
            return Ok(());
        }
        let folder = self.folder(parent)?;
        let folder = folder.as_fd();
        match name.as_bytes().strip_prefix(b".wh.") {
            Some(b".wh..opq") if parent.as_os_str().is_empty() => self.hides_lowers = true,
            Some(b".wh..opq") => self.job.marks.make_opaque(folder)?,
            Some(b"" | b"." | b"..") => return Err(refused("this whiteout could lead outside")),
            Some(hidden) => {
                let name = OsStr::from_bytes(hidden);
                let path = parent.join(name);
                if self.copied_up.remove(&path) {
                    clear(folder, name)?;
                }
                // In a folder that no lower layer has, the kernel would list the whiteout.
                if self.below.find(&path).is_some() && !self.job.marks.is_opaque(folder) {
                    self.hide(folder, name)?
                } else {
                    self.needs_lowers = true
                }
            }
            None => return self.make(path, target, folder, name, entry),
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
        path: &Path,
        target: &[u8],
        folder: BorrowedFd<'_>,
        name: &OsStr,
        entry: &mut tar::Entry<'_, impl Read>,
    ) -> io::Result<()> {
        let header = entry.header();
        let id = |id: io::Result<u64>| id.map_or(0, |id| u32::try_from(id).unwrap_or(u32::MAX));
        let attributes = Attributes {
            owner: (id(header.uid()), id(header.gid())),
            mode: header.mode().map_err(archive::damaged)? & 0o7777,
            modified: Timespec { tv_sec: header.mtime().unwrap_or(0) as _, tv_nsec: 0 },
        };
        let entry_type = header.entry_type();
        // Before there was a type for folders, a last slash marked one.
        if entry_type.is_dir() || (entry_type.is_file() && entry.path_bytes().ends_with(b"/")) {
            self.defer(path, attributes)?;
            return set_xattrs(self.make_folder(folder, name)?.as_fd(), entry);
        }
        if self.folders.remove(path).is_some() {
            self.last_folder = None;
        }
        self.copied_up.remove(path);
        clear(folder, name)?;
        match entry_type {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let mut file = io::BufWriter::with_capacity(
                    entry.size().min(256 << 10) as usize,
                    create_file(folder, name)?,
                );
                if io::copy(entry, &mut file).map_err(archive::damaged)? != entry.size() {
                    return Err(refused("the archive is cut short"));
                }
                let file = file.into_inner()?;
                set_xattrs(file.as_fd(), entry)?;
                attributes.apply(file)
            }
            EntryType::Symlink => {
                let target = Path::new(OsStr::from_bytes(target));
                if archive::follow(path.parent().unwrap_or(path), target).is_none() && target.is_relative() {
                    return Err(refused(format!("the link to {target:?} points outside")));
                }
                fs::symlinkat(target, folder, name)?;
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

    fn link(&mut self, target: &Path, folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        let missing = || refused(format!("the hard link to {target:?} points outside, or at no file"));
        let (parent, last) = target.parent().zip(target.file_name()).ok_or_else(missing)?;
        let parent = self.folder(parent)?;
        let own = fs::statat(&parent, last, AtFlags::SYMLINK_NOFOLLOW);
        if own.is_ok_and(|found| is_whiteout(&found)) {
            return Err(missing());
        }
        if own.is_err() {
            self.copied_up.insert(target.into());
            // Layers share no files, so both names get a copy of the lower one.
            let mut lower = self.below.open(target).ok_or_else(missing)?;
            let found = fs::fstat(&lower)?;
            self.spend(found.st_size as u64)?;
            let mut copy = create_file(&parent, last)?;
            io::copy(&mut lower, &mut copy)?;
            Attributes::of(&found).apply(copy)?;
            self.needs_lowers = true;
        }
        fs::linkat(&parent, last, folder, name, AtFlags::empty()).map_err(|_| missing())
    }

    fn finish(&mut self) -> io::Result<()> {
        // The kernel ignores the mark on a layer's root.
        if self.hides_lowers {
            for lower in &self.job.lowers {
                for name in names(File::open(lower)?)? {
                    self.hide(self.root.as_fd(), &name)?;
                }
            }
            self.needs_lowers = true;
        }
        for (path, attributes) in &self.folders {
            // A later entry may have taken the place of a folder above it.
            if let Ok(folder) = path.iter().try_fold(self.root.try_clone()?, open_folder) {
                attributes.apply(folder)?;
            }
        }
        Ok(())
    }
}

fn set_xattrs(file: BorrowedFd<'_>, entry: &mut tar::Entry<'_, impl Read>) -> io::Result<()> {
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        if extension.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(refused(
                "sparse files in the pax form are not supported; make the archive without --sparse",
            ));
        }
        if let Some(name) =
            extension.key_bytes().strip_prefix(b"SCHILY.xattr.").filter(|name| is_plain_attribute(name))
        {
            // Not every file system has room for them, and no program depends on one.
            let _ = fs::fsetxattr(file, name, extension.value_bytes(), XattrFlags::empty());
        }
    }
    Ok(())
}
