//! Which areas the host has said are full.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use arenite_protocol::{DiskAreas, frame};
use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub enum Full {
    Nothing,
    Areas(DiskAreas),
    Everything,
}

pub struct Disk {
    pub(super) full: Full,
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
    pub(super) fn latest(&self) -> Full {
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
