//! Brings one tree to the disk, at a cost that follows that tree and not what others have written.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::SystemTime;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, statat};
use rustix::io::Errno;

use super::entries::{kind, open_folder};

/// Each `fsync` ends with a flush of the disk's cache, and those that come together share one.
const THREADS: usize = 16;

const MANY_FILES: u64 = 1000;

/// How many files are open at once.
const BATCH: usize = 64;

/// Syncs `top`, and the files and folders below it that have changed `since`. Nothing may be writing there.
/// `skip` and `deepest` are as for [`super::measure`].
pub fn sync(top: OwnedFd, skip: &[&str], since: SystemTime, deepest: usize) -> io::Result<()> {
    let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let mut files = 0;
    let mut bytes = 0;
    each_changed(&top, skip, since, deepest, |file| {
        files += 1;
        bytes += file.metadata()?.blocks() * 512;
        Ok(())
    })?;
    // For many files one call is far quicker, if the rest of the machine has little waiting for the disk.
    // A copy has its source waiting too, and both have their metadata.
    if files > MANY_FILES && unwritten_bytes().is_some_and(|unwritten| unwritten <= 3 * bytes) {
        return Ok(rustix::fs::syncfs(top)?);
    }
    // With all the data under way first, the disk can write it in large runs.
    each_changed(&top, skip, since, deepest, |file| arenite_sys::disks::start_writeback(file.as_fd()))?;
    let mut batch = vec![File::from(top.try_clone()?)];
    each_changed(&top, skip, since, deepest, |file| {
        batch.push(file);
        if batch.len() < BATCH { Ok(()) } else { sync_all(std::mem::take(&mut batch)) }
    })?;
    sync_all(batch)
}

/// What the whole machine has yet to write to its disks.
fn unwritten_bytes() -> Option<u64> {
    let figures = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = |name| {
        let rest = figures.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some((kibibytes("Dirty:")? + kibibytes("Writeback:")?) << 10)
}

/// Links and special files cannot be opened. They reach the disk with their folder.
fn each_changed(
    top: &OwnedFd,
    skip: &[&str],
    since: i64,
    deepest: usize,
    mut visit: impl FnMut(File) -> io::Result<()>,
) -> io::Result<()> {
    let mut levels = vec![Dir::read_from(top)?];
    loop {
        let depth = levels.len();
        let Some(level) = levels.last_mut() else { return Ok(()) };
        let Some(entry) = level.read().transpose()? else {
            levels.pop();
            continue;
        };
        let name = entry.file_name();
        let is_skipped = depth == 1 && skip.iter().any(|skip| skip.as_bytes() == name.to_bytes());
        if name == c"." || name == c".." || is_skipped {
            continue;
        }
        let found = statat(level.fd()?, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let has_changed = found.st_ctime >= since;
        match kind(&found) {
            FileType::RegularFile if has_changed => {
                let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                visit(openat(level.fd()?, name, flags, Mode::empty())?.into())?;
            }
            FileType::Directory if depth == deepest => return Err(Errno::NAMETOOLONG.into()),
            FileType::Directory => {
                let folder = open_folder(level.fd()?, name)?;
                if has_changed {
                    visit(folder.try_clone()?.into())?;
                }
                levels.push(Dir::new(folder)?);
            }
            _ => {}
        }
    }
}

fn sync_all(files: Vec<File>) -> io::Result<()> {
    let threads = files.len().min(THREADS);
    let files = Mutex::new(files);
    let next = || files.lock().unwrap_or_else(PoisonError::into_inner).pop();
    let drain = || {
        while let Some(file) = next() {
            file.sync_all()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        // With fewer threads it only takes longer.
        let helpers: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, drain)).collect();
        let mut outcome = drain();
        for helper in helpers {
            outcome = outcome.and(helper.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())));
        }
        outcome
    })
}
