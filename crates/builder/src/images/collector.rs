//! Removes the layers that nothing needs.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arenite_catalog::layers_in_use;
use arenite_common::{Context, DataDir, Result, SCRATCH, on_disk};
use arenite_image::Image;
use arenite_image::store::{self, Store};
use arenite_sandbox::scratch::{self, PIN};
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Collector {
    data: PathBuf,
    store: Store,
    requested: Arc<Notify>,
    has_evicted: Arc<AtomicBool>,
}

/// Work that fails or is dropped leaves layers that no quota counts. This has them removed, and so must be dropped
/// after the staging folder that holds them.
pub struct CollectOnDrop(pub Collector);

impl Drop for CollectOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}

/// A staging folder is removed when it is dropped, which is often in async code.
fn remove_tree(path: &Path) -> io::Result<()> {
    on_disk(|| Ok(arenite_isolation::remove_tree(path))).map_err(io::Error::other)?
}

impl Collector {
    pub fn new(data: &DataDir) -> Self {
        let store = Store::new(data.images(), remove_tree);
        Self { data: data.path().into(), store, requested: Arc::default(), has_evicted: Arc::default() }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Says that some layer may no longer be needed.
    pub fn request(&self) {
        self.requested.notify_one();
    }

    /// Says that a quota has given the room of cached build steps to something else.
    pub fn note_eviction(&self) {
        self.has_evicted.store(true, Ordering::SeqCst);
        self.request();
    }

    pub(super) fn take_eviction(&self) -> bool {
        self.has_evicted.swap(false, Ordering::SeqCst)
    }

    /// Waits for [`Self::request`].
    pub async fn requested(&self) {
        self.requested.notified().await;
    }

    /// Also removes what killed processes have left. This blocks, and starts no thread.
    pub fn collect(&self) -> Result<()> {
        if !self.data.join("images/layers").exists() {
            return Ok(());
        }
        scratch::sweep(&self.data);
        self.store.collect(|| self.pins(), || self.recorded()).step("remove unused layers")
    }

    /// The folders of the layers that nothing needs at this moment. This blocks.
    pub fn unused_layers(&self) -> Result<Vec<PathBuf>> {
        self.store.unused(|| self.pins(), || self.recorded()).step("look for unused layers")
    }

    /// A scratch folder is one sandbox's, or a temporary server's data folder.
    fn scratches(&self) -> io::Result<Vec<PathBuf>> {
        store::entries(&self.data.join(SCRATCH))
    }

    fn pins(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.scratches()?.iter().map(|folder| folder.join(PIN)).collect())
    }

    fn recorded(&self) -> io::Result<BTreeSet<String>> {
        layers_in_use(&self.data, &self.scratches()?).map_err(io::Error::other)
    }

    /// After a one-shot sandbox has ended: removes its image's layers, if the image was removed meanwhile.
    pub fn collect_if_removed(&self, image: &Image) -> Result<()> {
        if image.layers.is_empty() {
            return Ok(());
        }
        let recorded = layers_in_use(&self.data, &[])?;
        if image.layers.iter().all(|layer| recorded.contains(&layer.id)) {
            return Ok(());
        }
        self.collect()
    }
}
