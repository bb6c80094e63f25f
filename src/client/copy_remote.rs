//! The far side of a `cp`, and how the server's file routes provide one.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use arenite_api::{FileEntry, FileType};
use arenite_sandbox::copy::{Item, SourceReader, TarDecoder, TarEncoder};
use arenite_sandbox::{CHUNK, FileKind, FileTime, TreePart, WriteOptions};
use arenite_server::convert::{file_time_from_api, file_time_to_api};
use indicatif::ProgressBar;
use reqwest::{Body, Method};

use super::api::Route;

pub struct Found {
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    pub modified: Option<FileTime>,
}

/// The files of a sandbox or a volume.
pub trait Remote {
    /// The last link is not followed.
    async fn describe(&self, path: &Path) -> Result<Found>;

    async fn write_file(
        &self,
        path: &Path,
        options: WriteOptions,
        content: impl Read + Send + 'static,
    ) -> Result<()>;

    async fn write_folder(&self, path: &Path, items: Vec<Item>, progress: ProgressBar) -> Result<()>;

    async fn read_file(&self, path: &Path, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()>;

    /// Goes on past an entry that cannot be read.
    async fn read_folder(&self, path: &Path, take: impl FnMut(Vec<TreePart>) -> Result<()>) -> Result<()>;
}

pub fn content_bytes(parts: &[TreePart]) -> u64 {
    parts.iter().map(|part| if let TreePart::Data(bytes) = part { bytes.len() as u64 } else { 0 }).sum()
}

/// `None` at the end.
pub fn next_chunk(reader: &mut impl Read) -> Option<std::io::Result<Vec<u8>>> {
    let mut chunk = Vec::with_capacity(CHUNK);
    match reader.take(CHUNK as u64).read_to_end(&mut chunk) {
        Ok(0) => None,
        Ok(_) => Some(Ok(chunk)),
        Err(error) => Some(Err(error)),
    }
}

fn at(owner: &Route, route: &str, path: &Path) -> Result<Route> {
    let text = path.to_str().with_context(|| {
        format!("cannot copy {path:?}: its name is not UTF-8; copy the folder that holds it")
    })?;
    Ok(owner.join(route).with("path", text))
}

/// The route of a sandbox or a volume.
impl Remote for Route {
    async fn describe(&self, path: &Path) -> Result<Found> {
        let entry: FileEntry = at(self, "files:stat", path)?.get().await?;
        let kind = match entry.file_type {
            FileType::File => FileKind::File,
            FileType::Directory => FileKind::Folder,
            FileType::Symlink => FileKind::Symlink,
            FileType::Other => FileKind::Other,
        };
        let modified = entry.modify_time.as_deref().and_then(file_time_from_api);
        Ok(Found { kind, size: entry.size, mode: entry.mode, modified })
    }

    async fn write_file(
        &self,
        path: &Path,
        options: WriteOptions,
        mut content: impl Read + Send + 'static,
    ) -> Result<()> {
        let mut route = at(self, "content", path)?.with("mode", options.mode.unwrap_or(0o644) & 0o777);
        if let Some(time) = options.modified.and_then(file_time_to_api) {
            route = route.with("modify_time", time);
        }
        let chunks = std::iter::from_fn(move || next_chunk(&mut content));
        let body = Body::wrap_stream(futures_util::stream::iter(chunks));
        route.send(Method::PUT, |request| request.body(body)).await?;
        Ok(())
    }

    async fn write_folder(&self, path: &Path, items: Vec<Item>, progress: ProgressBar) -> Result<()> {
        let mut source = SourceReader::new(items.into_iter());
        let mut encoder = Some(TarEncoder::default());
        // The HTTP client would report a file that cannot be read as a failure of the connection.
        let (failure, failures) = std::sync::mpsc::channel();
        let next = move || match source.next_batch() {
            Ok(Some(parts)) => {
                progress.inc(content_bytes(&parts));
                Some(Ok(encoder.as_mut()?.encode(parts)))
            }
            Ok(None) => Some(Ok(encoder.take()?.finish())),
            Err(error) => {
                let _ = failure.send(error.clone());
                Some(Err(error))
            }
        };
        let body = Body::wrap_stream(futures_util::stream::iter(std::iter::from_fn(next)));
        let sent = at(self, "archive", path)?.send(Method::PUT, |request| request.body(body)).await;
        match failures.try_recv() {
            Ok(error) => Err(error.into()),
            Err(_) => sent.map(drop),
        }
    }

    async fn read_file(&self, path: &Path, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut response = at(self, "content", path)?.send(Method::GET, |request| request).await?;
        let broke_off = || format!("the download of {path:?} broke off");
        while let Some(chunk) = response.chunk().await.with_context(broke_off)? {
            take(&chunk)?;
        }
        Ok(())
    }

    async fn read_folder(
        &self,
        path: &Path,
        mut take: impl FnMut(Vec<TreePart>) -> Result<()>,
    ) -> Result<()> {
        let route = at(self, "archive", path)?.with("skip_unreadable", true);
        let mut response = route.send(Method::GET, |request| request).await?;
        let mut decoder = TarDecoder::default();
        let broke_off =
            || format!("the download of {path:?} broke off: the sandbox stopped, or a file shrank");
        while let Some(chunk) = response.chunk().await.with_context(broke_off)? {
            take(decoder.decode(&chunk)?)?;
        }
        Ok(decoder.finish()?)
    }
}
