//! For a workload that cannot lose one of its processes and go on.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::settings::{self, Figure};
use super::{Cgroups, Controller, Version, write};

pub struct Alarm {
    /// Readable once the workload has run out of memory.
    pub bell: OwnedFd,
    kills: File,
}

impl Alarm {
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.bell.as_fd(), self.kills.as_fd()]
    }

    /// The bell rings just before the kill, whose count is what tells the host.
    pub fn wait_for_the_kill(&self) {
        let give_up = Instant::now() + Duration::from_secs(1);
        while read(&self.kills, Version::V1, Figure::OomKills) == Some(0) && Instant::now() < give_up {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}

fn read(file: &File, version: Version, figure: Figure) -> Option<u64> {
    let (mut text, (_, _, prefix, _)) = ([0; 512], settings::source(version, figure));
    let len = file.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..len]).ok()?.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
}

impl Cgroups {
    /// In version 2 the kernel then kills them all. In version 1 the caller has to, at the alarm.
    pub fn die_together(&self) -> io::Result<Option<Alarm>> {
        let Some(group) = self.with(Controller::Memory) else { return Ok(None) };
        if group.version == Version::V2 {
            return write(&group.workload().join("memory.oom.group"), "1").map(|()| None);
        }
        let (bell, kills) =
            (eventfd(0, EventfdFlags::CLOEXEC)?, File::open(group.workload().join("memory.oom_control"))?);
        let request = format!("{} {}", bell.as_raw_fd(), kills.as_raw_fd());
        write(&group.workload().join("cgroup.event_control"), &request).map(|()| Some(Alarm { bell, kills }))
    }

    /// The most memory that the workload had, if it has ever been killed for that.
    pub fn peak_if_out_of_memory(&self) -> Option<u64> {
        let group = self.with(Controller::Memory)?;
        let figure = |figure| {
            let file = File::open(group.workload().join(settings::source(group.version, figure).1)).ok()?;
            read(&file, group.version, figure)
        };
        (figure(Figure::OomKills)? > 0).then(|| figure(Figure::PeakMemoryBytes).unwrap_or(0))
    }
}
