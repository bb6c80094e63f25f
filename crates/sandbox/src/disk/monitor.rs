//! Watches the data folder's file system, keeps its reserve free, and says when a sandbox is due to be measured.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use arenite_common::units::show_size;
use arenite_common::{Context, ErrorKind, Result, lock, on_disk};
use arenite_image::tree::{self, Size};
use arenite_sys::space::{DiskSpace, SpaceMeter};
use tokio::sync::Semaphore;

use crate::capacity::total_memory;

/// Between two readings, while the file system changes or a sandbox is near its limit.
const QUICK_INTERVAL: Duration = Duration::from_millis(10);
const IDLE_INTERVAL: Duration = Duration::from_millis(50);

/// Sandboxes that are far from due are asked only after the file system has grown by this much, or after this time.
/// So thousands of idle ones cost little.
pub(super) const FAR: Size = Size { bytes: 256 << 20, inodes: 10_000 };
const FAR_INTERVAL: Duration = Duration::from_secs(1);

/// With fewer bytes left than this, the file system is read often even while nothing happens.
pub(super) const NEAR_LIMIT: u64 = 1 << 30;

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

/// The file system at one moment.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    used: Size,
    /// The sum of every rise that has been seen.
    pub grown: Size,
    /// How many readings have differed from the one before.
    pub changes: u64,
    /// Whether it is down to its reserve.
    pub is_short: bool,
}

impl Reading {
    /// Whether an area is due to be measured, if it had this `headroom` at the `earlier` reading, `age` ago.
    pub fn may_have_filled(&self, earlier: &Self, headroom: Size, age: Duration) -> bool {
        let may_be_over = self.grown.bytes.saturating_sub(earlier.grown.bytes) > headroom.bytes
            || self.grown.inodes.saturating_sub(earlier.grown.inodes) > headroom.inodes;
        // Deletions elsewhere can hide growth: allow for 32 MiB or 2,000 files a second.
        let seconds_to_fill = (headroom.bytes >> 25).min(headroom.inodes / 2000).max(1);
        may_be_over || (age > Duration::from_secs(seconds_to_fill) && self.changes != earlier.changes)
    }
}

/// A running sandbox or a volume in use, as the monitor sees it.
pub(super) trait Watched: Send + Sync {
    /// What has been written to its loop images, and has yet to reach their files.
    fn unflushed_bytes(&self) -> u64;

    /// Starts a check if one is due.
    fn check_if_due(self: Arc<Self>, now: &Reading) -> AskAgain;
}

pub(super) enum AskAgain {
    /// Even if the file system stays the same.
    Soon,
    AtTheNextChange,
    /// No check is due before the file system has grown by [`FAR`], or is short. It has no loop image.
    MuchLater,
}

struct Sandboxes {
    near: Vec<Weak<dyn Watched>>,
    far: Vec<Weak<dyn Watched>>,
    /// When those that are far were last asked, and [`Reading::grown`] at that time.
    far_asked: (Instant, Size),
}

impl Sandboxes {
    fn take_those_to_ask(&mut self, reading: &Reading) -> Vec<Weak<dyn Watched>> {
        let mut to_ask = std::mem::take(&mut self.near);
        let (at, grown) = self.far_asked;
        let has_grown = reading.grown.bytes - grown.bytes >= FAR.bytes
            || reading.grown.inodes - grown.inodes >= FAR.inodes;
        if has_grown || reading.is_short || at.elapsed() >= FAR_INTERVAL {
            to_ask.append(&mut self.far);
            self.far_asked = (Instant::now(), reading.grown);
        }
        to_ask
    }
}

pub struct DiskMonitor {
    disk: SpaceMeter,
    reserve: u64,
    latest: Mutex<Reading>,
    sandboxes: Mutex<Sandboxes>,
    /// Whether a sandbox wants to be asked again soon, even if the file system stays the same.
    is_urgent: AtomicBool,
    /// The sum of [`Watched::unflushed_bytes`].
    unflushed_bytes: AtomicU64,
    /// Bounds the threads and descriptors that measuring takes.
    pub(super) measuring: Semaphore,
}

fn used(disk: &DiskSpace) -> Size {
    Size {
        bytes: disk.bytes.saturating_sub(disk.free_bytes),
        inodes: disk.inodes.saturating_sub(disk.free_inodes),
    }
}

async fn poll(monitor: Weak<DiskMonitor>) {
    let mut interval = QUICK_INTERVAL;
    let mut changes_seen = 0;
    loop {
        tokio::time::sleep(interval).await;
        let Some(monitor) = monitor.upgrade() else { return };
        monitor.count_unflushed_bytes();
        let reading = monitor.read();
        let has_changed = reading.changes != changes_seen;
        changes_seen = reading.changes;
        if has_changed || monitor.is_urgent.swap(false, Ordering::Relaxed) {
            monitor.start_due_checks(&reading);
        }
        let is_busy = has_changed || monitor.is_urgent.load(Ordering::Relaxed);
        interval = if is_busy { QUICK_INTERVAL } else { IDLE_INTERVAL };
    }
}

impl DiskMonitor {
    /// Watches the file system of `folder` until this is dropped. Needs a Tokio runtime.
    pub fn start(folder: &Path, reserve: u64) -> Result<Arc<Self>> {
        let disk = SpaceMeter::of(folder).step(format_args!("open {folder:?}"))?;
        let first = Reading { used: used(&disk.read().step("measure the disk")?), ..Reading::default() };
        let monitor = Arc::new(Self {
            disk,
            reserve,
            latest: first.into(),
            sandboxes: Mutex::new(Sandboxes {
                near: Vec::new(),
                far: Vec::new(),
                far_asked: (Instant::now(), first.grown),
            }),
            is_urgent: AtomicBool::new(false),
            unflushed_bytes: AtomicU64::new(0),
            measuring: Semaphore::new(4),
        });
        tokio::spawn(poll(Arc::downgrade(&monitor)));
        Ok(monitor)
    }

    pub(super) fn watch(&self, sandbox: Weak<dyn Watched>) {
        lock(&self.sandboxes).near.push(sandbox);
        self.is_urgent.store(true, Ordering::Relaxed);
    }

    pub(super) fn latest(&self) -> Reading {
        *lock(&self.latest)
    }

    pub(super) fn read(&self) -> Reading {
        let mut latest = lock(&self.latest);
        if let Ok(mut disk) = self.disk.read() {
            disk.free_bytes = disk.free_bytes.saturating_sub(self.unflushed_bytes.load(Ordering::Relaxed));
            let now = used(&disk);
            latest.grown.bytes += now.bytes.saturating_sub(latest.used.bytes);
            latest.grown.inodes += now.inodes.saturating_sub(latest.used.inodes);
            latest.changes += u64::from(now != latest.used);
            latest.used = now;
            latest.is_short = tree::is_short(&disk, self.reserve);
        }
        *latest
    }

    /// They wait in memory, so they matter only once the disk has less free space than the machine has memory.
    fn count_unflushed_bytes(&self) {
        let threshold = self.reserve.saturating_add(total_memory() / 2);
        let mut total = 0;
        if self.disk.read().is_ok_and(|disk| disk.free_bytes < threshold) {
            let sandboxes: Vec<_> = lock(&self.sandboxes).near.iter().filter_map(Weak::upgrade).collect();
            total = sandboxes.iter().map(|sandbox| sandbox.unflushed_bytes()).sum();
        }
        self.unflushed_bytes.store(total, Ordering::Relaxed);
    }

    fn start_due_checks(&self, reading: &Reading) {
        let mut sandboxes = lock(&self.sandboxes);
        for watched in sandboxes.take_those_to_ask(reading) {
            let Some(sandbox) = watched.upgrade() else { continue };
            match sandbox.check_if_due(reading) {
                AskAgain::Soon => {
                    self.is_urgent.store(true, Ordering::Relaxed);
                    sandboxes.near.push(watched);
                }
                AskAgain::AtTheNextChange => sandboxes.near.push(watched),
                AskAgain::MuchLater => sandboxes.far.push(watched),
            }
        }
    }

    /// How many bytes no sandbox may use.
    pub fn reserve(&self) -> u64 {
        self.reserve
    }

    /// How many bytes are free beside the reserve.
    pub(crate) fn room(&self) -> Result<u64> {
        Ok(self.disk.read().step("measure the disk")?.free_bytes.saturating_sub(self.reserve))
    }

    /// Fails unless a copy of this size leaves the reserve free.
    pub(crate) fn check_room_for(&self, bytes: u64) -> Result<()> {
        if bytes <= self.room()? {
            return Ok(());
        }
        Err(ErrorKind::Exhausted.error(format!(
            "the data folder's disk has no room for a copy of the sandbox's {}; delete sandboxes, snapshots or images",
            show_size(bytes)
        )))
    }

    /// Fails if the disk is down to its reserve.
    pub fn check_room(&self) -> Result<()> {
        if self.read().is_short {
            on_disk(|| {
                self.disk.settle();
                Ok(())
            })?;
        }
        if !self.read().is_short {
            return Ok(());
        }
        Err(ErrorKind::Exhausted.error(format!(
            "the data folder's disk is down to its reserve of {}, or of inodes; delete sandboxes, snapshots or images",
            show_size(self.reserve)
        )))
    }
}
