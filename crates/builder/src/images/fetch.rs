//! Downloads an image's layers side by side, and unpacks each as it arrives.
//!
//! The layers are finished from the bottom up. Under a disk quota they are also unpacked one at a time, since each
//! has to be measured first.

use std::io;
use std::sync::Arc;

use arenite_common::{Error, Result, on_disk};
use arenite_image::archive::Extent;
use arenite_image::oci::{LayerOutline, Source};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::draft::{ImageDraft, Unpacker};
use super::progress::{Progress, ProgressSender, Stage};

const DOWNLOADS_AT_ONCE: usize = 4;

/// Those that are done wait for the ones below, so this is more than there need be cores.
const UNPACKERS_AT_ONCE: usize = 6;

fn progress(layer: &LayerOutline, stage: Stage, bytes: u64) -> Progress {
    Progress::Layer { id: layer.diff_id[..12].into(), stage, bytes, total_bytes: layer.size }
}

fn in_layer(layer: &LayerOutline, error: Error) -> Error {
    error.kind.error(format!("layer {}: {error}", &layer.diff_id[..12]))
}

/// A layer that is on its way.
struct Pending {
    archive: Extent,
    /// Says when the archive is whole, and has the right digest.
    fetched: oneshot::Receiver<io::Result<()>>,
    unpacker: Option<Unpacker>,
}

/// Puts the layers on top of the draft.
pub async fn add_layers(
    draft: &mut ImageDraft<'_>,
    source: Source,
    layers: &[LayerOutline],
    progress_sender: &ProgressSender,
) -> Result<()> {
    let permits = Arc::new(Semaphore::new(DOWNLOADS_AT_ONCE));
    let mut fetcher = Fetcher { source: source.into(), progress_sender, permits, tasks: JoinSet::new() };
    let unpacks_early = draft.disk_quota().await?.is_none();
    let mut pending = fetcher.start_missing(draft, layers).await?;
    for (index, layer) in layers.iter().enumerate() {
        if unpacks_early {
            for next in pending.iter_mut().flatten().take(UNPACKERS_AT_ONCE) {
                if next.unpacker.is_none() {
                    next.unpacker =
                        Some(draft.begin_layer(next.archive.clone(), fetcher.is_download()).await?);
                }
            }
        }
        let stage = match pending[index].take() {
            Some(started) => fetcher.finish(draft, layer, started).await.map(|()| Stage::Done),
            None => fetcher.reuse_or_fetch(draft, layer).await,
        };
        let stage = stage.map_err(|error| in_layer(layer, error))?;
        let _ = progress_sender.send(progress(layer, stage, layer.size)).await;
    }
    Ok(())
}

struct Fetcher<'a> {
    source: Arc<Source>,
    progress_sender: &'a ProgressSender,
    permits: Arc<Semaphore>,
    tasks: JoinSet<()>,
}

impl Fetcher<'_> {
    fn is_download(&self) -> bool {
        matches!(*self.source, Source::Registry(_))
    }

    async fn start(&mut self, draft: &mut ImageDraft<'_>, layer: &LayerOutline) -> Result<Pending> {
        if self.is_download() {
            draft.reserve_download(layer.size).await?;
        }
        let archive = on_disk(|| self.source.locate(layer, &draft.staging.fresh_path()))?;
        let (sender, fetched) = oneshot::channel();
        let pending = Pending { archive: archive.clone(), fetched, unpacker: None };
        let reserve = draft.images.reserve;
        let source = self.source.clone();
        let permits = self.permits.clone();
        let progress_sender = self.progress_sender.clone();
        let layer = layer.clone();
        self.tasks.spawn(async move {
            let _permit = permits.acquire().await;
            let report = |bytes| drop(progress_sender.try_send(progress(&layer, Stage::Downloading, bytes)));
            let _ = sender.send(source.fetch(&layer, &archive, reserve, report).await);
        });
        Ok(pending)
    }

    /// Starts on the layers that are not known to be stored. The others have `None`.
    async fn start_missing(
        &mut self,
        draft: &mut ImageDraft<'_>,
        layers: &[LayerOutline],
    ) -> Result<Vec<Option<Pending>>> {
        let mut pending = Vec::new();
        // Whether a layer is stored under a chained id shows only once all below it are known.
        let mut below = Some(draft.layers.clone());
        for (index, layer) in layers.iter().enumerate() {
            let found = draft.find(below.as_deref(), &layer.diff_id)?;
            let is_repeated = layers[..index].iter().any(|lower| lower.diff_id == layer.diff_id);
            if found.is_some() || is_repeated {
                pending.push(None);
            } else {
                pending.push(Some(self.start(draft, layer).await.map_err(|error| in_layer(layer, error))?));
            }
            match (&mut below, found) {
                (Some(below), Some(found)) => below.push(found),
                _ => below = None,
            }
        }
        Ok(pending)
    }

    async fn reuse_or_fetch(&mut self, draft: &mut ImageDraft<'_>, layer: &LayerOutline) -> Result<Stage> {
        if draft.reuse(&layer.diff_id)? {
            return Ok(Stage::AlreadyStored);
        }
        let started = self.start(draft, layer).await?;
        self.finish(draft, layer, started).await?;
        Ok(Stage::Done)
    }

    async fn finish(&self, draft: &mut ImageDraft<'_>, layer: &LayerOutline, pending: Pending) -> Result<()> {
        let Pending { archive, fetched, unpacker } = pending;
        let fetched = fetched.await.unwrap_or_else(|cause| Err(io::Error::other(cause)));
        fetched.map_err(|cause| Error::from_cause(&cause))?;
        let _ = self.progress_sender.send(progress(layer, Stage::Unpacking, layer.size)).await;
        let file = archive.file.clone();
        match unpacker {
            Some(unpacker) => draft.finish_layer(unpacker, Some(&layer.diff_id)).await?,
            None => draft.add(archive, Some(&layer.diff_id)).await?,
        }
        if self.is_download() {
            on_disk(|| std::fs::remove_file(file))?;
            draft.reservation.release_bytes(layer.size);
            draft.archive_bytes -= layer.size;
        }
        Ok(())
    }
}
