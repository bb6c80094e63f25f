//! `cp`, with the rules of `docker cp`: a destination that is a folder receives the source by name,
//! and a source that ends in `/.` stands for its content.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arenite_api::{FileEntry, FilePage, FileType, NewFolder, NewLink, SandboxDetails};
use arenite_sandbox::copy::{self, Destination, Item, ItemKind};
use arenite_sandbox::{CHUNK, WriteOptions};
use arenite_server::convert::{file_time_from_api, file_time_to_api};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Body, Method};

use super::api::{Api, Route, ServerError, is_not_found};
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
    path.to_str().with_context(|| format!("cannot copy {path:?}: its name is not UTF-8; send it with `tar c … | arenite exec -i NAME -- tar x`"))
}

/// Where `source` goes if `destination` is a folder that receives it by name. `None` if it has no name to give.
fn path_within(destination: &Path, source: &Path) -> Option<PathBuf> {
    if ends_with(source, "/.") {
        return None;
    }
    Some(destination.join(source.file_name()?))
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
        let items = copy::survey(source, within.as_deref().unwrap_or(destination))?;
        let mut total_bytes = 0;
        for item in &items {
            // A name that cannot be sent is refused before anything is copied.
            text(&item.destination)?;
            if let ItemKind::File { size, .. } = item.kind {
                total_bytes += size;
            }
        }
        self.progress.set_length(total_bytes);
        for Item { source, destination, kind } in items {
            let path = text(&destination)?.to_owned();
            match kind {
                ItemKind::Folder => {
                    self.sandbox.join("files:mkdir").post_only(&NewFolder { path, parents: None }).await?
                }
                ItemKind::Link(target) => {
                    self.sandbox
                        .join("links")
                        .post_only(&NewLink { path, target: text(&target)?.into() })
                        .await?
                }
                ItemKind::File { options, .. } => self.upload(&source, &path, options).await?,
            }
        }
        Ok(())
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

    fn warn(&self, message: &str) {
        self.progress.suspend(|| streams::warn(message));
    }

    /// One entry that the sandbox will not give up does not cost the others. Any other error ends the copy.
    fn skip(&self, error: anyhow::Error, skipped: &mut usize) -> Result<()> {
        self.warn(&error.downcast::<ServerError>()?.to_string());
        *skipped += 1;
        Ok(())
    }

    /// Everything below `top`, each with its path from there, and a folder before its content.
    async fn list_tree(&self, top: &Path, skipped: &mut usize) -> Result<Vec<(PathBuf, FileEntry)>> {
        let mut entries = Vec::new();
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let listing = self.sandbox.join("files").with("path", text(&top.join(&folder))?);
            let listed = match listing.all(|page: FilePage| (page.entries, page.next_page_token)).await {
                Ok(listed) => listed,
                Err(error) => {
                    self.skip(error, skipped)?;
                    continue;
                }
            };
            for entry in listed {
                let name = folder.join(&entry.name);
                ensure!(
                    name.parent() == Some(&folder) && name.file_name().is_some(),
                    "the sandbox lists an impossible name, {:?}",
                    entry.name
                );
                if entry.file_type == FileType::Directory {
                    folders.push(name.clone());
                }
                entries.push((name, entry));
            }
        }
        Ok(entries)
    }

    async fn copy_folder_out(&self, source: &Path, destination: &Destination) -> Result<()> {
        let mut failures = 0;
        let entries = self.list_tree(source, &mut failures).await?;
        let files = entries.iter().filter(|(_, entry)| entry.file_type == FileType::File);
        self.progress.set_length(files.fold(0, |total: u64, (_, entry)| total.saturating_add(entry.size)));
        for (name, entry) in &entries {
            match (entry.file_type, &entry.symlink_target) {
                (FileType::Directory, _) => destination.folder(name)?,
                (FileType::File, _) => {
                    if let Err(error) = self.download(&source.join(name), entry, destination, name).await {
                        self.skip(error, &mut failures)?;
                    }
                }
                (FileType::Symlink, Some(target)) => {
                    if let Err(error) = destination.link(name, target.as_ref()) {
                        self.warn(&error.message);
                    }
                }
                _ => self.warn(&format!("{name:?} was left out: it is not a file, a folder or a link")),
            }
        }
        ensure!(
            failures == 0,
            "{failures} could not be copied, and the rest were; `arenite exec NAME -- tar c …` takes any name"
        );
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
