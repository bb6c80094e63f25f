//! Holds a volume to its size where the kernel does not.
//!
//! A process has one enforcer for a volume, however many of its sandboxes write to it. The steps are those for a
//! sandbox's own area. But the growth may be another sandbox's doing, so a command is killed only on evidence, and a
//! whole sandbox's commands only if they have written something, until the last step.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use arenite_common::units::show_size;
use arenite_common::{ErrorKind, Result, lock};
use arenite_image::tree::Size;
use arenite_isolation::{DiskLimit, Enforcement, VolumeAccess, WritableVolume};
use arenite_protocol::{DiskKill, Growth, VolumeState};

use super::area::WatchedArea;
use super::measure::{measure, walk_inside};
use super::monitor::{AskAgain, DiskMonitor, NEAR_LIMIT, Reading, Watched};
use super::overrun::{Overrun, Step};
use crate::instance::Instance;

/// How long a check waits for the agents' answers.
const PATIENCE: Duration = Duration::from_secs(5);

const WALK_TIMEOUT: Duration = Duration::from_secs(60);

/// By the path of the volume's area.
static ENFORCERS: Mutex<BTreeMap<PathBuf, Weak<VolumeEnforcer>>> = Mutex::new(BTreeMap::new());

/// A sandbox's writable mount of a volume. The size is enforced for as long as any of these lives.
pub struct VolumeWriter {
    pub destination: PathBuf,
    enforcer: Arc<VolumeEnforcer>,
    instance: Instance,
    /// `None` if it is not known what the agent was last told.
    agent_knows: Mutex<Option<VolumeState>>,
    /// What the sandbox's processes had written to any disk when the volume was found to be full.
    bytes_written: AtomicU64,
}

struct VolumeEnforcer {
    monitor: Arc<DiskMonitor>,
    area: WatchedArea,
    writers: Mutex<Vec<Weak<VolumeWriter>>>,
    state: Mutex<State>,
    /// Held for a whole check.
    checking: tokio::sync::Mutex<()>,
    check_is_pending: AtomicBool,
}

/// As of the last measurement.
struct State {
    /// `None` until there has been one.
    size: Option<Size>,
    /// The bytes of uploads that have been let in since it began.
    admitted: u64,
    overrun: Option<Overrun>,
    reading: Reading,
    measured_at: Instant,
    measuring_took: Duration,
}

impl VolumeWriter {
    pub fn all_of(monitor: &Arc<DiskMonitor>, instance: &Instance, is_adopted: bool) -> Vec<Arc<Self>> {
        let mut writers = Vec::new();
        for volume in &instance.facts().writable_volumes {
            if volume.enforcement == Enforcement::ProjectQuota {
                continue;
            }
            let enforcer = VolumeEnforcer::shared(monitor, volume);
            let writer = Arc::new(Self {
                destination: volume.destination.clone(),
                enforcer: enforcer.clone(),
                instance: instance.clone(),
                agent_knows: Mutex::new(if is_adopted { None } else { Some(VolumeState::HasRoom) }),
                bytes_written: AtomicU64::new(0),
            });
            let mut all = lock(&enforcer.writers);
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(&writer));
            writers.push(writer);
        }
        writers
    }

    /// Before a command or a file call: tells the sandbox if the volume is full, or has room again.
    pub async fn refresh(&self) {
        if self.enforcer.area.is_limited_by_kernel() {
            return;
        }
        let has_room = {
            let state = lock(&self.enforcer.state);
            state.size.is_some() && state.overrun.is_none()
        };
        if !has_room || *lock(&self.agent_knows) != Some(VolumeState::HasRoom) {
            self.enforcer.check().await;
        } else {
            self.enforcer.check_now_if_due().await;
        }
    }

    pub async fn is_full(&self) -> bool {
        self.refresh().await;
        lock(&self.enforcer.state).overrun.is_some()
    }

    /// So an upload is refused at the size, and not some time after it.
    pub async fn admit_upload(&self, bytes: u64) -> Result<()> {
        let enforcer = &self.enforcer;
        if enforcer.try_to_admit(bytes) {
            return Ok(());
        }
        enforcer.check().await;
        if enforcer.try_to_admit(bytes) {
            return Ok(());
        }
        Err(ErrorKind::Exhausted.error(format!(
            "no space left in the volume, whose size is {}; delete some files",
            show_size(enforcer.area.limit.bytes)
        )))
    }

    fn serves_file_calls(&self) -> bool {
        self.destination == Path::new(VolumeAccess::FOR_FILE_CALLS)
    }

    async fn choose_kill(&self, step: Step, within: Duration) -> DiskKill {
        // The counter has the writes to all disks, so it can clear a sandbox, but cannot blame a command.
        let growth = Growth { within, least_written: u64::MAX };
        let written = self.instance.disk_use_of_processes(true).await.bytes_written;
        match step {
            Step::KillCulprit => {
                self.bytes_written.store(written, Ordering::Relaxed);
                DiskKill::Culprit(growth)
            }
            Step::KillEveryone if written != self.bytes_written.load(Ordering::Relaxed) => DiskKill::Everyone,
            Step::KillWriters | Step::KillEveryone => DiskKill::Writers(growth),
            Step::RefuseEverything => DiskKill::Everyone,
        }
    }

    async fn tell_agent(self: Arc<Self>, state: VolumeState, step: Option<Step>, within: Duration) {
        let kill = match step {
            Some(step) if !self.serves_file_calls() => self.choose_kill(step, within).await,
            _ => DiskKill::Nobody,
        };
        if kill == DiskKill::Nobody && *lock(&self.agent_knows) == Some(state) {
            return;
        }
        // The workers of a sandbox for file calls have the volume as their root.
        let path = if self.serves_file_calls() { "/".into() } else { self.destination.clone() };
        let answer = self.instance.set_volume_state(path, state, kill).await;
        *lock(&self.agent_knows) = if answer.is_ok() { Some(state) } else { None };
    }
}

impl VolumeEnforcer {
    fn shared(monitor: &Arc<DiskMonitor>, volume: &WritableVolume) -> Arc<Self> {
        let mut enforcers = lock(&ENFORCERS);
        enforcers.retain(|_, enforcer| enforcer.strong_count() > 0);
        if let Some(enforcer) = enforcers.get(&volume.area.0).and_then(Weak::upgrade)
            && Arc::ptr_eq(&enforcer.monitor, monitor)
        {
            return enforcer;
        }
        let limit = DiskLimit::of_volume(volume.size_bytes);
        let enforcer = Arc::new(Self {
            monitor: monitor.clone(),
            area: WatchedArea::plain(volume.area.clone(), volume.enforcement, limit),
            writers: Mutex::default(),
            state: Mutex::new(State {
                size: None,
                admitted: 0,
                overrun: None,
                reading: monitor.latest(),
                measured_at: Instant::now(),
                measuring_took: Duration::ZERO,
            }),
            checking: Default::default(),
            check_is_pending: AtomicBool::new(false),
        });
        enforcers.insert(volume.area.0.clone(), Arc::downgrade(&enforcer));
        monitor.watch(Arc::<Self>::downgrade(&enforcer));
        enforcer
    }

    fn writers(&self) -> Vec<Arc<VolumeWriter>> {
        lock(&self.writers).iter().filter_map(Weak::upgrade).collect()
    }

    fn try_to_admit(&self, bytes: u64) -> bool {
        let mut state = lock(&self.state);
        let admitted = state.admitted.saturating_add(bytes);
        let fits = admitted <= self.area.headroom(state.size.unwrap_or_default()).bytes;
        if fits {
            state.admitted = admitted;
        }
        fits
    }

    fn is_due(&self, state: &State, now: &Reading) -> bool {
        match state.size {
            Some(size) => {
                now.may_have_filled(&state.reading, self.area.headroom(size), state.measured_at.elapsed())
            }
            None => true,
        }
    }

    /// The last command may have filled the volume since the monitor last looked.
    async fn check_now_if_due(&self) {
        let now = self.monitor.read();
        let may_be_over = {
            let state = lock(&self.state);
            let headroom = self.area.headroom(state.size.unwrap_or_default());
            now.may_have_filled(&state.reading, headroom, Duration::ZERO)
        };
        if may_be_over {
            self.check().await;
        }
    }

    async fn check(&self) {
        let asked_at = Instant::now();
        let _checking = self.checking.lock().await;
        {
            // Callers that have waited together share a measurement.
            let state = lock(&self.state);
            if state.size.is_some()
                && state.measured_at.saturating_duration_since(asked_at) > state.measuring_took
            {
                return;
            }
        }
        if self.enforce(false).await {
            self.enforce(true).await;
        }
    }

    /// Measures, and tells every writer what follows. Returns whether that was a kill.
    async fn enforce(&self, is_after_kill: bool) -> bool {
        let reading = self.monitor.read();
        let began = Instant::now();
        let admitted_before = lock(&self.state).admitted;
        let measured = self.measure().await;
        let (volume_state, step, within) = {
            let mut state = lock(&self.state);
            let within = state.measured_at.elapsed() + state.measuring_took;
            state.reading = reading;
            state.measured_at = Instant::now();
            state.measuring_took = began.elapsed();
            let Ok(size) = measured else {
                // Do not try over and over.
                state.size.get_or_insert_default();
                state.measuring_took += Duration::from_secs(1);
                return false;
            };
            state.admitted = state.admitted.saturating_sub(admitted_before);
            let step = state.update(&self.area, size, is_after_kill);
            (state.volume_state(), step, within)
        };
        let mut tellings = tokio::task::JoinSet::new();
        for writer in self.writers() {
            tellings.spawn(writer.tell_agent(volume_state, step, within));
        }
        let all_told = async { while tellings.join_next().await.is_some() {} };
        if tokio::time::timeout(PATIENCE, all_told).await.is_err() {
            tellings.detach_all();
        }
        step.is_some()
    }

    async fn measure(&self) -> Result<Size> {
        let _measuring = self.monitor.measuring.acquire().await;
        let mut size = match measure(&self.area.files, &[]).await {
            Ok(size) => size,
            Err(error) => self.measure_from_inside().await.ok_or(error)?,
        };
        for writer in self.writers().iter().filter(|writer| writer.serves_file_calls()) {
            let uploads = writer.instance.bytes_being_uploaded();
            size.bytes = size.bytes.saturating_add(uploads.home).saturating_add(uploads.outside_home);
        }
        Ok(size)
    }

    /// Without root, only a container can open the closed folders that one of Docker's has made.
    async fn measure_from_inside(&self) -> Option<Size> {
        let mut writers = self.writers();
        // That one runs no program, which could make it lie.
        writers.sort_by_key(|writer| !writer.serves_file_calls());
        for writer in writers {
            let walk = walk_inside(&writer.instance, &writer.destination, self.area.limit.inodes);
            if let Ok(Ok(size)) = tokio::time::timeout(WALK_TIMEOUT, walk).await {
                return Some(size);
            }
        }
        None
    }
}

impl Watched for VolumeEnforcer {
    fn unflushed_bytes(&self) -> u64 {
        self.area.unflushed_bytes()
    }

    fn check_if_due(self: Arc<Self>, now: &Reading) -> AskAgain {
        if self.area.is_limited_by_kernel() {
            return AskAgain::AtTheNextChange;
        }
        let state = lock(&self.state);
        let is_due = self.is_due(&state, now);
        // Measuring takes at most half of the time.
        let has_rested = state.measured_at.elapsed() > state.measuring_took;
        if is_due && has_rested && !self.check_is_pending.swap(true, Ordering::Relaxed) {
            let enforcer = self.clone();
            tokio::spawn(async move {
                enforcer.check().await;
                enforcer.check_is_pending.store(false, Ordering::Relaxed);
            });
        }
        let is_near = self.area.headroom(state.size.unwrap_or_default()).bytes < NEAR_LIMIT;
        if is_due || is_near { AskAgain::Soon } else { AskAgain::AtTheNextChange }
    }
}

impl State {
    /// Returns the step that is due.
    fn update(&mut self, area: &WatchedArea, size: Size, is_after_kill: bool) -> Option<Step> {
        let was_measured = self.size.replace(size).is_some();
        if !area.is_over(size) {
            self.overrun = None;
            return None;
        }
        match &mut self.overrun {
            Some(overrun) if is_after_kill => {
                overrun.note_size_after_kill(size);
                None
            }
            Some(overrun) => overrun.update(size, area.limit),
            None => {
                self.overrun = Some(Overrun::new(size));
                // It may have been full from the start, through no fault of what runs now.
                was_measured.then_some(Step::KillCulprit)
            }
        }
    }

    fn volume_state(&self) -> VolumeState {
        match &self.overrun {
            None => VolumeState::HasRoom,
            Some(overrun) if overrun.step >= Step::KillEveryone => VolumeState::StrictlyFull,
            Some(_) => VolumeState::Full,
        }
    }
}
