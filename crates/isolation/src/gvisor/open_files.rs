//! The files that gVisor holds open for a sandbox's programs. A restore opens each again by its path, and does not
//! notice if it finds another. A program would then run the code of a library that it has never loaded.
//!
//! All of this runs in the jail.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use serde::{Deserialize, Serialize};

use super::bundle;
use crate::container::PlanInputs;
use crate::container::step::ROOT;
use crate::executable::AGENT_INSIDE;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OpenFile {
    /// As the sandbox sees it.
    path: OsString,
    /// Its size and its time of modification. `None` if the sandbox has deleted it, and so gVisor saves its content.
    stamp: Option<[i64; 3]>,
}

impl OpenFile {
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub fn is_deleted(&self) -> bool {
        self.stamp.is_none()
    }

    /// Whether a restore would find the same file.
    pub fn is_unchanged(&self, inputs: &PlanInputs<'_>) -> bool {
        let Some(stamp) = self.stamp else { return true };
        in_jail(self.path(), inputs).symlink_metadata().is_ok_and(|found| stamp_of(&found) == stamp)
    }
}

fn stamp_of(file: &Metadata) -> [i64; 3] {
    [file.size() as i64, file.mtime(), file.mtime_nsec()]
}

/// Call it just after a save, when gVisor has closed the files that it only had cached.
pub fn list(inputs: &PlanInputs<'_>) -> std::io::Result<BTreeSet<OpenFile>> {
    let mut files = BTreeSet::new();
    for process in fs::read_dir("/proc")? {
        let process = process?;
        if !process.file_name().as_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        let descriptors = match fs::read_dir(process.path().join("fd")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            listed => listed?,
        };
        files.extend(descriptors.flatten().filter_map(|entry| examine(&entry.path(), inputs)));
    }
    Ok(files)
}

/// `None` unless a link in `/proc` leads to a regular file of the sandbox.
fn examine(link: &Path, inputs: &PlanInputs<'_>) -> Option<OpenFile> {
    let target = fs::read_link(link).ok()?;
    let path = Path::new("/").join(target.strip_prefix(Path::new("/").join(ROOT)).ok()?);
    let file = link.metadata().ok()?;
    // The agent's time says when it was last used. The manifest has its digest.
    if !file.is_file() || path == Path::new(AGENT_INSIDE) {
        return None;
    }
    let stamp = Some(stamp_of(&file));
    let former = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    let Some(former) = former.filter(|_| !in_jail(&path, inputs).exists()) else {
        return Some(OpenFile { path: path.into(), stamp });
    };
    // gVisor does not know what the host has deleted, and would open whatever has taken its place.
    let is_read_only = rustix::fs::statvfs(link).ok()?.f_flag.contains(StatVfsMountFlags::RDONLY);
    let mut shared = inputs.spec.mounts.iter().filter(|mount| mount.access.changes_source());
    let may_be_by_host = is_read_only || shared.any(|mount| path.starts_with(&mount.destination));
    Some(OpenFile {
        path: OsStr::from_bytes(former).into(),
        stamp: if may_be_by_host { stamp } else { None },
    })
}

fn in_jail(path: &Path, inputs: &PlanInputs<'_>) -> PathBuf {
    let mut top = ROOT.to_owned();
    let mut below = path.strip_prefix("/").unwrap_or(path);
    // The deepest mount comes last.
    for (number, source) in inputs.sources.iter().enumerate() {
        if let Some(place) = bundle::separate_mount(number, source.mount)
            && let Ok(rest) = path.strip_prefix(&source.mount.destination)
        {
            (top, below) = (place, rest);
        }
    }
    let mut found = Path::new("/").join(top);
    found.extend(below);
    found
}
