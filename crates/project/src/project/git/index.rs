//! Git's index: which files are tracked, and how they looked when git last saw them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::command::{Git, list_names};
use crate::project::tree::Entry;

pub struct Tracked {
    pub name: PathBuf,
    pub is_submodule: bool,
    /// The id of its content.
    pub blob: String,
    /// Git keeps 32 bits of each of these.
    changed: (u32, u32),
    inode: u32,
    size: u32,
}

impl Tracked {
    /// Whether this is the very file that git saw, unchanged since.
    pub fn is_still(&self, file: &Entry<'_>) -> bool {
        let (seconds, nanoseconds) = file.stamp.changed;
        (self.changed, self.inode, self.size)
            == ((seconds as u32, nanoseconds), file.inode as u32, file.stamp.size as u32)
    }
}

/// Unlike `git status`, this reads no file, and so runs no filter.
pub fn list(git: &Git) -> io::Result<Vec<Tracked>> {
    let output = git.run(&["ls-files", "-z", "--stage", "--debug"], b"")?;
    let mut rest = output.as_slice();
    let mut tracked = Vec::new();
    while !rest.is_empty() {
        let entry = parse_next(&mut rest);
        tracked.push(entry.ok_or_else(|| io::Error::other("git lists its index in an unknown form"))?);
    }
    Ok(tracked)
}

/// An entry is `MODE ID STAGE\tNAME\0`, and then indented lines such as `  ctime: 1:2`.
fn parse_next(rest: &mut &[u8]) -> Option<Tracked> {
    let mut head = str::from_utf8(take_until(rest, b'\t')?).ok()?.split(' ');
    let mut entry = Tracked {
        is_submodule: head.next()? == "160000",
        blob: head.next()?.into(),
        name: OsStr::from_bytes(take_until(rest, 0)?).into(),
        changed: (0, 0),
        inode: 0,
        size: 0,
    };
    while rest.starts_with(b" ") {
        for field in str::from_utf8(take_until(rest, b'\n')?).ok()?.split('\t') {
            match field.trim_start().split_once(": ") {
                Some(("ctime", time)) => {
                    let (seconds, nanoseconds) = time.split_once(':')?;
                    entry.changed = (seconds.parse().ok()?, nanoseconds.parse().ok()?);
                }
                Some(("ino", number)) => entry.inode = number.parse().ok()?,
                Some(("size", number)) => entry.size = number.parse().ok()?,
                _ => {}
            }
        }
    }
    Some(entry)
}

fn take_until<'a>(rest: &mut &'a [u8], end: u8) -> Option<&'a [u8]> {
    let (taken, after) = rest.split_at(rest.iter().position(|byte| *byte == end)?);
    *rest = &after[1..];
    Some(taken)
}

/// A copy of the file `index` in which those of `names` that are tracked are marked `skip-worktree`, so that git does
/// not miss them. `None` if none is tracked. `scratch` is a path for a new folder.
pub fn skipping(
    git: Git,
    index: &Path,
    names: &BTreeSet<&Path>,
    scratch: &Path,
) -> io::Result<Option<Vec<u8>>> {
    let mut tracked = git.names(&["ls-files", "-z"], b"")?;
    tracked.retain(|name| names.contains(name.as_path()));
    if tracked.is_empty() {
        return Ok(None);
    }
    let copy = scratch.join("index");
    // With the real files in sight, git might read some through a filter.
    let empty = scratch.join("empty");
    fs::create_dir_all(&empty)?;
    let arguments = ["update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin"];
    let git = git.with_work_tree(&empty).with("GIT_INDEX_FILE", &copy);
    let marked = fs::copy(index, &copy)
        .and_then(|_| git.run(&arguments, &list_names(tracked)))
        .and_then(|_| fs::read(&copy));
    fs::remove_dir_all(scratch)?;
    marked.map(Some)
}
