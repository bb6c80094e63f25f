//! The files of a volume of the data folder, for a `cp` that has no server. They are reached through a sandbox.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use arenite_common::DataDir;
use arenite_node::owner_of;
use arenite_project::oneshot::{Job, OneShot};
use arenite_sandbox::copy::{Item, SourceReader};
use arenite_sandbox::{Files, Ids, TreePart, TreeReader, TreeWriter, WriteOptions};
use indicatif::ProgressBar;

use super::copy_remote::{Found, Remote, content_bytes, next_chunk};
use crate::options::BackendChoice;
use crate::volume_mounts::local_volumes;

pub struct LocalVolume {
    sandbox: OneShot,
    owner: Ids,
}

/// The process must have one thread.
pub fn with_volume(name: &str, work: impl AsyncFnOnce(&LocalVolume) -> Result<u8>) -> Result<u8> {
    let data = DataDir::open(&DataDir::locate(None))?;
    let (volume, folder) = tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let volumes = local_volumes(&data);
        let volume = volumes.find(name).await?;
        let folder = volumes.folder(&volume);
        anyhow::Ok((volume, folder))
    })?;
    let owner = owner_of(&volume);
    let backend = BackendChoice::or_from_environment(None)?.and_then(|choice| choice.0);
    let spec = folder.spec_for_file_calls(volume.size_bytes, owner, backend);
    let mut volume = LocalVolume { sandbox: OneShot::launch(Job::program(["true"], spec), &data)?, owner };
    // A thread that measures the volume must not take a signal that is meant for the copy.
    let block_signals = || arenite_sys::signals::block(&crate::signals::stop_signals());
    let runtime =
        tokio::runtime::Builder::new_current_thread().on_thread_start(block_signals).enable_all().build()?;
    let outcome = runtime.block_on(async {
        volume.sandbox.enforce_disk_limits().await?;
        work(&volume).await
    });
    outcome.map_err(|error| volume.sandbox.start_failure().map_or(error, Into::into))
}

impl LocalVolume {
    async fn files(&self) -> Result<Files> {
        Ok(self.sandbox.instance.volume_files(self.owner).await?)
    }
}

impl Remote for LocalVolume {
    async fn describe(&self, path: &Path) -> Result<Found> {
        let info = self.files().await?.describe(path).await?;
        Ok(Found {
            kind: info.kind(),
            size: info.size,
            mode: info.mode & 0o7777,
            modified: Some(info.modified),
        })
    }

    async fn write_file(
        &self,
        path: &Path,
        options: WriteOptions,
        mut content: impl Read + Send + 'static,
    ) -> Result<()> {
        let mut files = self.files().await?;
        files.create(path, WriteOptions { overwrite: true, ..options }).await?;
        while let Some(chunk) = next_chunk(&mut content) {
            let chunk = chunk.with_context(|| format!("cannot read what is to become {path:?}"))?;
            self.sandbox.admit_upload(chunk.len() as u64).await?;
            files.append(&chunk).await?;
        }
        files.commit().await?;
        Ok(())
    }

    async fn write_folder(&self, path: &Path, items: Vec<Item>, progress: ProgressBar) -> Result<()> {
        let mut source = SourceReader::new(items.into_iter());
        let mut files = self.files().await?;
        files.make_dir(path, true).await?;
        let mut writer = TreeWriter::begin(&mut files, path).await?;
        while let Some(parts) = source.next_batch()? {
            let bytes = content_bytes(&parts);
            self.sandbox.admit_upload(bytes).await?;
            writer.add(parts).await?;
            progress.inc(bytes);
        }
        Ok(writer.finish().await?)
    }

    async fn read_file(&self, path: &Path, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut files = self.files().await?;
        files.open_and_read(path, u64::MAX).await?;
        while let Some(chunk) = files.next_chunk().await? {
            take(&chunk)?;
        }
        Ok(())
    }

    async fn read_folder(
        &self,
        path: &Path,
        mut take: impl FnMut(Vec<TreePart>) -> Result<()>,
    ) -> Result<()> {
        let mut reader = TreeReader::begin(self.files().await?, path).await?;
        while let Some(parts) = reader.next().await? {
            take(parts)?;
        }
        Ok(())
    }
}
