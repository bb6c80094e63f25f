//! Where an upload's content waits until all of it has come.
//!
//! It waits in a file with no name, so nothing is left if the worker is killed, and a snapshot never
//! holds half an upload. It has a temporary name only while it is being put in place.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use arenite_protocol::CHUNK;
use rustix::fs::{AtFlags, CWD, MemfdFlags, Mode, OFlags};

const UPLOAD_PREFIX: &str = ".upload-";
const RANDOM_DIGITS: usize = 16;

const DESCRIPTOR_LIST: &str = "/proc/self/fd";
static KEPT_DESCRIPTOR_LIST: OnceLock<OwnedFd> = OnceLock::new();

/// For a process that is about to lose sight of `/proc`, through which a file with no name gets one.
pub fn keep_descriptor_list() -> io::Result<()> {
    let list = rustix::fs::open(DESCRIPTOR_LIST, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    KEPT_DESCRIPTOR_LIST.get_or_init(|| list);
    Ok(())
}

/// An unused name in the folder of `path`.
pub fn random_name_beside(path: &Path, prefix: &str) -> io::Result<PathBuf> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(path.with_file_name(format!("{prefix}{:0RANDOM_DIGITS$x}", u64::from_ne_bytes(random))))
}

/// Whether this is the temporary name of an upload.
pub fn is_temporary(name: &OsStr) -> bool {
    let digits = name.to_str().and_then(|name| name.strip_prefix(UPLOAD_PREFIX)).unwrap_or_default();
    digits.len() == RANDOM_DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Removes its name when it is dropped.
pub struct TemporaryName(pub PathBuf);

impl Drop for TemporaryName {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub struct Staged {
    pub file: File,
    /// Only a file that was made with `O_TMPFILE` can be given a name.
    pub can_be_linked: bool,
}

impl Staged {
    /// An empty file on the file system of `destination`.
    pub fn beside(destination: &Path) -> io::Result<Self> {
        let folder = destination.parent().unwrap_or(destination);
        if let Ok(file) = private_file().custom_flags(OFlags::TMPFILE.bits() as i32).open(folder) {
            return Ok(Self { file, can_be_linked: true });
        }
        let (file, name) = create_named(destination)?;
        drop(name);
        Ok(Self { file, can_be_linked: false })
    }

    /// For a destination whose folder takes no new file, as in `/proc`.
    pub fn in_memory() -> io::Result<Self> {
        let file = rustix::fs::memfd_create(c"upload", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { file, can_be_linked: false })
    }

    /// Writes the content to the disk, unless it has yet to be copied to another file.
    pub fn flush(&self) -> io::Result<()> {
        if self.can_be_linked { self.file.sync_data() } else { Ok(()) }
    }

    pub fn link(&self, name: &Path) -> io::Result<()> {
        let (number, follow) = (self.file.as_raw_fd(), AtFlags::SYMLINK_FOLLOW);
        let linked = match KEPT_DESCRIPTOR_LIST.get() {
            Some(list) => rustix::fs::linkat(list, number.to_string(), CWD, name, follow),
            None => rustix::fs::linkat(CWD, format!("{DESCRIPTOR_LIST}/{number}"), CWD, name, follow),
        };
        Ok(linked?)
    }

    /// The content, in a file that has a temporary name beside `destination`.
    pub fn into_named(self, destination: &Path) -> io::Result<(File, TemporaryName)> {
        if self.can_be_linked {
            let name = random_name_beside(destination, UPLOAD_PREFIX)?;
            self.link(&name)?;
            return Ok((self.file, TemporaryName(name)));
        }
        let (file, name) = create_named(destination)?;
        move_content(&self.file, &file, 0)?;
        Ok((file, name))
    }
}

fn private_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options
}

fn create_named(beside: &Path) -> io::Result<(File, TemporaryName)> {
    let name = random_name_beside(beside, UPLOAD_PREFIX)?;
    let file = private_file().create_new(true).open(&name)?;
    Ok((file, TemporaryName(name)))
}

/// Moves the bytes from `start` on to the same place in `to`. It works backwards and shortens `from` as it
/// goes, so the content takes room only once.
pub fn move_content(from: &File, to: &File, start: u64) -> io::Result<()> {
    let mut end = from.metadata()?.len();
    let mut chunk = Vec::new();
    while end > start {
        let offset = start.max((end - 1) / CHUNK as u64 * CHUNK as u64);
        chunk.resize((end - offset) as usize, 0);
        from.read_exact_at(&mut chunk, offset)?;
        from.set_len(offset)?;
        to.write_all_at(&chunk, offset)?;
        end = offset;
    }
    Ok(())
}
