//! The files that the host keeps about a sandbox's project. No sandbox can write them. They go into snapshots.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use arenite_image::Image;
use arenite_image::store::layer_files;
use arenite_protocol::frame;
use arenite_sandbox::Folders;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::project::tree::{Entry, Tree};

#[derive(Clone, Serialize, Deserialize)]
pub struct Notes {
    /// The sandbox's own. It need not exist.
    pub(super) folder: PathBuf,
    /// The files of its image's layers, lowest first.
    pub(super) layers: Vec<PathBuf>,
    /// Whether they must survive a power cut.
    is_durable: bool,
}

impl Notes {
    /// `images` is the folder that stores the sandbox's `image`.
    pub fn new(folder: PathBuf, image: Option<&Image>, images: &Path, is_durable: bool) -> Self {
        let layers = image.iter().flat_map(|image| &image.layers);
        Self { folder, layers: layers.map(|layer| layer_files(images, layer)).collect(), is_durable }
    }

    /// The sandbox's own, or else that of the latest snapshot which has it. `None` too if it is damaged.
    pub(super) fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let own = fs::read(self.folder.join(name)).ok();
        let bytes = own.or_else(|| self.in_snapshot(name, |file| Some(file.read().ok()?.content)))?;
        Some(frame::decode(&bytes, bytes.len()).ok()??.0)
    }

    pub(super) fn is_in_snapshot(&self, name: &str) -> bool {
        self.in_snapshot(name, |_| Some(())).is_some()
    }

    fn in_snapshot<T>(&self, name: &str, take: impl Fn(Entry<'_>) -> Option<T>) -> Option<T> {
        let path = Path::new(Folders::NOTES_IN_LAYER).join(name);
        self.layers.iter().rev().find_map(|layer| take(Tree::at(layer).ok()?.find(&path).ok()??))
    }

    pub(super) fn write(&self, name: &str, note: &impl Serialize) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame::encode(note, &mut bytes);
        fs::create_dir_all(&self.folder)?;
        let path = self.folder.join(name);
        if self.is_durable { arenite_common::write_private(&path, &bytes) } else { fs::write(path, bytes) }
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        if self.folder.exists() { fs::remove_dir_all(&self.folder) } else { Ok(()) }
    }
}
