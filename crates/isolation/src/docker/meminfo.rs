//! The file that a container sees as `/proc/meminfo`. It shows the limit, and not what is in use.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use arenite_protocol::Meminfo;

use crate::Limits;

/// Returns its path, in the sandbox's `folder`. The file is mounted, so it is rewritten in place.
pub fn write(folder: &Path, limits: &Limits) -> io::Result<PathBuf> {
    let path = folder.join("meminfo");
    let file = File::options().write(true).create(true).truncate(false).open(&path)?;
    file.write_all_at(Meminfo::unused(limits.memory_bytes.value()).text().as_bytes(), 0)?;
    file.set_permissions(fs::Permissions::from_mode(0o644))?;
    Ok(path)
}
