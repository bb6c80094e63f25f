//! Keeps `/proc/meminfo` current, at no cost while nobody reads it.
//!
//! A plain file is mounted there, on which the agent holds a lease. A program's `open` waits until the agent has
//! written new figures. While a program such as `top` keeps the file open, they are written each second.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use arenite_protocol::Meminfo;
use arenite_sys::leases;

use crate::usage::UsageCounters;

const SHORTEST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct MeminfoFile {
    file: File,
    limit: File,
    /// Without the lease: when to ask for it again.
    retry_at: Option<Instant>,
    wait: Duration,
}

impl MeminfoFile {
    pub fn new(file: OwnedFd, limit: OwnedFd) -> Self {
        Self { file: file.into(), limit: limit.into(), retry_at: Some(Instant::now()), wait: SHORTEST_WAIT }
    }

    /// For when SIGIO says that a program is opening it.
    pub fn admit_reader(&mut self, counters: &UsageCounters) {
        self.write(counters);
        let _ = leases::release(self.file.as_fd());
        self.wait = SHORTEST_WAIT;
        self.retry_at = Some(Instant::now() + self.wait);
    }

    /// Returns when to call it again.
    pub fn keep_time(&mut self, counters: &UsageCounters) -> Option<Instant> {
        if self.retry_at? <= Instant::now() {
            self.retry_at = None;
            if leases::hold_back_opens(self.file.as_fd()).is_err() {
                self.write(counters);
                self.wait = LONGEST_WAIT.min(2 * self.wait);
                self.retry_at = Some(Instant::now() + self.wait);
            }
        }
        self.retry_at
    }

    fn write(&self, counters: &UsageCounters) {
        let mut text = [0; 32];
        let len = self.limit.read_at(&mut text, 0).unwrap_or(0);
        let limit = String::from_utf8_lossy(&text[..len]).trim().parse().unwrap_or(u64::MAX);
        let figures = Meminfo {
            used: counters.usage().memory_bytes.unwrap_or(0),
            cache: counters.cache_bytes().unwrap_or(0),
            shared: counters.shared_bytes(),
            ..Meminfo::unused(limit)
        };
        // The earlier figures stay.
        let _ = self.file.write_all_at(figures.text().as_bytes(), 0);
    }
}
