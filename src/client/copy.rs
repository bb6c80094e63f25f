//! `cp`, with the rules of `docker cp`: a destination that is a folder receives the source by name,
//! and a source that ends in `/.` stands for its content.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arenite_api::{FileEntry, FileType, SandboxDetails};
use arenite_sandbox::copy::{
    self, Destination, Extractor, Item, ItemKind, SourceReader, TarDecoder, TarEncoder,
};
use arenite_sandbox::{CHUNK, TreePart, WriteOptions};
use arenite_server::convert::{file_time_from_api, file_time_to_api};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Body, Method};

use super::api::{Api, Route, is_not_found};
use crate::signals::{self, Interrupts};
use crate::streams;

const EPILOGUE: &str = "A relative path in a sandbox starts at its home.

Examples:
  arenite cp project dev:
  arenite cp dev:project/report.html .";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    #[arg(value_name = "[NAME:]SRC")]
    source: OsString,
    #[arg(value_name = "[NAME:]DST")]
    destination: OsString,
}

/// A local path with a colon in its first part can be written with `./` before it.
fn in_sandbox(argument: &OsStr) -> Option<(&str, &str)> {
    argument.to_str()?.split_once(':').filter(|(name, _)| !name.is_empty() && !name.contains(['/', '.']))
}

fn ends_with(path: &Path, end: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes())
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| {
        format!("cannot copy {path:?}: its name is not UTF-8; copy the folder that holds it")
    })
}

/// Where `source` goes if `destination` is a folder that receives it by name. `None` if it has no name to give.
fn path_within(destination: &Path, source: &Path) -> Option<PathBuf> {
    if ends_with(source, "/.") {
        return None;
    }
    Some(destination.join(source.file_name()?))
}

fn content_bytes(parts: &[TreePart]) -> u64 {
    parts.iter().map(|part| if let TreePart::Data(bytes) = part { bytes.len() as u64 } else { 0 }).sum()
}

impl Options {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let (name, inside, inward) = match (in_sandbox(&self.source), in_sandbox(&self.destination)) {
            (None, Some((name, path))) => (name, path, true),
            (Some((name, path)), None) => (name, path, false),
            _ => bail!("exactly one of the two paths must be in a sandbox, written NAME:PATH"),
        };
        let home = api.sandbox(name).get::<SandboxDetails>().await?.home.unwrap_or_default();
        let from_home = if inside == "~" { "" } else { inside.strip_prefix("~/").unwrap_or(inside) };
        let inside = Path::new(&home).join(from_home);
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
        let copier =
            Copier { sandbox: api.sandbox(name), progress: ProgressBar::no_length().with_style(style) };
        let copy = async {
            if inward {
                copier.copy_in(self.source.as_ref(), &inside).await
            } else {
                copier.copy_out(&inside, self.destination.as_ref()).await
            }
        };
        // Ctrl-C must let a half-written file be removed.
        let outcome = Interrupts::divert()?.or(copy).await;
        copier.progress.finish_and_clear();
        match outcome {
            Ok(copied) => copied.map(|()| 0),
            Err(signal) => Ok(signals::exit_code(signal)),
        }
    }
}

struct Copier {
    sandbox: Route,
    progress: ProgressBar,
}

impl Copier {
    async fn describe(&self, path: &Path) -> Result<FileEntry> {
        self.sandbox.join("files:stat").with("path", text(path)?).get().await
    }

    /// Follows a link, as a last slash makes the kernel do.
    async fn is_folder(&self, path: &Path) -> Result<bool> {
        match self.describe(path).await {
            Ok(found) if found.file_type == FileType::Symlink => {
                Ok(self.describe(&path.join("")).await.is_ok())
            }
            Ok(found) => Ok(found.file_type == FileType::Directory),
            Err(error) if is_not_found(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn copy_in(&self, source: &Path, destination: &Path) -> Result<()> {
        let into = self.is_folder(destination).await? || (ends_with(destination, "/") && !source.is_dir());
        let within = if into { path_within(destination, source) } else { None };
        let top = within.as_deref().unwrap_or(destination);
        let items = copy::list_tree(source, Path::new(""))?;
        let sizes =
            items.iter().map(|item| if let ItemKind::File { size, .. } = item.kind { size } else { 0 });
        self.progress.set_length(sizes.sum());
        match items.first().map(|item| &item.kind) {
            Some(ItemKind::File { options, .. }) => self.upload(source, text(top)?, *options).await,
            _ => self.upload_folder(items, text(top)?).await,
        }
    }

    async fn upload_folder(&self, items: Vec<Item>, path: &str) -> Result<()> {
        let mut source = SourceReader::new(items.into_iter());
        let mut encoder = Some(TarEncoder::default());
        let progress = self.progress.clone();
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
        let sent = self.archive(path).send(Method::PUT, |request| request.body(body)).await;
        match failures.try_recv() {
            Ok(error) => Err(error.into()),
            Err(_) => sent.map(drop),
        }
    }

    fn archive(&self, path: &str) -> Route {
        self.sandbox.join("archive").with("path", path)
    }

    async fn upload(&self, source: &Path, path: &str, options: WriteOptions) -> Result<()> {
        let mode = options.mode.unwrap_or(0o644) & 0o777;
        let mut route = self.sandbox.join("content").with("path", path).with("mode", mode);
        if let Some(time) = options.modified.and_then(file_time_to_api) {
            route = route.with("modify_time", time);
        }
        let body = self.body_of(File::open(source).with_context(|| format!("cannot read {source:?}"))?);
        route.send(Method::PUT, |request| request.body(body)).await?;
        Ok(())
    }

    fn body_of(&self, file: File) -> Body {
        let mut reader = self.progress.wrap_read(file);
        let next = move || {
            let mut chunk = Vec::with_capacity(CHUNK);
            match reader.by_ref().take(CHUNK as u64).read_to_end(&mut chunk) {
                Ok(0) => None,
                Ok(_) => Some(Ok(chunk)),
                Err(error) => Some(Err(error)),
            }
        };
        Body::wrap_stream(futures_util::stream::iter(std::iter::from_fn(next)))
    }

    async fn copy_out(&self, source: &Path, destination: &Path) -> Result<()> {
        let top = self.describe(source).await?;
        let is_folder = self.is_folder(source).await?;
        let into = destination.is_dir() || (ends_with(destination, "/") && !is_folder);
        let within = if into { path_within(destination, source) } else { None };
        if is_folder {
            // The sandbox chose nothing of this name, so the folder is an ordinary path of the user's.
            let folder = Destination::open(within.as_deref().unwrap_or(destination))?;
            return self.copy_folder_out(source, &folder).await;
        }
        let target = match within {
            Some(path) => path,
            None => destination.canonicalize().unwrap_or(destination.into()),
        };
        ensure!(
            target.is_file() || !target.exists(),
            "cannot write to {target:?}, which is not a file; use `arenite exec NAME -- cat`"
        );
        let (folder, name) = target
            .parent()
            .zip(target.file_name())
            .with_context(|| format!("{destination:?} does not name a file"))?;
        self.progress.set_length(top.size);
        // A link's own mode and time are not those of its file.
        let top = if top.file_type == FileType::Symlink {
            FileEntry { mode: 0o644, modify_time: None, ..top }
        } else {
            top
        };
        self.download(source, &top, &Destination::open(&Path::new(".").join(folder))?, name.as_ref()).await
    }

    /// One entry that the sandbox will not give up does not cost the others.
    async fn copy_folder_out(&self, source: &Path, destination: &Destination) -> Result<()> {
        let route = self.archive(text(source)?).with("skip_unreadable", true);
        let mut response = route.send(Method::GET, |request| request).await?;
        self.progress.set_style(ProgressStyle::with_template("{spinner} {bytes} {bytes_per_sec}")?);
        let mut decoder = TarDecoder::default();
        let mut extractor = Extractor::new(destination);
        let broke_off =
            || format!("the download of {source:?} broke off: the sandbox stopped, or a file shrank");
        while let Some(chunk) = response.chunk().await.with_context(broke_off)? {
            let parts = decoder.decode(&chunk)?;
            self.progress.inc(content_bytes(&parts));
            for part in parts {
                if let Some(warning) = extractor.add(part)? {
                    self.progress.suspend(|| streams::warn(warning));
                }
            }
        }
        decoder.finish()?;
        let failures = extractor.unreadable;
        ensure!(failures == 0, "{failures} could not be copied, and the rest were");
        Ok(())
    }

    async fn download(
        &self,
        source: &Path,
        entry: &FileEntry,
        destination: &Destination,
        name: &Path,
    ) -> Result<()> {
        let mut response = self
            .sandbox
            .join("content")
            .with("path", text(source)?)
            .send(Method::GET, |request| request)
            .await?;
        let mut incoming = destination.file(name, entry.mode)?;
        while let Some(chunk) =
            response.chunk().await.with_context(|| format!("the download of {source:?} broke off"))?
        {
            incoming.append(&chunk)?;
            self.progress.inc(chunk.len() as u64);
        }
        Ok(incoming.finish(entry.modify_time.as_deref().and_then(file_time_from_api))?)
    }
}
