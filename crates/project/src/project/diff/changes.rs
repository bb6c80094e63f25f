//! What an overlay's higher layers have changed. Nothing else is walked, unless a folder was removed or moved.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use super::view::{Folder, Overlay};
use crate::project::tree::Entry;

const LONGEST_PATH: usize = 4000;
const MOST_NAME_BYTES: usize = 80 << 20;

/// Of a file or a link.
pub struct Change<'a> {
    pub name: PathBuf,
    pub old: Option<Entry<'a>>,
    pub new: Option<Entry<'a>>,
}

#[derive(Default)]
pub struct Changes<'a> {
    /// By name.
    pub changes: Vec<Change<'a>>,
    /// What has gone, but no patch can delete: empty folders, special files, hidden files and repositories.
    pub undeletable: BTreeSet<PathBuf>,
    pub skipped_long_paths: bool,
}

/// What the layers above `level` have changed.
pub fn above(overlay: &Overlay, level: usize) -> io::Result<Changes<'_>> {
    let top = PathBuf::new();
    let (before, now) = (overlay.find_path(level, &top)?, overlay.find_path(0, &top)?);
    let mut waiting = vec![(top, before.folder, now.folder)];
    let mut found = Changes::default();
    let mut bytes_used = 0;
    while let Some((folder, before, now)) = waiting.pop() {
        let names = names_that_may_differ(overlay, &before, &now)?;
        if names.is_empty() && now.is_empty() {
            found.undeletable.insert(folder.clone());
        }
        for name in names {
            let path = folder.join(&name);
            if path.as_os_str().len() > LONGEST_PATH {
                found.skipped_long_paths = true;
                continue;
            }
            bytes_used += path.as_os_str().len() + size_of::<Change<'_>>();
            if bytes_used > MOST_NAME_BYTES {
                return Err(io::Error::other("too many files have changed (about 300,000 at most)"));
            }
            let (old, new) = (overlay.find(&before, &name)?, overlay.find(&now, &name)?);
            // What git keeps for itself is not part of the project's files.
            let is_gits = name.eq_ignore_ascii_case(".git");
            if now.is_empty() && (is_gits || !old.exists()) {
                found.undeletable.insert(path.clone());
            }
            if is_gits {
                continue;
            }
            if old.folder != new.folder {
                waiting.push((path.clone(), old.folder, new.folder));
            }
            let change = Change { name: path, old: old.file, new: new.file };
            if change.is_different()? {
                found.changes.push(change);
            }
        }
    }
    found.changes.sort_by(|first, second| first.name.cmp(&second.name));
    Ok(found)
}

fn names_that_may_differ(overlay: &Overlay, before: &Folder, now: &Folder) -> io::Result<BTreeSet<OsString>> {
    match now.strip_suffix(before.as_slice()) {
        Some(added) => overlay.names(added),
        None => overlay.names(&[before.as_slice(), now].concat()),
    }
}

impl Change<'_> {
    /// Where the old file lies in its layer. That is elsewhere if a snapshot has moved its folder.
    pub fn real_name(&self) -> &Path {
        match &self.old {
            Some(file) => &file.path,
            None => &self.name,
        }
    }

    fn is_different(&self) -> io::Result<bool> {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => Ok(!old.is_same_as(new)?),
            (None, None) => Ok(false),
            _ => Ok(true),
        }
    }
}
