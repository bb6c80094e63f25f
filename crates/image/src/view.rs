//! Looks a file up in a stack of layers, without mounting them. No link is followed on the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2, readlinkat};
use rustix::io::Errno;

use crate::tree::Marks;

const MOST_LINKS: usize = 40;
const LONGEST_TEXT: u64 = 4 << 20;

/// The folders of the layers, lowest first.
pub struct View(Vec<PathBuf>);

impl View {
    pub fn new(layers: Vec<PathBuf>) -> Self {
        Self(layers)
    }

    /// The highest layer's entry at `path`, opened with `flags`.
    fn look_up(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        for layer in self.0.iter().rev() {
            let layer = rustix::fs::open(layer, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
            let inside = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
            let is_opaque = |folder: &Path| {
                let opened =
                    openat2(&layer, folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), inside);
                opened.is_ok_and(|folder| {
                    [Marks::Trusted, Marks::User].iter().any(|marks| marks.is_opaque(&folder))
                })
            };
            match openat2(&layer, path, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), inside) {
                Err(Errno::NOENT) if path.ancestors().skip(1).any(is_opaque) => return None,
                Err(Errno::NOENT) => {}
                found => return found.ok(),
            }
        }
        None
    }

    /// Whatever is there, for `fstat`.
    pub(crate) fn find(&self, path: &Path) -> Option<OwnedFd> {
        // A layer has no devices but whiteouts.
        self.look_up(path, OFlags::PATH).filter(|found| kind(found) != Some(FileType::CharacterDevice))
    }

    pub(crate) fn open(&self, path: &Path) -> Option<File> {
        self.look_up(path, OFlags::NONBLOCK)
            .filter(|found| kind(found) == Some(FileType::RegularFile))
            .map(Into::into)
    }

    pub fn has(&self, path: &str) -> bool {
        self.find(path.as_ref()).is_some()
    }

    /// Where `path` leads within the layers.
    fn resolve_links(&self, path: &Path) -> Option<PathBuf> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let link =
                path.ancestors().find_map(|at| Some((at, readlinkat(self.find(at)?, "", Vec::new()).ok()?)));
            let Some((at, target)) = link else { return Some(path) };
            let target = crate::archive::follow_within_root(
                at.parent()?,
                OsStr::from_bytes(target.as_bytes()).as_ref(),
            );
            path = target.iter().chain(path.strip_prefix(at).ok()?).collect();
        }
        None
    }

    /// Empty if there is no such file.
    pub fn text(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let file = self.open(path.as_ref()).or_else(|| self.open(&self.resolve_links(path.as_ref())?));
        if let Some(file) = file {
            let _ = file.take(LONGEST_TEXT).read_to_end(&mut bytes);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

fn kind(file: &OwnedFd) -> Option<FileType> {
    fstat(file).ok().map(|found| FileType::from_raw_mode(found.st_mode))
}
