//! The `host` image: layers made from this machine, kept until the machine's programs change.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::{allow_list, apt, skeleton};

/// The image is made anew when the code that makes it changes.
const RECIPE: u64 = checksum(&[
    include_bytes!("skeleton.rs"),
    include_bytes!("accounts.rs"),
    include_bytes!("files.rs"),
    include_bytes!("allow_list.rs"),
    include_bytes!("apt/mod.rs"),
    include_bytes!("apt/sources.rs"),
    include_bytes!("apt/hook.sh"),
]);

const fn checksum(mut sources: &[&[u8]]) -> u64 {
    let mut sum = 0u64;
    while let [source, later @ ..] = sources {
        let mut bytes = *source;
        while let [byte, rest @ ..] = bytes {
            sum = sum.wrapping_mul(131).wrapping_add(*byte as u64);
            bytes = rest;
        }
        sources = later;
    }
    sum
}

pub struct HostImage {
    /// Holds `root`, a layer with everything but `/usr`, and `usr`, a layer to put above the host's.
    pub layers: PathBuf,
    /// Folders such as `/bin`, on a host that keeps them outside `/usr`.
    pub outside_usr: Vec<PathBuf>,
    lease: File,
}

impl HostImage {
    /// Finds the image in `images`, or builds it there. Any number of processes may do so at once.
    pub fn open(images: &Path) -> io::Result<Self> {
        let store = images.join("host");
        let (fingerprint, outside_usr) = fingerprint()?;
        let layers = store.join(format!("{fingerprint:016x}"));
        if let Some(lease) = lease(&layers) {
            return Ok(Self { layers, outside_usr, lease });
        }
        fs::create_dir_all(&store)?;
        let builder = File::open(&store)?;
        builder.lock()?;
        let lease = match lease(&layers) {
            Some(lease) => lease,
            None => {
                remove_unused(&store)?;
                build(&layers)?
            }
        };
        Ok(Self { layers, outside_usr, lease })
    }

    /// A folder of the host that apt needs, and where to mount it.
    pub fn package_records() -> Option<(&'static str, &'static str)> {
        if apt::can_install() { Some(apt::RECORDS_MOUNT) } else { None }
    }

    /// While any process holds this, the layers stay. It is an empty file, open for reading.
    pub fn lease(&self) -> BorrowedFd<'_> {
        self.lease.as_fd()
    }
}

/// A hash of what the image is made from, and the system's folders that lie outside `/usr`.
fn fingerprint() -> io::Result<(u64, Vec<PathBuf>)> {
    let root = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let mut hasher = DefaultHasher::new();
    RECIPE.hash(&mut hasher);
    let programs = ["usr", "usr/bin", "usr/local/bin", "usr/local/lib"];
    for path in allow_list::watched_paths().chain(programs).chain(apt::WATCHED) {
        let found = rustix::fs::statat(&root, path, AtFlags::SYMLINK_NOFOLLOW).ok();
        found.map(|stat| (stat.st_ino, stat.st_ctime, stat.st_ctime_nsec)).hash(&mut hasher);
    }
    let folders = skeleton::SYSTEM_FOLDERS.iter().map(|name| Path::new("/").join(name));
    let outside_usr: Vec<_> =
        folders.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())).collect();
    outside_usr.hash(&mut hasher);
    Ok((hasher.finish(), outside_usr))
}

/// The lease file is made last and removed first, so layers that have one are whole.
fn lease(layers: &Path) -> Option<File> {
    let path = layers.join("lease");
    let file = File::open(&path).ok()?;
    file.lock_shared().ok()?;
    path.exists().then_some(file)
}

fn build(layers: &Path) -> io::Result<File> {
    crate::files::make_folder(layers, 0o755)?;
    skeleton::build_root(&layers.join("root"))?;
    skeleton::build_usr(&layers.join("usr"))?;
    // A power cut must not leave a lease beside empty files.
    rustix::fs::syncfs(File::open(layers)?)?;
    File::create(layers.join("lease"))?;
    lease(layers).ok_or_else(|| io::ErrorKind::NotFound.into())
}

fn remove_unused(store: &Path) -> io::Result<()> {
    for entry in fs::read_dir(store)? {
        let layers = entry?.path();
        if let Ok(lease) = File::open(layers.join("lease")) {
            if lease.try_lock().is_err() {
                continue;
            }
            fs::remove_file(layers.join("lease"))?;
        }
        fs::remove_dir_all(layers)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_layers_go_unless_they_are_leased() {
        let images = tempfile::tempdir().unwrap();
        let [idle, busy, unfinished] =
            ["idle", "busy", "unfinished"].map(|name| images.path().join("host").join(name));
        for layers in [&idle, &busy, &unfinished] {
            fs::create_dir_all(layers).unwrap();
        }
        for layers in [&idle, &busy] {
            fs::write(layers.join("lease"), "").unwrap();
        }
        let _held = lease(&busy).unwrap();
        let image = HostImage::open(images.path()).unwrap();
        assert!(image.layers.join("root/etc/passwd").is_file());
        assert_eq!([idle.exists(), busy.exists(), unfinished.exists()], [false, true, false]);
    }
}
