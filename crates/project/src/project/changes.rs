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
use rustix::fs::{Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

const LONGEST_PATH: usize = 4000;
const MOST_NAME_BYTES: usize = 64 << 20;

/// A folder whose files are reached through no link.
pub struct Tree(pub OwnedFd);

impl Tree {
    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let (flags, rules) =
            (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        rustix::fs::openat2(&self.0, Path::new(".").join(path), flags, Mode::empty(), rules)
    }

    pub fn find(&self, path: &Path) -> io::Result<Option<Entry<'_>>> {
        match self.open(path, OFlags::PATH).and_then(rustix::fs::fstat) {
            Ok(stat) => {
                Ok(Some(Entry { tree: self, path: path.into(), mode: stat.st_mode, size: size_of(&stat) }))
            }
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn names(&self, folder: &Path, names: &mut BTreeSet<OsString>) -> io::Result<()> {
        for entry in rustix::fs::Dir::new(self.open(folder, OFlags::DIRECTORY)?)? {
            names.insert(OsStr::from_bytes(entry?.file_name().to_bytes()).into());
        }
        // What git keeps for itself is not part of the project's files.
        names.retain(|name| {
            name != "." && name != ".." && ![".git", "git~1"].iter().any(|own| name.eq_ignore_ascii_case(own))
        });
        Ok(())
    }

    fn mark(&self, folder: &Path, mark: &str) -> io::Result<Option<Vec<u8>>> {
        let (name, mut value) = (arenite_isolation::overlay_marks().name(mark), [0; 4096]);
        match rustix::fs::fgetxattr(self.open(folder, OFlags::DIRECTORY)?, name, &mut value) {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            len => Ok(Some(value[..len?].into())),
        }
    }
}

fn size_of(stat: &Stat) -> u64 {
    stat.st_size.try_into().unwrap_or(0)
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

/// A folder that was there before, or is there now, or both.
struct Visit {
    path: PathBuf,
    was_there: bool,
    in_upper: bool,
    /// The real folder whose files show through.
    lower: Option<PathBuf>,
}

/// By name. Also says whether some were left out, for the length of their paths.
pub fn between<'a>(real: &'a Tree, upper: &'a Tree) -> io::Result<(Vec<Change<'a>>, bool)> {
    let is_folder =
        |entry: &Option<Entry<'_>>| entry.as_ref().is_some_and(|entry| entry.kind() == FileKind::Folder);
    let mut waiting =
        vec![Visit { path: PathBuf::new(), was_there: true, in_upper: true, lower: Some(PathBuf::new()) }];
    let (mut changes, mut weight, mut is_incomplete) = (Vec::new(), 0, false);
    while let Some(visit) = waiting.pop() {
        for name in visit.names(real, upper)? {
            let (path, below) = (visit.path.join(&name), visit.lower.as_ref().map(|lower| lower.join(&name)));
            if path.as_os_str().len() > LONGEST_PATH {
                is_incomplete = true;
                continue;
            }
            weight += path.as_os_str().len() + std::mem::size_of::<Change<'_>>();
            if weight > MOST_NAME_BYTES {
                return Err(io::Error::other("too many files have changed (about 300,000 at most)"));
            }
            let old = if visit.was_there { real.find(&path)? } else { None };
            let own = if visit.in_upper { upper.find(&path)? } else { None };
            let (in_upper, below) = match is_folder(&own) {
                true if upper.mark(&path, "opaque")?.as_deref() == Some(b"y") => (true, None),
                true => (true, upper.mark(&path, "redirect")?.map_or(below, |from| visit.origin(&from))),
                false => (false, below.filter(|_| own.is_none())),
            };
            let shows_through = below.map(|below| real.find(&below)).transpose()?.flatten();
            let lower =
                shows_through.as_ref().filter(|_| is_folder(&shows_through)).map(|entry| entry.path.clone());
            if in_upper || lower.is_some() || is_folder(&old) {
                waiting.push(Visit { path: path.clone(), was_there: is_folder(&old), in_upper, lower });
            }
            let [old, new] =
                [old, own.or(shows_through)].map(|entry| entry.filter(|entry| entry.git_mode().is_some()));
            let is_same = match (&old, &new) {
                (Some(old), Some(new)) => old.is_same_as(new)?,
                (old, new) => old.is_none() && new.is_none(),
            };
            changes.extend((!is_same).then_some(Change { name: path, old, new }));
        }
    }
    changes.sort_by(|first, second| first.name.cmp(&second.name));
    Ok((changes, is_incomplete))
}

impl Visit {
    /// Those that may differ.
    fn names(&self, real: &Tree, upper: &Tree) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        if self.in_upper {
            upper.names(&self.path, &mut names)?;
        }
        if self.lower.as_ref() != Some(&self.path) {
            for folder in self.lower.iter().chain(self.was_there.then_some(&self.path)) {
                real.names(folder, &mut names)?;
            }
        }
        Ok(names)
    }

    /// Where a folder in this one was moved from: the kernel's mark is a name, or a path from the top.
    fn origin(&self, mark: &[u8]) -> Option<PathBuf> {
        match mark.strip_prefix(b"/") {
            Some(path) => Some(OsStr::from_bytes(path).into()),
            None => Some(self.lower.as_ref()?.join(OsStr::from_bytes(mark))),
        }
    }
}
