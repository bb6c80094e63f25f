//! Renames a folder for a program, where the kernel would refuse.
//!
//! An overlay that was mounted without root, or for a lasting project, answers `EXDEV` for a folder that is in a lower
//! layer. `mv` then copies it, but git and most other programs give up. Whatever else is renamed, or goes wrong here, is
//! left to the kernel.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use arenite_sys::descriptors::path_of;
use arenite_sys::seccomp_notify::{Answer, Call, Listener, Rename};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, StatxFlags};
use rustix::io::Errno;

use super::caller::Caller;
use super::move_folder::move_folder;
use super::worker::Worker;
use crate::commands::Commands;

const OVERLAY_MAGIC: rustix::fs::FsWord = 0x794c_7630;
const LONGEST_PATH: usize = 4096;

/// `None` if the kernel is to carry the call out.
pub fn start_worker(
    listener: &Listener,
    call: &Call,
    rename: &Rename,
    commands: &mut Commands,
) -> Option<Worker> {
    let flags = RenameFlags::from_bits_retain(rename.flags);
    if !RenameFlags::NOREPLACE.contains(flags) {
        return None;
    }
    let process = PathBuf::from(format!("/proc/{}", call.thread));
    let memory = File::open(process.join("mem")).ok()?;
    let from = Place::read(&process, &memory, rename.from)?;
    if !from.is_folder_of_overlay() || !has_our_root(&process) {
        return None;
    }
    let to = Place::read(&process, &memory, rename.to)?;
    let caller = Caller::read(call.thread)?;
    if !listener.is_waiting(call.id) {
        return None;
    }
    let work = || match (from.open_parent(), to.open_parent()) {
        (Some(from), Some(to)) => rename_folder(from, to, flags),
        _ => Answer::Proceed,
    };
    let if_killed = Answer::Return(Errno::IO.raw_os_error());
    Worker::start(call, &caller, &[from.start.as_fd(), to.start.as_fd()], if_killed, commands, work)
}

/// Each is a folder and a name in it.
fn rename_folder(from: (OwnedFd, &OsStr), to: (OwnedFd, &OsStr), flags: RenameFlags) -> Answer {
    let mount = |folder| {
        rustix::fs::statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).map(|it| it.stx_mnt_id)
    };
    if mount(&from.0) != mount(&to.0) {
        return Answer::Proceed;
    }
    match rustix::fs::renameat_with(&from.0, from.1, &to.0, to.1, flags) {
        Ok(()) => Answer::Return(0),
        // The overlay is asked last, so the caller has the right to do it.
        Err(Errno::XDEV) => {
            match move_folder(&path_of(&from.0).join(from.1), &path_of(&to.0).join(to.1), flags) {
                Ok(()) => Answer::Return(0),
                Err(errno) => Answer::Return(errno.raw_os_error()),
            }
        }
        Err(_) => Answer::Proceed,
    }
}

/// False after `chroot`.
fn has_our_root(process: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).map(|found| (found.dev(), found.ino())).ok();
    identity(&process.join("root")) == identity("/".as_ref())
}

/// A path as a call has it.
struct Place {
    /// The folder at which a relative path starts.
    start: OwnedFd,
    path: PathBuf,
}

impl Place {
    fn read(process: &Path, memory: &File, (descriptor, address): (i32, u64)) -> Option<Self> {
        let mut bytes = [0; LONGEST_PATH];
        let len = memory.read_at(&mut bytes, address).ok()?;
        let path = CStr::from_bytes_until_nul(&bytes[..len]).ok()?.to_bytes();
        // `Path` does not see a last `.`, which the kernel refuses.
        if path.split(|byte| *byte == b'/').rfind(|part| !part.is_empty())? == b"." {
            return None;
        }
        // Such a path may mean something else in another process.
        if path.starts_with(b"/proc/") || path.starts_with(b"/dev/") {
            return None;
        }
        let start = if path.starts_with(b"/") {
            "/".into()
        } else if descriptor == CWD.as_raw_fd() {
            process.join("cwd")
        } else {
            process.join(format!("fd/{descriptor}"))
        };
        let start = rustix::fs::open(start, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Some(Self { start, path: OsStr::from_bytes(path).into() })
    }

    fn open_parent(&self) -> Option<(OwnedFd, &OsStr)> {
        let parent = Path::new(".").join(self.path.parent()?);
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let opened = rustix::fs::openat(&self.start, parent, flags, Mode::empty());
        Some((opened.ok()?, self.path.file_name()?))
    }

    fn is_folder_of_overlay(&self) -> bool {
        let Some((parent, name)) = self.open_parent() else { return false };
        let found = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW);
        found.is_ok_and(|found| rustix::fs::FileType::from_raw_mode(found.st_mode).is_dir())
            && rustix::fs::fstatfs(&parent).is_ok_and(|system| system.f_type == OVERLAY_MAGIC)
    }
}
