//! Finds the processes that belong to a command, and signals them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use arenite_sys::process::{kill, reap};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, getpid, waitid};

/// `__WALL`: also one that was cloned with no exit signal.
pub const ANY_CHILD: u32 = 0x4000_0000;

/// The processes below `root`, but for those at or below one of `except`, and those at or below one of `also`.
pub struct Tree {
    pub root: Pid,
    pub except: Vec<Pid>,
    pub also: Vec<Pid>,
    /// In place of the root's own count, where that has more than this tree's.
    pub reaped_cpu: Option<Duration>,
}

struct Process {
    pid: i32,
    parent: i32,
    stopped: bool,
    own_ticks: u64,
    reaped_ticks: u64,
}

impl Tree {
    /// The root, if it is still there, then the members.
    fn scan(&self) -> Vec<Process> {
        let mut children = BTreeMap::<i32, Vec<Process>>::new();
        let mut found = Vec::new();
        for entry in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let Some(process) = read_stat(pid) else { continue };
            if pid == self.root.as_raw_pid() {
                found.push(process);
            } else if self.also.iter().any(|other| other.as_raw_pid() == pid) {
                children.entry(self.root.as_raw_pid()).or_default().push(process);
            } else if !self.except.iter().any(|other| other.as_raw_pid() == pid) {
                children.entry(process.parent).or_default().push(process);
            }
        }
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(children.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        found
    }

    /// Parents come before their children.
    pub fn members(&self) -> impl DoubleEndedIterator<Item = i32> {
        self.scan().into_iter().skip(1).map(|process| process.pid)
    }

    pub fn is_empty(&self) -> bool {
        self.members().next().is_none()
    }

    pub fn childless(&self) -> Vec<i32> {
        let processes = self.scan();
        let parents: BTreeSet<_> = processes.iter().map(|process| process.parent).collect();
        processes.iter().skip(1).map(|process| process.pid).filter(|pid| !parents.contains(pid)).collect()
    }

    pub fn stopped(&self) -> BTreeSet<i32> {
        self.scan().into_iter().filter(|process| process.stopped).map(|process| process.pid).collect()
    }

    pub fn cpu_time(&self) -> Duration {
        let processes = self.scan();
        let mut ticks = 0;
        if let Some((root, members)) = processes.split_first() {
            if self.reaped_cpu.is_none() {
                ticks += root.reaped_ticks;
            }
            ticks += members.iter().map(|member| member.own_ticks + member.reaped_ticks).sum::<u64>();
        }
        Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
            + self.reaped_cpu.unwrap_or_default()
    }

    /// Children come before their parents, so a shell that is continued never finds its job stopped.
    pub fn signal(&self, signal: i32, but: &BTreeSet<i32>) {
        for pid in self.members().rev().filter(|pid| !but.contains(pid)) {
            let _ = kill(pid, signal);
        }
    }

    /// Stops every member, and returns them. A stopped process cannot fork, so this soon catches up.
    pub fn stop(&self) -> BTreeSet<i32> {
        let mut stopped = BTreeSet::new();
        for _ in 0..16 {
            let known = stopped.len();
            for pid in self.members().filter(|pid| stopped.insert(*pid)) {
                let _ = kill(pid, Signal::STOP.as_raw());
            }
            if stopped.len() == known {
                break;
            }
        }
        stopped
    }

    /// Stopping comes first, or a fork bomb would refill each place that a kill frees.
    pub fn kill(&self) {
        for pid in self.stop() {
            let _ = kill(pid, Signal::KILL.as_raw());
        }
    }

    /// For a tree that changes pids faster than it can be scanned. One signal to a whole PID
    /// namespace cannot be outrun, so hold the sandbox still for the moment that the kill takes.
    pub fn kill_for_certain(&self) {
        if !getpid().is_init() {
            return self.kill();
        }
        while_stopped(|| self.kill());
    }
}

/// Holds every process still during `work`. Those that were stopped before stay so.
pub fn while_stopped(work: impl FnOnce()) {
    let already_stopped = everything().stopped();
    if getpid().is_init() {
        let _ = kill(-1, Signal::STOP.as_raw());
    } else {
        everything().stop();
    }
    work();
    everything().signal(Signal::CONT.as_raw(), &already_stopped);
}

pub fn everything() -> Tree {
    Tree { root: getpid(), except: Vec::new(), also: Vec::new(), reaped_cpu: None }
}

/// The child of this process that `pid` descends from.
pub fn branch_of(pid: Pid) -> Option<Pid> {
    let mut process = read_stat(pid.as_raw_pid())?;
    for _ in 0..4096 {
        if process.parent == getpid().as_raw_pid() {
            return Pid::from_raw(process.pid);
        }
        process = read_stat(process.parent)?;
    }
    None
}

/// Ends all that the agent has started. In a PID namespace the agent's own exit does that.
pub fn end_everything() {
    let give_up = Instant::now() + Duration::from_secs(5);
    let remain = || {
        while reap().is_some() {}
        has_children()
    };
    while !getpid().is_init() && remain() && Instant::now() < give_up {
        everything().kill();
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// For PID 1: kills and reaps every other process. Returns whether they have all gone.
pub fn empty_namespace() -> bool {
    let give_up = Instant::now() + Duration::from_millis(100);
    while getpid().is_init() && Instant::now() < give_up {
        while reap().is_some() {}
        if !has_children() {
            return true;
        }
        let _ = kill(-1, Signal::KILL.as_raw());
        std::thread::sleep(Duration::from_micros(200));
    }
    false
}

pub fn has_children() -> bool {
    !matches!(peek_at_children(), Err(Errno::CHILD))
}

pub fn has_ended_child() -> bool {
    matches!(peek_at_children(), Ok(Some(_)))
}

fn peek_at_children() -> Result<Option<WaitIdStatus>, Errno> {
    let any = WaitIdOptions::from_bits_retain(ANY_CHILD);
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT | any)
}

fn read_stat(pid: i32) -> Option<Process> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name, in parentheses, may hold any bytes.
    let after_name = &stat[stat.iter().rposition(|byte| *byte == b')')? + 1..];
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_ascii_whitespace().take(15).collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let process = Process {
        pid,
        parent: number(1)? as i32,
        stopped: *fields.first()? == "T",
        own_ticks: number(11)? + number(12)?,
        reaped_ticks: number(13)? + number(14)?,
    };
    Some(process)
}
