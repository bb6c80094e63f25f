//! How much of the disk a tree takes.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Dir, FileType, statat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::entries::{kind, open_folder};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub bytes: u64,
    pub inodes: u64,
}

/// Leaves out the entries of `top` that `skip` names. It holds a descriptor for each level, and fails
/// with `InvalidFilename` below `deepest`.
pub fn measure(top: OwnedFd, skip: &[&str], deepest: usize) -> io::Result<Size> {
    let mut size = Size::default();
    let mut linked = HashSet::new();
    let mut levels = vec![Dir::new(top)?];
    loop {
        let depth = levels.len();
        let Some(level) = levels.last_mut() else { return Ok(size) };
        let entry = match level.read() {
            None | Some(Err(Errno::NOENT)) => {
                levels.pop();
                continue;
            }
            Some(entry) => entry?,
        };
        let name = entry.file_name();
        if name == c"."
            || name == c".."
            || (depth == 1 && skip.iter().any(|skip| skip.as_bytes() == name.to_bytes()))
        {
            continue;
        }
        let found = match statat(level.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => continue,
            found => found?,
        };
        let is_folder = kind(&found) == FileType::Directory;
        if is_folder || found.st_nlink < 2 || linked.insert(found.st_ino) {
            size = Size { bytes: size.bytes + found.st_blocks as u64 * 512, inodes: size.inodes + 1 };
        }
        if !is_folder {
            continue;
        }
        match open_folder(level.fd()?, name) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            _ if depth == deepest => return Err(Errno::NAMETOOLONG.into()),
            folder => levels.push(Dir::new(folder?)?),
        }
    }
}
