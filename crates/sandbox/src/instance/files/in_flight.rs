//! Counts the bytes of a sandbox's unfinished uploads, for watched disk limits. They lie in files with no name,
//! which no walk of its folders shows, in a worker that an ordinary user cannot look into.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct UploadsInFlight {
    home: PathBuf,
    /// Outside the home, and in it.
    bytes: [AtomicU64; 2],
}

impl UploadsInFlight {
    pub fn new(home: &Path) -> Arc<Self> {
        Arc::new(Self { home: home.into(), bytes: Default::default() })
    }

    /// Outside the home, and in it. Read after a walk, this counts no upload that the walk has found.
    pub fn bytes(&self) -> [u64; 2] {
        self.bytes.each_ref().map(|bytes| bytes.load(Ordering::SeqCst))
    }

    pub(super) fn begin(self: &Arc<Self>, path: &Path) -> CountedUpload {
        CountedUpload { all: self.clone(), area: usize::from(path.starts_with(&self.home)), bytes: 0 }
    }
}

/// Counts until it is dropped.
pub(super) struct CountedUpload {
    all: Arc<UploadsInFlight>,
    area: usize,
    bytes: u64,
}

impl CountedUpload {
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.all.bytes[self.area].fetch_add(bytes as u64, Ordering::SeqCst);
    }
}

impl Drop for CountedUpload {
    fn drop(&mut self) {
        self.all.bytes[self.area].fetch_sub(self.bytes, Ordering::SeqCst);
    }
}
