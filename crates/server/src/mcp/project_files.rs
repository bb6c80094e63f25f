//! Which files of the user's real project a model may read, and where it may write.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::copy::Destination;
use rustix::fs::OFlags;

pub struct ProjectFiles {
    /// With no link in it.
    root: PathBuf,
    /// Relative to the root.
    writable: Vec<PathBuf>,
    /// Finds the files that are hidden as secrets now, by their full paths.
    hidden: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
}

/// Where a file is to be written.
pub(super) struct Place {
    pub project: Destination,
    pub name: PathBuf,
    pub mode: u32,
}

fn denied(why: String) -> Error {
    ErrorKind::PermissionDenied.error(why)
}

impl ProjectFiles {
    pub fn new(
        root: PathBuf,
        writable: &[PathBuf],
        hidden: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut files = Self { root, writable: Vec::new(), hidden: Box::new(hidden) };
        for path in writable {
            let name = files.name_of(path).map_err(|error| error.during("use --allow-write"))?;
            files.writable.push(name);
        }
        Ok(files)
    }

    pub(super) fn allows_writes(&self) -> bool {
        !self.writable.is_empty()
    }

    /// The path from the root.
    pub(super) fn name_of(&self, written: &Path) -> Result<PathBuf> {
        let mut name = PathBuf::new();
        for part in written.strip_prefix(&self.root).unwrap_or(written).components() {
            match part {
                Component::Normal(part) => name.push(part),
                Component::CurDir => {}
                _ => return Err(self.outside(written)),
            }
        }
        Ok(name)
    }

    fn outside(&self, path: &Path) -> Error {
        denied(format!("{path:?} is not a path within the project, {:?}", self.root))
    }

    /// Follows links as far as they stay in the project.
    pub(super) fn open(&self, name: &Path) -> Result<File> {
        let failed = |cause| Error::of_file(format_args!("read {name:?} in the project"), &cause);
        // This reads nothing, and the checks are then of the very file that will be read.
        let handle =
            File::options().read(true).custom_flags(OFlags::PATH.bits() as i32).open(self.root.join(name));
        let handle = handle.map_err(failed)?;
        let alias = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        if !alias.read_link().map_err(failed)?.starts_with(&self.root) {
            return Err(self.outside(name));
        }
        if !alias.is_file() {
            return Err(Error::invalid(format!("{name:?} is not a file; copy one file at a time")));
        }
        self.check_is_no_secret(name, &alias)?;
        File::open(alias).map_err(failed)
    }

    /// Under whatever name.
    fn check_is_no_secret(&self, name: &Path, path: &Path) -> Result<()> {
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let own = identity(path);
        if own.is_some() && (self.hidden)().iter().any(|secret| identity(secret) == own) {
            return Err(denied(format!("{name:?} is hidden as a secret")));
        }
        Ok(())
    }

    pub(super) fn place_for(&self, name: &Path, overwrite: bool) -> Result<Place> {
        self.check_is_writable(name)?;
        let path = self.root.join(name);
        // The destination would refuse these too, but with the kernel's words.
        if name.ancestors().any(|part| part.file_name().is_some() && self.root.join(part).is_symlink()) {
            return Err(denied(format!("{name:?} is a link, or lies behind one")));
        }
        self.check_is_no_secret(name, &path)?;
        let mode = match path.symlink_metadata() {
            Ok(old) if !old.is_file() => {
                return Err(Error::invalid(format!("{name:?} exists, and is not a file")));
            }
            Ok(old) if overwrite => old.mode(),
            Ok(_) => {
                return Err(ErrorKind::AlreadyExists.error(format!(
                    "{name:?} exists in the project; choose another name, or set overwrite"
                )));
            }
            Err(_) => 0o666,
        };
        Ok(Place { project: Destination::open(&self.root)?, name: name.into(), mode })
    }

    /// Git, editors and agents run what they find under names with a dot, so the user has to name those.
    fn check_is_writable(&self, name: &Path) -> Result<()> {
        if name.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(denied(format!(
                "{name:?} is in a git repository's own folder, which is never written"
            )));
        }
        let has_dot = |rest: &Path| rest.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        if self.writable.iter().any(|allowed| name.strip_prefix(allowed).is_ok_and(|rest| !has_dot(rest))) {
            return Ok(());
        }
        let allowed: Vec<_> =
            self.writable.iter().map(|path| format!("{:?}", Path::new(".").join(path))).collect();
        Err(denied(format!(
            "the user has not allowed writing {name:?}; --allow-write has {}, without the names below that start with a dot",
            allowed.join(", ")
        )))
    }
}
