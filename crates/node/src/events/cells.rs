//! Records a cell: its start, its output and its end.

use std::sync::Arc;
use std::time::SystemTime;

use arenite_catalog::{Cause, EndStatus, ExecutionKind, ExecutionStart};
use arenite_common::lock;
use arenite_sandbox::interpreter::{Accepted, CellEnding, CellEvent, CellObserver, CellPlace};
use tokio::sync::Notify;

use super::endings::{self, Conclusion};
use super::origin::Origin;
use super::recorder::{Recorder, Run, milliseconds_since_start, start_of};

/// Of an exception's name, and of a context's language, which a sandbox chooses.
const LONGEST_NAME: usize = 128;

pub struct RecordedCell {
    recorder: Arc<Recorder>,
    run: Arc<Run>,
    oom_kills_before: Option<u64>,
    /// It may have ended long before this server found out.
    is_taken_over: bool,
}

impl RecordedCell {
    pub fn begin(recorder: &Arc<Recorder>, accepted: &Accepted) -> Self {
        let kind = ExecutionKind::Cell {
            context: start_of(&accepted.context().id, LONGEST_NAME),
            language: start_of(accepted.context().language.name(), LONGEST_NAME),
        };
        let start =
            ExecutionStart { id: accepted.id.clone(), time: SystemTime::now(), text: String::new(), kind };
        let run = recorder.begin(Run::new(start, &accepted.cell.code), Some(&Origin::current()));
        Self { recorder: recorder.clone(), run, oom_kills_before: recorder.oom_kills(), is_taken_over: false }
    }

    pub fn take_over(recorder: &Arc<Recorder>, run: Arc<Run>) -> Self {
        Self { recorder: recorder.clone(), run, oom_kills_before: None, is_taken_over: true }
    }

    /// For one that an earlier server is not known to have sent to its interpreter.
    pub fn abandon(self) {
        let why =
            Origin::of(Cause::ServerRestart).with_detail("it was waiting for its turn when the server ended");
        self.recorder.end(&self.run, Conclusion::new(EndStatus::Unknown, Some(why)));
    }
}

impl CellObserver for RecordedCell {
    fn sent(&self, place: CellPlace) {
        if let Ok(place) = serde_json::to_string(&place) {
            self.recorder.store_cell_place(&self.run, place);
        }
    }

    fn notice(&self, event: &CellEvent) {
        // The exception's value is output, which may hold a secret. Events outlive the sandbox, and go to the log.
        if let CellEvent::Error(error) = event {
            *lock(&self.run.error) = Some(start_of(&error.name, LONGEST_NAME));
        }
        lock(&self.run.outputs).add_cell_event(event);
    }

    fn ended(&self, ending: CellEnding) {
        let total = ending.oom_kills.or(ending.interpreter.and_then(|it| it.sandbox.oom_kills));
        let kills = total.zip(self.oom_kills_before).map_or(0, |(now, before)| now.saturating_sub(before));
        self.recorder.note_oom_kills(total, kills);
        let mut conclusion = endings::of_cell(&ending, kills > 0, lock(&self.run.stop).take());
        if !self.is_taken_over {
            conclusion.end.duration_ms = milliseconds_since_start(&self.run);
        }
        self.recorder.end(&self.run, conclusion);
    }

    fn stop_request(&self) -> &Notify {
        &self.run.stop_request
    }
}
