//! Writes what is copied out of a sandbox to the host.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use arenite_common::{Error, Result};
use arenite_protocol::FileTime;
use rustix::fs::{
    AtFlags, Mode, OFlags, Timespec, Timestamps, mkdirat, openat, renameat, symlinkat, unlinkat,
};
use rustix::io::Errno;

/// A host folder that receives a sandbox's files. The sandbox chooses the names, so each is resolved
/// one folder at a time, through no link, and nothing lands outside.
pub struct Destination {
    root: OwnedFd,
    path: PathBuf,
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        let root = fs::create_dir_all(path).and_then(|()| File::open(path));
        let root = root.map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => {
                Error::invalid(format!("cannot write into {path:?}: it is not a folder"))
            }
            _ => Error::of_file(format_args!("write into {path:?}"), &cause),
        })?;
        Ok(Self { root: root.into(), path: path.into() })
    }

    pub(super) fn failed(&self, name: &Path, cause: impl Into<io::Error>) -> Error {
        Error::of_file(format_args!("write {:?}", self.path.join(name)), &cause.into())
    }

    pub(super) fn open_or_make(&self, folders: &Path) -> io::Result<OwnedFd> {
        let mut folder = self.root.try_clone()?;
        for component in folders.components() {
            let Component::Normal(name) = component else { return Err(Errno::INVAL.into()) };
            match mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            folder =
                openat(&folder, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        }
        Ok(folder)
    }

    fn parent_of<'a>(&self, name: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, last) = name.parent().zip(name.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.open_or_make(parent)?, last))
    }

    pub fn folder(&self, name: &Path) -> Result<()> {
        self.open_or_make(name).map(drop).map_err(|cause| self.failed(name, cause))
    }

    /// Makes a link, unless it could lead out of the folder and so trap whoever opens it.
    pub fn link(&self, name: &Path, target: &Path) -> Result<()> {
        if may_lead_outside(name, target) {
            return Err(Error::invalid(format!(
                "the link {name:?} was left out: it points outside, to {target:?}"
            )));
        }
        let (parent, last) = self.parent_of(name).map_err(|cause| self.failed(name, cause))?;
        let _ = unlinkat(&parent, last, AtFlags::empty());
        symlinkat(target, &parent, last).map_err(|cause| self.failed(name, cause))
    }

    /// Begins a file. It never gets a set-id bit, and the umask applies.
    pub fn file(&self, name: &Path, mode: u32) -> Result<Incoming<'_>> {
        let (parent, _) = self.parent_of(name).map_err(|cause| self.failed(name, cause))?;
        let staging = format!(".arenite-{}", arenite_common::random_hex::<8>());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = openat(&parent, &staging, flags, Mode::from_raw_mode(mode & 0o777 | 0o600));
        let file = file.map_err(|cause| self.failed(name, cause))?.into();
        Ok(Incoming { destination: self, name: name.into(), parent, staging, file, len: 0 })
    }
}

/// A time that the file system cannot hold is no reason to lose the file.
pub(super) fn set_time(file: &File, modified: FileTime) {
    let time = Timespec { tv_sec: modified.seconds, tv_nsec: modified.nanos.into() };
    let _ = rustix::fs::futimens(file, &Timestamps { last_access: time, last_modification: time });
}

/// A `..` after a name may climb out through another link, so only leading ones are allowed.
fn may_lead_outside(link: &Path, target: &Path) -> bool {
    let mut levels_up = 0;
    let mut has_name = false;
    for component in target.components() {
        match component {
            Component::CurDir => {}
            Component::Normal(_) => has_name = true,
            Component::ParentDir if !has_name => levels_up += 1,
            _ => return true,
        }
    }
    levels_up >= link.components().count()
}

/// A file on its way out of a sandbox. It takes its place only when whole.
pub struct Incoming<'a> {
    destination: &'a Destination,
    name: PathBuf,
    parent: OwnedFd,
    staging: String,
    file: File,
    len: u64,
}

impl Incoming<'_> {
    /// Zeros become a hole, so a sparse file takes no more room here than it did inside.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.iter().any(|byte| *byte != 0) {
            self.file
                .write_all_at(bytes, self.len)
                .map_err(|cause| self.destination.failed(&self.name, cause))?;
        }
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(self, modified: Option<FileTime>) -> Result<()> {
        self.file.set_len(self.len).map_err(|cause| self.destination.failed(&self.name, cause))?;
        if let Some(modified) = modified {
            set_time(&self.file, modified);
        }
        let last = self.name.file_name().unwrap_or_default();
        renameat(&self.parent, &self.staging, &self.parent, last)
            .map_err(|cause| self.destination.failed(&self.name, cause))
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        let _ = unlinkat(&self.parent, &self.staging, AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn no_name_or_link_leads_out_of_a_destination() {
        let scratch = tempfile::tempdir().unwrap();
        let (inside, outside) = (scratch.path().join("inside"), scratch.path().join("outside"));
        let destination = Destination::open(&inside).unwrap();
        fs::create_dir(&outside).unwrap();
        std::os::unix::fs::symlink(&outside, inside.join("planted")).unwrap();
        for name in [
            Path::new("../outside/x"),
            &outside.join("x"),
            Path::new("planted/x"),
            Path::new("a/../../x"),
            Path::new(""),
        ] {
            assert!(destination.file(name, 0o644).is_err(), "{name:?}");
        }
        for (name, target, allowed) in [
            ("a/l", "../b", true),
            ("a/l", "./b/c", true),
            ("l", "../outside", false),
            ("l", "/etc", false),
            ("a/l", "up/../..", false),
        ] {
            assert_eq!(
                destination.link(name.as_ref(), target.as_ref()).is_ok(),
                allowed,
                "{name} -> {target}"
            );
        }
        destination.file("a/b/x".as_ref(), 0o6755).unwrap().finish(None).unwrap();
        assert_eq!(inside.join("a/b/x").metadata().unwrap().mode() & 0o7000, 0);
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::copy::source::{Item, list_tree};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), cases: 128, ..ProptestConfig::default() })]

        /// Without a target, an entry is a file.
        #[test]
        fn whatever_a_sandbox_names_nothing_lands_or_leads_outside(
            entries in prop::collection::vec((r"((a|b|\.\.)/){0,2}(a|b)", prop::option::of(r"((a|b|\.|\.\.)/){1,4}")), 1..12)
        ) {
            let around = tempfile::tempdir()?;
            let top = around.path().canonicalize()?.join("x/y/out");
            let destination = Destination::open(&top)?;
            for (name, target) in &entries {
                let _ = match target {
                    Some(target) => destination.link(name.as_ref(), target.as_ref()),
                    None => destination.file(name.as_ref(), 0o644).and_then(|file| file.finish(None)),
                };
            }
            for Item { source, .. } in list_tree(&around.path().canonicalize()?, "".as_ref())? {
                let is_inside = source.canonicalize().map_or(true, |real| real.starts_with(&top));
                prop_assert!(top.starts_with(&source) || (source.starts_with(&top) && is_inside), "{source:?}");
            }
        }
    }
}
