//! Holds one running sandbox to its disk limits.
//!
//! Past a limit, or when it writes into the reserve, its processes are killed and its files stay. New
//! commands can then delete, but not write, until there is room again.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use arenite_image::tree::Size;
use arenite_isolation::{Ability, Area, Guard, Limits, Space};

use super::{Level, Watch, measure};
use crate::Instance;
use crate::error::Result;
use crate::sync::lock;

/// Growth that is taken for no more than a deletion's bookkeeping.
const SLACK: u64 = 256 << 10;

/// With less room than this, the file system is looked at quickly even while nothing happens.
const TIGHT: u64 = 1 << 30;

/// What is known of a sandbox's files when its warden takes over.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Empty,
    WithHome,
    /// It has been running, and its agent may have been told that the disk is full.
    Adopted,
}

struct Place {
    area: Area,
    skip: &'static [&'static str],
    guard: Guard,
    /// Of what the kernel does not limit.
    limit: Size,
    /// A loop image's file system, once that has been looked at.
    inside: OnceLock<Option<OwnedFd>>,
}

impl Place {
    fn new(area: Area, skip: &'static [&'static str], guard: Guard, space: Space) -> Self {
        let limit = Size {
            bytes: if guard == Guard::Watched { space.bytes.value() } else { u64::MAX },
            inodes: if matches!(guard, Guard::Watched | Guard::QuotaGroup) {
                space.inodes()
            } else {
                u64::MAX
            },
        };
        Self { area, skip, guard, limit, inside: OnceLock::new() }
    }

    /// For a loop image: what its file takes, and what more it will once all that was written has reached it.
    fn image_bytes(&self) -> (u64, u64) {
        let taken = self.area.image().metadata().map_or(0, |image| image.blocks() * 512);
        let inside = self
            .inside
            .get_or_init(|| self.area.open().ok())
            .as_ref()
            .and_then(|top| rustix::fs::fstatvfs(top).ok());
        (
            taken,
            inside
                .map_or(0, |disk| disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize)
                .saturating_sub(taken),
        )
    }

    fn is_over(&self, size: Size) -> bool {
        size.bytes > self.limit.bytes || size.inodes > self.limit.inodes
    }

    /// Whether it has crossed its limit, or gone further past it.
    fn offends(&self, before: Size, now: Size) -> bool {
        let further = (now.bytes > self.limit.bytes && now.bytes > before.bytes.saturating_add(SLACK))
            || (now.inodes > self.limit.inodes && now.inodes > before.inodes);
        self.is_over(now) && (further || !self.is_over(before))
    }
}

/// As of the last measurement.
struct Ledger {
    sizes: Option<Vec<Size>>,
    room: Size,
    level: Level,
    at: Instant,
    took: Duration,
    /// What the agent was last told.
    full: Option<bool>,
    /// The least that the sandbox had written at any time since the disk ran short.
    written: Option<u64>,
}

pub struct Warden {
    watch: Arc<Watch>,
    instance: Instance,
    places: Vec<Place>,
    ledger: Mutex<Ledger>,
    turn: tokio::sync::Mutex<()>,
    summoned: AtomicBool,
}

impl Warden {
    /// It works for as long as the returned value lives. Some back ends have no disk that we can watch.
    pub fn appoint(
        watch: &Arc<Watch>,
        instance: Instance,
        rest: Area,
        home: Option<Area>,
        limits: &Limits,
        start: Start,
    ) -> Option<Arc<Self>> {
        instance.facts().backend.require(Ability::DiskLimits).ok()?;
        let guards = instance.facts().guards;
        let mut places = vec![Place::new(rest, &Area::WORK_FOLDERS, guards[0], limits.disk)];
        let skip = if instance.facts().home_is_layer { &Area::WORK_FOLDERS[..] } else { &[] };
        places.extend(home.map(|home| Place::new(home, skip, guards[1], limits.home_disk)));
        let sizes = (start == Start::Empty).then(|| vec![Size::default(); places.len()]);
        let ledger = Ledger {
            room: sizes.as_ref().map_or(Size::default(), |sizes| room(&places, sizes)),
            sizes,
            level: *lock(&watch.level),
            at: Instant::now(),
            took: Duration::ZERO,
            full: (start != Start::Adopted).then_some(false),
            written: None,
        };
        let (turn, summoned) = Default::default();
        let warden =
            Arc::new(Self { watch: watch.clone(), instance, places, ledger: ledger.into(), turn, summoned });
        lock(&watch.wardens).push(Arc::downgrade(&warden));
        watch.hurry.store(true, Ordering::Relaxed);
        Some(warden)
    }

    pub(super) fn owed(&self) -> u64 {
        self.places
            .iter()
            .filter(|place| place.guard == Guard::LoopImage)
            .map(|place| place.image_bytes().1)
            .sum()
    }

    /// Starts a check if one is due. Returns whether to come again soon.
    pub(super) fn visit(self: &Arc<Self>, level: &Level) -> bool {
        let ledger = lock(&self.ledger);
        let (room, then, since) = (ledger.room, &ledger.level, ledger.at.elapsed());
        let (bytes, inodes) = (
            level.grown.bytes.saturating_sub(then.grown.bytes),
            level.grown.inodes.saturating_sub(then.grown.inodes),
        );
        let period = Duration::from_secs((room.bytes >> 25).min(room.inodes / 2000).max(1));
        let due = ledger.sizes.is_none()
            || bytes > if level.short { 0 } else { room.bytes }
            || inodes > if level.short { 0 } else { room.inodes }
            || (level.changes != then.changes && since > period);
        if due && since > ledger.took && !self.summoned.swap(true, Ordering::Relaxed) {
            let warden = self.clone();
            tokio::spawn(async move {
                warden.check().await;
                warden.summoned.store(false, Ordering::Relaxed);
            });
        }
        due || room.bytes < TIGHT
    }

    /// Before a command or a file call: tells the sandbox if its disk has become full, or has room again.
    pub async fn refresh(&self) {
        let short = lock(&self.watch.level).short && self.watch.check_room().is_err();
        if short || lock(&self.ledger).full != Some(false) {
            self.check().await;
        }
    }

    /// Returns whether the sandbox is past a limit.
    pub async fn check(&self) -> bool {
        let (_turn, _measuring) = (self.turn.lock().await, self.watch.measuring.acquire().await);
        let (level, began) = (self.watch.look(), Instant::now());
        let measured = self.measure(level.short).await;
        let (over, full, kill, told) = {
            let mut ledger = lock(&self.ledger);
            (ledger.level, ledger.at, ledger.took) = (level, Instant::now(), began.elapsed());
            let Ok((sizes, written)) = measured else {
                // The sandbox has gone, or has a folder that nobody here can open. Do not try over and over.
                ledger.sizes.get_or_insert_default();
                ledger.took += Duration::from_secs(1);
                return false;
            };
            let both = || self.places.iter().zip(&sizes);
            let over = both().any(|(place, size)| place.is_over(*size));
            let offends = both()
                .zip(ledger.sizes.iter().flatten())
                .any(|((place, now), before)| place.offends(*before, *now));
            let eats_reserve =
                written.zip(ledger.written).is_some_and(|(now, least)| now > least.saturating_add(4 * SLACK));
            ledger.written = written
                .map(|now| ledger.written.filter(|_| !eats_reserve).map_or(now, |least| least.min(now)));
            ledger.room = room(&self.places, &sizes);
            // Past a limit, growth is counted from the least that there has been, so that small steps add up.
            let before = ledger.sizes.take().filter(|_| over && !offends).unwrap_or_default();
            let least = |(at, now): (usize, &Size)| match before
                .get(at)
                .filter(|before| self.places[at].is_over(**before))
            {
                Some(before) => {
                    Size { bytes: before.bytes.min(now.bytes), inodes: before.inodes.min(now.inodes) }
                }
                None => *now,
            };
            ledger.sizes = Some(sizes.iter().enumerate().map(least).collect());
            (over, over || level.short, offends || eats_reserve, ledger.full)
        };
        if kill || told != Some(full) {
            let told = self.instance.set_disk_full(full, kill).await;
            lock(&self.ledger).full = told.ok().map(|()| full);
        }
        over
    }

    /// Each place's size, and if the disk is `short`, a figure that rises with all that the sandbox writes.
    async fn measure(&self, short: bool) -> Result<(Vec<Size>, Option<u64>)> {
        let (nameless, written) = self.instance.unseen_writes(short).await;
        let mut sizes = Vec::new();
        for (place, nameless) in self.places.iter().zip(if self.places.len() == 1 {
            [nameless[0].saturating_add(nameless[1]), 0]
        } else {
            nameless
        }) {
            sizes.push(match place.guard {
                Guard::LoopImage | Guard::ProjectQuota if !short => Size::default(),
                Guard::LoopImage => {
                    let (taken, owed) = place.image_bytes();
                    Size { bytes: taken + owed, inodes: 0 }
                }
                _ => measure(&place.area, place.skip)
                    .await
                    .map(|size| Size { bytes: size.bytes.saturating_add(nameless), ..size })?,
            });
        }
        let total = sizes
            .iter()
            .map(|size| size.bytes.saturating_add(size.inodes.saturating_mul(4096)))
            .fold(written, u64::saturating_add);
        Ok((sizes, short.then_some(total)))
    }
}

fn room(places: &[Place], sizes: &[Size]) -> Size {
    let least = |part: fn(&Size) -> u64| {
        places
            .iter()
            .zip(sizes)
            .map(|(place, size)| part(&place.limit).saturating_sub(part(size)))
            .min()
            .unwrap_or(0)
    };
    Size { bytes: least(|size| size.bytes), inodes: least(|size| size.inodes) }
}
