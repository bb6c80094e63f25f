//! Which areas and volumes the host has said are full.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use arenite_protocol::{DiskAreas, VolumeState, frame};
use rustix::fs::MemfdFlags;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub enum Full {
    Nothing,
    Areas(DiskAreas),
    Everything,
}

/// Those that are full, by where they are mounted.
pub type FullVolumes = BTreeMap<PathBuf, VolumeState>;

pub struct Disk {
    pub(super) full: Full,
    pub(super) volumes: FullVolumes,
    /// A copy of those two, in which file workers see the changes that come after their fork.
    shared: File,
}

impl Disk {
    pub fn new() -> io::Result<Self> {
        let shared = rustix::fs::memfd_create(c"arenite-disk", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { full: Full::Nothing, volumes: FullVolumes::new(), shared })
    }

    pub fn set(&mut self, full: Full) -> io::Result<()> {
        self.full = full;
        self.share()
    }

    pub fn set_volume(&mut self, path: PathBuf, state: VolumeState) -> io::Result<()> {
        if state == VolumeState::HasRoom {
            self.volumes.remove(&path);
        } else {
            self.volumes.insert(path, state);
        }
        self.share()
    }

    /// From now on, nothing is full.
    pub fn reset(&mut self) -> io::Result<()> {
        self.volumes.clear();
        self.set(Full::Nothing)
    }

    fn share(&self) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame::encode(&(&self.full, &self.volumes), &mut bytes);
        self.shared.write_all_at(&bytes, 0)
    }

    pub fn is_full(&self) -> bool {
        !matches!(self.full, Full::Nothing) || !self.volumes.is_empty()
    }

    /// What was last set, even in a process that was forked before that.
    pub(super) fn latest(&self) -> (Full, FullVolumes) {
        let mut bytes = vec![0; self.shared.metadata().map_or(0, |file| file.len() as usize)];
        let len = self.shared.read_at(&mut bytes, 0).unwrap_or(0);
        match frame::decode(&bytes[..len], len) {
            Ok(Some((latest, _))) => latest,
            _ => (Full::Nothing, FullVolumes::new()),
        }
    }
}

impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.as_fd()
    }
}
