//! Reads a stack of layers as the kernel's overlay would, with its opaque and renamed folders, without mounting it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::rc::Rc;

use rustix::fs::{self, AtFlags, FileType, Stat};
use rustix::io::Errno;

use crate::tree::entries::{is_whiteout, kind, names, open_folder};
use crate::tree::marks::Marks;

/// Where a folder comes from. The lower ones come first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// The machine's own `/usr`. A sandbox reads only what everyone may, so nothing else is taken.
    HostUsr,
    /// What Arenite makes of the machine's settings.
    HostImage,
    /// A stored layer, by its index.
    Layer(usize),
}

/// One layer's part of a merged folder.
#[derive(Clone)]
pub struct Part {
    pub level: Level,
    pub folder: Rc<OwnedFd>,
}

#[derive(Clone, Default)]
pub struct Merged {
    /// Highest first.
    pub parts: Vec<Part>,
    /// The highest level that is opaque or renamed. Below it, the folder of the same name does not show.
    pub cut_at: Option<Level>,
}

/// What one layer has under a name.
pub struct Found<'a> {
    pub part: &'a Part,
    pub stat: Stat,
}

fn is_public(found: &Stat) -> bool {
    let needed = if kind(found) == FileType::Directory { 0o005 } else { 0o004 };
    found.st_mode & needed == needed
}

impl Part {
    fn stat(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        match fs::statat(&*self.folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            Ok(found) if self.level == Level::HostUsr && !is_public(&found) => Ok(None),
            found => Ok(Some(found?)),
        }
    }
}

impl Merged {
    /// What the parts from `lowest` up list, in order. Some are whiteouts.
    pub fn names(&self, lowest: Level) -> io::Result<BTreeSet<OsString>> {
        let mut all = BTreeSet::new();
        for part in self.parts.iter().filter(|part| part.level >= lowest) {
            all.extend(names(&*part.folder)?);
        }
        Ok(all)
    }

    /// The entry that shows, and then those that it covers, down to any whiteout.
    pub fn find(&self, name: &OsStr) -> io::Result<Vec<Found<'_>>> {
        let mut all = Vec::new();
        for part in &self.parts {
            match part.stat(name)? {
                Some(stat) if is_whiteout(&stat) => break,
                Some(stat) => all.push(Found { part, stat }),
                None => {}
            }
        }
        Ok(all)
    }

    pub fn below(&self, level: Level) -> Self {
        Self { parts: self.parts.iter().filter(|part| part.level < level).cloned().collect(), cut_at: None }
    }

    /// The folder of that name, which has no parts if there is none. A rename names its source from `root`.
    pub fn child(&self, name: &OsStr, root: &Self, marks: Marks) -> io::Result<Self> {
        let mut child = Self::default();
        let mut name = name.to_owned();
        for part in &self.parts {
            let Some(stat) = part.stat(&name)? else { continue };
            let level = part.level;
            if kind(&stat) != FileType::Directory {
                child.cut_at.get_or_insert(level);
                break;
            }
            let folder = Rc::new(open_folder(&*part.folder, &name)?);
            child.parts.push(Part { level, folder: folder.clone() });
            if !matches!(level, Level::Layer(_)) {
                continue;
            }
            if marks.is_opaque(&*folder) {
                child.cut_at.get_or_insert(level);
                break;
            }
            let Some(source) = renamed_from(&folder, marks)? else { continue };
            child.cut_at.get_or_insert(level);
            if source.as_bytes().starts_with(b"/") {
                child.parts.extend(root.below(level).descend(source.as_ref(), marks)?.parts);
                break;
            }
            name = source;
        }
        Ok(child)
    }

    /// For a root.
    fn descend(&self, path: &Path, marks: Marks) -> io::Result<Self> {
        let mut reached = self.clone();
        for name in path.iter().skip(1) {
            reached = reached.child(name, self, marks)?;
        }
        Ok(reached)
    }
}

/// A path from the overlay's root, or a name in the same folder.
fn renamed_from(folder: &OwnedFd, marks: Marks) -> io::Result<Option<OsString>> {
    let mut value = [0; 4096];
    let len = match fs::fgetxattr(folder, marks.name("redirect"), &mut value) {
        Err(Errno::NODATA | Errno::NOTSUP) => return Ok(None),
        len => len?,
    };
    let source = Path::new(OsStr::from_bytes(&value[..len]));
    let climbs = source.components().any(|part| part == Component::ParentDir);
    if climbs || (source.is_relative() && source.iter().count() != 1) {
        return Err(io::Error::other("its record of a rename is damaged"));
    }
    Ok(Some(source.into()))
}
