//! Downloads the layers of an image while the lower ones are being unpacked.

use std::io;
use std::sync::Arc;

use arenite_common::{Error, Result, on_disk};
use arenite_image::archive::Extent;
use arenite_image::oci::{LayerOutline, Source};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::draft::ImageDraft;
use super::progress::{Progress, ProgressSender, Stage};

const DOWNLOADS_AT_ONCE: usize = 3;

pub fn progress(layer: &LayerOutline, stage: Stage, bytes: u64) -> Progress {
    Progress::Layer { id: layer.diff_id[..12].into(), stage, bytes, total_bytes: layer.size }
}

pub type PendingArchive = oneshot::Receiver<io::Result<Extent>>;

/// Gets the archives of an image's layers, a few at a time.
pub struct Fetcher<'a> {
    source: Arc<Source>,
    progress_sender: &'a ProgressSender,
    permits: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl<'a> Fetcher<'a> {
    pub fn new(source: Source, progress_sender: &'a ProgressSender) -> Self {
        let permits = Arc::new(Semaphore::new(DOWNLOADS_AT_ONCE));
        Self { source: source.into(), progress_sender, permits, tasks: JoinSet::new() }
    }

    fn is_download(&self) -> bool {
        matches!(*self.source, Source::Registry(_))
    }

    async fn start(&mut self, draft: &mut ImageDraft<'_>, layer: &LayerOutline) -> Result<PendingArchive> {
        if self.is_download() {
            draft.reserve_download(layer.size).await?;
        }
        let path = draft.staging.fresh_path();
        let reserve = draft.images.reserve;
        let source = self.source.clone();
        let permits = self.permits.clone();
        let progress_sender = self.progress_sender.clone();
        let layer = layer.clone();
        let (sender, archive) = oneshot::channel();
        self.tasks.spawn(async move {
            let _permit = permits.acquire().await;
            let report = |bytes| drop(progress_sender.try_send(progress(&layer, Stage::Downloading, bytes)));
            let _ = sender.send(source.archive(&layer, &path, reserve, report).await);
        });
        Ok(archive)
    }

    /// Starts on the layers that are not known to be stored. The others have `None`.
    pub async fn prefetch(
        &mut self,
        draft: &mut ImageDraft<'_>,
        layers: &[LayerOutline],
    ) -> Result<Vec<Option<PendingArchive>>> {
        let mut pending = Vec::new();
        // Whether a layer is stored under a chained id shows only once all below it are known.
        let mut below = Some(draft.layers.clone());
        for (index, layer) in layers.iter().enumerate() {
            let found = draft.find(below.as_deref(), &layer.diff_id)?;
            let is_repeated = layers[..index].iter().any(|lower| lower.diff_id == layer.diff_id);
            if found.is_some() || is_repeated {
                pending.push(None);
            } else {
                pending.push(Some(self.start(draft, layer).await?));
            }
            match (&mut below, found) {
                (Some(below), Some(found)) => below.push(found),
                _ => below = None,
            }
        }
        Ok(pending)
    }

    /// Waits for the layer's archive, and unpacks it on top of the draft.
    pub async fn add(
        &mut self,
        draft: &mut ImageDraft<'_>,
        layer: &LayerOutline,
        prefetched: Option<PendingArchive>,
    ) -> Result<()> {
        let pending = match prefetched {
            Some(pending) => pending,
            None => self.start(draft, layer).await?,
        };
        let fetched = pending.await.unwrap_or_else(|cause| Err(io::Error::other(cause)));
        let archive = fetched.map_err(|cause| Error::from_cause(&cause))?;
        let _ = self.progress_sender.send(progress(layer, Stage::Unpacking, layer.size)).await;
        let file = archive.file.clone();
        draft.add(archive, Some(&layer.diff_id)).await?;
        if self.is_download() {
            on_disk(|| std::fs::remove_file(file))?;
            draft.reservation.release_bytes(layer.size);
            draft.archive_bytes -= layer.size;
        }
        Ok(())
    }
}
