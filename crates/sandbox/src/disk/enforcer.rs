//! Holds one running sandbox to its disk limits.
//!
//! Past a limit, the commands that write to that area are killed, and its files stay. New commands can then delete
//! there, but not write, until there is room again. A sandbox that writes into the reserve loses all its commands.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use arenite_common::{Result, lock};
use arenite_image::tree::Size;
use arenite_isolation::{Ability, Area, DiskLimit, Enforcement, Limits};
use arenite_protocol::{DiskAreas, DiskKill, Growth};

use super::overrun::{Overrun, SLACK, Step};
use super::{DiskMonitor, Level, measure};
use crate::instance::Instance;

/// With less room than this, the file system is looked at quickly even while nothing happens.
const TIGHT: u64 = 1 << 30;

/// What is known of a sandbox's files when its enforcer takes over.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Empty,
    WithHome,
    /// It has been running, and its agent may have been told that the disk is full.
    Adopted,
}

struct WatchedArea {
    files: Area,
    skip: &'static [&'static str],
    enforcement: Enforcement,
    /// Of what the kernel does not limit.
    limit: Size,
    /// A loop image's file system, once that has been looked at.
    inside: OnceLock<Option<OwnedFd>>,
}

impl WatchedArea {
    fn new(files: Area, skip: &'static [&'static str], enforcement: Enforcement, space: DiskLimit) -> Self {
        let limit = Size {
            bytes: if enforcement == Enforcement::Watched { space.bytes.value() } else { u64::MAX },
            inodes: if matches!(enforcement, Enforcement::Watched | Enforcement::QuotaGroup) {
                space.inodes()
            } else {
                u64::MAX
            },
        };
        Self { files, skip, enforcement, limit, inside: OnceLock::new() }
    }

    /// For a loop image: what its file takes, and what more it will once all that was written has reached it.
    fn image_bytes(&self) -> (u64, u64) {
        let taken = self.files.image().metadata().map_or(0, |image| image.blocks() * 512);
        let inside = self
            .inside
            .get_or_init(|| self.files.open().ok())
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
}

/// What the agent is told.
#[derive(Clone, PartialEq)]
enum Full {
    Nothing,
    Areas(DiskAreas),
    Everything,
}

/// As of the last measurement.
struct State {
    /// `None` until there has been one.
    sizes: Option<Vec<Size>>,
    /// For each area, if it is past its limit.
    overruns: [Option<Overrun>; 2],
    room: Size,
    level: Level,
    at: Instant,
    took: Duration,
    /// `None` if it is not known what the agent was last told.
    told: Option<Full>,
    /// The least that the sandbox had written at any time since the disk ran short.
    written: Option<u64>,
}

pub struct DiskEnforcer {
    monitor: Arc<DiskMonitor>,
    instance: Instance,
    areas: Vec<WatchedArea>,
    state: Mutex<State>,
    turn: tokio::sync::Mutex<()>,
    check_is_pending: AtomicBool,
}

impl DiskEnforcer {
    /// It works for as long as the returned value lives. Some back ends have no disk that we can monitor.
    pub fn start(
        monitor: &Arc<DiskMonitor>,
        instance: Instance,
        rootfs: Area,
        home: Option<Area>,
        limits: &Limits,
        start: Start,
    ) -> Option<Arc<Self>> {
        instance.facts().backend.require(Ability::DiskLimits).ok()?;
        let enforcement = instance.facts().disk_enforcement;
        let mut areas = vec![WatchedArea::new(rootfs, &Area::WORK_FOLDERS, enforcement[0], limits.disk)];
        let skip = if instance.facts().home_is_layer { &Area::WORK_FOLDERS[..] } else { &[] };
        areas.extend(home.map(|home| WatchedArea::new(home, skip, enforcement[1], limits.home_disk)));
        let sizes = (start == Start::Empty).then(|| vec![Size::default(); areas.len()]);
        let state = State {
            room: sizes.as_ref().map_or(Size::default(), |sizes| room(&areas, sizes)),
            sizes,
            level: *lock(&monitor.level),
            at: Instant::now(),
            took: Duration::ZERO,
            overruns: Default::default(),
            told: (start != Start::Adopted).then_some(Full::Nothing),
            written: None,
        };
        let (turn, check_is_pending) = Default::default();
        let enforcer = Arc::new(Self {
            monitor: monitor.clone(),
            instance,
            areas,
            state: state.into(),
            turn,
            check_is_pending,
        });
        lock(&monitor.enforcers).push(Arc::downgrade(&enforcer));
        monitor.hurry.store(true, Ordering::Relaxed);
        Some(enforcer)
    }

    pub(super) fn owed(&self) -> u64 {
        self.areas
            .iter()
            .filter(|area| area.enforcement == Enforcement::LoopImage)
            .map(|area| area.image_bytes().1)
            .sum()
    }

    /// Starts a check if one is due. Returns whether to come again soon.
    pub(super) fn check_if_due(self: &Arc<Self>, level: &Level) -> bool {
        let state = lock(&self.state);
        let (room, then, since) = (state.room, &state.level, state.at.elapsed());
        let (bytes, inodes) = (
            level.grown.bytes.saturating_sub(then.grown.bytes),
            level.grown.inodes.saturating_sub(then.grown.inodes),
        );
        let period = Duration::from_secs((room.bytes >> 25).min(room.inodes / 2000).max(1));
        let due = state.sizes.is_none()
            || bytes > if level.short { 0 } else { room.bytes }
            || inodes > if level.short { 0 } else { room.inodes }
            || (level.changes != then.changes && since > period);
        if due && since > state.took && !self.check_is_pending.swap(true, Ordering::Relaxed) {
            let enforcer = self.clone();
            tokio::spawn(async move {
                enforcer.check().await;
                enforcer.check_is_pending.store(false, Ordering::Relaxed);
            });
        }
        due || room.bytes < TIGHT
    }

    /// Before a command or a file call: tells the sandbox if its disk has become full, or has room again.
    pub async fn refresh(&self) {
        let short = lock(&self.monitor.level).short && self.monitor.check_room().is_err();
        if short || lock(&self.state).told != Some(Full::Nothing) {
            self.check().await;
        }
    }

    /// Returns whether the sandbox is past a limit.
    pub async fn check(&self) -> bool {
        let (_turn, _measuring) = (self.turn.lock().await, self.monitor.measuring.acquire().await);
        if self.enforce(false).await {
            self.enforce(true).await;
        }
        lock(&self.state).overruns.iter().any(Option::is_some)
    }

    /// Measures, and tells the agent what follows. Returns whether that was a kill.
    async fn enforce(&self, is_after_kill: bool) -> bool {
        let (level, began) = (self.monitor.look(), Instant::now());
        let measured = self.measure(level.short).await;
        let (full, kill, told) = {
            let mut state = lock(&self.state);
            let since_last = state.at.elapsed() + state.took;
            (state.level, state.at, state.took) = (level, Instant::now(), began.elapsed());
            let Ok((sizes, written)) = measured else {
                // The sandbox has gone, or has a folder that nobody here can open. Do not try over and over.
                state.sizes.get_or_insert_default();
                state.took += Duration::from_secs(1);
                return false;
            };
            let step = state.update_overruns(&self.areas, &sizes, is_after_kill);
            let eats_reserve = state.update_written(written);
            let kill = match step {
                _ if eats_reserve => DiskKill::Everyone,
                None => DiskKill::Nobody,
                Some((area, step)) => {
                    let least_written = self.least_written(area, state.sizes.as_deref(), &sizes);
                    let growth = Growth { within: since_last, least_written };
                    match step {
                        Step::KillCulprit => DiskKill::Culprit(growth),
                        Step::KillWriters => DiskKill::Writers(growth),
                        Step::KillEveryone | Step::RefuseEverything => DiskKill::Everyone,
                    }
                }
            };
            state.room = room(&self.areas, &sizes);
            state.sizes = Some(sizes);
            let full = if level.short { Full::Everything } else { self.what_is_full(&state.overruns) };
            (full, kill, state.told.clone())
        };
        let kills = kill != DiskKill::Nobody;
        if kills || told.as_ref() != Some(&full) {
            let answer = match &full {
                Full::Nothing => self.instance.set_disk_full(false, kills).await,
                Full::Areas(areas) => self.instance.set_disk_areas(areas.clone(), kill).await,
                Full::Everything => self.instance.set_disk_full(true, kills).await,
            };
            lock(&self.state).told = answer.is_ok().then_some(full);
        }
        kills
    }

    fn what_is_full(&self, overruns: &[Option<Overrun>; 2]) -> Full {
        let Some(step) = overruns.iter().flatten().map(|overrun| overrun.step).max() else {
            return Full::Nothing;
        };
        if self.areas.len() == 1 || step == Step::RefuseEverything {
            return Full::Everything;
        }
        let facts = self.instance.facts();
        let is_container = facts.backend.can(Ability::Container);
        Full::Areas(DiskAreas {
            root: if is_container { "/".into() } else { self.areas[0].files.0.clone() },
            home: facts.layout.home.clone(),
            root_is_full: overruns[0].is_some(),
            home_is_full: overruns[1].is_some(),
            strict: step == Step::KillEveryone,
        })
    }

    /// More than the other area holds, by a good part of what the area at `index` has grown.
    fn least_written(&self, index: usize, before: Option<&[Size]>, now: &[Size]) -> u64 {
        let before = before.and_then(|sizes| sizes.get(index)).map_or(0, |size| size.bytes);
        let least = (now[index].bytes.saturating_sub(before) / 2).max(SLACK.bytes);
        match self.areas.get(1 - index).map(|other| other.enforcement) {
            None => least,
            // It has not been measured.
            Some(Enforcement::LoopImage | Enforcement::ProjectQuota) => u64::MAX,
            Some(Enforcement::Watched | Enforcement::QuotaGroup) => {
                least.saturating_add(now[1 - index].bytes)
            }
        }
    }

    /// Each area's size, and if the disk is `short`, a figure that rises with all that the sandbox writes.
    async fn measure(&self, short: bool) -> Result<(Vec<Size>, Option<u64>)> {
        let (nameless, written) = self.instance.unseen_writes(short).await;
        let mut sizes = Vec::new();
        for (area, nameless) in self.areas.iter().zip(if self.areas.len() == 1 {
            [nameless[0].saturating_add(nameless[1]), 0]
        } else {
            nameless
        }) {
            sizes.push(match area.enforcement {
                Enforcement::LoopImage | Enforcement::ProjectQuota if !short => Size::default(),
                Enforcement::LoopImage => {
                    let (taken, owed) = area.image_bytes();
                    Size { bytes: taken + owed, inodes: 0 }
                }
                _ => {
                    let size = measure(&area.files, area.skip).await?;
                    let uploads = self.instance.bytes_being_uploaded();
                    let uploads =
                        if self.areas.len() == 1 { uploads.iter().sum() } else { uploads[sizes.len()] };
                    // Where the worker can be looked into, its uploads are among the nameless files.
                    Size { bytes: size.bytes.saturating_add(nameless.max(uploads)), ..size }
                }
            });
        }
        let total = sizes
            .iter()
            .map(|size| size.bytes.saturating_add(size.inodes.saturating_mul(4096)))
            .fold(written, u64::saturating_add);
        Ok((sizes, short.then_some(total)))
    }
}

impl State {
    /// Returns the hardest step that is due, and the index of its area.
    fn update_overruns(
        &mut self,
        areas: &[WatchedArea],
        sizes: &[Size],
        is_after_kill: bool,
    ) -> Option<(usize, Step)> {
        let was_measured = self.sizes.as_ref().is_some_and(|sizes| !sizes.is_empty());
        let mut steps = Vec::new();
        for (index, (area, &size)) in areas.iter().zip(sizes).enumerate() {
            match &mut self.overruns[index] {
                overrun if !area.is_over(size) => *overrun = None,
                Some(overrun) if is_after_kill => overrun.note_size_after_kill(size),
                Some(overrun) => steps.extend(overrun.update(size, area.limit).map(|step| (index, step))),
                overrun @ None => {
                    *overrun = Some(Overrun::new(size));
                    // A sandbox may start past its limit, through no fault of what runs now.
                    if was_measured {
                        steps.push((index, Step::KillCulprit));
                    }
                }
            }
        }
        steps.into_iter().max_by_key(|(_, step)| *step)
    }

    /// Returns whether the sandbox has gone on writing while the disk is short.
    fn update_written(&mut self, now: Option<u64>) -> bool {
        let Some((now, least)) = now.zip(self.written) else {
            self.written = now;
            return false;
        };
        let has_written = now > least.saturating_add(4 * SLACK.bytes);
        self.written = Some(if has_written { now } else { least.min(now) });
        has_written
    }
}

fn room(areas: &[WatchedArea], sizes: &[Size]) -> Size {
    let least = |part: fn(&Size) -> u64| {
        areas
            .iter()
            .zip(sizes)
            .map(|(area, size)| part(&area.limit).saturating_sub(part(size)))
            .min()
            .unwrap_or(0)
    };
    Size { bytes: least(|size| size.bytes), inodes: least(|size| size.inodes) }
}
