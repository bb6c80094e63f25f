//! The agent's executable, which is embedded in this one, and the two forms in which it can be run.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, MemfdFlags, RenameFlags, SealFlags};
use rustix::io::Errno;

static AGENT: &[u8] = include_bytes!(env!("ARENITE_AGENT"));

pub const AGENT_DIGEST: &str = env!("ARENITE_AGENT_DIGEST");

/// Where the sandbox sees the executable, if another program starts it or it is also `sudo`. No snapshot has `/dev`.
pub const AGENT_INSIDE: &str = "/dev/.arenite-agent";

/// A stored file's time says when it was last used, to within this.
const MARK_EVERY: Duration = Duration::from_secs(86_400);

/// Another version may share the folder, so its file goes only when it has not been used for this long.
const UNUSED_LIFE: Duration = Duration::from_secs(7 * 86_400);

/// A file in `images`, whose pages all sandboxes share. A sandbox can reach the file that its agent
/// runs from, so run it only through a read-only mount.
pub fn stored(images: &Path) -> io::Result<PathBuf> {
    let path = images.join(format!("agent-{AGENT_DIGEST}"));
    match age(&path) {
        None => {
            remove_unused(images);
            write(&path)?;
        }
        Some(age) if age > MARK_EVERY => {
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Some(_) => {}
    }
    Ok(path)
}

/// `None` if there is no such file.
fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

/// A sandbox that still runs one of these keeps it through its mount.
fn remove_unused(images: &Path) {
    for entry in fs::read_dir(images).into_iter().flatten().flatten() {
        let is_agent = entry.file_name().as_encoded_bytes().starts_with(b"agent-");
        if is_agent && age(&entry.path()).is_some_and(|age| age > UNUSED_LIFE) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn write(path: &Path) -> io::Result<()> {
    let staging = path.with_extension(std::process::id().to_string());
    let mut file = File::create(&staging)?;
    file.write_all(AGENT)?;
    file.set_permissions(fs::Permissions::from_mode(0o555))?;
    file.sync_all()?;
    // A file that is open for writing cannot be executed.
    drop(file);
    // Never replace the file of a launch that got there first: it may be mounting it.
    match rustix::fs::renameat_with(CWD, &staging, CWD, path, RenameFlags::NOREPLACE) {
        Err(Errno::EXIST) => fs::remove_file(staging),
        // Some file systems, such as NFS, lack the flag.
        Err(Errno::INVAL) => fs::rename(staging, path),
        renamed => Ok(renamed?),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn backdate(path: &Path, by: Duration) {
        File::open(path).unwrap().set_modified(SystemTime::now() - by).unwrap();
    }

    #[test]
    fn a_new_agent_displaces_only_those_that_have_long_been_unused() {
        let images = tempfile::tempdir().unwrap();
        let files =
            [("agent-old", 2 * UNUSED_LIFE), ("agent-recent", UNUSED_LIFE / 2), ("other", 2 * UNUSED_LIFE)];
        let files = files.map(|(name, age)| {
            let path = images.path().join(name);
            fs::write(&path, "").unwrap();
            backdate(&path, age);
            path
        });
        assert!(fs::read(stored(images.path()).unwrap()).unwrap() == AGENT);
        assert_eq!(files.map(|path| path.exists()), [false, true, true]);
    }

    #[test]
    fn an_agent_that_is_in_use_does_not_grow_old() {
        let images = tempfile::tempdir().unwrap();
        let path = stored(images.path()).unwrap();
        backdate(&path, 2 * UNUSED_LIFE);
        stored(images.path()).unwrap();
        remove_unused(images.path());
        assert!(path.exists());
    }
}
