//! A layer of memory files that is being made, and the room that it may take.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use arenite_common::units::show_size;
use arenite_common::{Error, ErrorKind, Result, on_disk};
use arenite_image::memory::MemoryFile;
use arenite_image::store::{Staging, Store};
use arenite_image::{Layer, random_name};

use super::checksums;

/// The layer's folder for the files of contexts. It cannot be listed inside, so no user finds another's.
pub const CONTEXTS: &str = "contexts";

pub struct Draft {
    staging: Staging,
    pub folder: PathBuf,
    /// How many more bytes the sandbox's disk limit allows.
    pub room: u64,
}

impl Draft {
    pub fn new(store: &Store, room: u64) -> io::Result<Self> {
        let staging = store.stage()?;
        let folder = staging.fresh_path();
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        Ok(Self { staging, folder, room })
    }

    pub fn over_limit(&self) -> Error {
        ErrorKind::Exhausted.error(format!(
            "its memory does not fit in the {} that its disk limit leaves; raise that limit, or keep only its files",
            show_size(self.room)
        ))
    }

    fn take_room(&mut self, bytes: u64) -> Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or_else(|| self.over_limit())?;
        Ok(())
    }

    /// An empty file that will have about this many bytes, and its path within the layer.
    pub fn add_context_file(&mut self, bytes: u64) -> Result<(File, String)> {
        self.take_room(bytes)?;
        let path = format!("{CONTEXTS}/{}", random_name());
        let file = on_disk(|| {
            fs::create_dir_all(self.folder.join(CONTEXTS))?;
            fs::set_permissions(self.folder.join(CONTEXTS), Permissions::from_mode(0o711))?;
            File::create_new(self.folder.join(&path))
        })?;
        Ok((file, path))
    }

    /// Puts an earlier memory file beside those of the contexts. Returns false if `source` is no longer that `inode`.
    pub fn link(&mut self, source: &Path, inode: u64) -> Result<bool> {
        let link = self.folder.join(CONTEXTS).join(source.file_name().unwrap_or_default());
        let (found, is_new) = on_disk(|| {
            let is_new = fs::hard_link(source, &link).is_ok();
            Ok((link.symlink_metadata().ok(), is_new))
        })?;
        let Some(found) = found.filter(|found| found.is_file() && found.ino() == inode) else {
            return Ok(false);
        };
        if is_new {
            self.take_room(found.len())?;
        }
        Ok(true)
    }

    /// Blocks. Also returns what keeps the layer from the collector.
    pub fn finish(mut self, is_durable: bool) -> io::Result<(Layer, Vec<MemoryFile>, Staging)> {
        let files = self.list_files("".as_ref(), is_durable)?;
        let layer = Layer { id: random_name(), bytes: files.iter().map(|file| file.bytes).sum() };
        if is_durable {
            self.staging.add(&self.folder, &layer, &Default::default())?;
        } else {
            self.staging.add_unsynced(&self.folder, &layer)?;
        }
        Ok((layer, files, self.staging))
    }

    /// Those in the folder `within` the layer, and below it.
    fn list_files(&self, within: &Path, must_sync: bool) -> io::Result<Vec<MemoryFile>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.folder.join(within))? {
            let entry = entry?;
            let path = within.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                files.extend(self.list_files(&path, must_sync)?);
                continue;
            }
            let (bytes, checksum) = checksums::of(&entry.path())?;
            if must_sync {
                File::open(entry.path())?.sync_all()?;
            }
            files.push(MemoryFile { path: path.to_string_lossy().into(), bytes, checksum });
        }
        if must_sync {
            File::open(self.folder.join(within))?.sync_all()?;
        }
        Ok(files)
    }
}
