//! Lists what is to be copied from the host into a sandbox.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_protocol::{FileTime, WriteOptions};

/// Something of the host's to copy in.
#[derive(Clone)]
pub struct Item {
    pub source: PathBuf,
    pub destination: PathBuf,
    pub kind: ItemKind,
}

#[derive(Clone)]
pub enum ItemKind {
    Folder,
    File { size: u64, options: WriteOptions },
    Link(PathBuf),
}

/// Lists `source` and all below it, folders first. Only a link at `source` itself is followed, so
/// nothing outside it is taken along. Sockets, FIFOs and devices are left out.
pub fn list_tree(source: &Path, destination: &Path) -> Result<Vec<Item>> {
    let kind = source.metadata().and_then(|found| kind_of(source, &found));
    let Some(kind) = kind.map_err(|cause| unreadable(source, &cause))? else {
        return Err(Error::invalid(format!("cannot copy {source:?}: it is neither a file nor a folder")));
    };
    let mut items = vec![Item { source: source.into(), destination: destination.into(), kind }];
    let mut next = 0;
    while let Some(item) = items.get(next) {
        next += 1;
        if matches!(item.kind, ItemKind::Folder) {
            items.extend(children(item)?);
        }
    }
    Ok(items)
}

fn children(folder: &Item) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for entry in fs::read_dir(&folder.source).map_err(|cause| unreadable(&folder.source, &cause))? {
        let entry = entry.map_err(|cause| unreadable(&folder.source, &cause))?;
        let source = entry.path();
        let kind = entry.metadata().and_then(|found| kind_of(&source, &found));
        if let Some(kind) = kind.map_err(|cause| unreadable(&source, &cause))? {
            items.push(Item { source, destination: folder.destination.join(entry.file_name()), kind });
        }
    }
    Ok(items)
}

/// `None` for a socket, a FIFO or a device.
fn kind_of(path: &Path, found: &Metadata) -> io::Result<Option<ItemKind>> {
    if found.is_dir() {
        Ok(Some(ItemKind::Folder))
    } else if found.is_symlink() {
        Ok(Some(ItemKind::Link(fs::read_link(path)?)))
    } else if found.is_file() {
        let modified = Some(FileTime { seconds: found.mtime(), nanos: found.mtime_nsec() as u32 });
        let options = WriteOptions { overwrite: true, mode: Some(found.mode()), modified };
        Ok(Some(ItemKind::File { size: found.len(), options }))
    } else {
        Ok(None)
    }
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    Error::of_file(format_args!("copy {path:?}"), cause)
}
