//! Notices that a workload has run out of memory, and ends one that cannot survive the loss of a process.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::controller::{Controller, Version};
use super::groups::{Cgroups, write};
use super::settings::{self, Counter};

pub struct OomAlarm {
    /// Readable once the workload has run out of memory.
    pub event: OwnedFd,
    kills: File,
}

impl OomAlarm {
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.event.as_fd(), self.kills.as_fd()]
    }

    /// The event comes just before the kill. The host goes by the count of kills, so wait for that to rise.
    pub fn wait_for_the_kill(&self) {
        let give_up = Instant::now() + Duration::from_secs(1);
        while read(&self.kills, Version::V1, Counter::OomKills) == Some(0) && Instant::now() < give_up {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

fn read(file: &File, version: Version, counter: Counter) -> Option<u64> {
    let (_, _, prefix, _) = settings::source(version, counter);
    let mut text = [0; 512];
    let len = file.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..len]).ok()?.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
}

impl Cgroups {
    /// In version 2 the kernel then kills them all. In version 1 the caller has to, at the alarm.
    pub fn kill_all_on_oom(&self) -> io::Result<Option<OomAlarm>> {
        let Some(group) = self.with(Controller::Memory) else { return Ok(None) };
        if group.version == Version::V2 {
            write(&group.workload().join("memory.oom.group"), "1")?;
            return Ok(None);
        }
        let event = eventfd(0, EventfdFlags::CLOEXEC)?;
        let kills = File::open(group.workload().join("memory.oom_control"))?;
        let request = format!("{} {}", event.as_raw_fd(), kills.as_raw_fd());
        write(&group.workload().join("cgroup.event_control"), &request)?;
        Ok(Some(OomAlarm { event, kills }))
    }

    /// The most memory that the workload had, if it has ever been killed for that.
    pub fn peak_if_out_of_memory(&self) -> Option<u64> {
        let group = self.with(Controller::Memory)?;
        let counter = |counter| {
            let file = File::open(group.workload().join(settings::source(group.version, counter).1)).ok()?;
            read(&file, group.version, counter)
        };
        if counter(Counter::OomKills)? == 0 {
            return None;
        }
        Some(counter(Counter::PeakMemoryBytes).unwrap_or(0))
    }
}
