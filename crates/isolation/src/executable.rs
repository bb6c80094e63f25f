//! The agent's executable, which is embedded in this one, and the two forms in which it can be run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, MemfdFlags, RenameFlags, SealFlags};
use rustix::io::Errno;

static AGENT: &[u8] = include_bytes!(env!("ARENITE_AGENT"));

/// A file in `images`, whose pages all sandboxes share. A sandbox can reach the file that its agent
/// runs from, so run it only through a read-only mount.
pub fn stored(images: &Path) -> io::Result<PathBuf> {
    let path = images.join(concat!("agent-", env!("ARENITE_AGENT_DIGEST")));
    if !path.exists() {
        let staging = path.with_extension(std::process::id().to_string());
        let mut file = File::create(&staging)?;
        file.write_all(AGENT)?;
        file.set_permissions(fs::Permissions::from_mode(0o555))?;
        file.sync_all()?;
        // A file that is open for writing cannot be executed.
        drop(file);
        // Never replace the file of a launch that got there first: it may be mounting it.
        match rustix::fs::renameat_with(CWD, &staging, CWD, &path, RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => fs::remove_file(staging)?,
            // Some file systems, such as NFS, lack the flag.
            Err(Errno::INVAL) => fs::rename(staging, &path)?,
            renamed => renamed?,
        }
    }
    Ok(path)
}

/// A sealed copy in memory, for where there can be no such mount.
pub fn in_memory() -> io::Result<OwnedFd> {
    let create = |flags| {
        rustix::fs::memfd_create(c"arenite-agent", flags | MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
    };
    // Kernels before 6.3 do not know the flag, and do not need it.
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    file.write_all(AGENT)?;
    rustix::fs::fcntl_add_seals(
        &file,
        SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE,
    )?;
    Ok(file.into())
}

/// Opens the stored file through its read-only mount, unless that forbids execution.
pub fn open(mounted: &Path) -> io::Result<OwnedFd> {
    match rustix::fs::access(mounted, rustix::fs::Access::EXEC_OK) {
        Ok(()) => Ok(File::open(mounted)?.into()),
        Err(_) => in_memory(),
    }
}
