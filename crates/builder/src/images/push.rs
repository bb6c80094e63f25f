//! Uploads a stored image or snapshot to a registry.

use std::sync::Arc;

use arenite_common::{Context, Error, Result, on_disk};
use arenite_image::oci::{Credentials, Reference, Uploader};
use arenite_image::{Image, digest};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use super::export::{Export, LAYERS_AT_ONCE};
use super::progress::{Progress, ProgressSender, Stage};
use super::workspace::Images;

impl Images {
    /// Returns the image under its name in the registry, which ends with its digest. Without `login`, the owner's
    /// push looks in this process's Docker settings.
    pub async fn push(
        &self,
        image: Image,
        to: &Reference,
        login: Option<Credentials>,
        most_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<Image> {
        let pushed = async {
            let (login, login_hint) = self.choose_login(login, &to.registry)?;
            let uploader = Arc::new(on_disk(|| Uploader::new(to, login, self.firewall()))?);
            let export = Arc::new(self.export(&image, true, most_bytes).await?);
            for warning in &export.warnings {
                let _ = progress_sender.send(Progress::Warning(warning.clone())).await;
            }
            upload(&uploader, &export, progress_sender).await.map_err(|error| login_hint.add_to(error))?;
            Ok::<_, Error>(format!("sha256:{}", digest::of(&export.documents.manifest)))
        };
        let digest = pushed.await.map_err(|error| error.during(format_args!("push {}", to.written)))?;
        Ok(Image { name: format!("{}@{digest}", to.written), digest: Some(digest), ..image })
    }
}

async fn upload(
    uploader: &Arc<Uploader>,
    export: &Arc<Export>,
    progress_sender: &ProgressSender,
) -> Result<()> {
    let mut waiting = 0..export.layers.len();
    let mut tasks = JoinSet::new();
    loop {
        while tasks.len() < LAYERS_AT_ONCE
            && let Some(index) = waiting.next()
        {
            tasks.spawn(upload_layer(uploader.clone(), export.clone(), index, progress_sender.clone()));
        }
        let Some(done) = tasks.join_next().await else { break };
        done.step("upload a layer")??;
    }
    uploader.finish(&export.documents).await.map_err(|cause| Error::from_cause(&cause))
}

async fn upload_layer(
    uploader: Arc<Uploader>,
    export: Arc<Export>,
    index: usize,
    progress_sender: ProgressSender,
) -> Result<()> {
    let layer = &export.layers[index];
    let (id, total_bytes) = (layer.diff_id[..12].to_owned(), layer.bytes);
    let progress = move |stage, bytes| Progress::Layer { id: id.clone(), stage, bytes, total_bytes };
    let content = || {
        let (progress, progress_sender) = (progress.clone(), progress_sender.clone());
        let mut sent = 0;
        export.clone().layer(index).inspect(move |chunk| {
            sent += chunk.as_ref().map_or(0, Vec::len) as u64;
            let _ = progress_sender.try_send(progress(Stage::Uploading, sent));
        })
    };
    let uploaded = uploader.blob(&layer.digest, layer.bytes, content).await;
    let is_new = uploaded.map_err(|cause| Error::from_cause(&cause))?;
    let _ = progress_sender
        .send(progress(if is_new { Stage::Done } else { Stage::AlreadyStored }, total_bytes))
        .await;
    Ok(())
}
