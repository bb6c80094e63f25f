//! `cp`, with the rules of `docker cp`: a destination that is a folder receives the source by name,
//! and a source that ends in `/.` stands for its content.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arenite_api::SandboxDetails;
use arenite_sandbox::FileKind;
use arenite_sandbox::copy::{self, Destination, Extractor, ItemKind};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::api::{Api, is_not_found};
use super::copy_remote::{Found, Remote, content_bytes};
use crate::signals::{self, Interrupts};
use crate::streams;

const EPILOGUE: &str =
    "A relative path in a sandbox starts at its home. A path in a volume is written volume:NAME:PATH.

Examples:
  arenite cp project dev:
  arenite cp dev:project/report.html .
  arenite cp rows.csv volume:data:/";

#[derive(Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    #[arg(value_name = "[NAME:]SRC")]
    source: OsString,
    #[arg(value_name = "[NAME:]DST")]
    destination: OsString,
}

#[derive(Clone, Copy)]
enum Place<'a> {
    Sandbox(&'a str),
    Volume(&'a str),
}

/// A local path with a colon in its first part can be written with `./` before it.
fn remote_path(argument: &OsStr) -> Option<(Place<'_>, &str)> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(['/', '.']);
    let (name, path) = argument.to_str()?.split_once(':').filter(|(name, _)| is_name(name))?;
    match path.split_once(':') {
        // A sandbox may be named so too.
        Some((volume, path)) if name == "volume" && !volume.is_empty() && !volume.contains('/') => {
            Some((Place::Volume(volume), path))
        }
        _ => Some((Place::Sandbox(name), path)),
    }
}

fn ends_with(path: &Path, end: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes())
}

/// Where `source` goes if `destination` is a folder that receives it by name. `None` if it has no name to give.
fn path_within(destination: &Path, source: &Path) -> Option<PathBuf> {
    if ends_with(source, "/.") {
        return None;
    }
    Some(destination.join(source.file_name()?))
}

impl Options {
    /// The place, the path there, and whether the copy goes into it.
    fn remote_side(&self) -> Result<(Place<'_>, &str, bool)> {
        match (remote_path(&self.source), remote_path(&self.destination)) {
            (None, Some((place, path))) => Ok((place, path, true)),
            (Some((place, path)), None) => Ok((place, path, false)),
            _ => bail!(
                "exactly one of the two paths must be in a sandbox, written NAME:PATH, or in a volume, written \
                 volume:NAME:PATH"
            ),
        }
    }

    pub fn volume(&self) -> Option<&str> {
        match self.remote_side() {
            Ok((Place::Volume(name), ..)) => Some(name),
            _ => None,
        }
    }

    pub async fn run(self, api: &Api) -> Result<u8> {
        match self.remote_side()?.0 {
            Place::Sandbox(name) => {
                let home = api.sandbox(name).get::<SandboxDetails>().await?.home.unwrap_or_default();
                self.copy(&api.sandbox(name), &home).await
            }
            Place::Volume(name) => self.copy(&api.collection("volumes").join(name), "/").await,
        }
    }

    /// A relative path on the `remote` side starts at `home`.
    pub async fn copy(&self, remote: &impl Remote, home: &str) -> Result<u8> {
        let (_, inside, inward) = self.remote_side()?;
        let from_home = if inside == "~" { "" } else { inside.strip_prefix("~/").unwrap_or(inside) };
        let inside = Path::new(home).join(from_home);
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
        let copier = Copier { remote, progress: ProgressBar::no_length().with_style(style) };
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

struct Copier<'a, R> {
    remote: &'a R,
    progress: ProgressBar,
}

impl<R: Remote> Copier<'_, R> {
    /// Follows a link, as a last slash makes the kernel do.
    async fn is_folder(&self, path: &Path) -> Result<bool> {
        match self.remote.describe(path).await {
            Ok(found) if found.kind == FileKind::Symlink => {
                Ok(self.remote.describe(&path.join("")).await.is_ok())
            }
            Ok(found) => Ok(found.kind == FileKind::Folder),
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
            Some(ItemKind::File { options, .. }) => {
                let file = File::open(source).with_context(|| format!("cannot read {source:?}"))?;
                self.remote.write_file(top, *options, self.progress.wrap_read(file)).await
            }
            _ => self.remote.write_folder(top, items, self.progress.clone()).await,
        }
    }

    async fn copy_out(&self, source: &Path, destination: &Path) -> Result<()> {
        let top = self.remote.describe(source).await?;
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
        let top =
            if top.kind == FileKind::Symlink { Found { mode: 0o644, modified: None, ..top } } else { top };
        self.download(source, &top, &Destination::open(&Path::new(".").join(folder))?, name.as_ref()).await
    }

    /// One entry that the sandbox will not give up does not cost the others.
    async fn copy_folder_out(&self, source: &Path, destination: &Destination) -> Result<()> {
        self.progress.set_style(ProgressStyle::with_template("{spinner} {bytes} {bytes_per_sec}")?);
        let mut extractor = Extractor::new(destination);
        let extract = |parts: Vec<_>| {
            self.progress.inc(content_bytes(&parts));
            for part in parts {
                if let Some(warning) = extractor.add(part)? {
                    self.progress.suspend(|| streams::warn(warning));
                }
            }
            Ok(())
        };
        self.remote.read_folder(source, extract).await?;
        let failures = extractor.unreadable;
        ensure!(failures == 0, "{failures} could not be copied, and the rest were");
        Ok(())
    }

    async fn download(
        &self,
        source: &Path,
        found: &Found,
        destination: &Destination,
        name: &Path,
    ) -> Result<()> {
        let mut incoming = destination.file(name, found.mode)?;
        let append = |chunk: &[u8]| {
            self.progress.inc(chunk.len() as u64);
            Ok(incoming.append(chunk)?)
        };
        self.remote.read_file(source, append).await?;
        Ok(incoming.finish(found.modified)?)
    }
}
