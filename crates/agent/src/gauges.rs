//! The workload's usage figures, read from the files that the back end opened for us.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use arenite_protocol::{self as protocol, GaugeFile, Usage};

use crate::arrival::Estate;

pub struct Gauge(Option<(File, protocol::Gauge)>);

impl Gauge {
    fn new(source: Option<protocol::Gauge>, estate: &mut Estate) -> io::Result<Self> {
        let file = match source.as_ref().map(|source| &source.file) {
            Some(GaugeFile::Open(number)) => Some(estate.take(*number)?.into()),
            Some(GaugeFile::At(path)) => File::open(path).ok(),
            None => None,
        };
        Ok(Self(file.zip(source)))
    }

    pub fn read(&self) -> Option<u64> {
        self.line(&self.0.as_ref()?.1.prefix)
    }

    fn line(&self, prefix: &str) -> Option<u64> {
        let (file, source) = self.0.as_ref()?;
        let mut text = [0; 512];
        let len = file.read_at(&mut text, 0).ok()?;
        let rest = str::from_utf8(&text[..len]).ok()?.lines().find_map(|line| line.strip_prefix(prefix))?;
        rest.parse::<u64>().ok()?.checked_mul(source.scale)
    }
}

pub struct Gauges {
    pub cpu_nanos: Gauge,
    pub oom_kills: Gauge,
    pub refused_forks: Gauge,
    memory_bytes: Gauge,
    cache_bytes: Gauge,
    peak_memory_bytes: Gauge,
    tasks: Gauge,
}

impl Gauges {
    pub fn new(sources: protocol::Gauges, estate: &mut Estate) -> io::Result<Self> {
        Ok(Self {
            cpu_nanos: Gauge::new(sources.cpu_nanos, estate)?,
            oom_kills: Gauge::new(sources.oom_kills, estate)?,
            refused_forks: Gauge::new(sources.refused_forks, estate)?,
            memory_bytes: Gauge::new(sources.memory_bytes, estate)?,
            cache_bytes: Gauge::new(sources.cache_bytes, estate)?,
            peak_memory_bytes: Gauge::new(sources.peak_memory_bytes, estate)?,
            tasks: Gauge::new(sources.tasks, estate)?,
        })
    }

    /// Slow to read, so [`Self::usage`] leaves it out. The kernel counts shared memory as cache, though it cannot drop it.
    pub fn cache_bytes(&self) -> Option<u64> {
        Some(self.cache_bytes.read()?.saturating_sub(self.cache_bytes.line("shmem ").unwrap_or(0)))
    }

    pub fn usage(&self) -> Usage {
        Usage {
            cpu_nanos: self.cpu_nanos.read(),
            memory_bytes: self.memory_bytes.read(),
            peak_memory_bytes: self.peak_memory_bytes.read(),
            oom_kills: self.oom_kills.read(),
            tasks: self.tasks.read(),
            refused_forks: self.refused_forks.read(),
            ..Usage::default()
        }
    }
}
