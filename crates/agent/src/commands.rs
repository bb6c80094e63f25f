//! All of a sandbox's commands, and what they share: the log budget, the history, and the agent's own
//! children. Those that are no keepers or workers belong to the commands that have no keeper.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use arenite_protocol::{
    CommandSpec, DiskAreas, DiskKill, Only, Outcome, Refusal, Reply, Scope, Usage, frame,
};
use arenite_sys::process::{kill, reap};
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal};

use crate::command::Command;
use crate::disk::Mounts;
use crate::disk::writers::{self, Suspect};
use crate::keeper::exit_of;
use crate::output_log::Pages;
use crate::outputs::READ_SIZE;
use crate::tree::{self, Tree};
use crate::workload::Workload;

const LOG_BUDGET: usize = 32 << 20;
const MAX_RUNNING: usize = 512;
const HISTORY: usize = 1000;

/// So that a workload which sheds processes without end cannot keep the loop from its other work.
const REAPS_A_TURN: usize = 256;

struct Pause {
    since: Instant,
    /// Where signals did the pausing: the processes that were stopped before, and stay so.
    stay_stopped: Option<BTreeSet<i32>>,
}

pub struct Commands {
    pub workload: Workload,
    all: BTreeMap<u64, Command>,
    /// Those that may need attention. The loop passes the rest of the history by.
    live: BTreeSet<u64>,
    serial: u64,
    /// The commands up to this one have no process left. The next needs no keeper, as the agent can be that.
    emptied: u64,
    /// The CPU time of what has been reaped since then, of the commands that have no keeper.
    reaped_cpu: Duration,
    more_to_reap: bool,
    /// When a child of the agent last ended.
    last_exit: Option<Instant>,
    workers: Vec<Pid>,
    /// The workers that run something for a command, and die with it.
    deputies: Vec<(Pid, u64)>,
    pages: Pages,
    scratch: Vec<u8>,
    pause: Option<Pause>,
}

impl Commands {
    pub fn new(workload: Workload) -> io::Result<Self> {
        let (pages, scratch) = (Pages::new(LOG_BUDGET)?, vec![0; READ_SIZE]);
        Ok(Self {
            workload,
            all: BTreeMap::new(),
            live: BTreeSet::new(),
            serial: 0,
            emptied: 0,
            reaped_cpu: Duration::ZERO,
            more_to_reap: false,
            last_exit: None,
            workers: Vec::new(),
            deputies: Vec::new(),
            pages,
            scratch,
            pause: None,
        })
    }

    pub fn start(&mut self, spec: CommandSpec) -> Result<u64, Refusal> {
        if self.find(&spec.id).is_ok() {
            return Err(Refusal::CommandExists);
        }
        if self.running() >= MAX_RUNNING {
            return Err(Refusal::TooManyCommands);
        }
        if self.all.len() >= HISTORY {
            let oldest = self.all.keys().copied().find(|serial| !self.live.contains(serial));
            if let Some(mut forgotten) = oldest.and_then(|serial| self.all.remove(&serial)) {
                while forgotten.can_drop_output() {
                    forgotten.events.log.drop_oldest(&mut self.pages);
                }
            }
        }
        // Only PID 1 is safe from its children's signals.
        let is_alone = self.emptied == self.serial && rustix::process::getpid().is_init();
        self.serial += 1;
        self.all
            .insert(self.serial, Command::start(spec, &self.workload, self.workload.keepers && !is_alone));
        self.live.insert(self.serial);
        Ok(self.serial)
    }

    /// Starts a process that belongs to no command.
    pub fn add_worker(&mut self, start: impl FnOnce(&Workload) -> io::Result<Pid>) -> Result<(), Refusal> {
        self.workers.push(start(&self.workload)?);
        Ok(())
    }

    /// As [`Self::add_worker`], but it joins the tree of the command that `client` is part of.
    pub fn add_deputy(
        &mut self,
        client: Option<Pid>,
        start: impl FnOnce(&Workload) -> io::Result<Pid>,
    ) -> Result<(), Refusal> {
        let keepers = self.live().filter_map(|(serial, command)| Some((command.keeper.pid?, serial)));
        let branch = client.and_then(tree::branch_of);
        let owner = keepers.chain(self.deputies.iter().copied()).find(|(pid, _)| Some(*pid) == branch);
        let owner = owner.map(|(_, serial)| serial).or(branch.map(|_| self.emptied + 1));
        self.add_worker(start)?;
        self.deputies.extend(self.workers.last().copied().zip(owner));
        Ok(())
    }

    pub fn find(&self, id: &str) -> Result<u64, Refusal> {
        self.all
            .iter()
            .rev()
            .find(|(_, command)| command.id == id)
            .map(|(serial, _)| *serial)
            .ok_or(Refusal::UnknownCommand)
    }

    pub fn get(&mut self, serial: u64) -> &mut Command {
        self.live.insert(serial);
        self.all.get_mut(&serial).expect("a serial that was just looked up")
    }

    fn live(&self) -> impl Iterator<Item = (u64, &Command)> {
        self.live.iter().map(|serial| (*serial, &self.all[serial]))
    }

    fn running(&self) -> usize {
        self.live().filter(|(_, command)| command.running()).count()
    }

    pub fn driven(&self) -> impl Iterator<Item = &String> {
        self.all.values().filter(|command| command.driven && command.running()).map(|command| &command.id)
    }

    pub fn usage(&self) -> Usage {
        let since_last_command = self.all.values().filter_map(Command::ended_at).max().map(|at| at.elapsed());
        Usage {
            running_commands: (self.running() - self.driven().count()) as u32,
            since_last_command,
            cache_bytes: self.workload.gauges.cache_bytes(),
            ..self.workload.gauges.usage()
        }
    }

    pub fn list(&self, before: Option<u64>, limit: usize, only: Only) -> Reply {
        let wanted = |command: &Command| match only {
            _ if command.driven => false,
            Only::Any => true,
            Only::Running => command.running(),
            Only::WithPid(pid) => command.events.pid == Some(pid),
        };
        let mut rest =
            self.all.range(..before.unwrap_or(u64::MAX)).rev().filter(|(_, command)| wanted(command));
        let (mut commands, mut size) = (Vec::new(), 0);
        while commands.len() < limit && size < frame::MAX_REPLY / 2 {
            let Some((serial, command)) = rest.next() else { break };
            let info = command.info(*serial);
            size +=
                512 + info.note.len() + info.argv.iter().map(|argument| argument.len() + 4).sum::<usize>();
            commands.push(info);
        }
        Reply::Commands { commands, more: rest.next().is_some() }
    }

    /// The processes of a command, unless it is known that there are none.
    fn tree(&self, serial: u64) -> Option<Tree> {
        let keeper = &self.all.get(&serial)?.keeper;
        let also = self.deputies.iter().filter(|(_, owner)| *owner == serial).map(|(pid, _)| *pid).collect();
        match keeper.pid {
            Some(root) => Some(Tree { root, except: Vec::new(), also, reaped_cpu: None }),
            // Orphans cannot be told apart, so each command that has no keeper answers for them all.
            None if keeper.orphaned && serial > self.emptied => {
                let others = self.live().filter(|(other, _)| *other != serial).filter_map(|(_, other)| {
                    other.keeper.pid.or(other.keeper.main.filter(|_| other.running()))
                });
                let except = others.chain(self.workers.iter().copied()).collect();
                Some(Tree { except, also, reaped_cpu: Some(self.reaped_cpu), ..tree::everything() })
            }
            None => None,
        }
    }

    pub fn signal(&mut self, serial: u64, signal: i32, scope: Scope) -> Result<(), Refusal> {
        let tree = self.tree(serial).ok_or(Refusal::CommandEnded)?;
        let command = self.get(serial);
        match (scope, command.keeper.main) {
            _ if !command.running() && tree.is_empty() => return Err(Refusal::CommandEnded),
            (Scope::Tree, _) if signal == Signal::KILL.as_raw() => {
                command.kill(&tree, Outcome::Signalled(signal as u8))
            }
            (Scope::Group, _) if !command.running() => return Err(Refusal::CommandEnded),
            (Scope::Group, Some(main)) if command.keeper.born() => kill(-main.as_raw_pid(), signal)?,
            _ => tree.signal(signal, &BTreeSet::new()),
        }
        Ok(())
    }

    /// Ends every command, and all that finished ones have left running.
    pub fn kill_all(&mut self, verdict: Outcome) {
        // Finding each tree takes a moment, in which a fast disk takes many megabytes.
        let everyone =
            |signal: Signal| rustix::process::getpid().is_init().then(|| kill(-1, signal.as_raw()));
        everyone(Signal::STOP);
        for serial in self.all.keys().copied().collect::<Vec<_>>() {
            self.tree(serial).inspect(|tree| self.get(serial).kill(tree, verdict));
        }
        if self.pause.is_none() {
            everyone(Signal::CONT);
        }
    }

    /// Asks every program to end. Readers are let go first: an exit code would pass for the work's own end.
    pub fn terminate(&mut self) {
        for command in self.all.values_mut() {
            command.readers.clear();
        }
        self.resume();
        let keepers: BTreeSet<_> =
            self.live().filter_map(|(_, command)| command.keeper.pid).map(Pid::as_raw_pid).collect();
        // `sudo` passes the signal on to its command.
        let under_sudo = self.deputies.iter().map(|(pid, _)| *pid).collect();
        let programs = Tree { except: under_sudo, ..tree::everything() };
        // Parents come first, or one might see its child end, and exit before it has heard.
        for pid in programs.members().filter(|pid| !keepers.contains(pid)) {
            let _ = kill(pid, Signal::TERM.as_raw());
        }
        tree::everything().signal(Signal::CONT.as_raw(), &BTreeSet::new());
    }

    /// Sends SIGHUP to the shells on terminals that have no job left. A second one would cut their exit short,
    /// so `hung_up` collects those that have had it.
    pub fn hang_up_idle_shells(&self, hung_up: &mut BTreeSet<i32>) {
        let on_terminals = self.live().filter(|(_, command)| command.terminal);
        for tree in on_terminals.filter_map(|(serial, _)| self.tree(serial)) {
            for pid in tree.childless() {
                let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
                if name.ends_with(b"sh\n") && hung_up.insert(pid) {
                    let _ = kill(pid, Signal::HUP.as_raw());
                }
            }
        }
    }

    /// Ends the commands that write to a full area, each with all that it has started.
    pub fn kill_writers(&mut self, areas: &DiskAreas, how: DiskKill) {
        tree::while_stopped(|| {
            let mut suspects = Vec::new();
            for (serial, command) in &self.all {
                let pids: Vec<_> = self.tree(*serial).iter().flat_map(Tree::members).collect();
                if !pids.is_empty() {
                    suspects.push(Suspect { serial: *serial, pids, age: command.age() });
                }
            }
            // An upload, or a child that has ended and is yet to be reaped, may be the writer too.
            let others_run = self.workers.len() > self.deputies.len() || tree::has_ended_child();
            let alone_for = match self.last_exit {
                _ if others_run => Duration::ZERO,
                Some(exit) => exit.elapsed(),
                None => Duration::MAX,
            };
            for serial in writers::choose(&suspects, alone_for, &Mounts::read(areas), how) {
                if let Some(tree) = self.tree(serial) {
                    self.get(serial).kill(&tree, Outcome::OutOfDisk);
                }
            }
        });
    }

    /// Holds the deadlines, and with `by_signal` the processes too.
    pub fn pause(&mut self, by_signal: bool) {
        self.pause.get_or_insert_with(|| {
            let stay_stopped = by_signal.then(|| tree::everything().stopped());
            if by_signal {
                tree::everything().stop();
            }
            Pause { since: Instant::now(), stay_stopped }
        });
    }

    pub fn resume(&mut self) {
        let Some(pause) = self.pause.take() else { return };
        self.all.values_mut().for_each(|command| command.postpone(pause.since.elapsed()));
        if let Some(stay_stopped) = pause.stay_stopped {
            tree::everything().signal(Signal::CONT.as_raw(), &stay_stopped);
        }
        // A start or an end that came meanwhile has left nothing to wake the loop.
        self.live.clone().into_iter().for_each(|serial| self.advance(serial));
    }

    /// Reaps the agent's children: keepers, workers, and whatever a killed keeper left.
    pub fn reap(&mut self) {
        self.more_to_reap = false;
        for (count, reaped) in (1..=REAPS_A_TURN).zip(std::iter::from_fn(reap)) {
            self.more_to_reap = count == REAPS_A_TURN;
            let status = ExitStatus::from_raw(reaped.status);
            let is = |pid| pid == Some(reaped.pid);
            let own =
                self.workers.contains(&reaped.pid) || self.live().any(|(_, command)| is(command.keeper.pid));
            if status.stopped_signal().is_some() {
                if own && self.pause.is_none() {
                    let _ = kill(reaped.pid.as_raw_pid(), Signal::CONT.as_raw());
                }
                continue;
            }
            self.last_exit = Some(Instant::now());
            self.workers.retain(|worker| *worker != reaped.pid);
            self.deputies.retain(|(deputy, _)| *deputy != reaped.pid);
            self.reaped_cpu += if own { Duration::ZERO } else { reaped.cpu };
            let mut concerned = Vec::new();
            for serial in self.live.iter().rev() {
                let Some(Command { keeper, .. }) = self.all.get_mut(serial) else { continue };
                // The main process's pid may still be on its way. What is taken here wakes the loop no more.
                let unheard = keeper.pipes().count();
                keeper.listen();
                concerned.extend((keeper.pipes().count() < unheard).then_some(*serial));
                if is(keeper.pid) {
                    (keeper.pid, keeper.orphaned) = (None, !status.success());
                    self.reaped_cpu += if keeper.orphaned { reaped.cpu } else { Duration::ZERO };
                } else if !own && keeper.exit.is_none() && is(keeper.main) {
                    keeper.exit = Some(exit_of(reaped));
                } else {
                    continue;
                }
                concerned.push(*serial);
                break;
            }
            concerned.into_iter().for_each(|serial| self.advance(serial));
        }
        if !tree::has_children() {
            (self.emptied, self.reaped_cpu) = (self.serial, Duration::ZERO);
        }
    }

    /// Does all that can be done for one command without waiting.
    pub fn advance(&mut self, serial: u64) {
        let tree = self.tree(serial);
        let Some(command) = self.all.get_mut(&serial) else { return };
        if self.pause.is_some() {
            command.keeper.listen();
        } else {
            command.supervise(tree.as_ref(), &self.workload.gauges);
        }
        command.pump(&mut self.pages, &mut self.scratch);
    }

    pub fn interests<'a>(&'a self, mut watch: impl FnMut(u64, BorrowedFd<'a>, PollFlags)) {
        for (serial, command) in self.live() {
            command.interests(&self.pages, |fd, flags| watch(serial, fd, flags));
        }
    }

    /// Does the work that is due by the clock, and returns when there will be more.
    pub fn keep_time(&mut self) -> Option<Instant> {
        if self.more_to_reap {
            self.reap();
        }
        let now = Instant::now();
        let due: Vec<u64> = self.timers().filter(|(_, at)| *at <= now).map(|(serial, _)| serial).collect();
        due.into_iter().for_each(|serial| self.advance(serial));
        self.live.retain(|serial| !self.all[serial].settled());
        let stall = self.make_room(now);
        self.timers().map(|(_, at)| at).chain(stall).chain(self.more_to_reap.then_some(now)).min()
    }

    fn timers(&self) -> impl Iterator<Item = (u64, Instant)> {
        let ticking = self.live().filter(|_| self.pause.is_none());
        ticking.filter_map(|(serial, command)| Some((serial, command.wakes_at(&self.pages)?)))
    }

    /// Keeps pages free for the next read, and dismisses stalled readers that hold someone up.
    /// Returns when the next of those will have stalled.
    fn make_room(&mut self, now: Instant) -> Option<Instant> {
        let mut next_stall = None::<Instant>;
        self.drop_old_output();
        let short = !self.pages.have_room_for(READ_SIZE);
        for serial in &self.live {
            let Some(command) = self.all.get_mut(serial).filter(|command| short || command.reader_waits())
            else {
                continue;
            };
            for reader in &mut command.readers {
                match reader.stalls_at() {
                    Some(at) if at <= now => reader.dismiss(),
                    at => next_stall = next_stall.into_iter().chain(at).min(),
                }
            }
        }
        self.drop_old_output();
        next_stall
    }

    /// Finished commands give up their output first, oldest first; then the largest running one.
    fn drop_old_output(&mut self) {
        while !self.pages.have_room_for(2 * READ_SIZE) {
            let rank = |command: &&mut Command| {
                command.running().then(|| u64::MAX - command.events.log.size_from(0))
            };
            let Some(victim) =
                self.all.values_mut().filter(|command| command.can_drop_output()).min_by_key(rank)
            else {
                return;
            };
            while victim.can_drop_output() && !self.pages.have_room_for(2 * READ_SIZE) {
                victim.events.log.drop_oldest(&mut self.pages);
            }
        }
    }
}
