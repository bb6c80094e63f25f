//! Reads what [`list_tree`](super::list_tree) has found, as the parts of a tree.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_protocol::{TreeBatch, TreeEntry, TreePart, UnsentContent};
use rustix::fs::OFlags;

use super::source::{Item, ItemKind};

/// Each part is named by its item's destination.
pub struct SourceReader<I> {
    items: I,
    /// A file that is too large for one batch.
    unsent: Option<(PathBuf, UnsentContent)>,
}

impl<I: Iterator<Item = Item>> SourceReader<I> {
    pub fn new(items: I) -> Self {
        Self { items, unsent: None }
    }

    /// `None` after the last.
    pub fn next_batch(&mut self) -> Result<Option<Vec<TreePart>>> {
        let mut batch = TreeBatch::default();
        while !batch.is_full() {
            if let Some((source, content)) = &mut self.unsent {
                content.add_chunk(&mut batch).map_err(|cause| unreadable(source, &cause))?;
            } else if let Some(item) = self.items.next() {
                let content = begin(&item, &mut batch).map_err(|cause| unreadable(&item.source, &cause))?;
                self.unsent = content.map(|content| (item.source, content));
            } else {
                break;
            }
            self.unsent.take_if(|(_, content)| content.is_empty());
        }
        let parts = batch.take();
        Ok(if parts.is_empty() { None } else { Some(parts) })
    }
}

fn begin(item: &Item, batch: &mut TreeBatch) -> io::Result<Option<UnsentContent>> {
    let name = item.destination.as_os_str().as_bytes();
    match &item.kind {
        ItemKind::Folder => batch.push(TreePart::Folder(TreeEntry::new(name, &item.source.metadata()?))),
        ItemKind::Link(target) => {
            let target = target.as_os_str().as_bytes().to_vec().into();
            batch.push(TreePart::Link { name: name.to_vec().into(), target });
        }
        ItemKind::File { .. } => {
            // It may have become a FIFO.
            let file =
                File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(&item.source)?;
            return UnsentContent::begin(name, file, batch).map(Some);
        }
    }
    Ok(None)
}

fn unreadable(path: &Path, cause: &io::Error) -> Error {
    if cause.kind() == io::ErrorKind::UnexpectedEof {
        return Error::invalid(format!("cannot copy {path:?}: it became shorter meanwhile; try again"));
    }
    Error::of_file(format_args!("copy {path:?}"), cause)
}
