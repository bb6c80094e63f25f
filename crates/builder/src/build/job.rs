//! What is known of one build.
//!
//! ```text
//! Requested ──► Running ──► Succeeded
//!                  └──────► Failed       by an error, a cancel or the timeout
//! ```

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use arenite_common::Error;
use tokio::sync::watch;

use super::log::BuildLog;
use crate::images::Reference;

#[derive(Clone)]
pub enum BuildState {
    /// It has an id, and waits to be told its steps.
    Requested,
    Running,
    Succeeded,
    Failed(BuildError),
}

#[derive(Clone)]
pub struct BuildError {
    /// The number of the recipe's step that failed, from 1.
    pub step: Option<usize>,
    pub error: Error,
}

impl From<Error> for BuildError {
    fn from(error: Error) -> Self {
        Self { step: None, error }
    }
}

/// The image that a build is to store.
#[derive(Clone)]
pub struct Target {
    pub name: Reference,
    pub other_names: Vec<Reference>,
    pub labels: BTreeMap<String, String>,
}

impl Target {
    pub fn named(name: Reference) -> Self {
        Self { name, other_names: Vec::new(), labels: BTreeMap::new() }
    }
}

#[derive(Clone)]
pub struct BuildStatus {
    pub id: String,
    pub image: Reference,
    pub state: BuildState,
    /// The text of the step that it has reached.
    pub step: Option<String>,
    /// Until it starts, this is when it was requested.
    pub started: SystemTime,
    pub timeout: Duration,
}

pub(super) struct Job {
    pub status: BuildStatus,
    pub target: Target,
    pub log: BuildLog,
    /// Whether it stays in the table after its end.
    pub is_detached: bool,
    /// It has a receiver for as long as the build runs.
    pub cancel: watch::Sender<bool>,
    /// When it was last changed or read.
    pub last_used: Instant,
}

/// By their ids.
pub(super) type JobTable = Arc<Mutex<BTreeMap<String, Job>>>;

impl Job {
    pub fn new(id: &str, target: Target, timeout: Duration, is_detached: bool) -> Self {
        let status = BuildStatus {
            id: id.into(),
            image: target.name.clone(),
            state: BuildState::Requested,
            step: None,
            started: SystemTime::now(),
            timeout,
        };
        let cancel = watch::Sender::new(false);
        Self { status, target, log: BuildLog::default(), is_detached, cancel, last_used: Instant::now() }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.status.state, BuildState::Running)
    }

    pub fn finish(&mut self, outcome: Result<(), BuildError>) {
        self.log.flush();
        self.last_used = Instant::now();
        self.status.state = match outcome {
            Ok(()) => BuildState::Succeeded,
            Err(failure) => {
                self.log.add_line(failure.error.message.clone());
                BuildState::Failed(failure)
            }
        };
    }
}
