//! What a sandbox has changed in a project, as its overlay's upper layer tells. Nothing else is walked,
//! unless a folder was removed or moved.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_protocol::FileKind;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const LONGEST_PATH: usize = 4000;
const MOST_NAME_BYTES: usize = 64 << 20;

/// A folder whose files are reached through no link.
pub struct Tree(pub OwnedFd);

impl Tree {
    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.0, Path::new(".").join(path), flags, Mode::empty(), rules)
    }

    pub fn find(&self, path: &Path) -> io::Result<Option<Entry<'_>>> {
        match self.open(path, OFlags::PATH).and_then(rustix::fs::fstat) {
            Ok(stat) => Ok(Some(Entry {
                tree: self,
                path: path.into(),
                mode: stat.st_mode,
                size: stat.st_size.try_into().unwrap_or(0),
            })),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn add_names(&self, folder: &Path, names: &mut BTreeSet<OsString>) -> io::Result<()> {
        for entry in rustix::fs::Dir::new(self.open(folder, OFlags::DIRECTORY)?)? {
            names.insert(OsStr::from_bytes(entry?.file_name().to_bytes()).into());
        }
        // What git keeps for itself is not part of the project's files.
        names.retain(|name| {
            name != "." && name != ".." && ![".git", "git~1"].iter().any(|own| name.eq_ignore_ascii_case(own))
        });
        Ok(())
    }

    fn overlay_attribute(&self, folder: &Path, name: &str) -> io::Result<Option<Vec<u8>>> {
        let name = arenite_isolation::overlay_marks().name(name);
        let mut value = [0; 4096];
        match rustix::fs::fgetxattr(self.open(folder, OFlags::DIRECTORY)?, name, &mut value) {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            len => Ok(Some(value[..len?].into())),
        }
    }
}

pub struct Entry<'a> {
    tree: &'a Tree,
    path: PathBuf,
    mode: u32,
    pub size: u64,
}

impl Entry<'_> {
    pub fn kind(&self) -> FileKind {
        FileKind::of(self.mode)
    }

    /// `None` for what git has no place for.
    pub fn git_mode(&self) -> Option<u32> {
        match self.kind() {
            FileKind::File if self.mode & 0o100 != 0 => Some(0o100_755),
            FileKind::File => Some(0o100_644),
            FileKind::Symlink => Some(0o120_000),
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
            Box::new(BufReader::with_capacity(64 << 10, io::Read::take(file, self.size)))
        })
    }

    fn is_same_as(&self, other: &Self) -> io::Result<bool> {
        if (self.git_mode(), self.size) != (other.git_mode(), other.size) {
            return Ok(false);
        }
        let digest = |entry: &Self| arenite_image::digest::of_stream(entry.content()?);
        Ok(digest(self)? == digest(other)?)
    }
}

/// Of a file or a link.
pub struct Change<'a> {
    pub name: PathBuf,
    pub old: Option<Entry<'a>>,
    pub new: Option<Entry<'a>>,
}

pub struct Changes<'a> {
    /// By name.
    pub changes: Vec<Change<'a>>,
    pub skipped_long_paths: bool,
}

pub fn between<'a>(real: &'a Tree, upper: &'a Tree) -> io::Result<Changes<'a>> {
    let top = Folder { path: PathBuf::new(), was_there: true, in_upper: true, lower: Some(PathBuf::new()) };
    let mut waiting = vec![top];
    let mut found = Changes { changes: Vec::new(), skipped_long_paths: false };
    let mut bytes_used = 0;
    while let Some(folder) = waiting.pop() {
        for name in folder.names(real, upper)? {
            let path_bytes = folder.path.join(&name).as_os_str().len();
            if path_bytes > LONGEST_PATH {
                found.skipped_long_paths = true;
                continue;
            }
            bytes_used += path_bytes + size_of::<Change<'_>>();
            if bytes_used > MOST_NAME_BYTES {
                return Err(io::Error::other("too many files have changed (about 300,000 at most)"));
            }
            let (change, subfolder) = folder.compare(&name, real, upper)?;
            if change.is_different()? {
                found.changes.push(change);
            }
            if subfolder.was_there || subfolder.in_upper || subfolder.lower.is_some() {
                waiting.push(subfolder);
            }
        }
    }
    found.changes.sort_by(|first, second| first.name.cmp(&second.name));
    Ok(found)
}

impl Change<'_> {
    fn is_different(&self) -> io::Result<bool> {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => Ok(!old.is_same_as(new)?),
            (None, None) => Ok(false),
            _ => Ok(true),
        }
    }
}

fn is_folder(entry: &Option<Entry<'_>>) -> bool {
    entry.as_ref().is_some_and(|entry| entry.kind() == FileKind::Folder)
}

/// A folder that was there before, or is there now, or both.
struct Folder {
    path: PathBuf,
    was_there: bool,
    in_upper: bool,
    /// The real folder whose files show through.
    lower: Option<PathBuf>,
}

impl Folder {
    /// Those that may differ.
    fn names(&self, real: &Tree, upper: &Tree) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        if self.in_upper {
            upper.add_names(&self.path, &mut names)?;
        }
        let is_moved_or_removed = self.lower.as_ref() != Some(&self.path);
        if is_moved_or_removed {
            if let Some(lower) = &self.lower {
                real.add_names(lower, &mut names)?;
            }
            if self.was_there {
                real.add_names(&self.path, &mut names)?;
            }
        }
        Ok(names)
    }

    /// What `name` was and is, both as a file or a link, and as a folder.
    fn compare<'a>(&self, name: &OsStr, real: &'a Tree, upper: &'a Tree) -> io::Result<(Change<'a>, Self)> {
        let path = self.path.join(name);
        let old = if self.was_there { real.find(&path)? } else { None };
        let written = if self.in_upper { upper.find(&path)? } else { None };
        let shows_through = match self.lower_path(name, &written, upper)? {
            Some(lower) => real.find(&lower)?,
            None => None,
        };
        let lower = match &shows_through {
            Some(entry) if entry.kind() == FileKind::Folder => Some(entry.path.clone()),
            _ => None,
        };
        let folder =
            Self { path: path.clone(), was_there: is_folder(&old), in_upper: is_folder(&written), lower };
        let is_for_git = |entry: &Entry<'_>| entry.git_mode().is_some();
        let change = Change {
            name: path,
            old: old.filter(is_for_git),
            new: written.or(shows_through).filter(is_for_git),
        };
        Ok((change, folder))
    }

    /// The real path that shows through at `name`, given what the upper layer has there.
    fn lower_path(
        &self,
        name: &OsStr,
        written: &Option<Entry<'_>>,
        upper: &Tree,
    ) -> io::Result<Option<PathBuf>> {
        let in_lower = |name: &OsStr| self.lower.as_ref().map(|lower| lower.join(name));
        let Some(entry) = written else { return Ok(in_lower(name)) };
        if entry.kind() != FileKind::Folder
            || upper.overlay_attribute(&entry.path, "opaque")?.as_deref() == Some(b"y")
        {
            return Ok(None);
        }
        // A folder that was moved says where from: a path from the top, or a name in this folder.
        Ok(match upper.overlay_attribute(&entry.path, "redirect")?.as_deref() {
            Some([b'/', from_top @ ..]) => Some(OsStr::from_bytes(from_top).into()),
            Some(old_name) => in_lower(OsStr::from_bytes(old_name)),
            None => in_lower(name),
        })
    }
}
