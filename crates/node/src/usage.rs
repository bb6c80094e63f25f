//! A sandbox's usage over time. A sample is taken only when someone asks, so an idle sandbox costs nothing.

use std::time::{Duration, SystemTime};

use arenite_catalog::State;
use arenite_common::Result;
use arenite_sandbox::{Ability, DiskUsage, Folders, Instance};

use crate::node::Node;
use crate::samples::Sample;
use crate::sandbox::Sandbox;

const MOST_SAMPLES: usize = 720;
const CLOSEST: Duration = Duration::from_secs(1);

impl Node {
    /// What a sandbox has written outside its home, and in it.
    pub async fn disk_usage(&self, sandbox: &Sandbox) -> DiskUsage {
        let record = sandbox.record();
        if !record.settings.backend.can(Ability::DiskLimits) {
            return DiskUsage::default();
        }
        let machine = &self.services.machine;
        machine.disk_usage(&Folders::of(machine.data.path(), &record.id), record.image.is_some()).await
    }

    /// Oldest first. If the sandbox runs, the last is at most a second old.
    pub async fn samples(&self, sandbox: &Sandbox) -> Result<Vec<Sample>> {
        let started = sandbox.record().started;
        let last = sandbox.published().samples.back().copied().filter(|last| Some(last.at) > started);
        let is_fresh = last.is_some_and(|last| last.at.elapsed().is_ok_and(|age| age < CLOSEST));
        if !is_fresh
            && sandbox.state() == State::Running
            && let Some(instance) = sandbox.instance()
        {
            let sample = self.take_sample(sandbox, &instance, last).await?;
            let samples = &mut sandbox.published().samples;
            if samples.back().is_none_or(|other| other.at < sample.at) {
                samples.push_back(sample);
            }
            if samples.len() > MOST_SAMPLES {
                samples.pop_front();
            }
        }
        Ok(sandbox.published().samples.iter().copied().collect())
    }

    async fn take_sample(
        &self,
        sandbox: &Sandbox,
        instance: &Instance,
        last: Option<Sample>,
    ) -> Result<Sample> {
        let usage = instance.usage().await?;
        let at = SystemTime::now();
        let (since, cpu_before) = match last {
            Some(last) => (Some(last.at), last.cpu_nanos),
            None => (sandbox.record().started, Some(0)),
        };
        let cores = || {
            let passed = at.duration_since(since?).ok()?.max(Duration::from_millis(1));
            Some(usage.cpu_nanos?.saturating_sub(cpu_before?) as f64 / passed.as_nanos() as f64)
        };
        let DiskUsage { outside_home: rootfs, home } = self.disk_usage(sandbox).await;
        Ok(Sample {
            at,
            cores: cores(),
            memory_bytes: usage
                .memory_bytes
                .map(|bytes| bytes.saturating_sub(usage.cache_bytes.unwrap_or(0))),
            cache_bytes: usage.cache_bytes,
            disk_bytes: rootfs.zip(home).map(|(rootfs, home)| rootfs.saturating_add(home)),
            cpu_nanos: usage.cpu_nanos,
        })
    }
}
