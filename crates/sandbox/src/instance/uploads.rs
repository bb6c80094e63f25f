//! Counts the bytes of a sandbox's unfinished uploads, for watched disk limits. They lie in files with no name,
//! which no walk of its folders shows, in a worker that an ordinary user cannot look into.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Default)]
pub struct BytesByArea {
    pub outside_home: u64,
    pub home: u64,
}

pub struct UploadsInFlight {
    home: PathBuf,
    bytes_outside_home: AtomicU64,
    bytes_in_home: AtomicU64,
}

impl UploadsInFlight {
    pub fn new(home: &Path) -> Arc<Self> {
        Arc::new(Self { home: home.into(), bytes_outside_home: 0.into(), bytes_in_home: 0.into() })
    }

    /// Read after a walk, this counts no upload that the walk has found.
    pub fn bytes(&self) -> BytesByArea {
        BytesByArea {
            outside_home: self.bytes_outside_home.load(Ordering::SeqCst),
            home: self.bytes_in_home.load(Ordering::SeqCst),
        }
    }

    pub fn begin(self: &Arc<Self>, path: &Path) -> CountedUpload {
        CountedUpload { all: self.clone(), is_in_home: path.starts_with(&self.home), bytes: 0 }
    }
}

/// Counts until it is dropped.
pub struct CountedUpload {
    all: Arc<UploadsInFlight>,
    is_in_home: bool,
    bytes: u64,
}

impl CountedUpload {
    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.total().fetch_add(bytes as u64, Ordering::SeqCst);
    }

    fn total(&self) -> &AtomicU64 {
        if self.is_in_home { &self.all.bytes_in_home } else { &self.all.bytes_outside_home }
    }
}

impl Drop for CountedUpload {
    fn drop(&mut self) {
        self.total().fetch_sub(self.bytes, Ordering::SeqCst);
    }
}
