//! `cp`, with the rules of `docker cp`: a destination that is a folder receives the source by name,
//! and a source that ends in `/.` stands for its content.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arenite_api::{NewLink, SandboxDetails};
use arenite_engine::CHUNK;
use arenite_engine::copy::{self, Destination, Item, ItemKind};
use arenite_server::databricks_wire::{
    CreateDirectoryRequest, GetMetadataResponse, ListDirectoryContentsResponse, SandboxFileInfo,
    SandboxFileType, read_file_time, write_file_time,
};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Body, Method};

use super::api::{Api, Refusal, Route, is_not_found};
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

impl Options {
    pub async fn run(self, api: &Api) -> Result<u8> {
        let (name, inside, inward) = match (in_sandbox(&self.source), in_sandbox(&self.destination)) {
            (None, Some((name, path))) => (name, path, true),
            (Some((name, path)), None) => (name, path, false),
            _ => bail!("exactly one of the two paths must be in a sandbox, written NAME:PATH"),
        };
        let home = api.sandbox(name).get::<SandboxDetails>().await?.home.unwrap_or_default();
        let inside = Path::new(&home).join(if inside == "~" {
            ""
        } else {
            inside.strip_prefix("~/").unwrap_or(inside)
        });
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
        let copier = Copier {
            sandbox: api.sandbox(name),
            files: api.files(name),
            progress: ProgressBar::no_length().with_style(style),
        };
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
        outcome.map_or_else(|signal| Ok(signals::exit_code(signal)), |copied| copied.map(|()| 0))
    }
}

struct Copier {
    sandbox: Route,
    files: Route,
    progress: ProgressBar,
}

impl Copier {
    async fn describe(&self, path: &Path) -> Result<SandboxFileInfo> {
        Ok(self
            .files
            .join("paths:describe")
            .with("path", text(path)?)
            .get::<GetMetadataResponse>()
            .await?
            .file)
    }

    /// Follows a link, as a last slash makes the kernel do.
    async fn is_folder(&self, path: &Path) -> Result<bool> {
        match self.describe(path).await {
            Ok(found) if found.file_type == SandboxFileType::Symlink => {
                Ok(self.describe(&path.join("")).await.is_ok())
            }
            Ok(found) => Ok(found.file_type == SandboxFileType::Directory),
            Err(error) if is_not_found(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn copy_in(&self, source: &Path, destination: &Path) -> Result<()> {
        let into = self.is_folder(destination).await? || (ends_with(destination, "/") && !source.is_dir());
        let own_name = source.file_name().filter(|_| into && !ends_with(source, "/."));
        let items =
            copy::survey(source, &own_name.map_or(destination.into(), |name| destination.join(name)))?;
        items.iter().try_for_each(|item| text(&item.destination).map(drop))?;
        self.progress.set_length(
            items.iter().map(|item| if let ItemKind::File { size, .. } = item.kind { size } else { 0 }).sum(),
        );
        for Item { source, destination, kind } in items {
            let path = text(&destination)?.to_owned();
            match kind {
                ItemKind::Folder => {
                    self.files
                        .join("directories:make")
                        .order(&CreateDirectoryRequest { path: Some(path), parents: None })
                        .await?
                }
                ItemKind::Link(target) => {
                    self.sandbox.join("links").order(&NewLink { path, target: text(&target)?.into() }).await?
                }
                ItemKind::File { options, .. } => {
                    let mut route = self
                        .sandbox
                        .join("content")
                        .with("path", path)
                        .with("mode", options.mode.unwrap_or(0o644) & 0o777);
                    if let Some(time) = options.modified.and_then(write_file_time) {
                        route = route.with("modify_time", time);
                    }
                    let body =
                        self.body_of(File::open(&source).with_context(|| format!("cannot read {source:?}"))?);
                    route.send(Method::PUT, |request| request.body(body)).await?;
                }
            }
        }
        Ok(())
    }

    fn body_of(&self, file: File) -> Body {
        let mut reader = self.progress.wrap_read(file);
        let next = move || {
            let mut chunk = Vec::with_capacity(CHUNK);
            (&mut reader)
                .take(CHUNK as u64)
                .read_to_end(&mut chunk)
                .map(|len| (len > 0).then_some(chunk))
                .transpose()
        };
        Body::wrap_stream(futures_util::stream::iter(std::iter::from_fn(next)))
    }

    async fn copy_out(&self, source: &Path, destination: &Path) -> Result<()> {
        let top = self.describe(source).await?;
        let is_folder = self.is_folder(source).await?;
        let into = destination.is_dir() || (ends_with(destination, "/") && !is_folder);
        let own_name = source.file_name().filter(|_| into && !ends_with(source, "/."));
        if is_folder {
            // The sandbox chose nothing of this name, so the folder is an ordinary path of the user's.
            return self
                .copy_folder_out(
                    source,
                    &Destination::open(&own_name.map_or(destination.into(), |name| destination.join(name)))?,
                )
                .await;
        }
        let target = own_name.map_or_else(
            || destination.canonicalize().unwrap_or(destination.into()),
            |name| destination.join(name),
        );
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
        let top = if top.file_type == SandboxFileType::Symlink {
            SandboxFileInfo { mode: 0o644, modify_time: None, ..top }
        } else {
            top
        };
        self.download(source, &top, &Destination::open(&Path::new(".").join(folder))?, name.as_ref()).await
    }

    async fn copy_folder_out(&self, source: &Path, destination: &Destination) -> Result<()> {
        let (mut entries, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        let leave_out = |why: String| self.progress.suspend(|| streams::say(format_args!("warning: {why}")));
        // One entry that the sandbox will not give up does not cost the others.
        let mut failures = 0;
        let mut carry_on = |error: anyhow::Error| {
            failures += 1;
            error.downcast::<Refusal>().map(|refusal| leave_out(refusal.to_string()))
        };
        while let Some(folder) = folders.pop() {
            let listing = self.files.join("directory-entries").with("path", text(&source.join(&folder))?);
            let listed = listing
                .all(|page: ListDirectoryContentsResponse| (page.contents, page.next_page_token))
                .await;
            for entry in listed.or_else(|error| carry_on(error).map(|()| Vec::new()))? {
                let name = folder.join(&entry.name);
                ensure!(
                    name.parent() == Some(&folder) && name.file_name().is_some(),
                    "the sandbox lists an impossible name, {:?}",
                    entry.name
                );
                folders.extend((entry.file_type == SandboxFileType::Directory).then(|| name.clone()));
                entries.push((name, entry));
            }
        }
        let files = entries.iter().filter(|(_, entry)| entry.file_type == SandboxFileType::File);
        self.progress.set_length(files.fold(0, |total: u64, (_, entry)| total.saturating_add(entry.size)));
        for (name, entry) in &entries {
            match (entry.file_type, &entry.symlink_target) {
                (SandboxFileType::Directory, _) => destination.folder(name)?,
                (SandboxFileType::File, _) => self
                    .download(&source.join(name), entry, destination, name)
                    .await
                    .or_else(&mut carry_on)?,
                (SandboxFileType::Symlink, Some(target)) => {
                    destination.link(name, target.as_ref()).unwrap_or_else(|error| leave_out(error.message))
                }
                _ => leave_out(format!("{name:?} was left out: it is not a file, a folder or a link")),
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
        entry: &SandboxFileInfo,
        destination: &Destination,
        name: &Path,
    ) -> Result<()> {
        let mut response = self
            .files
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
        Ok(incoming.finish(entry.modify_time.as_deref().and_then(read_file_time))?)
    }
}
