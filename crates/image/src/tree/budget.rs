//! Keeps what is written out of the disk's reserve.

use std::io;

use arenite_sys::space::{DiskSpace, SpaceMeter};

/// Whether a disk is down to `reserve` bytes, or, if it keeps a reserve at all, to its last inodes.
pub fn is_short(space: &DiskSpace, reserve: u64) -> bool {
    space.free_bytes < reserve || (reserve > 0 && space.free_inodes < (space.inodes / 50).min(65_536))
}

/// Counts what is about to be written, and stops short of the disk's reserve.
pub struct Budget {
    disk: SpaceMeter,
    reserve: u64,
    pub spent: u64,
    checked: u64,
}

impl Budget {
    pub fn new(folder: &std::path::Path, reserve: u64) -> io::Result<Self> {
        Ok(Self { disk: SpaceMeter::of(folder)?, reserve, spent: 0, checked: 0 })
    }

    pub fn spend(&mut self, bytes: u64) -> io::Result<()> {
        const STRIDE: u64 = 1 << 20;
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.checked {
            if is_short(&self.disk.read()?, bytes.saturating_add(self.reserve)) {
                let message = "the data folder's disk is down to its reserve; free some space";
                return Err(io::Error::new(io::ErrorKind::StorageFull, message));
            }
            self.checked = self.spent.saturating_add(STRIDE);
        }
        Ok(())
    }
}
