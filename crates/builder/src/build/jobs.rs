//! The builds of one workspace. None of this outlasts the server.
//!
//! An *attached* build belongs to its caller, who gets its progress and its outcome. A *detached* one is requested
//! first, and then runs by itself. Its log and its outcome are kept here for a while.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use arenite_common::units::show_duration;
use arenite_common::{Error, ErrorKind, Result, lock, random_hex};

use super::job::{BuildState, BuildStatus, Job, JobTable, Target};
use super::log::LogLine;
use super::running::RunningBuild;
use super::uploads::Uploads;
use crate::images::{Reference, parse_name};

pub const DEFAULT_BUILD_TIMEOUT: Duration = Duration::from_secs(3600);

/// How long a detached build that is not running is kept, after it was last read.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MOST_KEPT: usize = 1024;
/// Of the logs of builds that have ended.
const MOST_LOG_BYTES: usize = 64 << 20;
const LINES_AT_ONCE: usize = 1000;

pub struct Builds {
    table: JobTable,
    uploads: Uploads,
    longest_timeout: Duration,
}

pub fn new_build_id() -> String {
    format!("b{}", random_hex::<6>())
}

fn has_expired(job: &Job) -> bool {
    !job.is_running() && job.last_used.elapsed() > KEPT_FOR
}

/// Removes the jobs that have expired, and then the least recently used ones whose logs do not fit.
fn remove_old(table: &mut BTreeMap<String, Job>) {
    table.retain(|_, job| !has_expired(job));
    let mut ended: Vec<_> = table.values().filter(|job| job.has_ended()).collect();
    ended.sort_by_key(|job| Reverse(job.last_used));
    let mut total = 0;
    let mut surplus = Vec::new();
    for job in ended {
        total += job.log.bytes();
        if total > MOST_LOG_BYTES {
            surplus.push(job.status.id.clone());
        }
    }
    for id in surplus {
        table.remove(&id);
    }
}

impl Builds {
    pub fn new(longest_timeout: Duration) -> Self {
        Self { table: JobTable::default(), uploads: Uploads::default(), longest_timeout }
    }

    pub fn uploads(&self) -> &Uploads {
        &self.uploads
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

    /// Lists an attached build.
    pub fn start(&self, image: &Reference, timeout: Duration) -> RunningBuild {
        let id = new_build_id();
        let mut job = Job::new(&id, Target::named(image.clone()), timeout, false);
        let running = RunningBuild::start(&self.table, &mut job);
        lock(&self.table).insert(id, job);
        running
    }

    /// Records a detached build, for [`Self::start_requested`].
    pub fn request(&self, id: &str, target: Target, timeout: Option<Duration>) -> Result<()> {
        let timeout = self.timeout(timeout)?;
        let mut table = lock(&self.table);
        remove_old(&mut table);
        if table.len() >= MOST_KEPT {
            let why = format!("there have been {MOST_KEPT} builds in an hour; try later");
            return Err(ErrorKind::Exhausted.error(why));
        }
        table.insert(id.into(), Job::new(id, target, timeout, true));
        Ok(())
    }

    /// A build can be started only once.
    pub fn start_requested(&self, id: &str) -> Result<(RunningBuild, Target)> {
        self.with_job(id, |job| match job.status.state {
            BuildState::Requested => Ok((RunningBuild::start(&self.table, job), job.target.clone())),
            _ => Err(Error::invalid(format!("the build {id:?} has been started already; request another"))),
        })?
    }

    fn with_job<T>(&self, id: &str, work: impl FnOnce(&mut Job) -> T) -> Result<T> {
        let mut table = lock(&self.table);
        let Some(job) = table.get_mut(id) else {
            return Err(ErrorKind::NotFound.error(format!("there is no build {id:?}; start it again")));
        };
        job.last_used = Instant::now();
        Ok(work(job))
    }

    pub fn status(&self, id: &str) -> Result<BuildStatus> {
        self.with_job(id, |job| job.status.clone())
    }

    /// The status, and a page of the log that goes with it, after the first `offset` lines.
    pub fn log(&self, id: &str, offset: usize) -> Result<(BuildStatus, Vec<LogLine>)> {
        self.with_job(id, |job| {
            let lines = job.log.lines().iter().skip(offset).take(LINES_AT_ONCE).cloned().collect();
            (job.status.clone(), lines)
        })
    }

    /// Those that are running, oldest first.
    pub fn list(&self) -> Vec<BuildStatus> {
        self.select(Job::is_running)
    }

    /// Also the detached builds that have not started, or have ended.
    pub fn list_all(&self) -> Vec<BuildStatus> {
        self.select(|job| !has_expired(job))
    }

    fn select(&self, is_wanted: fn(&Job) -> bool) -> Vec<BuildStatus> {
        let table = lock(&self.table);
        let mut builds: Vec<_> =
            table.values().filter(|job| is_wanted(job)).map(|job| job.status.clone()).collect();
        builds.sort_by_key(|build| build.started);
        builds
    }

    /// Cancels the build with that id, or all builds of that image. Returns once their sandboxes are gone.
    pub async fn cancel(&self, name: &str) -> Result<()> {
        let image = parse_name(name).ok().flatten().map(|image| image.key());
        let mut cancels = Vec::new();
        for (id, job) in lock(&self.table).iter() {
            if job.is_running() && (id == name || Some(job.status.image.key()) == image) {
                job.cancel.send_replace(true);
                cancels.push(job.cancel.clone());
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

#[cfg(test)]
mod tests {
    use super::*;

    fn request(builds: &Builds, id: &str) {
        builds.request(id, Target::named("app".parse().unwrap()), None).unwrap();
    }

    #[test]
    fn large_logs_push_out_the_oldest_builds_that_have_ended() {
        let builds = Builds::new(DEFAULT_BUILD_TIMEOUT);
        request(&builds, "waiting");
        for number in 0..20 {
            let id = number.to_string();
            request(&builds, &id);
            let (running, _) = builds.start_requested(&id).unwrap();
            running.log(crate::images::Progress::Warning("a".repeat(4_000_000)));
            running.finish(Ok(()));
        }
        request(&builds, "last");
        let kept = ["waiting", "3", "4", "19"].map(|id| builds.status(id).is_ok());
        assert_eq!(kept, [true, false, true, true]);
    }

    #[test]
    fn a_build_whose_task_is_dropped_has_failed() {
        let builds = Builds::new(DEFAULT_BUILD_TIMEOUT);
        request(&builds, "dropped");
        let started = builds.start_requested("dropped").unwrap();
        assert_eq!(builds.list().len(), 1);
        drop(started);
        assert!(builds.list().is_empty());
        assert!(matches!(builds.status("dropped").unwrap().state, BuildState::Failed(_)));
    }
}
