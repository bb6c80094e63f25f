//! Copies a folder of an image into an empty volume, with its owners and modes, as Docker does.
//!
//! The copy is made in [`UNFINISHED`], and its entries move to the volume's top once all are whole. That folder goes
//! last, so a later start finds by it that a copy was cut short, and copies what the top still lacks.
//!
//! Another sandbox may change the volume meanwhile. So each entry is made new, in a folder that is held open, and no
//! link is followed.

use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid, openat, statat, unlinkat};
use rustix::io::Errno;

/// Each level takes two descriptors.
const DEEPEST: usize = 128;

const UNFINISHED: &CStr = c".arenite-unfinished-copy";

/// How long to wait for another sandbox's copy. It is less than a start may take.
const LOCK_TIMEOUT: Duration = Duration::from_secs(50);

pub fn fill_if_empty(source: File, volume: File, most_bytes: u64) -> io::Result<()> {
    let give_up = Instant::now() + LOCK_TIMEOUT;
    // A program in a sandbox can hold this lock too, so wait for it only while there is something to copy.
    while volume.try_lock().is_err() {
        if !needs_filling(&volume)? || names_in(&source, 1)?.is_empty() {
            return Ok(());
        }
        if Instant::now() > give_up {
            return Err(io::Error::other("another sandbox is still filling it, or has locked it"));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    if needs_filling(&volume)? { fill(&source, &volume, most_bytes) } else { Ok(()) }
}

fn needs_filling(volume: &File) -> io::Result<bool> {
    Ok(names_in(volume, 1)?.is_empty() || has(volume, UNFINISHED)?)
}

fn fill(source: &File, volume: &File, mut most_bytes: u64) -> io::Result<()> {
    let is_resumed = has(volume, UNFINISHED)?;
    if !is_resumed {
        rustix::fs::mkdirat(volume, UNFINISHED, Mode::RWXU)?;
    }
    let unfinished = open_in(volume, UNFINISHED, OFlags::DIRECTORY)?;
    clear(&unfinished, 0)?;
    let mut missing = Vec::new();
    for name in names_in(source, usize::MAX)? {
        if !has(volume, &name)? {
            missing.push(name);
        }
    }
    if let Err(error) = copy_entries(source, &missing, &unfinished, 0, &mut most_bytes) {
        // Gives the space back. What fails here is done by the next start.
        if clear(&unfinished, 0).is_ok() && !is_resumed {
            let _ = unlinkat(volume, UNFINISHED, AtFlags::REMOVEDIR);
        }
        return Err(error);
    }
    if !missing.is_empty() {
        // After a power cut, no name at the top may lack its content.
        rustix::fs::syncfs(volume)?;
    }
    for name in &missing {
        move_unless_taken(&unfinished, name, volume)?;
    }
    clear(&unfinished, 0)?;
    let top = source.metadata()?;
    copy_attributes(&top, volume)?;
    unlinkat(volume, UNFINISHED, AtFlags::REMOVEDIR)?;
    volume.set_modified(top.modified()?)
}

/// What someone has put there meanwhile stays.
fn move_unless_taken(from: &File, name: &CStr, to: &File) -> io::Result<()> {
    match rustix::fs::renameat_with(from, name, to, name, rustix::fs::RenameFlags::NOREPLACE) {
        Err(Errno::EXIST) => Ok(()),
        // A file system that lacks the flag, such as NFS.
        Err(Errno::INVAL) if has(to, name)? => Ok(()),
        Err(Errno::INVAL) => Ok(rustix::fs::renameat(from, name, to, name)?),
        moved => Ok(moved?),
    }
}

fn clear(folder: &File, depth: usize) -> io::Result<()> {
    // A copy that stops at the limit has made one more level.
    check_depth(depth.saturating_sub(1))?;
    for name in names_in(folder, usize::MAX)? {
        match unlinkat(folder, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {
                clear(&open_in(folder, &name, OFlags::DIRECTORY)?, depth + 1)?;
                unlinkat(folder, &name, AtFlags::REMOVEDIR)?;
            }
            removed => removed?,
        }
    }
    Ok(())
}

fn check_depth(depth: usize) -> io::Result<()> {
    if depth > DEEPEST {
        return Err(io::Error::other("its folders lie too deep"));
    }
    Ok(())
}

fn has(folder: &File, name: &CStr) -> io::Result<bool> {
    match statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(_) => Ok(true),
        Err(Errno::NOENT) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

fn open_in(folder: &File, name: &CStr, flags: OFlags) -> io::Result<File> {
    Ok(openat(folder, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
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

fn copy_entries(
    from: &File,
    names: &[CString],
    to: &File,
    depth: usize,
    bytes_left: &mut u64,
) -> io::Result<()> {
    check_depth(depth)?;
    for name in names {
        let open = |folder: &File, flags: OFlags| open_in(folder, name, flags);
        let found = statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
        *bytes_left = bytes_left.checked_sub(found.st_size as u64).ok_or(Errno::NOSPC)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => {
                rustix::fs::mkdirat(to, name, Mode::RWXU)?;
                let (from, to) = (open(from, OFlags::DIRECTORY)?, open(to, OFlags::DIRECTORY)?);
                copy_entries(&from, &names_in(&from, usize::MAX)?, &to, depth + 1, bytes_left)?;
                copy_attributes(&from.metadata()?, &to)?;
            }
            FileType::RegularFile => {
                let mut source = open(from, OFlags::RDONLY)?;
                let mut copy = open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                io::copy(&mut source, &mut copy)?;
                copy_attributes(&source.metadata()?, &copy)?;
            }
            FileType::Symlink => {
                rustix::fs::symlinkat(rustix::fs::readlinkat(from, name, Vec::new())?, to, name)?;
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
    Ok(())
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
