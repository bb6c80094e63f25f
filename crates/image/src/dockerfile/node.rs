//! A file that COPY or ADD takes, from wherever it comes.

use std::path::PathBuf;

use crate::archive::Extent;

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: NodeKind,
    pub mode: u32,
    pub owner: (u32, u32),
    /// Seconds since the epoch, and nanoseconds.
    pub modified: (i64, u32),
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    Folder,
    /// Files of one source that have the same `identity` are hard links of each other.
    File {
        content: Content,
        identity: Option<[u64; 3]>,
    },
    Link(PathBuf),
    Fifo,
}

#[derive(Clone, Debug)]
pub enum Content {
    OnHost(Extent),
    /// At this path in the sandbox that shows the source.
    InSandbox {
        path: PathBuf,
        len: u64,
    },
    Text(String),
}

impl Node {
    /// A file of root's.
    pub fn file(content: Content, mode: u32, modified_seconds: i64) -> Self {
        let kind = NodeKind::File { content, identity: None };
        Self { kind, mode, owner: (0, 0), modified: (modified_seconds, 0) }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, NodeKind::Folder)
    }
}
