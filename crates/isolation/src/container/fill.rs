//! Copies a folder of an image into an empty volume, with its owners and modes, as Docker does.
//!
//! Another sandbox may change the volume meanwhile. So each entry is made new, in a folder that is held open, and no
//! link is followed.

use std::ffi::CString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid, openat, statat};

/// Each level takes two descriptors.
const DEEPEST: usize = 128;

pub fn fill_if_empty(source: File, volume: File, mut most_bytes: u64) -> io::Result<()> {
    // Whoever has the lock is filling it.
    if volume.try_lock().is_err() || !names_in(&volume, 1)?.is_empty() {
        return Ok(());
    }
    copy_folder(&source, &volume, 0, &mut most_bytes)
}

fn names_in(folder: &File, most: usize) -> io::Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") {
            names.push(name);
        }
        if names.len() == most {
            break;
        }
    }
    Ok(names)
}

fn copy_folder(from: &File, to: &File, depth: usize, bytes_left: &mut u64) -> io::Result<()> {
    if depth > DEEPEST {
        return Err(io::Error::other("its folders lie too deep"));
    }
    for name in names_in(from, usize::MAX)? {
        let open = |folder: &File, flags: OFlags| {
            openat(folder, &name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).map(File::from)
        };
        let found = statat(from, &name, AtFlags::SYMLINK_NOFOLLOW)?;
        *bytes_left = bytes_left.checked_sub(found.st_size as u64).ok_or(rustix::io::Errno::NOSPC)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                rustix::fs::mkdirat(to, &name, Mode::RWXU)?;
                let (from, to) = (open(from, OFlags::DIRECTORY)?, open(to, OFlags::DIRECTORY)?);
                copy_folder(&from, &to, depth + 1, bytes_left)?;
            }
            FileType::RegularFile => {
                let mut source = open(from, OFlags::RDONLY)?;
                let mut copy = open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                io::copy(&mut source, &mut copy)?;
                copy_attributes(&source.metadata()?, &copy)?;
            }
            FileType::Symlink => {
                rustix::fs::symlinkat(rustix::fs::readlinkat(from, &name, Vec::new())?, to, &name)?;
                let (uid, gid) =
                    (Uid::from_raw_unchecked(found.st_uid), Gid::from_raw_unchecked(found.st_gid));
                let link = open(to, OFlags::PATH)?;
                if link.metadata()?.is_symlink() {
                    // Its owner decides nothing, so a failure does not matter.
                    let _ = rustix::fs::chownat(link, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH);
                }
            }
            _ => {}
        }
    }
    copy_attributes(&from.metadata()?, to)
}

fn copy_attributes(from: &Metadata, to: &File) -> io::Result<()> {
    match fchown(to, Some(from.uid()), Some(from.gid())) {
        // A sandbox with only one id.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
        given => given?,
    }
    to.set_permissions(from.permissions())?;
    to.set_modified(from.modified()?)
}
