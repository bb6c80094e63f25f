//! The builds that are under way in a workspace. Each can be cancelled, and has a timeout.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use arenite_common::units::show_duration;
use arenite_common::{Error, ErrorKind, Result, lock};
use tokio::sync::watch;

use crate::images::{Reference, parse_name};

pub const USUAL_BUILD_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct BuildStatus {
    pub id: String,
    pub image: Reference,
    /// The text of the step that it has reached.
    pub step: Option<String>,
    pub started: SystemTime,
    pub timeout: Duration,
}

struct Entry {
    status: BuildStatus,
    /// Its receiver goes when the build has ended.
    cancel: watch::Sender<bool>,
}

type Table = Arc<Mutex<BTreeMap<String, Entry>>>;

pub struct Builds {
    table: Table,
    longest_timeout: Duration,
}

/// A build is listed until the last clone of this is dropped.
#[derive(Clone)]
pub struct RunningBuild(Arc<Listing>);

struct Listing {
    table: Table,
    id: String,
    timeout: Duration,
    cancelled: watch::Receiver<bool>,
}

impl Drop for Listing {
    fn drop(&mut self) {
        lock(&self.table).remove(&self.id);
    }
}

impl Builds {
    pub fn new(longest_timeout: Duration) -> Self {
        Self { table: Table::default(), longest_timeout }
    }

    /// The timeout of a client's build that asks for `wanted`.
    pub fn timeout(&self, wanted: Option<Duration>) -> Result<Duration> {
        let timeout = wanted.unwrap_or(self.longest_timeout);
        if timeout > self.longest_timeout {
            return Err(Error::invalid(format!(
                "this server allows a build {} at most; its operator can allow more with --build-timeout",
                show_duration(self.longest_timeout)
            )));
        }
        Ok(timeout)
    }

    /// Lists a new build. Without an `id`, it gets one.
    pub fn start(&self, id: Option<&str>, image: &Reference, timeout: Duration) -> RunningBuild {
        let id = id.map_or_else(|| format!("b{}", arenite_common::random_hex::<6>()), String::from);
        let (cancel, cancelled) = watch::channel(false);
        let status = BuildStatus {
            id: id.clone(),
            image: image.clone(),
            step: None,
            started: SystemTime::now(),
            timeout,
        };
        lock(&self.table).insert(id.clone(), Entry { status, cancel });
        RunningBuild(Arc::new(Listing { table: self.table.clone(), id, timeout, cancelled }))
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<BuildStatus> {
        let mut builds: Vec<_> = lock(&self.table).values().map(|entry| entry.status.clone()).collect();
        builds.sort_by_key(|build| build.started);
        builds
    }

    /// Cancels the build with that id, or all builds of that image. Returns once their sandboxes are gone.
    pub async fn cancel(&self, name: &str) -> Result<()> {
        let image = parse_name(name).ok().flatten().map(|image| image.key());
        let mut cancels = Vec::new();
        for (id, entry) in lock(&self.table).iter() {
            if id == name || Some(entry.status.image.key()) == image {
                entry.cancel.send_replace(true);
                cancels.push(entry.cancel.clone());
            }
        }
        if cancels.is_empty() {
            return Err(ErrorKind::NotFound
                .error(format!("no build {name:?} is under way; `arenite image builds` lists them")));
        }
        for cancel in cancels {
            cancel.closed().await;
        }
        Ok(())
    }
}

impl RunningBuild {
    pub(super) fn reach(&self, step: &str) {
        if let Some(entry) = lock(&self.0.table).get_mut(&self.0.id) {
            entry.status.step = Some(step.chars().take(200).collect());
        }
    }

    /// Drops `work` if the build is cancelled or times out first.
    pub async fn supervise<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut cancelled = self.0.cancelled.clone();
        let (what, remedy) = tokio::select! {
            done = work => return Ok(done),
            _ = cancelled.wait_for(|cancelled| *cancelled) => ("was cancelled".into(), ""),
            () = tokio::time::sleep(self.0.timeout) => (
                format!("timed out after {}", show_duration(self.0.timeout)),
                "; allow more with `image build --timeout`, or on a server with `serve --build-timeout`",
            ),
        };
        let step = lock(&self.0.table).get(&self.0.id).and_then(|entry| entry.status.step.clone());
        let step = step.map(|step| format!(", at {step:?}")).unwrap_or_default();
        Err(ErrorKind::Interrupted.error(format!("the build {what}{step}{remedy}")))
    }
}
