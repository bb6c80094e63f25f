//! Fills a one-shot sandbox's workspace, and afterwards finds and fetches what changed in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_protocol::{FileInfo, FileKind};
use arenite_sandbox::Files;
use arenite_sandbox::copy::{Destination, Incoming, Item, ItemKind};

use super::Harvest;

/// Bounds on what a sandbox can make the host hold and write.
const MAX_NAME_BYTES: usize = 64 << 20;
const MAX_OUT_BYTES: u64 = 10 << 30;

pub type Listing = BTreeMap<PathBuf, FileInfo>;

pub async fn copy_in(files: &mut Files, workspace: &Path, items: &[Item]) -> Result<()> {
    for Item { source, destination, kind } in items {
        let destination = workspace.join(destination);
        match kind {
            ItemKind::Folder => files.make_dir(&destination, true).await?,
            ItemKind::Link(target) => files.symlink(&destination, target).await?,
            ItemKind::File { options, .. } => {
                let file = File::open(source)
                    .map_err(|cause| Error::of_file(format_args!("copy {source:?}"), &cause))?;
                files.put(&destination, *options, Ok(file)).await?;
            }
        }
    }
    Ok(())
}

pub async fn list(files: &mut Files, workspace: &Path) -> Result<Listing> {
    let (mut listing, mut size) = (Listing::new(), 0);
    files.walk(workspace).await?;
    while let Some(mut info) = files.next_entry().await? {
        (info.owner, info.group) = Default::default();
        size += size_of::<FileInfo>()
            + info.name.len()
            + info.link_target.as_ref().map_or(0, |target| target.len());
        if size > MAX_NAME_BYTES {
            return Err(ErrorKind::Exhausted
                .error("the workspace has too many files to list (about 300,000 at most)"));
        }
        listing.insert(OsString::from_vec(std::mem::take(&mut info.name).into_vec()).into(), info);
    }
    Ok(listing)
}

/// Keeps what is new or different. A folder counts only if it is new.
pub fn changes(before: &Listing, mut after: Listing) -> Listing {
    after.retain(|name, now| {
        before
            .get(name)
            .is_none_or(|old| old != now && (old.kind(), now.kind()) != (FileKind::Folder, FileKind::Folder))
    });
    after
}

/// Copies `changes` out, and notes in `harvest` what was left out or could not be written.
pub async fn copy_out(
    files: &mut Files,
    workspace: &Path,
    changes: &Listing,
    destination: &Destination,
    harvest: &mut Harvest,
) -> Result<()> {
    let mut room = MAX_OUT_BYTES;
    for (name, info) in changes {
        let mut leave_out = |note: String| {
            harvest.warnings.push(note);
            Ok(())
        };
        let written = match (info.kind(), &info.link_target) {
            (FileKind::Folder, _) => destination.folder(name),
            (FileKind::Symlink, Some(target)) => destination
                .link(name, OsString::from_vec(target.to_vec()).as_ref())
                .or_else(|error| leave_out(error.message)),
            (FileKind::File, _) => match files.open(&workspace.join(name)).await {
                Ok(opened) if opened.size > room => {
                    leave_out(format!("{name:?} was left out: --out takes 10G at most"))
                }
                Ok(opened) => {
                    room -= opened.size;
                    fetch(files, &opened, destination.file(name, opened.mode)).await?
                }
                Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
                Err(error) => leave_out(error.message),
            },
            _ => leave_out(format!("{name:?} was left out: it is a special file, or cannot be reached")),
        };
        written.unwrap_or_else(|error| harvest.fail(error));
    }
    Ok(())
}

/// The outer error is the sandbox's, and the inner one the host's, after which the next file can be tried.
async fn fetch(
    files: &mut Files,
    opened: &FileInfo,
    mut incoming: Result<Incoming<'_>>,
) -> Result<Result<()>> {
    let mut left = opened.size;
    files.read(0, if incoming.is_ok() { left } else { 0 }).await?;
    while let Some(chunk) = files.next_chunk().await? {
        left = left
            .checked_sub(chunk.len() as u64)
            .ok_or_else(|| Error::invalid("a file is longer than the sandbox said"))?;
        incoming = incoming.and_then(|mut file| file.append(&chunk).map(|()| file));
    }
    Ok(incoming.and_then(|file| file.finish(Some(opened.modified))))
}
