//! Fills a one-shot sandbox's workspace, and afterwards finds and fetches what changed in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_protocol::{CHUNK, FileInfo, FileKind};

use crate::Files;
use crate::copy::{Destination, Item, ItemKind};
use crate::error::{Error, ErrorKind, Result};

/// Bounds on what a sandbox can make the host hold and write.
const MAX_NAME_BYTES: usize = 64 << 20;
const MAX_OUT_BYTES: u64 = 10 << 30;

pub type Listing = BTreeMap<PathBuf, FileInfo>;

pub async fn copy_in(files: &mut Files, workspace: &Path, items: &[Item]) -> Result<()> {
    let mut buffer = vec![0; CHUNK];
    for Item { source, destination, kind } in items {
        let destination = workspace.join(destination);
        let unreadable = |cause| Error::of_file(format_args!("copy {source:?}"), &cause);
        match kind {
            ItemKind::Folder => files.make_dir(&destination, true).await?,
            ItemKind::Link(target) => files.symlink(&destination, target).await?,
            ItemKind::File { options, .. } => {
                let mut file = File::open(source).map_err(unreadable)?;
                files.create(&destination, *options).await?;
                while let len @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
                    files.append(&buffer[..len]).await?;
                }
                files.commit().await?;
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

/// Copies `changes` out. Returns a note for each entry that had to be left out; a failure on the
/// host's side is an error.
pub async fn copy_out(
    files: &mut Files,
    workspace: &Path,
    changes: &Listing,
    destination: &Destination,
) -> Result<Vec<String>> {
    let (mut notes, mut room) = (Vec::new(), MAX_OUT_BYTES);
    for (name, info) in changes {
        match (info.kind(), &info.link_target) {
            (FileKind::Folder, _) => destination.folder(name)?,
            (FileKind::Symlink, Some(target)) => {
                notes.extend(
                    destination
                        .link(name, OsString::from_vec(target.to_vec()).as_ref())
                        .err()
                        .map(|error| error.message),
                );
            }
            (FileKind::File, _) => match files.open(&workspace.join(name)).await {
                Ok(opened) if opened.size > room => {
                    notes.push(format!("{name:?} was left out: --out takes 10G at most"))
                }
                Ok(opened) => {
                    let mut incoming = destination.file(name, opened.mode)?;
                    files.read(0, opened.size).await?;
                    while let Some(chunk) = files.next_chunk().await? {
                        room = room
                            .checked_sub(chunk.len() as u64)
                            .ok_or_else(|| Error::invalid(format!("{name:?} is longer than it claims")))?;
                        incoming.append(&chunk)?;
                    }
                    incoming.finish(Some(opened.modified))?;
                }
                Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
                Err(error) => notes.push(error.message),
            },
            _ => notes.push(format!("{name:?} was left out: it is not a file, a folder or a link")),
        }
    }
    Ok(notes)
}
