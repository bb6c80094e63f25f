//! A sandbox's usage over time. No I/O.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use arenite_sandbox::Usage;

const MOST_SAMPLES: usize = 720;

/// The kernel's count of CPU time is too coarse for samples that lie closer.
const CLOSEST: Duration = Duration::from_millis(100);

/// How late a sample may come, and still leave no gap.
const SLACK: Duration = Duration::from_millis(2500);

/// Each figure is absent where the back end cannot count it.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: SystemTime,
    /// Whether nothing is known of the time just before it.
    pub is_after_gap: bool,
    /// How many cores were busy since the last sample, or since the start.
    pub cores: Option<f64>,
    /// Without the cache of files.
    pub memory_bytes: Option<u64>,
    pub cache_bytes: Option<u64>,
    /// As it was last measured.
    pub disk_bytes: Option<u64>,
    cpu_nanos: Option<u64>,
    /// A sample that comes later than this follows a gap.
    next_due: SystemTime,
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Samples {
    list: VecDeque<Sample>,
    /// When a client last had one taken.
    pub last_asked: Option<SystemTime>,
}

impl Samples {
    pub fn to_list(&self) -> Vec<Sample> {
        self.list.iter().copied().collect()
    }

    /// Adds the figures of now. `started` is the sandbox's latest launch, and the next sample is to come within `period`.
    pub fn add(&mut self, usage: &Usage, started: Option<SystemTime>, period: Duration) {
        let at = SystemTime::now();
        let mut next_due = at + period + SLACK;
        let disk_bytes = self.list.back().and_then(|last| last.disk_bytes);
        if let Some(newest) = self.list.back().filter(|newest| Some(newest.at) > started) {
            next_due = next_due.max(newest.next_due);
            if at < newest.at + CLOSEST {
                self.list.pop_back();
            }
        }
        let last = self.list.back().filter(|last| Some(last.at) > started);
        let (since, cpu_before) = match last {
            Some(last) => (Some(last.at), last.cpu_nanos),
            None => (started, Some(0)),
        };
        let cores = || {
            let passed = at.duration_since(since?).ok()?.max(Duration::from_millis(1));
            Some(usage.cpu_nanos?.saturating_sub(cpu_before?) as f64 / passed.as_nanos() as f64)
        };
        let sample = Sample {
            at,
            is_after_gap: last.is_none_or(|last| at > last.next_due),
            cores: cores(),
            memory_bytes: usage
                .memory_bytes
                .map(|bytes| bytes.saturating_sub(usage.cache_bytes.unwrap_or(0))),
            cache_bytes: usage.cache_bytes,
            disk_bytes,
            cpu_nanos: usage.cpu_nanos,
            next_due,
        };
        if self.list.len() == MOST_SAMPLES {
            self.list.pop_front();
        }
        self.list.push_back(sample);
    }

    /// For the newest.
    pub fn set_disk_bytes(&mut self, bytes: Option<u64>) {
        if let Some(newest) = self.list.back_mut() {
            newest.disk_bytes = bytes;
        }
    }
}
