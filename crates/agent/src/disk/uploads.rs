//! Refuses the file requests that would add to a full area.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_protocol::{FileRequest, Refusal};
use rustix::io::Errno;

use super::full_paths::FullPaths;
use super::state::{Disk, Full};

/// For the requests of one file worker.
pub struct RoomCheck<'a> {
    disk: &'a Disk,
    /// Of the upload that is under way.
    destination: PathBuf,
}

impl<'a> RoomCheck<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self { disk, destination: PathBuf::new() }
    }

    pub fn check(&mut self, request: &FileRequest) -> Result<(), Refusal> {
        let is_refused = match request {
            FileRequest::Write { path, .. } | FileRequest::Overwrite { path, .. } => {
                self.destination = as_path(path).into();
                self.is_full(&self.destination)
            }
            FileRequest::Data(_) => self.is_full(&self.destination),
            FileRequest::MakeDir { path, .. }
            | FileRequest::Symlink { path, .. }
            | FileRequest::HardLink { path, .. }
            | FileRequest::MakeFifo { path } => self.is_full(as_path(path)) && !as_path(path).exists(),
            FileRequest::Rename { from, to, .. } => self.is_full(as_path(to)) && !self.is_full(as_path(from)),
            _ => false,
        };
        if is_refused { Err(Refusal::Os(Errno::NOSPC.raw_os_error())) } else { Ok(()) }
    }

    /// For a write that is no request of its own.
    pub fn check_path(&self, path: &Path) -> std::io::Result<()> {
        if self.is_full(path) { Err(Errno::NOSPC.into()) } else { Ok(()) }
    }

    fn is_full(&self, path: &Path) -> bool {
        let (full, volumes) = self.disk.latest();
        let lies_in = |paths: FullPaths| {
            let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
            existing.is_some_and(|existing| paths.is_full(&existing))
        };
        if !volumes.is_empty() && lies_in(FullPaths::of_volumes(volumes.keys())) {
            return true;
        }
        match full {
            Full::Nothing => false,
            Full::Areas(areas) => lies_in(FullPaths::read(&areas)),
            Full::Everything => true,
        }
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
