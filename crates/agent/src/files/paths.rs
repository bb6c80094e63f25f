//! Small operations on a path, which several requests share.

use std::path::Path;
use std::{fs, io};

use arenite_protocol::FileTime;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use rustix::io::Errno;

pub fn make_parents(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    match fs::create_dir_all(parent) {
        // Something that is not a folder is in the way.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Errno::NOTDIR.into()),
        made => made,
    }
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    make_parents(path)?;
    let _ = fs::remove_file(path);
    std::os::unix::fs::symlink(target, path)
}

pub fn hard_link(existing: &Path, path: &Path) -> io::Result<()> {
    make_parents(path)?;
    fs::hard_link(existing, path)
}

pub fn make_fifo(path: &Path) -> io::Result<()> {
    make_parents(path)?;
    Ok(rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::from_raw_mode(0o644), 0)?)
}

pub fn set_time(path: &Path, modified: FileTime) -> io::Result<()> {
    let time = Timespec { tv_sec: modified.seconds, tv_nsec: modified.nanos.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn set_owner_and_mode(path: &Path, owner: arenite_protocol::Ids, mode: Option<u32>) -> io::Result<()> {
    match std::os::unix::fs::lchown(path, Some(owner.uid), Some(owner.gid)) {
        Err(error) if error.kind() != io::ErrorKind::InvalidInput => return Err(error),
        _ => {}
    }
    if let Some(mode) = mode
        && !path.is_symlink()
    {
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    }
    Ok(())
}

pub fn remove(path: &Path, recursive: bool) -> io::Result<()> {
    let removed = fs::symlink_metadata(path).and_then(|metadata| match (metadata.is_dir(), recursive) {
        (true, true) => fs::remove_dir_all(path),
        (true, false) => fs::remove_dir(path),
        (false, _) => fs::remove_file(path),
    });
    match removed {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(())
        }
        removed => removed,
    }
}
