//! Decides what the patch does about each change, so that it applies to the real folder as that is now, and undoes
//! nothing that was done there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::baseline::Baseline;
use super::changes::Change;
use super::merge::merge;
use super::offers::Offers;
use super::spool::{Edit, Spool};
use super::summary::{Remark, Remarks};
use super::view::Overlay;
use crate::project::tree::{Entry, LINK_MODE, Tree, Version};

/// Both sides of a file are held in memory.
const LARGEST_FILE: u64 = 256 << 20;
/// Git takes no patch of 1 GiB.
pub const LARGEST_PATCH: u64 = 768 << 20;

pub struct Planner<'a> {
    pub overlay: &'a Overlay,
    /// The highest level of the overlay that the patch applies on top of.
    pub level: usize,
    pub baseline: &'a Baseline,
    pub offers: &'a mut Offers,
    pub spool: &'a mut Spool,
    pub remarks: &'a mut Remarks,
    /// What the sandbox has removed, and the patch does not.
    pub kept: BTreeSet<PathBuf>,
}

/// What can be told only from all the changes together.
struct Context<'a> {
    /// The real files that the patch adds at another path, since their folder was moved.
    moved: BTreeSet<&'a Path>,
    has_new_ignore_rules: bool,
}

impl Planner<'_> {
    pub fn add_all(&mut self, changes: &[Change<'_>], ignored: &BTreeSet<PathBuf>) -> io::Result<()> {
        let is_in_patch =
            |change: &&Change<'_>| !ignored.contains(&change.name) && self.why_left_out(change).is_none();
        let now = changes.iter().filter(is_in_patch).filter_map(|change| change.new.as_ref());
        let context = Context {
            moved: now
                .filter(|file| file.is_in(&self.overlay.real))
                .map(|file| file.path.as_path())
                .collect(),
            has_new_ignore_rules: changes.iter().any(|change| change.name.ends_with(".gitignore")),
        };
        // Whether a new file has room depends on the deletions.
        for deletion in changes.iter().filter(|change| change.new.is_none()) {
            if !ignored.contains(&deletion.name) {
                self.add(deletion, &context)?;
            }
            if !self.spool.has(&deletion.name) {
                self.kept.insert(deletion.name.clone());
            }
        }
        for change in changes {
            if change.new.is_some() && !ignored.contains(&change.name) {
                self.add(change, &context)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, change: &Change<'_>, context: &Context<'_>) -> io::Result<()> {
        let name = change.name.as_path();
        if let Some(remark) = self.why_left_out(change) {
            self.remarks.add(remark, name);
            return Ok(());
        }
        let old = change.old.as_ref().map(Entry::read).transpose()?;
        let new = change.new.as_ref().map(Entry::read).transpose()?;
        if new.is_some() && self.has_kept_below(name) {
            self.remarks.add(Remark::FolderInTheWay, name);
            return self.add_beside(name, new);
        }
        if !self.has_changed_outside(change, context)? {
            self.warn_if_reverted(name, old.as_ref())?;
            self.offers.add(name, new.as_ref(), new.as_ref());
            return self.spool.add(name, &Edit { old, new });
        }

        let base = self.offers.base(name, self.baseline.version(change.real_name()), old.as_ref());
        if base.version.as_ref() == Some(&new) && new.is_some() {
            return Ok(());
        }
        let merged = match (&base.version, &new) {
            (None, _) | (Some(None), None) => None,
            (Some(base), _) => merge(base.as_ref(), old.as_ref(), new.as_ref()),
        };
        let Some(merged) = merged else {
            self.offers.add(name, new.as_ref(), new.as_ref());
            self.remarks.add(if new.is_some() { Remark::Conflict } else { Remark::ConflictOfDeletion }, name);
            return self.add_beside(name, new);
        };
        if merged == old {
            return Ok(());
        }
        self.warn_if_reverted(name, old.as_ref())?;
        if !base.is_applied_patch {
            self.remarks.add(Remark::Merged, name);
        }
        self.offers.add(name, new.as_ref(), merged.as_ref());
        self.spool.add(name, &Edit { old, new: merged })
    }

    fn warn_if_reverted(&mut self, name: &Path, real: Option<&Version>) -> io::Result<()> {
        // A file that has come and gone shows only in the stamp of the nearest folder.
        for path in name.ancestors() {
            if let Some(entry) = self.overlay.real.find(path)? {
                if self.offers.note_target(name, real, entry.stamp) {
                    self.remarks.add(Remark::OfferedAgain, name);
                }
                break;
            }
        }
        Ok(())
    }

    fn why_left_out(&self, Change { name, old, new }: &Change<'_>) -> Option<Remark> {
        let [old_size, new_size] = [old, new].map(|side| side.as_ref().map_or(0, |file| file.stamp.size));
        let has_link = [old, new].into_iter().flatten().any(|file| file.git_mode() == Some(LINK_MODE));
        if old_size.max(new_size) > LARGEST_FILE || self.spool.bytes() + old_size + new_size > LARGEST_PATCH {
            return Some(Remark::TooLarge);
        }
        if is_refused_by_git(name, has_link) {
            return Some(Remark::RefusedName);
        }
        let is_blocked = |above: &Path| self.overlay.hidden.contains(above) || self.kept.contains(above);
        if new.is_some() && name.ancestors().skip(1).any(is_blocked) {
            return Some(Remark::FileInTheWay);
        }
        None
    }

    fn has_kept_below(&self, folder: &Path) -> bool {
        let mut after = self.kept.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.next().is_some_and(|next| next.starts_with(folder))
    }

    /// Call it after the file has been read, so that a change in between counts.
    fn has_changed_outside(&self, change: &Change<'_>, context: &Context<'_>) -> io::Result<bool> {
        let name = change.real_name();
        let real = self.overlay.real.find(name)?.filter(|file| file.git_mode().is_some());
        let is_from_snapshot = match &change.old {
            Some(file) => !file.is_in(&self.overlay.real),
            None => real.is_some() && self.level < self.overlay.layers.len(),
        };
        let is_moved = change.new.is_none() && context.moved.contains(name);
        if is_from_snapshot || is_moved {
            return Ok(false);
        }
        let stamp = real.map(|file| file.stamp);
        if context.has_new_ignore_rules && stamp.is_some() && self.was_there_unlisted(name)? {
            return Ok(false);
        }
        Ok(!self.baseline.is_unchanged(name, stamp))
    }

    /// For a real file that git may have ignored at the start. Moving a folder changes only the folder's own stamp.
    fn was_there_unlisted(&self, name: &Path) -> io::Result<bool> {
        for part in name.ancestors().filter(|part| part.file_name().is_some()) {
            let found = self.overlay.real.find(part)?;
            if !found.is_some_and(|entry| self.baseline.is_unlisted_and_older(part, entry.stamp)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add_beside(&mut self, name: &Path, version: Option<Version>) -> io::Result<()> {
        let Some(version) = version else { return Ok(()) };
        let is_taken = |other: &Path| {
            let is_shown = |level| self.overlay.find_path(level, other).is_ok_and(|it| it.exists());
            is_shown(0) || is_shown(self.level) || self.spool.has(other)
        };
        match name_beside(&self.overlay.real, name, &version, is_taken)? {
            Some(beside) => self.spool.add(&beside, &Edit { old: None, new: Some(version) }),
            None => Ok(()),
        }
    }
}

/// A free name for the sandbox's version of a file. `None` if an earlier patch has already put it there.
pub fn name_beside(
    real: &Tree,
    name: &Path,
    version: &Version,
    is_taken: impl Fn(&Path) -> bool,
) -> io::Result<Option<PathBuf>> {
    let own = name.file_name().unwrap_or_default().as_bytes();
    let start = &own[..own.len().min(230)];
    for number in 1.. {
        let ending = if number == 1 { ".sandbox".into() } else { format!(".sandbox-{number}") };
        let beside = name.with_file_name(OsStr::from_bytes(&[start, ending.as_bytes()].concat()));
        match real.find(&beside)? {
            None if !is_taken(&beside) => return Ok(Some(beside)),
            Some(file) if is_copy(&file, version)? => break,
            _ => {}
        }
    }
    Ok(None)
}

/// Git may have changed its line ends as it wrote it.
fn is_copy(file: &Entry<'_>, version: &Version) -> io::Result<bool> {
    if file.git_mode() != Some(version.mode) || file.stamp.size > 2 * version.content.len() as u64 {
        return Ok(false);
    }
    let is_kept = |byte: &&u8| **byte != b'\r';
    Ok(file.read()?.content.iter().filter(is_kept).eq(version.content.iter().filter(is_kept)))
}

/// One such name makes git refuse the whole patch. They are those that Windows would take for git's own files.
fn is_refused_by_git(name: &Path, is_link: bool) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    name.split(['/', '\\']).any(|part| {
        let plain = part.split(':').next().unwrap_or(part).trim_end_matches([' ', '.']);
        let is_modules =
            plain == ".gitmodules" || plain.starts_with("gitmod~") || plain.starts_with("gi7eba~");
        plain == ".git" || plain == "git~1" || (is_link && is_modules)
    })
}
