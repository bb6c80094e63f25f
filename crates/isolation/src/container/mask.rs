//! Makes the layer that hides or replaces some files of a host folder.
//!
//! It lies between that folder and what sandboxes have written, and is made anew at each launch. So it follows the
//! folder, and no snapshot has it.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};

/// The paths of `files` are relative, and have no `..`.
pub fn make(layer: &Path, lower: &Path, files: &[(PathBuf, Option<Vec<u8>>)]) -> io::Result<()> {
    fs::create_dir(layer)?;
    for (path, content) in files {
        if !make_parents(layer, lower, path)? {
            continue;
        }
        let own = layer.join(path);
        let Some(content) = content else {
            // That is how an overlay marks a file as removed.
            rustix::fs::mknodat(CWD, own, FileType::CharacterDevice, Mode::empty(), 0)?;
            continue;
        };
        if let Ok(real) = lower.join(path).symlink_metadata() {
            fs::write(&own, content)?;
            File::open(&own)?.set_modified(real.modified()?)?;
            copy_owner_and_mode(&real, &own)?;
        }
    }
    Ok(())
}

/// The highest folder gives an overlay its owner and mode. Returns false if `lower` has no such folders.
fn make_parents(layer: &Path, lower: &Path, path: &Path) -> io::Result<bool> {
    let mut folder = PathBuf::new();
    for name in path.parent().unwrap_or("".as_ref()) {
        folder.push(name);
        let own = layer.join(&folder);
        if own.exists() {
            continue;
        }
        let real = match lower.join(&folder).symlink_metadata() {
            Ok(real) if real.is_dir() => real,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => return Ok(false),
        };
        fs::create_dir(&own)?;
        copy_owner_and_mode(&real, &own)?;
    }
    Ok(true)
}

fn copy_owner_and_mode(real: &Metadata, own: &Path) -> io::Result<()> {
    fs::set_permissions(own, Permissions::from_mode(real.mode() & 0o3777))?;
    // This fails for an owner who has no id in the sandbox.
    let _ = lchown(own, Some(real.uid()), Some(real.gid()));
    Ok(())
}
