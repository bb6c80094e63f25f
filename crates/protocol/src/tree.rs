//! A tree of files as a stream of parts, which travel many to a frame.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::FileTime;

/// The most bytes in one [`TreePart::Data`]. A smaller file is read and written in one step.
pub const TREE_CHUNK: usize = 256 * 1024;

/// Each name is a path from the top of the tree, which itself has the empty name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TreePart {
    Folder(TreeEntry),
    /// Is followed by `Data` with exactly `size` bytes in all.
    File {
        entry: TreeEntry,
        size: u64,
    },
    Data(ByteBuf),
    Link {
        name: ByteBuf,
        target: ByteBuf,
    },
    /// Another name for an earlier file of the tree.
    HardLink {
        name: ByteBuf,
        target: ByteBuf,
    },
    /// What could not be read or written. With no `errno`, it is a socket, a FIFO or a device.
    Skipped {
        name: ByteBuf,
        errno: Option<i32>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeEntry {
    pub name: ByteBuf,
    /// The permission bits.
    pub mode: u32,
    pub modified: FileTime,
}

impl TreeEntry {
    pub fn new(name: &[u8], found: &Metadata) -> Self {
        let modified = FileTime { seconds: found.mtime(), nanos: found.mtime_nsec() as u32 };
        Self { name: name.to_vec().into(), mode: found.mode() & 0o777, modified }
    }
}

/// Collects the parts of one frame.
#[derive(Default)]
pub struct TreeBatch {
    parts: Vec<TreePart>,
    bytes: usize,
}

impl TreeBatch {
    pub fn push(&mut self, part: TreePart) {
        self.bytes += size_of::<TreePart>();
        self.bytes += match &part {
            TreePart::Folder(entry) | TreePart::File { entry, .. } => entry.name.len(),
            TreePart::Data(bytes) => bytes.len(),
            TreePart::Link { name, target } | TreePart::HardLink { name, target } => {
                name.len() + target.len()
            }
            TreePart::Skipped { name, .. } => name.len(),
        };
        self.parts.push(part);
    }

    /// Small batches let the receiver begin early, and work beside the sender.
    pub fn is_full(&self) -> bool {
        self.bytes >= 64 << 10
    }

    pub fn take(&mut self) -> Vec<TreePart> {
        std::mem::take(self).parts
    }
}

/// What has yet to be sent of a file.
pub struct UnsentContent {
    file: File,
    left: u64,
}

impl UnsentContent {
    /// Adds the file and its first chunk to `batch`. After an error, nothing has been added.
    pub fn begin(name: &[u8], file: File, batch: &mut TreeBatch) -> io::Result<Self> {
        let found = file.metadata()?;
        if !found.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut first = Vec::with_capacity(found.len().min(TREE_CHUNK as u64) as usize + 1);
        (&file).take(TREE_CHUNK as u64).read_to_end(&mut first)?;
        // What was read counts for more than the stated size, which is wrong in /proc.
        let read = first.len() as u64;
        let size = if first.len() < TREE_CHUNK { read } else { found.len().max(read) };
        batch.push(TreePart::File { entry: TreeEntry::new(name, &found), size });
        if read > 0 {
            batch.push(TreePart::Data(first.into()));
        }
        Ok(Self { file, left: size - read })
    }

    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    /// Fails if the file has become shorter.
    pub fn add_chunk(&mut self, batch: &mut TreeBatch) -> io::Result<()> {
        let mut chunk = vec![0; self.left.min(TREE_CHUNK as u64) as usize];
        self.file.read_exact(&mut chunk)?;
        self.left -= chunk.len() as u64;
        batch.push(TreePart::Data(chunk.into()));
        Ok(())
    }
}
