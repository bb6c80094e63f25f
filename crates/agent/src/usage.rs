//! The workload's usage figures, read from the files that the back end opened for us.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use arenite_protocol::{Usage, UsageFile, UsageSource, UsageSources};

use crate::boot::BootDescriptors;

pub struct Counter(Option<(File, UsageSource)>);

impl Counter {
    fn new(source: Option<UsageSource>, descriptors: &mut BootDescriptors) -> io::Result<Self> {
        let file = match source.as_ref().map(|source| &source.file) {
            Some(UsageFile::Open(number)) => Some(descriptors.take(*number)?.into()),
            Some(UsageFile::At(path)) => File::open(path).ok(),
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

pub struct UsageCounters {
    pub cpu_nanos: Counter,
    pub oom_kills: Counter,
    pub refused_forks: Counter,
    memory_bytes: Counter,
    cache_bytes: Counter,
    peak_memory_bytes: Counter,
    tasks: Counter,
}

impl UsageCounters {
    pub fn new(sources: UsageSources, descriptors: &mut BootDescriptors) -> io::Result<Self> {
        Ok(Self {
            cpu_nanos: Counter::new(sources.cpu_nanos, descriptors)?,
            oom_kills: Counter::new(sources.oom_kills, descriptors)?,
            refused_forks: Counter::new(sources.refused_forks, descriptors)?,
            memory_bytes: Counter::new(sources.memory_bytes, descriptors)?,
            cache_bytes: Counter::new(sources.cache_bytes, descriptors)?,
            peak_memory_bytes: Counter::new(sources.peak_memory_bytes, descriptors)?,
            tasks: Counter::new(sources.tasks, descriptors)?,
        })
    }

    /// Slow to read, so [`Self::usage`] leaves it out. The kernel counts shared memory as cache, though it cannot drop it.
    pub fn cache_bytes(&self) -> Option<u64> {
        Some(self.cache_bytes.read()?.saturating_sub(self.shared_bytes()))
    }

    pub fn shared_bytes(&self) -> u64 {
        self.cache_bytes.line("shmem ").unwrap_or(0)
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
