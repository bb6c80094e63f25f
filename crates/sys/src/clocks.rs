//! The clocks that begin anew at each boot: the monotonic one, and the time since boot.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use rustix::time::{ClockId, clock_gettime};

use crate::namespaces::{self, Namespaces};

pub type Clocks = [Duration; 2];

pub fn read() -> Clocks {
    [ClockId::Monotonic, ClockId::Boottime].map(|clock| clock_gettime(clock).try_into().unwrap_or_default())
}

pub fn is_any_behind(least: &Clocks) -> bool {
    read().iter().zip(least).any(|(now, least)| now < least)
}

/// Moves this process into a time namespace in which the clocks show at least these times. It must have one thread,
/// and memory of its own.
pub fn advance_to(least: &Clocks) -> io::Result<()> {
    const OFFSETS: &str = "/proc/self/timens_offsets";
    namespaces::unshare(Namespaces::TIME)?;
    // It begins with the offsets of the namespace that we are in, which may not be the machine's.
    let inherited = fs::read_to_string(OFFSETS)?;
    let mut offsets = String::new();
    for ((line, now), least) in inherited.lines().zip(read()).zip(least) {
        let [clock, seconds, nanoseconds] = line.split_whitespace().collect::<Vec<_>>()[..] else { continue };
        let seconds: i128 = seconds.parse().map_err(io::Error::other)?;
        let advance = i128::from(least.saturating_sub(now).as_secs()) + 1;
        offsets += &format!("{clock} {} {nanoseconds}\n", seconds + advance);
    }
    fs::write(OFFSETS, offsets)?;
    let namespace = File::open("/proc/self/ns/time_for_children")?;
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Time))?)
}
