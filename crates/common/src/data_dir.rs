//! The data folder: where it is, who may enter it, and what lies where in it.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result, plain};

/// An older folder is given this number when it is opened. Its catalog is migrated at the first use.
const FORMAT: u32 = 6;

const SETGID: u32 = 0o2000;
const DEFAULT_ACL: &str = "system.posix_acl_default";

/// Has a folder for each named sandbox.
pub const SANDBOXES: &str = "sandboxes";
/// Has a folder for each one-shot sandbox, and for each temporary server.
pub const SCRATCH: &str = "scratch";

#[derive(Clone, Debug)]
pub struct DataDir(PathBuf);

impl DataDir {
    /// Where the folder is, without making it: `chosen`, else `ARENITE_DATA_DIR`, else the default.
    pub fn locate(chosen: Option<&Path>) -> PathBuf {
        if let Some(path) = chosen.map(Path::to_owned).or_else(|| path_variable("ARENITE_DATA_DIR")) {
            return path;
        }
        let uid = rustix::process::geteuid().as_raw();
        let under_home = path_variable("HOME").map(|home| home.join(".local/share"));
        for folder in [path_variable("XDG_DATA_HOME"), under_home].into_iter().flatten() {
            // Under `sudo -E` or `setpriv`, the variables may still name another user's home.
            if folder.is_absolute() && nearest_owner(&folder) == Some(uid) {
                return folder.join("arenite");
            }
        }
        format!("/var/tmp/arenite-{uid}").into()
    }

    /// Opens the folder at `path`, and makes it if need be.
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |cause: &str| {
            Error::invalid(format!(
                "cannot use the data folder {path:?}: {cause}; choose another with ARENITE_DATA_DIR"
            ))
        };
        let found = path.metadata().or_else(|_| {
            DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.metadata())
        });
        let found = found.map_err(|cause| unusable(&plain(&cause)))?;
        if !found.is_dir() {
            return Err(unusable("it is not a folder"));
        }
        if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o1000 != 0 {
            return Err(unusable("it belongs to another user, or is shared with others"));
        }
        if let Some(name) = find_foreign_folder(path) {
            return Err(unusable(&format!(
                "it has other files in {name:?}, which arenite would take for its own"
            )));
        }
        if found.mode() & 0o777 != 0o700 {
            fs::set_permissions(path, Permissions::from_mode(found.mode() & SETGID | 0o700))
                .map_err(|cause| unusable(&plain(&cause)))?;
        }
        stop_inheritance(path, 2).map_err(|cause| unusable(&plain(&cause)))?;
        let folder = Self(path.canonicalize().map_err(|cause| unusable(&plain(&cause)))?);
        if folder.0.to_str().is_none() {
            return Err(unusable("its path is not UTF-8"));
        }
        match fs::read_to_string(folder.join("format")) {
            Ok(text) if text.trim().parse() == Ok(FORMAT) => {}
            Ok(text) if !text.trim().parse().is_ok_and(|format| (1..FORMAT).contains(&format)) => {
                return Err(unusable(&format!(
                    "it has format {:?}, and this version of arenite knows formats up to {FORMAT}",
                    text.trim()
                )));
            }
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                return Err(unusable(&format!("its format file cannot be read ({})", plain(&cause))));
            }
            _ => write_private(&folder.join("format"), format!("{FORMAT}\n").as_bytes())
                .step(format_args!("write in {path:?}"))?,
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn images(&self) -> PathBuf {
        self.join("images")
    }
}

/// In a folder that is not yet a data folder: one whose files a clean-up would later delete.
fn find_foreign_folder(folder: &Path) -> Option<&'static str> {
    const NAMES: [&str; 9] =
        ["builds", "cache", "images", "pool", SANDBOXES, SCRATCH, "snapshots", "volumes", "workspaces"];
    let is_data_folder = || folder.join("format").exists() || folder.join("sandboxes.db").exists();
    let has_files = |name: &&str| match fs::read_dir(folder.join(name)) {
        Ok(entries) => entries.flatten().any(|entry| entry.file_name() != "lost+found"),
        Err(_) => false,
    };
    if is_data_folder() {
        return None;
    }
    let found = NAMES.into_iter().find(has_files);
    // Another process may have begun to use it meanwhile.
    if is_data_folder() { None } else { found }
}

/// A new folder takes its parent's setgid bit and default ACL. They would reach every file of every sandbox, with
/// ids that it does not have. Removes them here, and for `depth` levels below.
fn stop_inheritance(folder: &Path, depth: u32) -> io::Result<()> {
    let mode = folder.metadata()?.mode();
    let has_default_acl = rustix::fs::getxattr(folder, DEFAULT_ACL, &mut [0u8; 0]).is_ok();
    if mode & SETGID == 0 && !has_default_acl {
        return Ok(());
    }
    if depth > 0 {
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                // It may be a sandbox's, or be removed meanwhile.
                let _ = stop_inheritance(&entry.path(), depth - 1);
            }
        }
    }
    if has_default_acl {
        let _ = rustix::fs::removexattr(folder, DEFAULT_ACL);
    }
    fs::set_permissions(folder, Permissions::from_mode(mode & !SETGID))
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The owner of `path`, or of its nearest ancestor that exists.
fn nearest_owner(path: &Path) -> Option<u32> {
    path.ancestors().find_map(|folder| folder.metadata().ok()).map(|found| found.uid())
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let staging = path.with_extension(crate::id::random_hex::<8>());
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&staging)?;
    let written =
        file.write_all(content).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&staging, path));
    if written.is_err() {
        let _ = fs::remove_file(&staging);
    }
    written
}
