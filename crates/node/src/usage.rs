//! A sandbox's usage, for clients that ask.

use std::time::{Duration, SystemTime};

use arenite_catalog::State;
use arenite_common::Result;
use arenite_sandbox::DiskUsage;

use crate::monitor::{disk_usage, sample_disk};
use crate::node::Node;
use crate::samples::Sample;
use crate::sandbox::Sandbox;

/// How often clients can have a sample taken.
const ASKED_PERIOD: Duration = Duration::from_secs(1);

impl Node {
    /// What a sandbox has written outside its home, and in it.
    pub async fn disk_usage(&self, sandbox: &Sandbox) -> DiskUsage {
        disk_usage(&self.services.machine, sandbox).await
    }

    /// Oldest first. If the sandbox runs, the last is at most a second old.
    pub async fn samples(&self, sandbox: &Sandbox) -> Result<Vec<Sample>> {
        let started = sandbox.record().started;
        let last_asked = sandbox.published().samples.last_asked.filter(|at| Some(*at) > started);
        let is_fresh = last_asked.is_some_and(|at| at.elapsed().is_ok_and(|age| age < ASKED_PERIOD));
        if !is_fresh
            && sandbox.state() == State::Running
            && let Some(instance) = sandbox.instance()
        {
            let usage = instance.usage().await?;
            sandbox.published().samples.add(&usage, started, ASKED_PERIOD);
            sample_disk(&self.services.machine, sandbox).await;
            sandbox.published().samples.last_asked = Some(SystemTime::now());
        }
        Ok(sandbox.published().samples.to_list())
    }
}
