//! Fills a one-shot sandbox's working folder, and finds what has changed in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_common::{ErrorKind, Result, on_disk};
use arenite_protocol::{FileInfo, FileKind, WriteOptions};
use arenite_sandbox::copy::{Item, SourceReader};
use arenite_sandbox::{Files, TreeWriter};

/// Bounds the memory that a sandbox can make the host use.
const MAX_LISTING_BYTES: usize = 64 << 20;

pub type Listing = BTreeMap<PathBuf, FileInfo>;

pub async fn copy_in(files: &mut Files, workdir: &Path, items: &[Item]) -> Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    let mut source = SourceReader::new(items.iter().cloned());
    let mut writer = TreeWriter::begin(files, workdir).await?;
    while let Some(parts) = on_disk(|| Ok(source.next_batch()))?? {
        writer.add(parts).await?;
    }
    writer.finish().await
}

pub async fn write(files: &mut Files, path: &Path, content: &[u8], mode: u32) -> Result<()> {
    files.create(path, WriteOptions { overwrite: true, mode: Some(mode), modified: None }).await?;
    files.append(content).await?;
    files.commit().await?;
    Ok(())
}

pub async fn list(files: &mut Files, workdir: &Path) -> Result<Listing> {
    let mut listing = Listing::new();
    let mut size = 0;
    files.walk(workdir).await?;
    while let Some(mut info) = files.next_entry().await? {
        // A new owner does not count as a change.
        info.owner = Default::default();
        info.group = Default::default();
        size += size_of::<FileInfo>() + info.name.len();
        if let Some(target) = &info.link_target {
            size += target.len();
        }
        if size > MAX_LISTING_BYTES {
            return Err(ErrorKind::Exhausted
                .error("the working folder has too many files to list (about 300,000 at most)"));
        }
        let name = OsString::from_vec(std::mem::take(&mut info.name).into_vec());
        listing.insert(name.into(), info);
    }
    Ok(listing)
}

/// Keeps what is new or different. A folder counts only if it is new.
pub fn changes(before: &Listing, mut after: Listing) -> Listing {
    after.retain(|name, now| match before.get(name) {
        None => true,
        Some(old) if old.kind() == FileKind::Folder && now.kind() == FileKind::Folder => false,
        Some(old) => old != now,
    });
    after
}
