//! Finds files that give privileges to whoever runs them.
//!
//! A write through a shared mapping leaves such a file's privileges in place, and meets no filter. So
//! a sandbox must never be able to write to one.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Access, Error, Mount};

/// Refuses a writable mount that holds such a file.
pub fn check(mount: &Mount) -> Result<(), Error> {
    if mount.access != Access::Write {
        return Ok(());
    }
    let Some(file) = find(&mount.source) else { return Ok(()) };
    let why = format!("the sandbox could put its own code in {file:?}, which is set-id or has capabilities");
    Err(Error::refused(format!(
        "cannot mount {:?} for writing: {why}; mount it read-only, or a folder without that file",
        mount.source
    )))
}

/// The first set-id program, or program with capabilities, at or below `top`.
fn find(top: &Path) -> Option<PathBuf> {
    let mut waiting = vec![(top.to_owned(), top.metadata().ok()?)];
    while let Some((path, found)) = waiting.pop() {
        if found.is_dir() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            waiting.extend(entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))));
        } else if is_privileged(&path, &found) {
            return Some(path);
        }
    }
    None
}

fn is_privileged(path: &Path, found: &Metadata) -> bool {
    let has_capabilities = || rustix::fs::lgetxattr(path, "security.capability", &mut [0u8; 64]).is_ok();
    found.is_file() && (found.mode() & 0o6000 != 0 || (found.mode() & 0o111 != 0 && has_capabilities()))
}
