//! Records the events of one sandbox, and knows which of its commands and cells have yet to end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_catalog::{Cause, EndStatus, Event, ExecutionKind, ExecutionStart, NewEvent, Record, Transcript};
use arenite_common::lock;
use tokio::sync::{Notify, watch};

use super::endings::{Conclusion, PROCESS_KILLED_FOR_MEMORY, Stop};
use super::journal::Journal;
use super::origin::Origin;
use super::outputs::Outputs;
use super::passwords::without_passwords;

/// Of a command line, a cell or a detail, in an event.
const LONGEST_TEXT: usize = 1024;
/// In a transcript.
pub const LONGEST_CODE: usize = 64 << 10;

pub fn start_of(text: &str, most_bytes: usize) -> String {
    text[..text.floor_char_boundary(most_bytes)].into()
}

/// A command or a cell that has started.
pub struct Run {
    pub start: ExecutionStart,
    code: String,
    is_code_cut: bool,
    /// What has passed through the server.
    pub(super) outputs: Mutex<Outputs>,
    /// What the agent had of a command when it was last asked. It takes the place of `outputs`.
    pub(super) fetched_outputs: Mutex<Option<Outputs>>,
    /// The name of a cell's exception.
    pub(super) error: Mutex<Option<String>>,
    pub(super) stop: Mutex<Option<Stop>>,
    pub(super) stop_request: Notify,
}

impl Run {
    /// `start` has no text yet.
    pub(super) fn new(start: ExecutionStart, code: &str) -> Self {
        let kept_code = start_of(code, LONGEST_CODE);
        Self {
            // Events outlive the sandbox, and go to the log.
            start: ExecutionStart { text: start_of(&without_passwords(&kept_code), LONGEST_TEXT), ..start },
            code: kept_code,
            is_code_cut: code.len() > LONGEST_CODE,
            outputs: Mutex::default(),
            fetched_outputs: Mutex::default(),
            error: Mutex::default(),
            stop: Mutex::default(),
            stop_request: Notify::new(),
        }
    }

    /// `None` for a cell.
    pub fn command_id(&self) -> Option<&str> {
        match &self.start.kind {
            ExecutionKind::Command { id, .. } => Some(id),
            ExecutionKind::Cell { .. } => None,
        }
    }

    /// A command's output is as of its last [`Run::read_output`].
    pub fn transcript(&self) -> Transcript {
        self.with_outputs(|outputs| Transcript {
            code: self.code.clone(),
            is_code_cut: self.is_code_cut,
            outputs: outputs.to_list(),
            are_outputs_cut: outputs.is_cut,
        })
    }

    fn with_outputs<T>(&self, read: impl FnOnce(&Outputs) -> T) -> T {
        match &*lock(&self.fetched_outputs) {
            Some(fetched) => read(fetched),
            None => read(&lock(&self.outputs)),
        }
    }

    /// Notes that the current request sends it `signal`, so that its end can say who did. This interrupts a cell.
    pub fn note_stop(&self, signal: i32) {
        *lock(&self.stop) = Some(Stop { origin: Origin::current(), signal });
        self.stop_request.notify_one();
    }
}

pub struct Recorder {
    journal: Arc<Journal>,
    name: String,
    id: String,
    workspace: String,
    is_owners_only: bool,
    /// By their execution ids.
    running: Mutex<HashMap<String, Arc<Run>>>,
    /// How many processes the sandbox is known to have lost at its memory limit since it started.
    oom_kills: Mutex<Option<u64>>,
    /// Changes whenever the sandbox is given work.
    activity: watch::Sender<()>,
}

impl Recorder {
    pub(crate) fn new(record: &Record, journal: Arc<Journal>) -> Self {
        Self {
            journal,
            name: record.name.clone(),
            id: record.id.clone(),
            workspace: record.workspace.clone(),
            is_owners_only: record.settings.is_owners_only(),
            running: Mutex::default(),
            oom_kills: Mutex::default(),
            activity: watch::Sender::default(),
        }
    }

    /// Fills in the sandbox. The event is stored with the next batch.
    pub fn record(&self, event: Event) {
        self.journal.record(self.new_event(event), 0);
    }

    fn new_event(&self, event: Event) -> NewEvent {
        let event = Event {
            workspace: self.workspace.clone(),
            sandbox: Some(self.name.clone()),
            sandbox_id: Some(self.id.clone()),
            detail: event.detail.as_deref().map(|detail| start_of(detail, LONGEST_TEXT)),
            ..event
        };
        NewEvent { event, is_owners_only: self.is_owners_only, transcript: None }
    }

    /// Records and counts a change of the sandbox.
    pub fn changed(&self, name: &'static str, origin: &Origin) {
        if let Some(meters) = &self.journal.meters {
            meters.changed(name);
        }
        self.record(origin.event(name));
    }

    /// Returns once all events so far would outlive a crash of the server.
    pub async fn store(&self) {
        self.journal.store(&self.workspace).await;
    }

    pub fn launched(&self, took: Duration) {
        if let Some(meters) = &self.journal.meters {
            meters.launched(took);
        }
    }

    pub fn store_command_count(&self, count: u64) {
        self.journal.change_batch(&self.workspace, |batch| {
            batch.command_counts.insert(self.id.clone(), count);
        });
    }

    pub(super) fn store_cell_place(&self, run: &Run, place: String) {
        self.journal.change_batch(&self.workspace, |batch| {
            batch.cell_places.insert((self.id.clone(), run.start.id.clone()), place);
        });
    }

    /// `origin` is `None` if it is not known who started it.
    pub(super) fn begin(&self, run: Run, origin: Option<&Origin>) -> Arc<Run> {
        let name = if run.command_id().is_some() { "command" } else { "cell" };
        if let Some(meters) = &self.journal.meters {
            meters.executed(name);
        }
        let event = origin.map_or(Event::new(name), |origin| origin.event(name));
        self.record(Event { execution: Some(run.start.clone()), ..event });
        self.note_activity();
        self.keep(run)
    }

    /// For one whose start an earlier server has stored. Only the start of its code is known.
    pub fn take_over(&self, start: ExecutionStart) -> Arc<Run> {
        // The cut may have fallen inside a character.
        let is_code_cut = start.text.len() > LONGEST_TEXT - 4;
        self.keep(Run { is_code_cut, ..Run::new(start.clone(), &start.text) })
    }

    fn keep(&self, run: Run) -> Arc<Run> {
        let run = Arc::new(run);
        lock(&self.running).insert(run.start.id.clone(), run.clone());
        run
    }

    /// Several may find out that a run has ended. Only the first records it.
    pub(super) fn end(&self, run: &Run, Conclusion { mut end, why }: Conclusion) {
        // Held to the end, so that whoever no longer finds the run does find its event.
        let mut running = lock(&self.running);
        if running.remove(&run.start.id).is_none() {
            return;
        }
        let name = if run.command_id().is_some() { "command_ended" } else { "cell_ended" };
        let event = match why {
            Some(origin) => origin.event(name),
            None => Event { detail: lock(&run.error).take(), ..Event::new(name) },
        };
        let (has_output, size) =
            run.with_outputs(|outputs| (!outputs.is_empty(), outputs.size() + run.code.len()));
        end.has_transcript = has_output || run.code != run.start.text;
        let transcript = if end.has_transcript { Some(run.transcript()) } else { None };
        let event = Event { execution: Some(run.start.clone()), end: Some(end), ..event };
        self.journal.record(NewEvent { transcript, ..self.new_event(event) }, size);
    }

    /// For runs that cannot go on, since the sandbox's processes end for the cause in `origin`.
    pub fn cut_off(&self, runs: &[Arc<Run>], origin: &Origin) {
        for run in runs {
            let (status, detail) = match origin.cause {
                Cause::OutOfMemory => (EndStatus::OutOfMemory, "its sandbox ran out of memory"),
                Cause::Lost => (EndStatus::Unknown, "its sandbox's processes have been lost"),
                _ => (EndStatus::Killed, "its sandbox's processes were ended"),
            };
            let mut conclusion = Conclusion::new(status, Some(origin.clone().with_detail(detail)));
            if status != EndStatus::Unknown {
                conclusion.end.duration_ms = milliseconds_since_start(run);
            }
            self.end(run, conclusion);
        }
    }

    /// Oldest first.
    pub fn running(&self) -> Vec<Arc<Run>> {
        let mut runs: Vec<_> = lock(&self.running).values().cloned().collect();
        runs.sort_by_key(|run| run.start.time);
        runs
    }

    pub fn find(&self, execution_id: &str) -> Option<Arc<Run>> {
        lock(&self.running).get(execution_id).cloned()
    }

    pub fn has_running(&self) -> bool {
        !lock(&self.running).is_empty()
    }

    pub fn has_followers(&self) -> bool {
        self.journal.has_followers(&self.workspace)
    }

    pub fn note_activity(&self) {
        self.activity.send_replace(());
    }

    pub fn activity(&self) -> watch::Receiver<()> {
        self.activity.subscribe()
    }

    pub(super) fn oom_kills(&self) -> Option<u64> {
        *lock(&self.oom_kills)
    }

    /// A launch starts the count again. That of a sandbox which is taken over is unknown until it is first read.
    pub fn reset_oom_kills(&self) {
        *lock(&self.oom_kills) = Some(0);
    }

    /// Records any kills at the memory limit that are new, but for those that the end of a run has `explained`.
    pub fn note_oom_kills(&self, total: Option<u64>, explained: u64) {
        let Some(total) = total else { return };
        let before = {
            let mut known = lock(&self.oom_kills);
            let before = known.unwrap_or(total);
            *known = Some(before.max(total));
            before
        };
        if total.saturating_sub(before) > explained {
            self.record(
                Origin::of(Cause::OutOfMemory).with_detail(PROCESS_KILLED_FOR_MEMORY).event("limit_reached"),
            );
        }
    }
}

pub fn milliseconds_since_start(run: &Run) -> Option<f64> {
    Some(run.start.time.elapsed().ok()?.as_micros() as f64 / 1000.0)
}
