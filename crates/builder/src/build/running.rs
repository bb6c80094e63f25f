//! A running build's handle on its job: it reports its progress there, and learns of a cancel.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arenite_common::units::show_duration;
use arenite_common::{ErrorKind, Result, lock};
use tokio::sync::watch;

use super::job::{BuildError, BuildState, Job, JobTable};
use crate::images::Progress;

/// A build runs until it is finished, or the last clone of this is dropped.
#[derive(Clone)]
pub struct RunningBuild(Arc<Handle>);

struct Handle {
    table: JobTable,
    id: String,
    timeout: Duration,
    cancelled: watch::Receiver<bool>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut table = lock(&self.table);
        let Some(job) = table.get_mut(&self.id) else { return };
        if !job.is_detached {
            table.remove(&self.id);
        } else if job.is_running() {
            job.finish(Err(ErrorKind::Interrupted.error("the build was cut short; start it again").into()));
        }
    }
}

impl RunningBuild {
    pub(super) fn start(table: &JobTable, job: &mut Job) -> Self {
        job.status.state = BuildState::Running;
        job.status.started = SystemTime::now();
        Self(Arc::new(Handle {
            table: table.clone(),
            id: job.status.id.clone(),
            timeout: job.status.timeout,
            cancelled: job.cancel.subscribe(),
        }))
    }

    fn with_job<T>(&self, work: impl FnOnce(&mut Job) -> T) -> Option<T> {
        lock(&self.0.table).get_mut(&self.0.id).map(work)
    }

    pub(super) fn set_step(&self, step: &str) {
        self.with_job(|job| job.status.step = Some(step.chars().take(200).collect()));
    }

    pub(super) fn log(&self, progress: Progress) {
        self.with_job(|job| job.log.add(progress));
    }

    /// Records how a detached build has ended.
    pub fn finish(&self, outcome: Result<(), BuildError>) {
        self.with_job(|job| job.finish(outcome));
    }

    /// Drops `work` if the build is cancelled or times out first.
    pub(super) async fn supervise<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut cancelled = self.0.cancelled.clone();
        let (what, remedy) = tokio::select! {
            done = work => return Ok(done),
            _ = cancelled.wait_for(|cancelled| *cancelled) => ("was cancelled".into(), ""),
            () = tokio::time::sleep(self.0.timeout) => (
                format!("timed out after {}", show_duration(self.0.timeout)),
                "; allow more with `image build --timeout`, or on a server with `serve --build-timeout`",
            ),
        };
        let step = match self.with_job(|job| job.status.step.clone()).flatten() {
            Some(step) => format!(", at {step:?}"),
            None => String::new(),
        };
        Err(ErrorKind::Interrupted.error(format!("the build {what}{step}{remedy}")))
    }
}
