//! What an overlay shows, worked out from its layers as the kernel does it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_protocol::FileKind;

use crate::project::tree::{Entry, Tree};

pub struct Overlay {
    /// What sandboxes have written, highest first.
    pub layers: Vec<Tree>,
    pub real: Tree,
    /// The real files that no sandbox sees.
    pub hidden: BTreeSet<PathBuf>,
    /// The folder of the overlay that is looked at. For a project, that is all of it.
    pub within: PathBuf,
}

/// The folders that are merged into one, highest first: each with its layer's level. Empty where there is no folder.
pub type Folder = Vec<(usize, PathBuf)>;

/// At most one of the two.
#[derive(Default)]
pub struct Found<'a> {
    pub file: Option<Entry<'a>>,
    pub folder: Folder,
}

impl Found<'_> {
    pub fn exists(&self) -> bool {
        self.file.is_some() || !self.folder.is_empty()
    }
}

impl Overlay {
    fn tree(&self, level: usize) -> &Tree {
        self.layers.get(level).unwrap_or(&self.real)
    }

    /// With those that a higher layer has removed.
    pub fn names(&self, parts: &[(usize, PathBuf)]) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for (level, path) in parts {
            names.extend(self.tree(*level).names(path)?);
        }
        Ok(names)
    }

    /// What is at a path from [`Self::within`], without the layers above `level`.
    pub fn find_path(&self, level: usize, path: &Path) -> io::Result<Found<'_>> {
        self.find_from_top(level, &self.within.join(path))
    }

    fn find_from_top(&self, level: usize, path: &Path) -> io::Result<Found<'_>> {
        let top = (level..=self.layers.len()).map(|level| (level, PathBuf::new())).collect();
        let mut found = Found { file: None, folder: top };
        for name in path {
            found = self.find(&found.folder, name)?;
        }
        Ok(found)
    }

    pub fn find(&self, parent: &Folder, name: &OsStr) -> io::Result<Found<'_>> {
        let mut name = name.to_owned();
        let mut folder = Folder::new();
        for (level, parent) in parent {
            let tree = self.tree(*level);
            let is_real = *level == self.layers.len();
            let path = parent.join(&name);
            if is_real && self.hidden.contains(&path) {
                break;
            }
            let Some(entry) = tree.find(&path)? else { continue };
            if entry.kind() != FileKind::Folder {
                // A whiteout is one of the special files, which git has no place for.
                let is_shown = folder.is_empty() && entry.git_mode().is_some();
                return Ok(Found { file: if is_shown { Some(entry) } else { None }, folder });
            }
            folder.push((*level, path.clone()));
            if is_real || tree.overlay_attribute(&path, "opaque")?.as_deref() == Some(b"y") {
                break;
            }
            // A folder that was moved says where from: a path from the top, or a name in the same folder.
            match tree.overlay_attribute(&path, "redirect")?.as_deref() {
                Some([b'/', from_top @ ..]) => {
                    folder
                        .extend(self.find_from_top(level + 1, OsStr::from_bytes(from_top).as_ref())?.folder);
                    break;
                }
                Some(old_name) => name = OsStr::from_bytes(old_name).into(),
                None => {}
            }
        }
        Ok(Found { file: None, folder })
    }
}
