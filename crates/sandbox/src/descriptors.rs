//! How many file descriptors this process has left.
//!
//! As they run out, launches are refused first and commands next. The last ones are kept for deletes.

use std::fs;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use arenite_common::{ErrorKind, Result, lock};
use rustix::process::{Resource, getrlimit};

pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize
}

const FOLDER: &str = "/proc/self/fd";

fn open_descriptors() -> usize {
    // Since Linux 6.2 the folder's size is their number.
    if let Ok(folder) = fs::metadata(FOLDER)
        && folder.len() > 0
    {
        return folder.len() as usize;
    }
    count_by_listing()
}

/// Listing thousands takes longer than a command. So a count is used again for as long as the descriptors that were
/// free could not have been taken, at one a microsecond.
fn count_by_listing() -> usize {
    static LAST: Mutex<Option<(usize, Instant)>> = Mutex::new(None);
    if let Some((count, good_until)) = *lock(&LAST)
        && Instant::now() < good_until
    {
        return count;
    }
    let count = fs::read_dir(FOLDER).map_or(0, Iterator::count);
    let free = descriptor_limit().saturating_sub(count + 2 * reserve());
    *lock(&LAST) = Some((count, Instant::now() + Duration::from_micros(free as u64)));
    count
}

/// How many must be free for a command to start. A launch needs twice as many.
fn reserve() -> usize {
    let limit = descriptor_limit();
    (limit / 16).max(24).min(limit / 4)
}

fn free_descriptors() -> usize {
    descriptor_limit().saturating_sub(open_descriptors())
}

/// How many more can be opened before sandboxes can no longer be started.
pub fn spare_descriptors() -> usize {
    free_descriptors().saturating_sub(2 * reserve())
}

pub fn check_descriptors_for_launch() -> Result<()> {
    require_more_than(2 * reserve())
}

pub fn check_descriptors_for_command() -> Result<()> {
    require_more_than(reserve())
}

fn require_more_than(count: usize) -> Result<()> {
    if free_descriptors() > count {
        return Ok(());
    }
    let limit = descriptor_limit();
    Err(ErrorKind::Exhausted.error(format!(
        "the server is near its limit of {limit} file descriptors; stop or delete sandboxes, or start it with a higher `ulimit -n`"
    )))
}
