//! An owner's part in the record: its changes, and the commands and cells that a change ends or takes over.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_catalog::{Cause, Event, RunningExecution, Settings, State};
use arenite_common::Result;
use arenite_sandbox::{DiskEnforcer, Instance};
use tokio::time::timeout;

use super::Owner;
use crate::events::{Origin, RecordedCell, Run};
use crate::monitor::Monitor;

/// How long a stop or a delete waits for the agent to tell of its commands.
const AGENT_PATIENCE: Duration = Duration::from_secs(2);

/// What an earlier server has stored of a sandbox.
pub(super) struct EarlierRecord {
    last_event: Option<SystemTime>,
    /// Each with where its output begins, if it was sent to its interpreter.
    cells: Vec<(Arc<Run>, Option<String>)>,
}

impl Owner {
    /// For a change that the next server could tell by itself, or that matters little. It waits for the next batch.
    pub(super) fn record_soon(&self, change: &'static str) {
        self.sandbox.recorder.changed(change, &self.origin);
    }

    /// Returns once a crash of the server would not lose the event.
    pub(super) async fn record_now(&self, change: &'static str) {
        self.record_soon(change);
        self.sandbox.recorder.store().await;
    }

    pub(super) fn record_new_settings(&self, old: &Settings, new: &Settings) {
        let parts = [
            ("limits", old.limits != new.limits),
            ("network", old.network != new.network),
            ("header rules", old.header_rules != new.header_rules),
            ("deadlines", old.life != new.life),
            ("tags", old.tags != new.tags),
            ("display name", old.display_name != new.display_name),
            ("published ports", old.published != new.published),
        ];
        let changed: Vec<_> =
            parts.iter().filter(|(_, has_changed)| *has_changed).map(|(name, _)| *name).collect();
        let detail = if changed.is_empty() { None } else { Some(changed.join(", ")) };
        self.sandbox.recorder.changed("changed", &Origin { detail, ..self.origin.clone() });
    }

    /// For a sandbox that has just come under this owner's charge.
    pub(super) fn start_monitor(&mut self, disk: Option<&DiskEnforcer>) {
        if matches!(self.sandbox.state(), State::Creating | State::Starting) {
            self.sandbox.recorder.reset_oom_kills();
        }
        if let Some(disk) = disk {
            let recorder = self.sandbox.recorder.clone();
            let why = Origin::of(Cause::OutOfDisk)
                .with_detail("programs that write are being killed: a disk limit is passed, or the machine's disk is nearly full");
            disk.on_kill(move || recorder.record(why.event("limit_reached")));
        }
        self.tasks.spawn(Monitor::new(self.services.machine.clone(), self.sandbox.clone()).run());
    }

    /// Before its processes end. A deleted sandbox keeps no output, so then the agent is asked only what has ended.
    pub(super) async fn ask_about_commands(&self, instance: Option<&Instance>) {
        let (Some(instance), recorder) = (instance, &self.sandbox.recorder) else { return };
        if self.sandbox.state() == State::Deleting {
            let _ = timeout(AGENT_PATIENCE, recorder.find_ended_commands(instance)).await;
        } else {
            let _ = timeout(AGENT_PATIENCE, recorder.keep_output_of_commands(instance)).await;
        }
    }

    /// Records that its cells end with its processes. So do its commands, unless they have been saved.
    pub(super) fn cut_off_executions(&self, are_commands_saved: bool) {
        let mut runs = self.sandbox.recorder.running();
        runs.retain(|run| !(are_commands_saved && run.command_id().is_some()));
        self.sandbox.recorder.cut_off(&runs, &self.origin);
    }

    /// From here on, the executions that an earlier server left running count as this one's.
    pub(super) async fn read_earlier_record(&self) -> Result<EarlierRecord> {
        let (catalog, recorder, record) =
            (&self.services.catalog, &self.sandbox.recorder, self.sandbox.record());
        let last_event = catalog.last_event_time(&record.workspace, &record.id).await?;
        let is_recent = record.created > self.services.journal.retention.cutoff();
        if last_event.is_none() && is_recent && record.state != State::Creating {
            recorder.record(Event { time: record.created, ..Event::new("created") });
        }
        let mut cells = Vec::new();
        for RunningExecution { start, cell_place } in catalog.running_executions(&record.id).await? {
            let Some(execution) = start.execution else { continue };
            let run = recorder.take_over(execution);
            if run.command_id().is_none() {
                cells.push((run, cell_place));
            }
        }
        Ok(EarlierRecord { last_event, cells })
    }

    /// Finds out, in the background, what the sandbox has done while no server was running.
    pub(super) fn catch_up(&mut self, EarlierRecord { last_event, cells }: EarlierRecord) {
        let Some(instance) = self.sandbox.instance() else {
            // A sandbox from a backup is stopped, whatever it was running.
            self.origin = Origin::of(Cause::Lost);
            let memory = self.sandbox.record().memory;
            return self
                .cut_off_executions(memory.is_some_and(|it| it.has_all_processes && it.layer.is_some()));
        };
        for (run, place) in cells {
            let (id, cell) = (run.start.id.clone(), RecordedCell::take_over(&self.sandbox.recorder, run));
            let Some(place) = place.and_then(|place| serde_json::from_str(&place).ok()) else {
                cell.abandon();
                continue;
            };
            let (instance, grace) = (instance.clone(), self.services.defaults.interrupt_grace);
            self.tasks.spawn(async move { instance.follow_earlier_cell(&id, place, grace, &cell).await });
        }
        let since = last_event.unwrap_or(SystemTime::UNIX_EPOCH);
        self.recover_commands(instance, since, last_event.is_some());
    }

    /// Records the commands that run without an event, and those that started `since` then. With `are_uncounted`,
    /// they also add to the sandbox's count of commands.
    pub(super) fn recover_commands(&mut self, instance: Instance, since: SystemTime, are_uncounted: bool) {
        let (sandbox, until) = (self.sandbox.clone(), SystemTime::now());
        let runs = sandbox.recorder.running();
        let known: HashSet<String> =
            runs.iter().filter_map(|run| run.command_id().map(String::from)).collect();
        self.tasks.spawn(async move {
            let recorder = &sandbox.recorder;
            let _ = recorder.find_ended_commands(&instance).await;
            if let Ok(count @ 1..) = recorder.recover_commands(&instance, &known, since, until).await {
                let counted = sandbox.published().record.executions;
                sandbox.count_executions(if are_uncounted { count } else { count.saturating_sub(counted) });
            }
            recorder.note_activity();
        });
    }
}
