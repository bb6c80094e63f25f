//! Holds the edits of a patch in a file, so that a sandbox can go on while the patch is written.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use arenite_protocol::frame;
use serde::{Deserialize, Serialize};

use crate::project::tree::Version;

/// `None` is for a file that does not exist.
#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub old: Option<Version>,
    pub new: Option<Version>,
}

pub struct Spool {
    file: File,
    /// Where each edit begins, by the name of its file.
    starts: BTreeMap<PathBuf, u64>,
    len: u64,
}

impl Spool {
    pub fn new(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).append(true).create_new(true).open(path)?;
        Ok(Self { file, starts: BTreeMap::new(), len: 0 })
    }

    pub fn bytes(&self) -> u64 {
        self.len
    }

    pub fn has(&self, name: &Path) -> bool {
        self.starts.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.starts.keys().map(PathBuf::as_path)
    }

    pub fn add(&mut self, name: &Path, edit: &Edit) -> io::Result<()> {
        frame::send(&self.file, edit)?;
        self.starts.insert(name.into(), self.len);
        self.len = self.file.stream_position()?;
        Ok(())
    }

    pub fn get(&self, name: &Path) -> io::Result<Edit> {
        let start = self.starts.get(name).ok_or(io::ErrorKind::NotFound)?;
        (&self.file).seek(SeekFrom::Start(*start))?;
        frame::receive(&self.file, usize::MAX)
    }
}
