//! Deletes a tree that a sandbox has written, and may have made hard to delete.

use std::ffi::{CStr, CString};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, chmodat, openat, unlinkat};
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Pid;

use crate::ids::Subordinate;

const MOST_HELD: usize = 32;

/// Removes `path` and all below it, whatever its depth, modes and owners. No link is followed.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    match remove_with_own_ids(&CString::new(path.as_os_str().as_encoded_bytes())?) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error @ (Errno::ACCESS | Errno::PERM)) => {
            remove_with_subordinate_ids(path, &Subordinate::find().ok_or(error)?)
        }
        Err(error) => Err(error.into()),
    }
}

/// Holds one descriptor at a time, and climbs back by `..`, so that depth costs only names.
fn remove_with_own_ids(path: &CStr) -> Result<(), Errno> {
    let mut buffer = Vec::with_capacity(32 * 1024);
    let (mut current, top) = enter(CWD, path)?;
    let mut way_down = vec![top];
    let mut held = Vec::new();
    // For each level, the folders still to go. The last name of a level above is the way down.
    let mut levels = vec![remove_files(&current, &mut buffer)?];
    while let Some(level) = levels.last_mut() {
        match level.last() {
            Some(name) => match remove_folder(current.as_fd(), name, &mut held) {
                Ok(()) => drop(level.pop()),
                Err(Errno::NOTEMPTY) => {
                    let inode;
                    (current, inode) = enter(current.as_fd(), name)?;
                    way_down.push(inode);
                    levels.push(remove_files(&current, &mut buffer)?);
                }
                Err(error) => return Err(error),
            },
            None => {
                levels.pop();
                way_down.pop();
                if let Some(emptied) = levels.last_mut().and_then(Vec::pop) {
                    current = openat(&current, c"..", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
                    // Had anything moved the folder, `..` could lead out of the tree.
                    if Some(&rustix::fs::fstat(&current)?.st_ino) != way_down.last() {
                        return Err(Errno::BUSY);
                    }
                    remove_folder(current.as_fd(), &emptied, &mut held)?;
                }
            }
        }
    }
    unlinkat(CWD, path, AtFlags::REMOVEDIR)?;
    held.push(current);
    close_in_background(held);
    Ok(())
}

/// A removed folder's blocks are freed when its last descriptor closes, and on a disk that is told
/// of freed blocks that takes far longer than the removal. So keep the first few open.
fn remove_folder(parent: BorrowedFd<'_>, name: &CStr, held: &mut Vec<OwnedFd>) -> Result<(), Errno> {
    let mut folder = None;
    if held.len() < MOST_HELD {
        folder = openat(parent, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()).ok();
    }
    unlinkat(parent, name, AtFlags::REMOVEDIR)?;
    if let Some(folder) = folder {
        held.push(folder);
    }
    Ok(())
}

/// Posts the descriptors to a socket along with that socket itself. Nothing can ever receive them,
/// so the kernel's garbage collector closes them, on its own thread.
fn close_in_background(descriptors: Vec<OwnedFd>) {
    let Ok((sender, receiver)) = UnixStream::pair() else { return };
    let posted: Vec<_> = descriptors.iter().map(AsFd::as_fd).chain([receiver.as_fd()]).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_HELD + 2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&posted));
    let _ = sendmsg(&sender, &[IoSlice::new(b"!")], &mut control, SendFlags::DONTWAIT);
    // Closing the sender comes last, as that is what wakes the collector.
    drop((descriptors, receiver, sender));
}

/// Opens a folder, and gives its inode number.
fn enter(parent: BorrowedFd<'_>, name: &CStr) -> Result<(OwnedFd, u64), Errno> {
    let open = |flags| {
        openat(parent, name, flags | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    };
    let folder = open(OFlags::RDONLY).or_else(|_| {
        // Through a descriptor, since `chmod` by name would follow a link.
        let closed = open(OFlags::PATH)?;
        chmodat(CWD, arenite_sys::descriptors::path_of(&closed), Mode::RWXU, AtFlags::empty())?;
        open(OFlags::RDONLY)
    })?;
    let found = rustix::fs::fstat(&folder)?;
    crate::disk::lift_quota(&folder, found.st_ino);
    if found.st_mode & 0o700 != 0o700 {
        rustix::fs::fchmod(&folder, Mode::RWXU)?;
    }
    Ok((folder, found.st_ino))
}

/// Returns the names of the folders, which remain.
fn remove_files(folder: &OwnedFd, buffer: &mut Vec<u8>) -> Result<Vec<CString>, Errno> {
    let mut folders = Vec::new();
    let mut entries = RawDir::new(folder, buffer.spare_capacity_mut());
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name();
        let removed = if entry.file_type() == FileType::Directory {
            Err(Errno::ISDIR)
        } else {
            unlinkat(folder, name, AtFlags::empty())
        };
        match removed {
            Err(Errno::ISDIR) if name == c"." || name == c".." => {}
            Err(Errno::ISDIR) => folders.push(name.to_owned()),
            Ok(()) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(folders)
}

/// Files of subordinate ids can be removed only from a namespace in which those ids are mapped.
fn remove_with_subordinate_ids(path: &Path, ids: &Subordinate) -> io::Result<()> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read _; exec rm -rf -- \"$0\""]).arg(path).env("PATH", "/usr/bin:/bin");
    arenite_sys::namespaces::start_in_user_namespace(&mut command);
    let mut remover = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    ids.map(Pid::from_child(&remover), 0, &Default::default());
    // Waiting closes its stdin, which tells it to go on.
    if remover.wait()?.success() { Ok(()) } else { Err(Errno::ACCESS.into()) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_deep_closed_tree_goes_and_what_it_links_to_stays() {
        let scratch = tempfile::tempdir().unwrap();
        let (tree, outside) = (scratch.path().join("tree"), scratch.path().join("outside"));
        fs::create_dir_all(outside.join("kept")).unwrap();
        fs::create_dir(&tree).unwrap();
        let mut current = OwnedFd::from(fs::File::open(&tree).unwrap());
        for _ in 0..3000 {
            rustix::fs::symlinkat(&outside, &current, "link").unwrap();
            rustix::fs::mkdirat(&current, "empty", Mode::empty()).unwrap();
            rustix::fs::mkdirat(&current, "deeper", Mode::RWXU).unwrap();
            let deeper = openat(&current, "deeper", OFlags::DIRECTORY, Mode::empty()).unwrap();
            rustix::fs::fchmod(std::mem::replace(&mut current, deeper), Mode::empty()).unwrap();
        }
        remove_tree(&tree).unwrap();
        assert!(!tree.exists());
        assert!(outside.join("kept").is_dir());
    }
}
