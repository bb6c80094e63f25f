//! A sandbox's usage over time. A sample is taken only when someone asks, so an idle sandbox costs nothing.

use std::time::{Duration, SystemTime};

use arenite_common::Result;

use super::{Node, Sandbox, State};

const MOST_SAMPLES: usize = 720;
const CLOSEST: Duration = Duration::from_secs(1);

/// Each figure is absent where the back end cannot count it.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: SystemTime,
    /// How many cores were busy since the last sample, or since the start.
    pub cores: Option<f64>,
    /// Without the cache of files.
    pub memory_bytes: Option<u64>,
    pub cache_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    cpu_nanos: Option<u64>,
}

impl Node {
    /// Oldest first. If the sandbox runs, the last is at most a second old.
    pub async fn samples(&self, sandbox: &Sandbox) -> Result<Vec<Sample>> {
        let started = sandbox.record().started;
        let last = sandbox.published().samples.back().copied().filter(|last| Some(last.at) > started);
        let is_fresh = last.is_some_and(|last| last.at.elapsed().is_ok_and(|age| age < CLOSEST));
        if let Some(instance) = sandbox.instance().filter(|_| sandbox.state() == State::Running && !is_fresh)
        {
            let (usage, at) = (instance.usage().await?, SystemTime::now());
            let (since, before) = last.map_or((started, Some(0)), |last| (Some(last.at), last.cpu_nanos));
            let cores = || {
                let passed = at.duration_since(since?).ok()?.max(Duration::from_millis(1));
                Some(usage.cpu_nanos?.saturating_sub(before?) as f64 / passed.as_nanos() as f64)
            };
            let [rest, home] = self.disk_usage(sandbox).await;
            let sample = Sample {
                at,
                cores: cores(),
                memory_bytes: usage
                    .memory_bytes
                    .map(|bytes| bytes.saturating_sub(usage.cache_bytes.unwrap_or(0))),
                cache_bytes: usage.cache_bytes,
                disk_bytes: rest.zip(home).map(|(rest, home)| rest.saturating_add(home)),
                cpu_nanos: usage.cpu_nanos,
            };
            let samples = &mut sandbox.published().samples;
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES - 1));
            samples.extend(samples.back().is_none_or(|other| other.at < at).then_some(sample));
        }
        Ok(sandbox.published().samples.iter().copied().collect())
    }
}
