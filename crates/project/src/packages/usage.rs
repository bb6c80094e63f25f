//! Which sets of packages are in use, and when the others last were.
//!
//! A process that uses a set holds a shared lock on its folder. The installer holds the lock file beside it, whose time
//! says when the set was last asked for. The folder's own time must stay, since warm starts depend on it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use arenite_common::lock;

pub(super) fn lock_file(folder: &Path) -> PathBuf {
    folder.with_extension("lock")
}

/// Keeps the set from being pruned for as long as this process lives. Returns whether it is there.
pub(super) fn hold(folder: &Path) -> bool {
    static HELD: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());
    let Ok(held) = File::open(folder) else { return false };
    // Where there are no locks, a prune gets none either.
    let _ = held.lock_shared();
    note_use(folder);
    lock(&HELD).insert(folder.into(), held);
    folder.exists()
}

/// A prune that has already listed the set leaves it after this.
pub fn note_use(folder: &Path) {
    let _ = File::open(lock_file(folder)).and_then(|file| file.set_modified(SystemTime::now()));
}

pub fn last_use(folder: &Path) -> io::Result<SystemTime> {
    lock_file(folder).metadata().or_else(|_| folder.metadata())?.modified()
}

/// For removing a set, or an unfinished installation. `None` if a process is using or installing it.
pub fn lock_out(folder: &Path) -> Option<Vec<File>> {
    let mut locks = vec![File::open(folder).ok()?];
    locks.extend(File::open(lock_file(folder)).ok());
    if locks.iter().all(|file| file.try_lock().is_ok()) { Some(locks) } else { None }
}
