//! Looks a file up in a stack of layers, without mounting them. No link is followed.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;

const LONGEST_TEXT: u64 = 4 << 20;

/// The folders of the layers, lowest first.
pub struct View(Vec<PathBuf>);

impl View {
    pub fn new(layers: Vec<PathBuf>) -> Self {
        Self(layers)
    }

    /// The highest layer's entry at `path`, opened with `flags`.
    fn look(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        for layer in self.0.iter().rev() {
            let layer = rustix::fs::open(layer, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
            let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
            match openat2(&layer, path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), inside) {
                Err(Errno::NOENT) => {}
                found => return found.ok(),
            }
        }
        None
    }

    /// Whatever is there, for `fstat`.
    pub(crate) fn find(&self, path: &Path) -> Option<OwnedFd> {
        // A layer has no devices but whiteouts.
        self.look(path, OFlags::PATH).filter(|found| kind(found) != Some(FileType::CharacterDevice))
    }

    pub(crate) fn open(&self, path: &Path) -> Option<File> {
        self.look(path, OFlags::NONBLOCK)
            .filter(|found| kind(found) == Some(FileType::RegularFile))
            .map(Into::into)
    }

    pub fn has(&self, path: &str) -> bool {
        self.find(path.as_ref()).is_some()
    }

    /// Empty if there is no such file.
    pub fn text(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let _ = self.open(path.as_ref()).map(|file| file.take(LONGEST_TEXT).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn kind(file: &OwnedFd) -> Option<FileType> {
    fstat(file).ok().map(|found| FileType::from_raw_mode(found.st_mode))
}
