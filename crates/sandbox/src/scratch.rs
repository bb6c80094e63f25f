//! Folders that last as long as the process that made them. One that a killed process leaves behind
//! is removed, with the sandboxes and cgroups that it names, when the next is made.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use arenite_common::{Context, DataDir, Result, SCRATCH};

use crate::folders::Folders;
use crate::volume::VolumeFolder;

/// In the folder of a one-shot sandbox: the file that keeps its image's layers.
pub const PIN: &str = "image.json";

pub struct Scratch {
    pub id: String,
    path: PathBuf,
    lock: File,
    is_ours: bool,
}

impl Scratch {
    pub fn new(data: &DataDir) -> Result<Self> {
        let parent = data.join(SCRATCH);
        // Once is enough for a process that runs many jobs.
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| sweep(data.path()));
        Self::make(&parent).step(format_args!("make a folder in {parent:?}"))
    }

    fn make(parent: &Path) -> io::Result<Self> {
        loop {
            let id = arenite_common::sandbox_id();
            let path = parent.join(&id);
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            // Until it is locked, another process's sweep may take it for an abandoned one.
            let lock = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            lock.lock()?;
            if lock.metadata()?.nlink() > 0 && path.exists() {
                return Ok(Self { id, path, lock, is_ours: true });
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn lock(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }

    /// Leaves the removal to another process, which has a copy of the lock.
    pub fn hand_over(&mut self) {
        self.is_ours = false;
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now is tried again by the next sweep.
        if self.is_ours {
            let _ = remove(&self.path);
        }
    }
}

/// Removes the folders that killed processes have left.
pub fn sweep(data: &Path) {
    let Ok(entries) = fs::read_dir(data.join(SCRATCH)) else { return };
    for entry in entries.flatten() {
        if let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            let _ = remove(&entry.path());
        }
    }
}

/// A scratch folder is one sandbox's folder, or a temporary server's data folder.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    for folders in Folders::all_in(path) {
        folders.remove()?;
    }
    for volume in VolumeFolder::all_in(path) {
        volume.remove()?;
    }
    arenite_isolation::clean(path)
}
