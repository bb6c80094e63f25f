//! One command, from its start to its last event.
//!
//! It ends when its main process does. What the pipes hold at that moment is logged, the end comes
//! last, and later output is discarded so that background jobs live on.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use arenite_protocol::{ByteBuf, CHUNK, CommandInfo, CommandSpec, Ending, Outcome, StartStep, Stdio, Stream};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::process::Signal;

use crate::output_log::{OutputLog, Pages};
use crate::outputs::{Outputs, READ_SIZE};
use crate::program::{MemoryStart, failure};
use crate::reader::{Events, Reader};
use crate::reaper::Reaper;
use crate::stdin::Stdin;
use crate::stdio::{self, OurEnds, StdinFile};
use crate::tree::Tree;
use crate::usage::UsageCounters;
use crate::workload::Workload;

/// The most output that one command keeps for replay.
const LOG_LIMIT: u64 = 16 << 20;

/// How far the slowest reader may fall behind before the command has to wait.
const WINDOW: u64 = CHUNK as u64;

const KILL_AGAIN: Duration = Duration::from_millis(10);
const KILL_HARDER: Duration = Duration::from_millis(500);
/// A process can be stuck in the kernel; the end is reported in spite of it.
const KILL_GIVE_UP: Duration = Duration::from_secs(3);

struct Killing {
    since: Instant,
    outcome: Outcome,
    /// Of the whole tree. Once killed, its members are no longer counted for the main process.
    cpu: Duration,
}

/// The sandbox's counters when the command started.
struct Baseline {
    cpu_nanos: Option<u64>,
    oom_kills: u64,
    refused_forks: u64,
    disk_was_full: bool,
}

pub struct Command {
    pub id: String,
    pub reaper: Reaper,
    pub events: Events,
    pub readers: Vec<Reader>,
    pub stdin: Stdin,
    pub driven: bool,
    argv: Vec<ByteBuf>,
    note: String,
    pub terminal: bool,
    /// The command's side of its terminal. While this is open, the command can close its own
    /// descriptors and open `/dev/tty` again later without our side seeing an end.
    terminal_peer: Option<OwnedFd>,
    outputs: Outputs,
    started: (Instant, SystemTime),
    baseline: Baseline,
    deadline: Option<Instant>,
    cpu_limit: Option<Duration>,
    /// When to look again at the CPU time, or at a kill that is under way.
    check_at: Option<Instant>,
    killing: Option<Killing>,
    /// Known from the main process's exit, and published once the pipes are drained.
    ending: Option<Ending>,
}

impl Command {
    pub fn start(
        spec: CommandSpec,
        python: Option<MemoryStart>,
        stdin_file: StdinFile,
        workload: &Workload,
        fork_reaper: bool,
    ) -> Self {
        let now = Instant::now();
        let counters = &workload.counters;
        let baseline = Baseline {
            cpu_nanos: if spec.cpu_time.is_some() { counters.cpu_nanos.read() } else { None },
            oom_kills: counters.oom_kills.read().unwrap_or(0),
            refused_forks: counters.refused_forks.read().unwrap_or(0),
            disk_was_full: workload.disk.is_full(),
        };
        let start = || {
            let (ours, mut theirs) =
                stdio::open(spec.stdio, spec.user).map_err(|error| failure(StartStep::Confine, error))?;
            if let Some(file) = stdin_file.finish().map_err(|error| failure(StartStep::Confine, error))? {
                theirs[0] = file;
            }
            let reaper = Reaper::start(&spec, python.as_ref(), theirs, workload, fork_reaper)
                .map_err(|error| failure(StartStep::Fork, error))?;
            Ok((ours, reaper))
        };
        let (ours, reaper) = match start() {
            Ok(started) => started,
            Err(failure) => (OurEnds::default(), Reaper::absent(Some(failure))),
        };
        let terminal = matches!(spec.stdio, Stdio::Terminal(_));
        Self {
            reaper,
            events: Events { cold_start: None, pid: None, log: OutputLog::new(2), ending: None },
            readers: Vec::new(),
            stdin: Stdin::new(ours.stdin, terminal),
            driven: spec.stdio == Stdio::Driven,
            terminal,
            terminal_peer: ours.terminal_peer,
            outputs: Outputs::new(ours.outputs),
            started: (now, SystemTime::now()),
            baseline,
            deadline: spec.timeout.and_then(|timeout| now.checked_add(timeout)),
            cpu_limit: spec.cpu_time,
            check_at: if spec.cpu_time.is_some() { Some(now) } else { None },
            killing: None,
            ending: None,
            argv: shortened(spec.argv),
            id: spec.id,
            note: spec.note,
        }
    }

    pub fn info(&self, serial: u64) -> CommandInfo {
        CommandInfo {
            serial,
            id: self.id.clone(),
            argv: self.argv.clone(),
            pid: self.events.pid,
            terminal: self.terminal,
            started: self.started.1.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            ending: self.events.ending,
            note: self.note.clone(),
            last_event: self.events.last(),
        }
    }

    pub fn running(&self) -> bool {
        self.ending.is_none()
    }

    pub fn age(&self) -> Duration {
        self.started.0.elapsed()
    }

    pub fn ended_at(&self) -> Option<Instant> {
        self.ending.map(|ending| self.started.0 + ending.duration)
    }

    /// Whether nothing but its place in the history is left.
    pub fn settled(&self) -> bool {
        self.events.ending.is_some()
            && self.reaper.pid.is_none()
            && self.reaper.pipes().next().is_none()
            && self.outputs.is_empty()
            && self.readers.is_empty()
            && !self.stdin.has_senders()
    }

    pub fn close_output(&mut self, stream: Stream) {
        self.outputs.close(stream);
    }

    /// Whether the oldest logged event has gone to every reader.
    pub fn can_drop_output(&self) -> bool {
        self.events.log.first() < self.oldest_unread().unwrap_or(u64::MAX).min(self.events.log.next())
    }

    fn oldest_unread(&self) -> Option<u64> {
        self.readers.iter().filter_map(|reader| reader.next).min()
    }

    /// Whether a reader is too far behind for more output to be logged.
    fn held_back(&self) -> bool {
        let followers = self.readers.iter().filter(|reader| reader.follows());
        followers.filter_map(|reader| reader.next).any(|number| self.events.log.size_from(number) >= WINDOW)
    }

    /// Whether a reader that has everything is kept waiting by one that does not.
    pub fn reader_waits(&self) -> bool {
        self.held_back()
            && self.readers.iter().any(|reader| reader.next.is_some() && reader.stalls_at().is_none())
    }

    fn takes_output(&self, pages: &Pages) -> bool {
        self.events.ending.is_some()
            || (self.reaper.start_is_known() && !self.held_back() && pages.have_room_for(READ_SIZE))
    }

    pub fn interests<'a>(&'a self, pages: &Pages, mut watch: impl FnMut(BorrowedFd<'a>, PollFlags)) {
        for pipe in self.reaper.pipes() {
            watch(pipe, PollFlags::IN);
        }
        if self.takes_output(pages) {
            for pipe in self.outputs.pipes() {
                watch(pipe, PollFlags::IN);
            }
        }
        for Reader { connection, .. } in &self.readers {
            watch(connection.as_fd(), if connection.unsent() > 0 { PollFlags::OUT } else { PollFlags::IN });
        }
        self.stdin.interests(watch);
    }

    /// When [`Self::supervise`] or [`Self::pump`] has work that no descriptor will announce.
    pub fn wakes_at(&self, pages: &Pages) -> Option<Instant> {
        let mut times: Vec<_> = self.readers.iter().map(|reader| reader.resumes_at(&self.events)).collect();
        if self.running() {
            times.extend([self.check_at, self.deadline]);
        } else if self.events.ending.is_none() && self.takes_output(pages) {
            // The pipes have yet to be drained. A time in the past means at once.
            times.push(Some(self.started.0));
        }
        times.into_iter().flatten().min()
    }

    /// Puts the deadline off by the time that the sandbox spent paused.
    pub fn postpone(&mut self, by: Duration) {
        self.deadline = self.deadline.and_then(|deadline| deadline.checked_add(by));
    }

    /// Kills all that the command started. If it is running, `outcome` becomes its outcome.
    pub fn kill(&mut self, tree: &Tree, outcome: Outcome) {
        let now = Instant::now();
        if self.killing.is_none() {
            self.killing = Some(Killing { since: now, outcome, cpu: tree.cpu_time() });
        }
        tree.kill();
        self.deadline = None;
        self.check_at = Some(now + KILL_AGAIN);
    }

    /// For when the counters have begun again at zero. Its CPU time is then added up from its processes.
    pub fn forget_baseline(&mut self) {
        self.baseline = Baseline { cpu_nanos: None, oom_kills: 0, refused_forks: 0, ..self.baseline };
    }

    /// Follows the processes: their start, their limits and their end.
    pub fn supervise(&mut self, tree: Option<&Tree>, counters: &UsageCounters) {
        self.reaper.listen();
        if let Some(cold) = self.reaper.cold_start.take() {
            self.events.cold_start = Some(cold);
        }
        if !self.running() {
            return;
        }
        if self.reaper.start_is_known() && self.reaper.failure.is_none() {
            self.events.pid = self.reaper.main.map(|pid| pid.as_raw_pid() as u32);
        }
        let now = Instant::now();
        let gone = self.reaper.exit.is_some() || self.reaper.failure.is_some() || self.lost();
        let over = match &self.killing {
            None => gone && self.reaper.start_is_known(),
            Some(killing) => {
                let empty = tree.is_none_or(|tree| self.reaper.orphaned && tree.is_empty());
                empty || now >= killing.since + KILL_GIVE_UP
            }
        };
        if over {
            self.record_ending(counters);
        } else if let Some(tree) = tree {
            self.enforce(now, tree, counters);
        }
    }

    /// Whether neither the reaper nor the main process is left, so that no report of the end can come.
    fn lost(&self) -> bool {
        let alive = |pid| rustix::process::test_kill_process(pid) != Err(Errno::SRCH);
        self.reaper.pid.is_none() && !self.reaper.main.is_some_and(alive)
    }

    fn enforce(&mut self, now: Instant, tree: &Tree, counters: &UsageCounters) {
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return self.kill(tree, Outcome::TimedOut);
        }
        if self.check_at.is_none_or(|at| now < at) {
            return;
        }
        if let Some(killing) = &self.killing {
            if now < killing.since + KILL_HARDER {
                tree.kill()
            } else {
                tree.kill_for_certain()
            }
            self.check_at = Some(Instant::now() + KILL_AGAIN);
        } else if let Some(limit) = self.cpu_limit {
            let used = match (counters.cpu_nanos.read(), self.baseline.cpu_nanos) {
                (Some(now), Some(at_start)) => Duration::from_nanos(now.saturating_sub(at_start)),
                _ => tree.cpu_time(),
            };
            let Some(left) = limit.checked_sub(used) else { return self.kill(tree, Outcome::OutOfCpuTime) };
            // Many cores can spend it together, so look again well before it could be gone.
            self.check_at = Some(now + (left / 16).clamp(KILL_AGAIN, Duration::from_millis(250)));
        }
    }

    fn record_ending(&mut self, counters: &UsageCounters) {
        const KILLED: u8 = Signal::KILL.as_raw() as u8;
        let (status, cpu, peak_resident_bytes) =
            self.reaper.exit.unwrap_or((KILLED.into(), Duration::ZERO, 0));
        let status = ExitStatus::from_raw(status);
        let sandbox = counters.usage();
        let oom_kills = sandbox.oom_kills.unwrap_or(0).saturating_sub(self.baseline.oom_kills);
        let own = match status.code() {
            Some(code) => Outcome::Exited(code as u8),
            None => Outcome::Signalled(status.signal().unwrap_or(0) as u8),
        };
        let outcome = match (self.reaper.failure, &self.killing) {
            (Some((step, errno)), _) => Outcome::FailedToStart { step, errno },
            (_, Some(killing)) => killing.outcome,
            // A shell reports its last child's death as 128 plus the signal.
            _ if oom_kills > 0
                && [Outcome::Signalled(KILLED), Outcome::Exited(128 + KILLED)].contains(&own) =>
            {
                Outcome::OutOfMemory
            }
            _ => own,
        };
        let refused_forks = sandbox.refused_forks.unwrap_or(0).saturating_sub(self.baseline.refused_forks);
        let duration = self.started.0.elapsed();
        let cpu = self.killing.as_ref().map_or(cpu, |killing| killing.cpu.max(cpu));
        self.ending = Some(Ending {
            outcome,
            duration,
            cpu,
            peak_resident_bytes,
            oom_kills,
            refused_forks,
            sandbox,
            disk_was_full: self.baseline.disk_was_full,
        });
        self.stdin.close();
        self.terminal_peer = None;
        self.outputs.note_exit(self.terminal);
    }

    /// Moves bytes: input to the command, output to the log, events to the readers.
    pub fn pump(&mut self, pages: &mut Pages, scratch: &mut [u8]) {
        self.stdin.advance();
        let mut index = 0;
        while index < self.outputs.len() && self.takes_output(pages) {
            if self.outputs.read(index, &mut self.events.log, pages, scratch) {
                index += 1;
            } else {
                self.outputs.remove(index);
            }
        }
        if index == 1 {
            self.outputs.rotate();
        }
        if self.outputs.are_drained() {
            self.events.ending = self.ending;
        }
        self.readers.retain_mut(|reader| reader.feed(&mut self.events, pages));
        while self.events.log.size_from(0) > LOG_LIMIT && self.can_drop_output() {
            self.events.log.drop_oldest(pages);
        }
    }
}

/// The start of an argument list, for the history.
fn shortened(argv: Vec<ByteBuf>) -> Vec<ByteBuf> {
    let mut room = 16 * 1024usize;
    let mut kept = Vec::new();
    for argument in argv {
        if room == 0 {
            break;
        }
        kept.push(ByteBuf::from(&argument[..argument.len().min(room)]));
        room = room.saturating_sub(argument.len() + size_of::<ByteBuf>());
    }
    kept
}
