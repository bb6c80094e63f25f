//! What the agent does when the host finds a disk area past its limit.
//!
//! The host measures and decides. Here the commands that write to the area are found ([`writers`]), and later
//! commands ([`restrict`]) and uploads ([`uploads`]) are kept out of it. The host trusts none of this: if the area
//! goes on growing, it has every command killed and every write refused.

mod mounts;
mod restrict;
pub mod uploads;
pub mod writers;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use arenite_protocol::{DiskAreas, frame};
use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

pub use self::mounts::Mounts;

#[derive(Clone, Serialize, Deserialize)]
pub enum Full {
    Nothing,
    Areas(DiskAreas),
    Everything,
}

pub struct Disk {
    full: Full,
    /// A copy of `full`, in which file workers see the changes that come after their fork.
    shared: File,
}

impl Disk {
    pub fn new() -> io::Result<Self> {
        let shared = rustix::fs::memfd_create(c"arenite-disk", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { full: Full::Nothing, shared })
    }

    pub fn set(&mut self, full: Full) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame::encode(&full, &mut bytes);
        self.full = full;
        self.shared.write_all_at(&bytes, 0)
    }

    pub fn is_full(&self) -> bool {
        !matches!(self.full, Full::Nothing)
    }

    /// What was last set, even in a process that was forked before that.
    fn latest(&self) -> Full {
        // Room for two paths.
        let mut bytes = [0; 3 * 4096];
        let len = self.shared.read_at(&mut bytes, 0).unwrap_or(0);
        match frame::decode(&bytes[..len], len) {
            Ok(Some((full, _))) => full,
            _ => Full::Nothing,
        }
    }
}

impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.as_fd()
    }
}
