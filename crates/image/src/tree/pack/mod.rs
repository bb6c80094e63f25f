//! Packs some of an image's layers into the archive of one OCI layer. The same layers always give the same bytes.
//!
//! OCI has whiteouts and opaque folders, but no renames. So a renamed folder is written as an opaque one, with all
//! that shows in it.

mod entries;
mod overlay;
mod owners;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustix::fs::{self, FileType, Mode, OFlags, Timespec};
use serde::{Deserialize, Serialize};
use tar::EntryType;

use self::entries::Entry;
use self::overlay::{Found, Level, Merged, Part};
use self::owners::Owners;
use super::attributes::Attributes;
use super::copy::read_xattrs;
use super::entries::kind;
use super::marks::{Marks, is_plain_attribute};
use crate::digest::HashingWriter;
use crate::error::refused;

const BUFFER: usize = 256 << 10;

/// A third of the time of gzip's usual level, for a few percent in size.
const LEVEL: Compression = Compression::new(2);

const WHITEOUT: Attributes =
    Attributes { owner: (0, 0), mode: 0, modified: Timespec { tv_sec: 0, tv_nsec: 0 } };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packing {
    /// The folders of the layers, lowest first.
    pub layers: Vec<PathBuf>,
    /// The archive has what the layers from this one up change.
    pub first: usize,
    /// The folder of the `host` image's own layers, if those lie below.
    pub host: Option<PathBuf>,
    /// Whether to leave out `/dev`, where a snapshot keeps the changes to a project.
    pub without_dev: bool,
    /// As in [`crate::Image`], or 0 for root.
    pub callers_id: u32,
    pub marks: Marks,
    pub compress: bool,
    pub most_bytes: u64,
    /// A FIFO to write to. Without one, the archive is only measured.
    pub to: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packed {
    /// Of the archive, before it is compressed.
    pub diff_id: String,
    pub digest: String,
    pub bytes: u64,
}

impl Packing {
    pub fn run(&self) -> io::Result<Packed> {
        let output: Box<dyn Write> = match &self.to {
            Some(path) => Box::new(File::options().write(true).open(path)?),
            None => Box::new(io::sink()),
        };
        let mut output = HashingWriter::new(output);
        let mut diff_id = None;
        if self.compress {
            let mut plain = HashingWriter::new(GzEncoder::new(&mut output, LEVEL));
            self.write(&mut plain)?;
            plain.stream.finish()?;
            diff_id = Some(plain.hasher.finish());
        } else {
            self.write(&mut output)?;
        }
        let digest = output.hasher.finish();
        Ok(Packed { diff_id: diff_id.unwrap_or_else(|| digest.clone()), digest, bytes: output.bytes })
    }

    fn write(&self, to: &mut dyn Write) -> io::Result<()> {
        let mut packer = Packer {
            job: self,
            to: BufWriter::with_capacity(BUFFER, to),
            owners: Owners::new(&self.layers, self.callers_id),
            linked: HashMap::new(),
            content_bytes: 0,
        };
        let root = self.root()?;
        let place = Place { path: PathBuf::new(), owner: (0, 0), root: &root, is_whole: false };
        packer.folder(&root, &place)?;
        packer.to.write_all(&[0; 1024])?;
        packer.to.into_inner()?;
        Ok(())
    }

    fn root(&self) -> io::Result<Merged> {
        let mut parts = Vec::new();
        for (index, files) in self.layers.iter().enumerate().rev() {
            parts.push(open_part(Level::Layer(index), files)?);
        }
        if let Some(host) = &self.host {
            parts.push(open_part(Level::HostImage, &host.join("root"))?);
        }
        Ok(Merged { parts, cut_at: None })
    }

    /// On the `host` image, `/usr` is an overlay of its own.
    fn host_usr(&self, host: &Path) -> io::Result<Merged> {
        let mut parts = Vec::new();
        for (index, files) in self.layers.iter().enumerate().rev() {
            parts.push(open_part(Level::Layer(index), &files.join("usr"))?);
        }
        parts.push(open_part(Level::HostImage, &host.join("usr"))?);
        parts.push(open_part(Level::HostUsr, "/usr/.".as_ref())?);
        Ok(Merged { parts, cut_at: None })
    }
}

fn open_part(level: Level, path: &Path) -> io::Result<Part> {
    Ok(Part { level, folder: Rc::new(super::entries::open_folder(fs::CWD, path)?) })
}

/// About the folder that is being written.
struct Place<'a> {
    path: PathBuf,
    owner: (u32, u32),
    /// Of the overlay that it is in.
    root: &'a Merged,
    /// Whether the archive must have all that shows in it, and not only the changes.
    is_whole: bool,
}

struct Packer<'a> {
    job: &'a Packing,
    to: BufWriter<&'a mut dyn Write>,
    owners: Owners,
    /// By device and inode: the first path of a file with several, and how many more are to come.
    linked: HashMap<(u64, u64), (PathBuf, u64)>,
    content_bytes: u64,
}

impl Packer<'_> {
    fn folder(&mut self, merged: &Merged, place: &Place<'_>) -> io::Result<()> {
        let first = Level::Layer(self.job.first);
        for name in merged.names(if place.is_whole { Level::HostUsr } else { first })? {
            let path = place.path.join(&name);
            if self.job.without_dev && path == Path::new("dev") {
                continue;
            }
            let found = merged.find(&name)?;
            let Some(top) = found.first() else {
                if !place.is_whole && !merged.below(first).find(&name)?.is_empty() {
                    self.whiteout(&place.path, &name)?;
                }
                continue;
            };
            let owner = self.owners.of(&found, &name, place.owner);
            self.entry(top, &name, &path, owner).map_err(|cause| {
                let why = arenite_common::plain(&cause);
                io::Error::new(cause.kind(), format!("at {:.300}: {why}", format!("{path:?}")))
            })?;
            if kind(&top.stat) == FileType::Directory {
                self.subfolder(merged, &name, Place { path, owner, ..*place })?;
            }
        }
        Ok(())
    }

    fn subfolder(&mut self, parent: &Merged, name: &OsStr, mut place: Place<'_>) -> io::Result<()> {
        if let Some(host) = &self.job.host
            && place.path == Path::new("usr")
        {
            let usr = self.job.host_usr(host)?;
            return self.folder(&usr, &Place { root: &usr, ..place });
        }
        let merged = parent.child(name, place.root, self.job.marks)?;
        let first = Level::Layer(self.job.first);
        if !place.is_whole && merged.cut_at.is_some_and(|level| level >= first) {
            if !parent.below(first).find(name)?.is_empty() {
                self.whiteout(&place.path, ".wh..opq".as_ref())?;
            }
            place.is_whole = true;
        }
        self.folder(&merged, &place)
    }

    fn whiteout(&mut self, folder: &Path, name: &OsStr) -> io::Result<()> {
        let path = folder.join(OsStr::from_bytes(&[b".wh.", name.as_bytes()].concat()));
        Entry::new(path.as_os_str().as_bytes(), EntryType::Regular, WHITEOUT).write(io::empty(), &mut self.to)
    }

    fn entry(&mut self, found: &Found<'_>, name: &OsStr, path: &Path, owner: (u32, u32)) -> io::Result<()> {
        if name.as_bytes().starts_with(b".wh.") {
            return Err(refused("in an image, a name that starts with .wh. means a deletion; rename it"));
        }
        if path.as_os_str().len() > 4090 {
            return Err(refused("the path has over 4,090 bytes; shorten it"));
        }
        let (folder, stat) = (&*found.part.folder, &found.stat);
        let attributes = Attributes { owner, ..Attributes::of(stat) };
        let new = |kind| Entry::new(path.as_os_str().as_bytes(), kind, attributes);
        let open = || {
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            fs::openat(folder, name, flags, Mode::empty()).map(File::from)
        };
        match kind(stat) {
            FileType::Directory => {
                let path = &[path.as_os_str().as_bytes(), b"/"].concat();
                let xattrs = plain_xattrs(open()?)?;
                Entry { xattrs, ..Entry::new(path, EntryType::Directory, attributes) }
                    .write(io::empty(), &mut self.to)
            }
            FileType::RegularFile => {
                if let Some(earlier) = self.earlier_name(stat, path) {
                    let target = earlier.as_os_str().as_bytes();
                    return Entry { target, ..new(EntryType::Link) }.write(io::empty(), &mut self.to);
                }
                let (file, size) = (open()?, stat.st_size as u64);
                self.count(size)?;
                Entry { size, xattrs: plain_xattrs(&file)?, ..new(EntryType::Regular) }
                    .write(file, &mut self.to)
            }
            FileType::Symlink => {
                let target = fs::readlinkat(folder, name, Vec::new())?;
                Entry { target: target.as_bytes(), ..new(EntryType::Symlink) }
                    .write(io::empty(), &mut self.to)
            }
            FileType::Fifo => new(EntryType::Fifo).write(io::empty(), &mut self.to),
            _ => Ok(()),
        }
    }

    /// The path under which the archive has this file already.
    fn earlier_name(&mut self, stat: &fs::Stat, path: &Path) -> Option<PathBuf> {
        if stat.st_nlink < 2 {
            return None;
        }
        let key = (stat.st_dev as _, stat.st_ino as _);
        let Some((earlier, left)) = self.linked.remove(&key) else {
            self.linked.insert(key, (path.into(), (stat.st_nlink - 1) as _));
            return None;
        };
        if left > 1 {
            self.linked.insert(key, (earlier.clone(), left - 1));
        }
        Some(earlier)
    }

    /// A sparse file takes its whole length in an archive, however little it takes of the disk.
    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.content_bytes = self.content_bytes.saturating_add(bytes);
        if self.content_bytes > self.job.most_bytes {
            let most = self.job.most_bytes >> 20;
            return Err(refused(format!("the layer has over {most} MiB; allow more with --max-size")));
        }
        Ok(())
    }
}

fn plain_xattrs(file: impl AsFd) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    // A pax header has no way to write a name with `=` that all readers understand.
    let travels = |name: &[u8]| is_plain_attribute(name) && !name.contains(&b'=');
    Ok(read_xattrs(file, &[])?.into_iter().filter(|(name, _)| travels(name)).collect())
}
