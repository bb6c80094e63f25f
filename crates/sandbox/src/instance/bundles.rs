//! What is remembered of the bundles of root certificates that a sandbox with secrets has been given.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arenite_protocol::FileTime;

/// The roots that a bundle has beside the authority.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Nothing,
    /// The image's own.
    System,
    /// In the sandbox. While it does not exist, the image's own stand in.
    File(PathBuf),
}

/// What a bundle was made from.
#[derive(PartialEq)]
pub struct Stamp {
    /// The size of the source, and when it last changed.
    pub source: Option<(u64, FileTime)>,
    pub authority: Arc<str>,
}

pub type Bundles = HashMap<Source, Stamp>;
