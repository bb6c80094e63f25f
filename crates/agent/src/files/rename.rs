//! Renames: only to a new name, or as `mv` does, over what is there and from one mount to another.

use std::fs::{self, File, FileTimes};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt, lchown, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, RenameFlags};
use rustix::io::Errno;

pub fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Not every file system has the flag.
        Err(Errno::INVAL) if to.symlink_metadata().is_err() => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

pub fn move_like_mv(from: &Path, to: &Path) -> io::Result<()> {
    fs::symlink_metadata(from)?;
    super::paths::make_parents(to)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    // A copy into itself would have no end.
    if !from.is_symlink() && to.parent().unwrap_or(to).canonicalize()?.starts_with(from.canonicalize()?) {
        return Err(Errno::INVAL.into());
    }
    let staging = super::staging::random_name_beside(to, ".move-")?;
    if let Err(error) = copy(from, &staging).and_then(|()| fs::rename(&staging, to)) {
        let _ = super::paths::remove(&staging, true);
        return Err(error);
    }
    super::paths::remove(from, true)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let found = fs::symlink_metadata(from)?;
    if found.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if found.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
    } else if found.is_file() {
        copy_with_holes(&File::open(from)?, &File::create_new(to)?)?;
    } else {
        rustix::fs::mknodat(
            CWD,
            to,
            FileType::from_raw_mode(found.mode()),
            Mode::from_raw_mode(found.mode()),
            0,
        )?;
    }
    // Where there are no other ids, the owner stays.
    let _ = lchown(to, Some(found.uid()), Some(found.gid()));
    if !found.is_dir() && !found.is_file() {
        return Ok(());
    }
    let copied = File::open(to)?;
    super::xattrs::replace(&copied, "user.", &super::xattrs::read(from, "user."))?;
    copied.set_times(FileTimes::new().set_modified(found.modified()?))?;
    copied.set_permissions(found.permissions())
}

fn copy_with_holes(mut from: &File, to: &File) -> io::Result<()> {
    let mut chunk = vec![0; 64 << 10];
    let mut at = 0;
    while let len @ 1.. = from.read(&mut chunk)? {
        if chunk[..len].iter().any(|byte| *byte != 0) {
            to.write_all_at(&chunk[..len], at)?;
        }
        at += len as u64;
    }
    to.set_len(at)
}
