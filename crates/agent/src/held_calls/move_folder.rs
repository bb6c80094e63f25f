//! Moves a folder within an overlay, without renaming any folder of a lower layer.
//!
//! A new tree of hard links is made and renamed into place, and then the old one is removed. A link copies its file up.
//! So files that are open stay the same files, and if this is cut short, each is still in one of the two places.

use std::fs::{self, DirBuilder, File, FileTimes, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use rustix::fs::{Access, CWD, RenameFlags};
use rustix::io::Errno;

use crate::files::{staging, xattrs};

/// After an error, nothing has changed.
pub fn move_folder(from: &Path, to: &Path, flags: RenameFlags) -> Result<(), Errno> {
    let links = staging::random_name_beside(to, ".move-").or(Err(Errno::XDEV))?;
    let placed = match link_tree(from, &links) {
        Ok(()) => rustix::fs::renameat_with(CWD, &links, CWD, to, flags),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(Errno::NOSPC),
        // The caller may still be able to copy it.
        Err(_) => Err(Errno::XDEV),
    };
    if placed.is_ok() {
        // It has been moved, whatever remains here.
        let _ = remove_tree(from, Some(to));
    } else {
        let _ = remove_tree(&links, None);
    }
    placed
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    // Otherwise it could not be emptied.
    if found.uid() != rustix::process::geteuid().as_raw() {
        rustix::fs::access(from, Access::WRITE_OK)?;
    }
    DirBuilder::new().mode(0o700).create(to)?;
    for entry in entries(from)? {
        if entry.file_type()?.is_dir() {
            link_tree(&entry.path(), &to.join(entry.file_name()))?;
        } else {
            fs::hard_link(entry.path(), to.join(entry.file_name()))?;
        }
    }
    copy_attributes(from, &found, to)
}

fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    fs::read_dir(folder)?.collect()
}

fn copy_attributes(from: &Path, found: &Metadata, to: &Path) -> io::Result<()> {
    // Only root can give a folder away.
    let _ = lchown(to, Some(found.uid()), Some(found.gid()));
    let folder = File::open(to)?;
    xattrs::replace(&folder, "user.", &xattrs::read(from, "user."))?;
    folder.set_times(FileTimes::new().set_modified(found.modified()?))?;
    folder.set_permissions(found.permissions())
}

/// What has been written since the links were made goes to its place in `moved_to`.
fn remove_tree(folder: &Path, moved_to: Option<&Path>) -> io::Result<()> {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    for entry in entries(folder)? {
        let path = entry.path();
        let new_path = moved_to.map(|moved_to| moved_to.join(entry.file_name()));
        let is_folder = entry.file_type()?.is_dir();
        if let Some(new_path) = &new_path {
            let is_there = new_path.symlink_metadata().is_ok();
            if !is_there {
                fs::rename(&path, new_path)?;
                continue;
            }
            // It may have been replaced. For two links to one file, this does nothing.
            if !is_folder {
                let _ = fs::rename(&path, new_path);
            }
        }
        if is_folder {
            remove_tree(&path, new_path.as_deref())?;
        } else if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
    }
    fs::remove_dir(folder)
}
