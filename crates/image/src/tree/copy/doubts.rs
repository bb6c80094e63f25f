//! Deals with files that can change and keep their stamp.
//!
//! That happens through a shared mapping, in a `write` that has already begun, and within one tick of the clock.
//! The copy of a file that was open for writing, or had only just changed, is therefore in doubt. It is compared
//! with its source byte for byte, each time that it is to be used again.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, Stat};
use rustix::time::{ClockId, clock_gettime};

use super::content;
use super::listing::{Folder, Node, Stamp};
use super::source::{Source, SourceFolder, open_below, open_file};

/// The file systems that set a file's `ctime` at the first write through a new mapping: ext4, XFS and btrfs.
const STAMP_MAPPED_WRITES: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];

/// The files of one layer.
pub struct Copies {
    pub top: OwnedFd,
    pub doubts: HashSet<Stamp>,
}

/// A file's status at one moment.
pub struct Observed {
    pub found: Stat,
    /// Whether any change from that moment on will give it another stamp.
    pub is_settled: bool,
}

pub fn observe(file: &File) -> io::Result<Observed> {
    // The order matters. Whoever opens the file after it was seen to have no writer stamps it with `now` or later.
    let now = clock_gettime(ClockId::RealtimeCoarse);
    let has_no_writer = matches!(arenite_sys::leases::has_writer(file.as_fd()), Ok(false));
    let found = fs::fstat(file)?;
    let changed = Stamp::of(0, &found).changed;
    let is_past = match changed {
        // The file system may keep only whole seconds.
        (seconds, 0) => seconds < now.tv_sec,
        _ => changed < (now.tv_sec, now.tv_nsec as u32),
    };
    let shows_writes = found.st_size == 0
        || (has_no_writer && STAMP_MAPPED_WRITES.contains(&(fs::fstatfs(file)?.f_type as u32)));
    Ok(Observed { found, is_settled: is_past && shows_writes })
}

/// Compares the copies that are in doubt with their sources. Those that differ get a stamp in `listing` that no
/// file has.
pub fn recheck(listing: &mut Folder, layers: &mut [Copies], sources: &[Source]) {
    let mut check = Check { layers, sources, stale: HashSet::new() };
    if check.layers.iter().any(|layer| !layer.doubts.is_empty()) {
        check.folder(listing, &mut Vec::new());
    }
    let stale = check.stale;
    if !stale.is_empty() {
        listing.each_file(&mut |file| {
            if stale.contains(&file.stamp) {
                file.stamp = Stamp::default();
            }
        });
    }
}

struct Check<'a> {
    layers: &'a mut [Copies],
    sources: &'a [Source],
    stale: HashSet<Stamp>,
}

impl Check<'_> {
    fn folder(&mut self, folder: &mut Folder, path: &mut Vec<OsString>) {
        let mut from = SourceFolder::new(self.sources, path);
        for (name, node) in &folder.entries {
            let Node::File(file) = node else { continue };
            let copies = &mut self.layers[usize::from(file.layer)];
            // Whatever cannot be compared is copied again.
            if copies.doubts.contains(&file.stamp)
                && !self.stale.contains(&file.stamp)
                && !is_current(copies, file.stamp, &mut from, path, name).unwrap_or(false)
            {
                self.stale.insert(file.stamp);
            }
        }
        for (name, inner) in folder.subfolders() {
            path.push(name.clone());
            self.folder(inner, path);
            path.pop();
        }
    }
}

fn is_current(
    copies: &mut Copies,
    stamp: Stamp,
    from: &mut SourceFolder<'_>,
    path: &[OsString],
    name: &OsStr,
) -> io::Result<bool> {
    let source = from.open_file(stamp.source, name)?;
    let Observed { found, is_settled } = observe(&source)?;
    if Stamp::of(stamp.source, &found) != stamp
        || !content::is_same(&source, &found, &open_file(open_below(&copies.top, path)?, name)?)?
    {
        return Ok(false);
    }
    if is_settled {
        copies.doubts.remove(&stamp);
    }
    Ok(true)
}
