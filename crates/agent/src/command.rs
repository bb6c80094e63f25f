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

use crate::gauges::Gauges;
use crate::keeper::Keeper;
use crate::output_log::{OutputLog, Pages};
use crate::outputs::{Outputs, READ_SIZE};
use crate::program::failure;
use crate::reader::{Events, Reader};
use crate::stdin::Stdin;
use crate::stdio::{self, OurEnds};
use crate::tree::Tree;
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
    verdict: Outcome,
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
    pub keeper: Keeper,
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
    pub fn start(spec: CommandSpec, workload: &Workload, keeper_apart: bool) -> Self {
        let now = Instant::now();
        let gauges = &workload.gauges;
        let baseline = Baseline {
            cpu_nanos: spec.cpu_time.and_then(|_| gauges.cpu_nanos.read()),
            oom_kills: gauges.oom_kills.read().unwrap_or(0),
            refused_forks: gauges.refused_forks.read().unwrap_or(0),
            disk_was_full: workload.disk.is_full(),
        };
        let started = stdio::open(spec.stdio, spec.user)
            .map_err(|error| failure(StartStep::Confine, error))
            .and_then(|(ours, theirs)| match Keeper::start(&spec, theirs, workload, keeper_apart) {
                Ok(keeper) => Ok((ours, keeper)),
                Err(error) => Err(failure(StartStep::Fork, error)),
            });
        let (ours, keeper) =
            started.unwrap_or_else(|failure| (OurEnds::default(), Keeper::absent(Some(failure))));
        let terminal = matches!(spec.stdio, Stdio::Terminal(_));
        Self {
            keeper,
            events: Events { pid: None, log: OutputLog::new(2), ending: None },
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
            check_at: spec.cpu_time.map(|_| now),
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
            && self.keeper.pid.is_none()
            && self.keeper.pipes().next().is_none()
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
            || (self.keeper.born() && !self.held_back() && pages.have_room_for(READ_SIZE))
    }

    pub fn interests<'a>(&'a self, pages: &Pages, mut watch: impl FnMut(BorrowedFd<'a>, PollFlags)) {
        self.keeper.pipes().for_each(|pipe| watch(pipe, PollFlags::IN));
        if self.takes_output(pages) {
            self.outputs.pipes().for_each(|pipe| watch(pipe, PollFlags::IN));
        }
        for Reader { connection, .. } in &self.readers {
            watch(connection.as_fd(), if connection.unsent() > 0 { PollFlags::OUT } else { PollFlags::IN });
        }
        self.stdin.interests(watch);
    }

    /// When [`Self::supervise`] or [`Self::pump`] has work that no descriptor will announce.
    pub fn wakes_at(&self, pages: &Pages) -> Option<Instant> {
        let paced = self.readers.iter().filter_map(|reader| reader.resumes_at(&self.events));
        let own = if self.running() {
            self.check_at.into_iter().chain(self.deadline).min()
        } else {
            (self.events.ending.is_none() && self.takes_output(pages)).then_some(self.started.0)
        };
        paced.chain(own).min()
    }

    /// Puts the deadline off by the time that the sandbox spent paused.
    pub fn postpone(&mut self, by: Duration) {
        self.deadline = self.deadline.and_then(|deadline| deadline.checked_add(by));
    }

    /// Kills all that the command started. If it is running, `verdict` becomes its outcome.
    pub fn kill(&mut self, tree: &Tree, verdict: Outcome) {
        let now = Instant::now();
        self.killing.get_or_insert_with(|| Killing { since: now, verdict, cpu: tree.cpu_time() });
        tree.kill();
        self.deadline = None;
        self.check_at = Some(now + KILL_AGAIN);
    }

    /// Follows the processes: their start, their limits and their end.
    pub fn supervise(&mut self, tree: Option<&Tree>, gauges: &Gauges) {
        self.keeper.listen();
        if !self.running() {
            return;
        }
        if self.keeper.born() && self.keeper.failure.is_none() {
            self.events.pid = self.keeper.main.map(|pid| pid.as_raw_pid() as u32);
        }
        let now = Instant::now();
        let gone = self.keeper.exit.is_some() || self.keeper.failure.is_some() || self.lost();
        let over = match &self.killing {
            None => gone && self.keeper.born(),
            Some(killing) => {
                let empty = tree.is_none_or(|tree| self.keeper.orphaned && tree.is_empty());
                empty || now >= killing.since + KILL_GIVE_UP
            }
        };
        if over {
            self.conclude(gauges);
        } else if let Some(tree) = tree {
            self.enforce(now, tree, gauges);
        }
    }

    /// Whether neither the keeper nor the main process is left, so that no report of the end can come.
    fn lost(&self) -> bool {
        let alive = |pid| rustix::process::test_kill_process(pid) != Err(Errno::SRCH);
        self.keeper.pid.is_none() && !self.keeper.main.is_some_and(alive)
    }

    fn enforce(&mut self, now: Instant, tree: &Tree, gauges: &Gauges) {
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
            let counted = gauges.cpu_nanos.read().zip(self.baseline.cpu_nanos);
            let used = counted.map_or_else(
                || tree.cpu_time(),
                |(now, then)| Duration::from_nanos(now.saturating_sub(then)),
            );
            let Some(left) = limit.checked_sub(used) else { return self.kill(tree, Outcome::OutOfCpuTime) };
            // Many cores can spend it together, so look again well before it could be gone.
            self.check_at = Some(now + (left / 16).clamp(KILL_AGAIN, Duration::from_millis(250)));
        }
    }

    fn conclude(&mut self, gauges: &Gauges) {
        const KILLED: u8 = Signal::KILL.as_raw() as u8;
        let (status, cpu, peak_resident_bytes) =
            self.keeper.exit.unwrap_or((KILLED.into(), Duration::ZERO, 0));
        let status = ExitStatus::from_raw(status);
        let sandbox = gauges.usage();
        let oom_kills = sandbox.oom_kills.unwrap_or(0).saturating_sub(self.baseline.oom_kills);
        let own = status.code().map_or(Outcome::Signalled(status.signal().unwrap_or(0) as u8), |code| {
            Outcome::Exited(code as u8)
        });
        let outcome = match (self.keeper.failure, &self.killing) {
            (Some((step, errno)), _) => Outcome::FailedToStart { step, errno },
            (_, Some(killing)) => killing.verdict,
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
            self.outputs.take_turns();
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
    let fit = |argument: ByteBuf| {
        let kept = (room > 0).then(|| ByteBuf::from(&argument[..argument.len().min(room)]));
        room = room.saturating_sub(argument.len() + size_of::<ByteBuf>());
        kept
    };
    argv.into_iter().map_while(fit).collect()
}
