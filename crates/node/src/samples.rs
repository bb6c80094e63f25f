//! A sandbox's usage at one moment.

use std::time::SystemTime;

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
    pub(crate) cpu_nanos: Option<u64>,
}
