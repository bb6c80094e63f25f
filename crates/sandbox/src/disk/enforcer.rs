//! Holds one running sandbox to its disk limits.
//!
//! Past a limit, the commands that write to that area are killed, and its files stay. New commands can then delete
//! there, but not write, until there is room again. A sandbox that writes into the reserve loses all its commands.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use arenite_common::{Result, lock};
use arenite_image::tree::Size;
use arenite_isolation::{Ability, Area, Enforcement, Limits};
use arenite_protocol::{DiskAreas, DiskKill, Growth};

use super::area::{Contents, WatchedArea};
use super::monitor::{AskAgain, DiskMonitor, FAR, NEAR_LIMIT, Reading, Watched};
use super::overrun::{Overrun, SLACK, Step};
use super::volume::VolumeWriter;
use crate::instance::Instance;

/// The places in the list of areas. A sandbox with no separate home has only the first.
const ROOTFS: usize = 0;
const HOME: usize = 1;

/// How a sandbox came to be running, which says what is known of its files.
#[derive(Clone, Copy, PartialEq)]
pub enum StartKind {
    /// It has just been launched, with no files of its own.
    First,
    /// It has just been launched, with files from an earlier start.
    Restart,
    /// It has been running, and its agent may have been told that the disk is full.
    Adopted,
}

/// What the agent is told.
#[derive(Clone, PartialEq)]
enum Full {
    Nothing,
    Areas(DiskAreas),
    Everything,
}

struct Measurement {
    /// Of each area.
    sizes: Vec<Size>,
    /// While the disk is short: a figure that rises with all that the sandbox writes.
    written: Option<u64>,
}

/// As of the last measurement.
struct State {
    /// Of each area. `None` until there has been a measurement, and empty if the first has failed.
    sizes: Option<Vec<Size>>,
    /// For each area, if it is past its limit.
    overruns: Vec<Option<Overrun>>,
    /// The least that any area has left.
    headroom: Size,
    reading: Reading,
    measured_at: Instant,
    measuring_took: Duration,
    /// `None` if it is not known what the agent was last told.
    agent_knows: Option<Full>,
    /// The least that the sandbox had written at any time since the disk ran short.
    least_written: Option<u64>,
}

pub struct DiskEnforcer {
    monitor: Arc<DiskMonitor>,
    instance: Instance,
    /// Empty on a back end that has no disk that we can monitor.
    areas: Vec<WatchedArea>,
    volumes: Vec<Arc<VolumeWriter>>,
    state: Mutex<State>,
    /// Held for a whole check.
    checking: tokio::sync::Mutex<()>,
    check_is_pending: AtomicBool,
    on_kill: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl DiskEnforcer {
    /// It works for as long as the returned value lives. Some back ends have no disk that we can monitor.
    pub fn start(
        monitor: &Arc<DiskMonitor>,
        instance: Instance,
        rootfs: Area,
        home: Option<Area>,
        limits: &Limits,
        start: StartKind,
    ) -> Option<Arc<Self>> {
        let has_areas = instance.facts().backend.can(Ability::DiskLimits);
        let volumes = VolumeWriter::all_of(monitor, &instance, start == StartKind::Adopted);
        if !has_areas && volumes.is_empty() {
            return None;
        }
        let areas = match home {
            _ if !has_areas => Vec::new(),
            Some(home) => vec![
                WatchedArea::new(&instance, rootfs, Contents::OutsideHome, limits.disk),
                WatchedArea::new(&instance, home, Contents::Home, limits.home_disk),
            ],
            None => vec![WatchedArea::new(&instance, rootfs, Contents::All, limits.disk)],
        };
        let mut state = State {
            sizes: None,
            overruns: areas.iter().map(|_| None).collect(),
            headroom: Size::default(),
            reading: monitor.latest(),
            measured_at: Instant::now(),
            measuring_took: Duration::ZERO,
            agent_knows: if start == StartKind::Adopted { None } else { Some(Full::Nothing) },
            least_written: None,
        };
        if start == StartKind::First {
            state.set_sizes(&areas, vec![Size::default(); areas.len()]);
        }
        let enforcer = Arc::new(Self {
            monitor: monitor.clone(),
            instance,
            areas,
            volumes,
            state: state.into(),
            checking: Default::default(),
            check_is_pending: AtomicBool::new(false),
            on_kill: OnceLock::new(),
        });
        if has_areas {
            monitor.watch(Arc::<Self>::downgrade(&enforcer));
        }
        Some(enforcer)
    }

    /// `notify` is called each time that the agent is told to kill what writes.
    pub fn on_kill(&self, notify: impl Fn() + Send + Sync + 'static) {
        self.on_kill.get_or_init(|| Box::new(notify));
    }

    /// Before a command or a file call: tells the sandbox if its disk has become full, or has room again.
    pub async fn refresh(&self) {
        self.refresh_volumes().await;
        let is_short = self.monitor.latest().is_short && self.monitor.check_room().is_err();
        if is_short || lock(&self.state).agent_knows != Some(Full::Nothing) {
            self.check().await;
        }
    }

    /// As [`Self::refresh`], for its volumes alone.
    pub async fn refresh_volumes(&self) {
        for volume in &self.volumes {
            volume.refresh().await;
        }
    }

    /// Where a volume is mounted that is past its size.
    pub async fn find_full_volume(&self) -> Option<&Path> {
        for volume in &self.volumes {
            if volume.is_full().await {
                return Some(&volume.destination);
            }
        }
        None
    }

    /// For a sandbox that serves a volume's files: refuses this much more of an upload unless the volume has room.
    pub async fn admit_upload(&self, bytes: u64) -> Result<()> {
        for volume in &self.volumes {
            volume.admit_upload(bytes).await?;
        }
        Ok(())
    }

    /// Returns whether the sandbox is past a limit.
    pub async fn check(&self) -> bool {
        if self.areas.is_empty() {
            return false;
        }
        let _checking = self.checking.lock().await;
        let _measuring = self.monitor.measuring.acquire().await;
        let has_killed = self.enforce(false).await;
        if has_killed {
            self.enforce(true).await;
        }
        lock(&self.state).overruns.iter().any(Option::is_some)
    }

    /// Measures, and tells the agent what follows. Returns whether that was a kill.
    async fn enforce(&self, is_after_kill: bool) -> bool {
        let reading = self.monitor.read();
        let began = Instant::now();
        let measured = self.measure(reading.is_short).await;
        let (full, kill) = {
            let mut state = lock(&self.state);
            let since_last = state.measured_at.elapsed() + state.measuring_took;
            state.reading = reading;
            state.measured_at = Instant::now();
            state.measuring_took = began.elapsed();
            let Ok(measured) = measured else {
                // The sandbox has gone, or has a folder that nobody here can open. Do not try over and over.
                state.sizes.get_or_insert_default();
                state.measuring_took += Duration::from_secs(1);
                return false;
            };
            let kill = self.choose_kill(&mut state, &measured, since_last, is_after_kill);
            state.set_sizes(&self.areas, measured.sizes);
            let full = if reading.is_short { Full::Everything } else { self.what_is_full(&state.overruns) };
            (full, kill)
        };
        self.tell_agent(full, kill).await;
        kill != DiskKill::Nobody
    }

    fn choose_kill(
        &self,
        state: &mut State,
        measured: &Measurement,
        since_last: Duration,
        is_after_kill: bool,
    ) -> DiskKill {
        let step = state.update_overruns(&self.areas, &measured.sizes, is_after_kill);
        let writes_into_reserve = state.update_written(measured.written);
        if writes_into_reserve {
            return DiskKill::Everyone;
        }
        let Some((area, step)) = step else { return DiskKill::Nobody };
        let least_written = self.least_written_by_culprit(area, state.sizes.as_deref(), &measured.sizes);
        let growth = Growth { within: since_last, least_written };
        match step {
            Step::KillCulprit => DiskKill::Culprit(growth),
            Step::KillWriters => DiskKill::Writers(growth),
            Step::KillEveryone | Step::RefuseEverything => DiskKill::Everyone,
        }
    }

    async fn tell_agent(&self, full: Full, kill: DiskKill) {
        let kills = kill != DiskKill::Nobody;
        if !kills && lock(&self.state).agent_knows.as_ref() == Some(&full) {
            return;
        }
        if kills && let Some(notify) = self.on_kill.get() {
            notify();
        }
        let answer = match &full {
            Full::Nothing => self.instance.set_disk_full(false, kills).await,
            Full::Areas(areas) => self.instance.set_disk_areas(areas.clone(), kill).await,
            Full::Everything => self.instance.set_disk_full(true, kills).await,
        };
        lock(&self.state).agent_knows = if answer.is_ok() { Some(full) } else { None };
    }

    fn what_is_full(&self, overruns: &[Option<Overrun>]) -> Full {
        let Some(step) = overruns.iter().flatten().map(|overrun| overrun.step).max() else {
            return Full::Nothing;
        };
        if self.areas.len() == 1 || step == Step::RefuseEverything {
            return Full::Everything;
        }
        let facts = self.instance.facts();
        let is_container = facts.backend.can(Ability::Container);
        Full::Areas(DiskAreas {
            root: if is_container { "/".into() } else { self.areas[ROOTFS].files.0.clone() },
            home: facts.layout.home.clone(),
            root_is_full: overruns[ROOTFS].is_some(),
            home_is_full: overruns[HOME].is_some(),
            strict: step == Step::KillEveryone,
        })
    }

    /// The kernel counts a process's writes to all disks together. So to be blamed for the growth of the area
    /// at `index`, it must have written half of that growth, and all that the other area holds.
    fn least_written_by_culprit(&self, index: usize, before: Option<&[Size]>, now: &[Size]) -> u64 {
        let before = before.and_then(|sizes| sizes.get(index)).map_or(0, |size| size.bytes);
        let half_of_growth = (now[index].bytes.saturating_sub(before) / 2).max(SLACK.bytes);
        let other = if index == ROOTFS { HOME } else { ROOTFS };
        match self.areas.get(other) {
            None => half_of_growth,
            // It has not been measured.
            Some(area) if area.is_limited_by_kernel() => u64::MAX,
            Some(_) => half_of_growth.saturating_add(now[other].bytes),
        }
    }

    async fn measure(&self, disk_is_short: bool) -> Result<Measurement> {
        let processes = self.instance.disk_use_of_processes(disk_is_short).await;
        let mut sizes = Vec::new();
        let mut written = processes.bytes_written;
        for area in &self.areas {
            let mut size = Size::default();
            if disk_is_short || !area.is_limited_by_kernel() {
                size = area.size(&self.instance, processes.deleted_files).await?;
            }
            written = written.saturating_add(size.bytes).saturating_add(size.inodes.saturating_mul(4096));
            sizes.push(size);
        }
        Ok(Measurement { sizes, written: disk_is_short.then_some(written) })
    }
}

impl Watched for DiskEnforcer {
    fn unflushed_bytes(&self) -> u64 {
        self.areas.iter().map(WatchedArea::unflushed_bytes).sum()
    }

    fn check_if_due(self: Arc<Self>, now: &Reading) -> AskAgain {
        let state = lock(&self.state);
        let is_due = state.check_is_due(now);
        // Measuring takes at most half of the time.
        let has_rested = state.measured_at.elapsed() > state.measuring_took;
        if is_due && has_rested && !self.check_is_pending.swap(true, Ordering::Relaxed) {
            let enforcer = self.clone();
            tokio::spawn(async move {
                enforcer.check().await;
                enforcer.check_is_pending.store(false, Ordering::Relaxed);
            });
        }
        if is_due || state.headroom.bytes < NEAR_LIMIT {
            return AskAgain::Soon;
        }
        let has_loop_image = self.areas.iter().any(|area| area.enforcement == Enforcement::LoopImage);
        let is_being_checked = self.check_is_pending.load(Ordering::Relaxed);
        if state.is_far_from_due(now) && !has_loop_image && !is_being_checked {
            return AskAgain::MuchLater;
        }
        AskAgain::AtTheNextChange
    }
}

impl State {
    fn check_is_due(&self, now: &Reading) -> bool {
        if self.sizes.is_none() {
            return true;
        }
        let allowed = if now.is_short { Size::default() } else { self.headroom };
        now.may_have_filled(&self.reading, allowed, self.measured_at.elapsed())
    }

    fn is_far_from_due(&self, now: &Reading) -> bool {
        let bytes = now.grown.bytes.saturating_sub(self.reading.grown.bytes);
        let inodes = now.grown.inodes.saturating_sub(self.reading.grown.inodes);
        !now.is_short
            && self.agent_knows == Some(Full::Nothing)
            && self.headroom.bytes.saturating_sub(bytes) > FAR.bytes
            && self.headroom.inodes.saturating_sub(inodes) > FAR.inodes
    }

    fn set_sizes(&mut self, areas: &[WatchedArea], sizes: Vec<Size>) {
        self.headroom = Size { bytes: u64::MAX, inodes: u64::MAX };
        for (area, size) in areas.iter().zip(&sizes) {
            let left = area.headroom(*size);
            self.headroom.bytes = self.headroom.bytes.min(left.bytes);
            self.headroom.inodes = self.headroom.inodes.min(left.inodes);
        }
        self.sizes = Some(sizes);
    }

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
            if !area.is_over(size) {
                self.overruns[index] = None;
            } else if let Some(overrun) = &mut self.overruns[index] {
                if is_after_kill {
                    overrun.note_size_after_kill(size);
                } else if let Some(step) = overrun.update(size, area.limit) {
                    steps.push((index, step));
                }
            } else {
                self.overruns[index] = Some(Overrun::new(size));
                // A sandbox may start past its limit, through no fault of what runs now.
                if was_measured {
                    steps.push((index, Step::KillCulprit));
                }
            }
        }
        steps.into_iter().max_by_key(|(_, step)| *step)
    }

    /// Returns whether the sandbox has gone on writing while the disk is short.
    fn update_written(&mut self, now: Option<u64>) -> bool {
        let (Some(now), Some(least)) = (now, self.least_written) else {
            self.least_written = now;
            return false;
        };
        let has_written = now > least.saturating_add(4 * SLACK.bytes);
        self.least_written = Some(if has_written { now } else { least.min(now) });
        has_written
    }
}
