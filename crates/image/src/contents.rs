//! The files of a folder or of an uncompressed archive, by path: a build's context, or a saved image.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Write};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::EntryType;

use crate::archive::{self, Extent};
use crate::error::refused;

const MOST_ENTRIES: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub mode: u32,
    /// Seconds since the epoch.
    pub modified: i64,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Folder,
    File(Extent),
    Link(PathBuf),
}

/// What to do with a path of a folder.
#[derive(PartialEq)]
pub enum Choice {
    Take,
    /// Leave it out, though something below it may be wanted.
    LookBelow,
    Skip,
}

/// The root has the empty path, and every entry's folder is an entry too.
pub struct Contents {
    entries: BTreeMap<PathBuf, Entry>,
    /// Of all the names and link targets that were ever added.
    path_bytes: usize,
}

const FOLDER: Entry = Entry { kind: Kind::Folder, mode: 0o755, modified: 0 };

impl Default for Contents {
    fn default() -> Self {
        Self { entries: [(PathBuf::new(), FOLDER)].into(), path_bytes: 0 }
    }
}

impl Contents {
    pub fn add(&mut self, path: PathBuf, entry: Entry) -> io::Result<()> {
        for folder in path.ancestors().skip(1) {
            if self.entries.contains_key(folder) {
                break;
            }
            self.path_bytes += folder.as_os_str().len();
            self.entries.insert(folder.into(), FOLDER);
        }
        self.path_bytes += path.as_os_str().len();
        if let Kind::Link(target) = &entry.kind {
            self.path_bytes += target.as_os_str().len();
        }
        self.entries.insert(path, entry);
        if self.entries.len() > MOST_ENTRIES || self.path_bytes > archive::MOST_PATH_BYTES {
            Err(refused("it has over a million files, or 128 MiB of names"))
        } else {
            Ok(())
        }
    }

    pub fn remove(&mut self, path: &Path) {
        self.entries.remove(path);
    }

    /// Sockets, FIFOs and devices are left out.
    pub fn of_folder(top: &Path, choose: impl Fn(&Path) -> Choice) -> io::Result<Self> {
        let mut contents = Self::default();
        let mut waiting = vec![PathBuf::new()];
        // These are entries only if something below them is.
        let mut passed = BTreeMap::new();
        while let Some(folder) = waiting.pop() {
            let named = |cause: io::Error| {
                io::Error::new(
                    cause.kind(),
                    format!("{:?}: {}", top.join(&folder), arenite_common::plain(&cause)),
                )
            };
            let entries = match fs::read_dir(top.join(&folder)) {
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied && passed.contains_key(&folder) =>
                {
                    continue;
                }
                entries => entries.map_err(named)?,
            };
            for entry in entries {
                let entry = entry?;
                let path = folder.join(entry.file_name());
                let choice = choose(&path);
                let found = entry.metadata()?;
                if found.is_dir() && choice != Choice::Skip {
                    waiting.push(path.clone());
                }
                if found.is_dir() && choice == Choice::LookBelow {
                    passed.insert(path.clone(), (found.mode() & 0o7777, found.mtime()));
                }
                let kind = match found.file_type() {
                    _ if choice != Choice::Take => continue,
                    kind if kind.is_dir() => Kind::Folder,
                    kind if kind.is_file() => {
                        Kind::File(Extent { file: entry.path(), offset: 0, len: found.len() })
                    }
                    kind if kind.is_symlink() => Kind::Link(fs::read_link(entry.path())?),
                    _ => continue,
                };
                contents.add(path, Entry { kind, mode: found.mode() & 0o7777, modified: found.mtime() })?;
            }
        }
        for (path, (mode, modified)) in passed {
            if let Some(entry) = contents.entries.get_mut(&path) {
                *entry = Entry { kind: Kind::Folder, mode, modified };
            }
        }
        Ok(contents)
    }

    pub fn of_archive(file: &Path) -> io::Result<Self> {
        let mut contents = Self::default();
        archive::each_entry(
            io::BufReader::with_capacity(256 << 10, fs::File::open(file)?),
            |archive::Names { path, target }, entry| {
                let header = entry.header();
                let kind = match header.entry_type() {
                    _ if path.as_os_str().is_empty() => return Ok(true),
                    EntryType::Directory => Kind::Folder,
                    EntryType::Regular => Kind::File(Extent {
                        file: file.into(),
                        offset: entry.raw_file_position(),
                        len: entry.size(),
                    }),
                    EntryType::Symlink => Kind::Link(OsStr::from_bytes(&target).into()),
                    EntryType::Link => Kind::File(contents.file(&archive::inside(&target)?)?),
                    _ => return Ok(true),
                };
                let mode = header.mode().map_err(archive::damaged)? & 0o7777;
                let modified = header.mtime().unwrap_or(0) as i64;
                contents.add(path, Entry { kind, mode, modified })?;
                Ok(true)
            },
        )?;
        Ok(contents)
    }

    pub fn write_archive(&self, to: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(to);
        for (path, entry) in self.below("".as_ref()) {
            let mut header = tar::Header::new_gnu();
            header.set_mode(entry.mode);
            header.set_mtime(entry.modified.max(0) as u64);
            header.set_size(0);
            match &entry.kind {
                Kind::Folder => {
                    header.set_entry_type(EntryType::Directory);
                    archive.append_data(&mut header, path, io::empty())?;
                }
                Kind::File(content) => {
                    header.set_size(content.len);
                    // A file that has shrunk meanwhile must not shift the entries after it.
                    archive.append_data(
                        &mut header,
                        path,
                        content.open()?.chain(io::repeat(0)).take(content.len),
                    )?;
                }
                Kind::Link(target) => {
                    header.set_entry_type(EntryType::Symlink);
                    archive.append_link(&mut header, path, target)?;
                }
            }
        }
        archive.into_inner()?.flush()
    }

    /// No link is followed.
    pub fn get(&self, path: &Path) -> Option<&Entry> {
        self.entries.get(path)
    }

    /// Follows links, which cannot lead out: the root is all that there is.
    pub fn resolve(&self, path: &Path) -> Option<(&Path, &Entry)> {
        let mut path = archive::follow("".as_ref(), path)?;
        for _ in 0..40 {
            let link = |at: &Path| match &self.entries.get(at)?.kind {
                Kind::Link(target) => {
                    Some(archive::follow(at.parent()?, &target.join(path.strip_prefix(at).ok()?)))
                }
                _ => None,
            };
            match path.ancestors().find_map(link) {
                Some(next) => path = next?,
                None => {
                    return self.entries.get_key_value(&path).map(|(path, entry)| (path.as_path(), entry));
                }
            }
        }
        None
    }

    pub fn file(&self, path: &Path) -> io::Result<Extent> {
        match self.resolve(path) {
            Some((_, Entry { kind: Kind::File(content), .. })) => Ok(content.clone()),
            _ => Err(refused(format!("it has no file {path:?}"))),
        }
    }

    /// Everything below `folder`, each folder before its content.
    pub fn below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let later = self.entries.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        later
            .map(|(path, entry)| (path.as_path(), entry))
            .take_while(move |(path, _)| path.starts_with(folder))
    }
}
