//! Gives a folder's names in order, a page at a time.
//!
//! Each read of a folder costs its whole size. So when a listing goes on past its first page, many names are
//! read at once and kept for the pages that follow.

use std::collections::BinaryHeap;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The most names that are kept. They take the sandbox's memory: about 15 MiB, if they are short.
const READ_AHEAD: usize = 256 * 1024;

/// Fewer names than this are read again for each page, which then shows the folder as it is now.
const WORTH_KEEPING: usize = 4096;

/// The first names of a folder that sort after `after`.
struct Names {
    folder: PathBuf,
    after: Vec<u8>,
    sorted: Vec<Vec<u8>>,
    reaches_the_end: bool,
}

impl Names {
    fn read(folder: &Path, after: &[u8], most: usize) -> io::Result<Self> {
        let mut first = BinaryHeap::new();
        let mut reaches_the_end = true;
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name().into_vec();
            if name.as_slice() > after {
                first.push(name);
            }
            if first.len() > most {
                first.pop();
                reaches_the_end = false;
            }
        }
        let mut sorted = first.into_vec();
        sorted.sort_unstable();
        Ok(Self { folder: folder.into(), after: after.into(), sorted, reaches_the_end })
    }

    /// `None` if the page is not among these names.
    fn page(&self, folder: &Path, after: &[u8], limit: usize) -> Option<&[Vec<u8>]> {
        if folder != self.folder || after < self.after.as_slice() {
            return None;
        }
        let rest = &self.sorted[self.sorted.partition_point(|name| name.as_slice() <= after)..];
        if rest.len() >= limit {
            return Some(&rest[..limit]);
        }
        self.reaches_the_end.then_some(rest)
    }
}

#[derive(Default)]
pub struct Lister {
    kept: Option<Names>,
}

impl Lister {
    /// Up to `limit` names that sort after `after`. A name may have been removed since it was read.
    pub fn page(&mut self, folder: &Path, after: &[u8], limit: usize) -> io::Result<Vec<Vec<u8>>> {
        if after.is_empty() {
            return Ok(Names::read(folder, after, limit)?.sorted);
        }
        if let Some(page) = self.kept.as_ref().and_then(|names| names.page(folder, after, limit)) {
            return Ok(page.to_vec());
        }
        self.kept = None;
        let names = Names::read(folder, after, limit.max(READ_AHEAD))?;
        let page = names.sorted.iter().take(limit).cloned().collect();
        if names.sorted.len() >= WORTH_KEEPING {
            self.kept = Some(names);
        }
        Ok(page)
    }
}
