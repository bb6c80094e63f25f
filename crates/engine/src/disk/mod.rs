//! Disk limits that the kernel does not enforce, and the disk's reserve.
//!
//! To walk every sandbox's files all the time would cost too much. But no sandbox can have grown by
//! more than the whole file system has, and that takes one call to learn. So a sandbox is measured when
//! the file system has grown by as much as it had left. Deletions elsewhere can mask that, so it is also
//! measured now and then while anything changes at all.

mod warden;

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use arenite_image::tree::{self, Size};
use arenite_isolation::Area;
use rustix::fs::StatVfs;
use tokio::sync::Semaphore;

pub(crate) use self::warden::{Start, Warden};
use crate::error::{Context, ErrorKind, Result};
use crate::units::show_size;
use crate::worker::{self, Task};

/// Between two looks at the file system: while it changes or a sandbox has little room, and otherwise.
const QUICK: Duration = Duration::from_millis(10);
const SLOW: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Reserve {
    Exactly(u64),
    /// A tenth of the file system, and 1 GiB at most.
    Usual,
    /// As that, but a short job on a crowded disk gets half of what is left.
    Modest,
}

impl Reserve {
    pub fn bytes(self, folder: &Path) -> Result<u64> {
        let disk = rustix::fs::statvfs(folder).step(format_args!("measure the disk of {folder:?}"))?;
        let usual = (disk.f_blocks * disk.f_frsize / 10).min(1 << 30);
        Ok(match self {
            Self::Exactly(bytes) => bytes,
            Self::Usual => usual,
            Self::Modest => usual.min(disk.f_bavail * disk.f_frsize / 2),
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Level {
    used: Size,
    /// The sum of every rise that has been seen.
    grown: Size,
    changes: u64,
    short: bool,
}

pub(crate) struct Watch {
    disk: File,
    reserve: u64,
    level: Mutex<Level>,
    wardens: Mutex<Vec<Weak<Warden>>>,
    hurry: AtomicBool,
    /// Bounds the threads and descriptors that measuring takes.
    measuring: Semaphore,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn used(disk: &StatVfs) -> Size {
    Size {
        bytes: disk.f_blocks.saturating_sub(disk.f_bavail) * disk.f_frsize,
        inodes: disk.f_files.saturating_sub(disk.f_ffree),
    }
}

impl Watch {
    /// Watches the file system of `folder` until this is dropped. Needs a Tokio runtime.
    pub fn start(folder: &Path, reserve: u64) -> Result<Arc<Self>> {
        let disk = File::open(folder).step(format_args!("open {folder:?}"))?;
        let level =
            Level { used: used(&rustix::fs::fstatvfs(&disk).step("measure the disk")?), ..Level::default() };
        let (wardens, hurry) = Default::default();
        let watch = Arc::new(Self {
            disk,
            reserve,
            level: level.into(),
            wardens,
            hurry,
            measuring: Semaphore::new(4),
        });
        let weak = Arc::downgrade(&watch);
        tokio::spawn(async move {
            let (mut pause, mut seen) = (QUICK, 0);
            loop {
                tokio::time::sleep(pause).await;
                let Some(watch) = weak.upgrade() else { return };
                let level = watch.look();
                let changed = std::mem::replace(&mut seen, level.changes) != level.changes;
                if changed || watch.hurry.swap(false, Ordering::Relaxed) {
                    watch.make_rounds(&level);
                }
                pause = if changed || watch.hurry.load(Ordering::Relaxed) { QUICK } else { SLOW };
            }
        });
        Ok(watch)
    }

    fn look(&self) -> Level {
        let mut level = lock(&self.level);
        if let Ok(disk) = rustix::fs::fstatvfs(&self.disk) {
            let now = used(&disk);
            level.grown.bytes += now.bytes.saturating_sub(level.used.bytes);
            level.grown.inodes += now.inodes.saturating_sub(level.used.inodes);
            level.changes += u64::from(now != level.used);
            // Some file systems have no count of inodes.
            let few_inodes =
                self.reserve > 0 && disk.f_files > 0 && disk.f_favail < (disk.f_files / 50).min(65_536);
            (level.used, level.short) = (now, disk.f_bavail * disk.f_frsize < self.reserve || few_inodes);
        }
        *level
    }

    fn make_rounds(&self, level: &Level) {
        lock(&self.wardens).retain(|warden| {
            let warden = warden.upgrade();
            if warden.as_ref().is_some_and(|warden| warden.visit(level)) {
                self.hurry.store(true, Ordering::Relaxed);
            }
            warden.is_some()
        });
    }

    pub fn check_room(&self) -> Result<()> {
        if !self.look().short {
            return Ok(());
        }
        Err(ErrorKind::Exhausted.error(format!(
            "the data folder's disk is down to its reserve of {}, or of inodes; delete sandboxes, snapshots or images",
            show_size(self.reserve)
        )))
    }
}

/// What the files of an area take, but for the entries of its top that `skip` names.
pub(crate) async fn measure(area: &Area, skip: &'static [&'static str]) -> Result<Size> {
    let own = area.clone();
    match tokio::task::spawn_blocking(move || tree::measure(own.open()?, skip, 64)).await {
        Ok(Ok(size)) => Ok(size),
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(Size::default()),
        // It is deep, or has folders that are closed to us.
        _ => {
            worker::run(&Task::Measure {
                area: area.clone(),
                skip: skip.iter().map(|name| name.to_string()).collect(),
            })
            .await
        }
    }
}
