//! The checksums of memory files. This process reads each file at most once, unless the file changes.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use arenite_common::lock;
use arenite_image::memory::Checksum;

const MOST_KNOWN: usize = 1 << 16;

/// A file's device, inode, size and time of change. Many layers may link to one file.
type Version = (u64, u64, u64, i64, i64);

static KNOWN: Mutex<BTreeMap<Version, u32>> = Mutex::new(BTreeMap::new());

fn version(file: &Metadata) -> Version {
    (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

pub fn remember(file: &Metadata, checksum: u32) {
    let mut known = lock(&KNOWN);
    if known.len() >= MOST_KNOWN {
        known.clear();
    }
    known.insert(version(file), checksum);
}

/// Returns the file's size too.
pub fn of(path: &Path) -> io::Result<(u64, u32)> {
    let mut file = File::open(path)?;
    let found = file.metadata()?;
    if let Some(checksum) = lock(&KNOWN).get(&version(&found)) {
        return Ok((found.len(), *checksum));
    }
    let (mut checksum, mut buffer) = (Checksum::new(), vec![0; 256 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => break,
            len => checksum.update(&buffer[..len]),
        }
    }
    remember(&found, checksum.sum());
    Ok((found.len(), checksum.sum()))
}
