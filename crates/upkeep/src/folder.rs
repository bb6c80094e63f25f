//! The data folder that is being looked after.

use std::fs::File;
use std::path::{Path, PathBuf};

use arenite_builder::images::Collector;
use arenite_catalog::Catalog;
use arenite_common::{DataDir, Result, SCRATCH, off_runtime, on_disk};
use arenite_image::store::entries;

pub(crate) const WARM_STARTS: &str = "cache/warm";
pub(crate) const STAGING: &str = "images/staging";
/// Through this, a restore's worker gets the backup.
pub(crate) const INPUT_PIPE: &str = "restore.pipe";
/// What the file `format` says during a restore, so that no version of Arenite opens the folder.
pub(crate) const UNFINISHED_RESTORE: &str = "unfinished restore\n";

/// Its methods need Tokio's multi-threaded runtime.
#[derive(Clone)]
pub struct Upkeep {
    /// It has the layers and the caches.
    pub(crate) data: DataDir,
    /// The same, except for a temporary server.
    pub(crate) sandbox_data: DataDir,
    pub(crate) catalog: Catalog,
    pub(crate) collector: Collector,
}

impl Upkeep {
    pub fn new(data: DataDir, sandbox_data: DataDir, catalog: Catalog) -> Self {
        Self { collector: Collector::new(&data), data, sandbox_data, catalog }
    }

    pub fn without_server(data: &DataDir) -> Self {
        Self::new(data.clone(), data.clone(), Catalog::for_command(data))
    }

    /// What fails here is done by the next collection.
    pub(crate) async fn collect_layers(&self) {
        let collector = self.collector.clone();
        let _ = off_runtime(move || collector.collect()).await;
    }

    /// The entries of a folder in the data folder, if that exists.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<PathBuf>> {
        on_disk(|| entries(&self.data.join(folder)))
    }

    /// The stored executables of the agent.
    pub(crate) fn agents(&self) -> Result<Vec<PathBuf>> {
        let mut files = self.list("images")?;
        files.retain(|path| name_of(path).starts_with("agent-"));
        Ok(files)
    }

    /// The folders of runs, temporary servers and work on layers. Each is locked while its process lives.
    pub(crate) fn temporary_folders(&self) -> Result<Vec<PathBuf>> {
        Ok([self.list(SCRATCH)?, self.list(STAGING)?].concat())
    }
}

pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_err())
}
