//! Looks at a running sandbox while it is busy: samples its usage, and finds the commands that have ended unwatched.
//!
//! An idle sandbox has no timer. Its monitor waits for the next command, cell, file call or connection.

use std::sync::Arc;
use std::time::Duration;

use arenite_catalog::State;
use arenite_common::Result;
use arenite_sandbox::{Ability, DiskUsage, Folders, Instance, Machine};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::sandbox::Sandbox;

/// Most commands have ended by then, and need no look of their own.
const FIRST_LOOK: Duration = Duration::from_millis(250);
const PERIOD: Duration = Duration::from_secs(1);
/// For programs that have only waited for [`QUIET_LOOKS`], such as a server without clients.
const SLOW_PERIOD: Duration = Duration::from_secs(5);
const QUIET_LOOKS: u32 = 10;

/// A sandbox that uses less of a core is only waiting.
const LEAST_CORES: f64 = 0.02;

/// Measuring the disk walks all files. After each time, it rests for this many times as long.
const DISK_REST: u32 = 100;

pub(crate) async fn disk_usage(machine: &Machine, sandbox: &Sandbox) -> DiskUsage {
    let record = sandbox.record();
    if !record.settings.backend.can(Ability::DiskLimits) {
        return DiskUsage::default();
    }
    machine.disk_usage(&Folders::of(machine.data.path(), &record.id), record.image.is_some()).await
}

/// Brings the disk figure of the newest sample up to date.
pub(crate) async fn sample_disk(machine: &Machine, sandbox: &Sandbox) {
    let DiskUsage { outside_home, home, .. } = disk_usage(machine, sandbox).await;
    let bytes = outside_home.zip(home).map(|(outside_home, home)| outside_home.saturating_add(home));
    sandbox.published().samples.set_disk_bytes(bytes);
}

pub(crate) struct Monitor {
    machine: Arc<Machine>,
    sandbox: Sandbox,
    activity: watch::Receiver<()>,
    next_disk_sample: Instant,
}

/// What is known from the looks since the sandbox was last idle.
#[derive(Default)]
struct BusySpell {
    /// The CPU time in nanoseconds, and when it was read.
    last_cpu: Option<(u64, Instant)>,
    quiet_looks: u32,
}

impl BusySpell {
    /// Whether the sandbox has been working since the last look. `None` if that cannot be told.
    fn has_worked(&mut self, cpu_nanos: Option<u64>) -> Option<bool> {
        let nanos = cpu_nanos?;
        let (before, at) = self.last_cpu.replace((nanos, Instant::now()))?;
        Some(nanos.saturating_sub(before) as f64 > LEAST_CORES * at.elapsed().as_nanos() as f64)
    }
}

impl Monitor {
    pub fn new(machine: Arc<Machine>, sandbox: Sandbox) -> Self {
        Self { machine, activity: sandbox.recorder.activity(), sandbox, next_disk_sample: Instant::now() }
    }

    /// Runs until its task is aborted.
    pub async fn run(mut self) {
        while self.activity.changed().await.is_ok() {
            // Boxed, so that an idle sandbox's task is small.
            Box::pin(self.follow_while_busy()).await;
        }
    }

    fn is_in_use(&self) -> bool {
        let has_sessions = self.sandbox.published().sessions > 0;
        has_sessions || self.sandbox.recorder.has_running()
    }

    async fn follow_while_busy(&mut self) {
        sleep(FIRST_LOOK).await;
        if !self.is_in_use() {
            self.activity.mark_unchanged();
            sleep(PERIOD - FIRST_LOOK).await;
        }
        let mut spell = BusySpell::default();
        // A resume counts as activity.
        while self.sandbox.state() != State::Paused {
            let Some(instance) = self.sandbox.instance() else { return };
            let is_being_copied = self.sandbox.published().is_being_copied;
            let next =
                if is_being_copied { Ok(Some(PERIOD)) } else { self.look(&instance, &mut spell).await };
            drop(instance);
            let period = match next {
                Ok(Some(period)) => period,
                Err(_) if self.sandbox.recorder.has_running() => SLOW_PERIOD,
                Ok(None) | Err(_) => return,
            };
            sleep(PERIOD).await;
            if period > PERIOD && timeout(period - PERIOD, self.activity.changed()).await.is_ok() {
                spell.quiet_looks = 0;
            }
        }
    }

    /// Returns the time to the next look, or `None` if the sandbox is idle.
    async fn look(&mut self, instance: &Instance, spell: &mut BusySpell) -> Result<Option<Duration>> {
        let was_given_work = self.activity.borrow_and_update().has_changed();
        let recorder = self.sandbox.recorder.clone();
        let commands = recorder.find_ended_commands(instance).await?.len();
        let usage = instance.usage().await?;
        recorder.note_oom_kills(usage.oom_kills, 0);

        let has_worked = spell.has_worked(usage.cpu_nanos);
        let is_active = was_given_work || has_worked == Some(true);
        spell.quiet_looks = if is_active { 0 } else { spell.quiet_looks.saturating_add(1) };
        // Someone may be waiting to hear of a command's end.
        let is_awaited = commands > 0 && recorder.has_followers();
        let period = if spell.quiet_looks < QUIET_LOOKS || is_awaited { PERIOD } else { SLOW_PERIOD };
        {
            let mut published = self.sandbox.published();
            let started = published.record.started;
            published.samples.add(&usage, started, period);
        }

        let mut is_busy = is_active || usage.running_commands > 0 || self.is_in_use();
        if !is_busy && usage.tasks != Some(0) {
            // An interpreter's thread shows only in a second reading, and a background job only in the list of programs.
            let needs_second_reading = has_worked.is_none() && usage.cpu_nanos.is_some();
            is_busy = needs_second_reading || instance.has_programs().await?;
        }
        if !is_busy {
            return Ok(None);
        }
        if Instant::now() >= self.next_disk_sample {
            let began = Instant::now();
            sample_disk(&self.machine, &self.sandbox).await;
            self.next_disk_sample = Instant::now() + DISK_REST * began.elapsed();
        }
        Ok(Some(period))
    }
}
