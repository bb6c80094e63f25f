//! Adds up the files of an area.

use std::collections::HashSet;
use std::io;
use std::path::Path;

use arenite_common::Result;
use arenite_image::tree::{self, Size};
use arenite_isolation::Area;

use crate::instance::Instance;
use crate::worker::{self, Task};

/// The folders at an area's top that do not count against its limit. Only an overlay's layer has any.
pub fn skipped_folders(is_layer: bool) -> &'static [&'static str] {
    if is_layer { &Area::WORK_FOLDERS } else { &[] }
}

/// What the files of an area take, but for the entries of its top that `skip` names.
pub async fn measure(area: &Area, skip: &'static [&'static str]) -> Result<Size> {
    let own = area.clone();
    match tokio::task::spawn_blocking(move || tree::measure(own.open()?, skip, 64)).await {
        Ok(Ok(size)) => Ok(size),
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(Size::default()),
        // It is deep, or has folders that are closed to us.
        _ => {
            let skip = skip.iter().map(|name| name.to_string()).collect();
            worker::run(&Task::Measure { area: area.clone(), skip }).await
        }
    }
}

/// As [`measure`], by the word of a sandbox's agent. A sparse file counts with its whole length. The walk ends
/// well past `most_inodes`.
pub async fn walk_inside(instance: &Instance, folder: &Path, most_inodes: u64) -> Result<Size> {
    const BLOCK: u64 = 4096;
    const INODES_PAST_THE_LIMIT: u64 = 100_000;
    let mut files = instance.files_for(&instance.own_account()).await?;
    files.walk(folder).await?;
    let (mut bytes, mut inodes) = (0u64, HashSet::new());
    while let Some(entry) = files.next_entry().await?
        && inodes.len() as u64 <= most_inodes.saturating_add(INODES_PAST_THE_LIMIT)
    {
        if inodes.insert(entry.inode) {
            bytes = bytes.saturating_add(entry.size.div_ceil(BLOCK).saturating_mul(BLOCK));
        }
    }
    Ok(Size { bytes, inodes: inodes.len() as u64 })
}
