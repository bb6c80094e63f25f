//! `arenite backup`.

use std::io;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use arenite_node::ServerLock;
use arenite_sandbox::Reserve;
use arenite_upkeep::Upkeep;
use arenite_upkeep::backup::{NoServer, Summary, Verifier};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::Method;

use super::target::{Target, TargetOptions, block_on};
use crate::archive_file::ArchiveFile;
use crate::signals::{self, Interrupts};
use crate::streams;

const EPILOGUE: &str = "The file has the owner's token and every sandbox's files, so keep it safe.

Examples:
  arenite backup arenite.backup
  arenite backup - | ssh other-machine arenite restore - --data-dir /srv/arenite";

#[derive(clap::Args)]
#[command(after_help = EPILOGUE)]
pub struct Options {
    /// The file to write, or - for stdout
    file: PathBuf,
    /// Leave out the memory of running sandboxes
    #[arg(long)]
    files_only: bool,
    #[command(flatten)]
    target: TargetOptions,
}

pub fn main(options: Options) -> Result<u8> {
    let target = options.target.find()?;
    let mut interrupts = Interrupts::divert()?;
    block_on(async {
        match interrupts.or(back_up(&options, target)).await {
            Ok(summary) => report("backed up", &summary?),
            Err(signal) => return Ok(signals::exit_code(signal)),
        }
        Ok(0)
    })
}

async fn back_up(options: &Options, target: Target) -> Result<Summary> {
    let file = ArchiveFile::create(&options.file).await?;
    match target {
        Target::Server(api) => {
            let route = api.collection("backup").with("keep_memory", !options.files_only);
            let chunks = route.send(Method::GET, |request| request).await?.bytes_stream();
            let broken = |_| io::Error::other("the server broke off the backup; its log may say why");
            write_checked(file, chunks.map_err(broken)).await
        }
        Target::Folder(data) => {
            let _no_server = ServerLock::take(data.path(), || streams::say(crate::env::SHUTTING_DOWN))?;
            let (upkeep, reserve) = (Upkeep::without_server(&data), Reserve::Modest.bytes(data.path())?);
            write_checked(file, upkeep.back_up(NoServer(upkeep.clone()), false, reserve).await?).await
        }
    }
}

/// The file gets its name only if every block, and the end, have come as they were made.
async fn write_checked<B>(file: ArchiveFile, chunks: impl Stream<Item = io::Result<B>>) -> Result<Summary>
where
    B: AsRef<[u8]> + Send + 'static,
{
    let (mut verifier, mut summary) = (Verifier::default(), None);
    let with_end = chunks.map(Some).chain(stream::iter([None]));
    let checked = with_end.filter_map(|chunk| {
        std::future::ready(match chunk {
            Some(chunk) => Some(chunk.and_then(|bytes| verifier.add(bytes.as_ref()).map(|()| bytes))),
            None => std::mem::take(&mut verifier).finish().map(|whole| summary = Some(whole)).err().map(Err),
        })
    });
    file.fill(checked).await?;
    summary.ok_or_else(|| anyhow!("the backup has no end"))
}

pub fn report(
    done: &str,
    Summary { sandboxes, snapshots, images, volumes, has_secrets, warnings }: &Summary,
) {
    for warning in warnings {
        streams::warn(warning);
    }
    if *has_secrets {
        streams::say("the secrets' key is in no backup; a restored server needs its own copy of secrets.key");
    }
    streams::say(format_args!(
        "{done} sandboxes: {sandboxes}, snapshots: {snapshots}, images: {images}, volumes: {volumes}"
    ));
}
