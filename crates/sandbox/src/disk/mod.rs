//! Disk limits that the kernel does not enforce, and the disk's reserve.
//!
//! To walk every sandbox's files all the time would cost too much. But no sandbox can have grown by
//! more than the whole file system has, and that takes one call to learn. So a sandbox is measured when
//! the file system has grown by as much as it had left. Deletions elsewhere can mask that, so it is also
//! measured now and then while anything changes at all.

mod enforcer;
mod overrun;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use arenite_common::units::show_size;
use arenite_common::{Context, ErrorKind, Result, lock};
use arenite_image::tree::{self, Size};
use arenite_isolation::Area;
use arenite_sys::space::{DiskSpace, SpaceMeter};
use tokio::sync::Semaphore;

pub use self::enforcer::{DiskEnforcer, Start};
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

pub struct DiskMonitor {
    disk: SpaceMeter,
    reserve: u64,
    level: Mutex<Level>,
    enforcers: Mutex<Vec<Weak<DiskEnforcer>>>,
    hurry: AtomicBool,
    /// What has been written to loop images, and has yet to reach their files.
    owed: AtomicU64,
    /// Bounds the threads and descriptors that measuring takes.
    measuring: Semaphore,
}

fn used(disk: &DiskSpace) -> Size {
    Size {
        bytes: disk.bytes.saturating_sub(disk.free_bytes),
        inodes: disk.inodes.saturating_sub(disk.free_inodes),
    }
}

impl DiskMonitor {
    /// Watches the file system of `folder` until this is dropped. Needs a Tokio runtime.
    pub fn start(folder: &Path, reserve: u64) -> Result<Arc<Self>> {
        let disk = SpaceMeter::of(folder).step(format_args!("open {folder:?}"))?;
        let level = Level { used: used(&disk.read().step("measure the disk")?), ..Level::default() };
        let (enforcers, hurry, owed) = Default::default();
        let monitor = Arc::new(Self {
            disk,
            reserve,
            level: level.into(),
            enforcers,
            hurry,
            owed,
            measuring: Semaphore::new(4),
        });
        let weak = Arc::downgrade(&monitor);
        tokio::spawn(async move {
            let (mut pause, mut seen) = (QUICK, 0);
            loop {
                tokio::time::sleep(pause).await;
                let Some(monitor) = weak.upgrade() else { return };
                monitor.count_what_is_owed();
                let level = monitor.look();
                let changed = std::mem::replace(&mut seen, level.changes) != level.changes;
                if changed || monitor.hurry.swap(false, Ordering::Relaxed) {
                    monitor.start_due_checks(&level);
                }
                pause = if changed || monitor.hurry.load(Ordering::Relaxed) { QUICK } else { SLOW };
            }
        });
        Ok(monitor)
    }

    fn look(&self) -> Level {
        let mut level = lock(&self.level);
        if let Ok(mut disk) = self.disk.read() {
            disk.free_bytes = disk.free_bytes.saturating_sub(self.owed.load(Ordering::Relaxed));
            let now = used(&disk);
            level.grown.bytes += now.bytes.saturating_sub(level.used.bytes);
            level.grown.inodes += now.inodes.saturating_sub(level.used.inodes);
            level.changes += u64::from(now != level.used);
            (level.used, level.short) = (now, tree::is_short(&disk, self.reserve));
        }
        *level
    }

    /// It waits in memory, so it matters only once the disk has less room than the machine has memory.
    fn count_what_is_owed(&self) {
        let memory = rustix::system::sysinfo();
        let memory = memory.totalram as u64 * u64::from(memory.mem_unit);
        let matters =
            self.disk.read().is_ok_and(|disk| disk.free_bytes < self.reserve.saturating_add(memory / 2));
        let enforcers: Vec<_> = if matters {
            lock(&self.enforcers).iter().filter_map(Weak::upgrade).collect()
        } else {
            Vec::new()
        };
        self.owed.store(enforcers.iter().map(|enforcer| enforcer.owed()).sum(), Ordering::Relaxed);
    }

    fn start_due_checks(&self, level: &Level) {
        lock(&self.enforcers).retain(|enforcer| {
            let enforcer = enforcer.upgrade();
            if enforcer.as_ref().is_some_and(|enforcer| enforcer.check_if_due(level)) {
                self.hurry.store(true, Ordering::Relaxed);
            }
            enforcer.is_some()
        });
    }

    /// How many bytes no sandbox may use.
    pub fn reserve(&self) -> u64 {
        self.reserve
    }

    pub fn check_room(&self) -> Result<()> {
        if self.look().short {
            tokio::task::block_in_place(|| self.disk.settle());
        }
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
pub async fn measure(area: &Area, skip: &'static [&'static str]) -> Result<Size> {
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
