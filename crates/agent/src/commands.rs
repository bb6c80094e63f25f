//! All of a sandbox's commands, and what they share: the log budget, the history, and the agent's own
//! children. A child that is neither a reaper nor a worker belongs to the commands that have no reaper.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use arenite_protocol::{
    CommandFilter, CommandSpec, DiskKill, Outcome, Refusal, Reply, Scope, TerminalSize, Usage, frame,
};
use arenite_sys::process::{kill, reap};
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal};

use crate::command::Command;
use crate::disk::FullPaths;
use crate::disk::writers::{self, Suspect};
use crate::output_log::Pages;
use crate::outputs::READ_SIZE;
use crate::program::MemoryStart;
use crate::reaper::exit_of;
use crate::stdio::{self, StdinFile};
use crate::tree::{self, Tree};
use crate::workload::Workload;

const LOG_BUDGET: usize = 32 << 20;
const MAX_RUNNING: usize = 512;
const HISTORY: usize = 1000;

/// So that a workload whose processes exit without end cannot keep the loop from its other work.
const REAPS_A_TURN: usize = 256;

struct Pause {
    since: Instant,
    /// Where signals did the pausing: the processes that were stopped before, and stay so.
    stay_stopped: Option<BTreeSet<i32>>,
}

pub struct Commands {
    pub workload: Workload,
    /// For the next command.
    pub stdin_file: StdinFile,
    /// Boxed, as half of a tree's places are empty, and each page of the agent makes its forks slower.
    all: BTreeMap<u64, Box<Command>>,
    serials_by_id: BTreeMap<String, u64>,
    /// Those that may need attention. The loop skips the rest of the history.
    live: BTreeSet<u64>,
    serial: u64,
    /// The commands up to this one have no process left. The next needs no reaper, as the agent can be that.
    emptied: u64,
    /// The CPU time of what has been reaped since then, of the commands that have no reaper.
    reaped_cpu: Duration,
    more_to_reap: bool,
    /// When a child of the agent last ended.
    last_exit: Option<Instant>,
    workers: Vec<Pid>,
    /// The workers that save a context. A pause does not stop them.
    savers: Vec<Pid>,
    /// The workers that run something for a command, and die with it.
    command_workers: Vec<(Pid, u64)>,
    pages: Pages,
    scratch: Vec<u8>,
    pause: Option<Pause>,
}

impl Commands {
    pub fn new(workload: Workload) -> io::Result<Self> {
        let pages = Pages::new(LOG_BUDGET)?;
        let scratch = vec![0; READ_SIZE];
        Ok(Self {
            workload,
            stdin_file: StdinFile::default(),
            all: BTreeMap::new(),
            serials_by_id: BTreeMap::new(),
            live: BTreeSet::new(),
            serial: 0,
            emptied: 0,
            reaped_cpu: Duration::ZERO,
            more_to_reap: false,
            last_exit: None,
            workers: Vec::new(),
            savers: Vec::new(),
            command_workers: Vec::new(),
            pages,
            scratch,
            pause: None,
        })
    }

    pub fn start(&mut self, spec: CommandSpec, python: Option<MemoryStart>) -> Result<u64, Refusal> {
        if self.find(&spec.id).is_ok() {
            return Err(Refusal::CommandExists);
        }
        if self.running() >= MAX_RUNNING {
            return Err(Refusal::TooManyCommands);
        }
        if self.all.len() >= HISTORY {
            // A long command that has just ended stays, since the host has yet to ask how it ended.
            let settled = self.all.iter().filter(|(serial, _)| !self.live.contains(serial));
            let oldest = settled.min_by_key(|(_, command)| command.ended_at()).map(|(serial, _)| *serial);
            if let Some(mut forgotten) = oldest.and_then(|serial| self.all.remove(&serial)) {
                self.serials_by_id.remove(&forgotten.id);
                while forgotten.can_drop_output() {
                    forgotten.events.log.drop_oldest(&mut self.pages);
                }
            }
        }
        // Only PID 1 is safe from its children's signals.
        let is_alone = self.emptied == self.serial && rustix::process::getpid().is_init();
        self.serial += 1;
        let stdin_file = std::mem::take(&mut self.stdin_file);
        let command =
            Command::start(spec, python, stdin_file, &self.workload, self.workload.reapers && !is_alone);
        self.serials_by_id.insert(command.id.clone(), self.serial);
        self.all.insert(self.serial, Box::new(command));
        self.live.insert(self.serial);
        Ok(self.serial)
    }

    /// Starts a process that belongs to no command.
    pub fn add_worker(&mut self, start: impl FnOnce(&Workload) -> io::Result<Pid>) -> Result<(), Refusal> {
        self.workers.push(start(&self.workload)?);
        Ok(())
    }

    pub fn has_worker(&self, worker: Pid) -> bool {
        self.workers.contains(&worker)
    }

    /// Starts a worker that saves a context, and is given the process of that context's driver.
    pub fn add_saver(&mut self, id: &str, start: impl FnOnce(Pid) -> io::Result<Pid>) -> Result<(), Refusal> {
        let command = &self.all[&self.find(id)?];
        let (true, Some(driver)) = (command.running(), command.reaper.main) else {
            return Err(Refusal::CommandEnded);
        };
        let saver = start(driver)?;
        self.workers.push(saver);
        self.savers.push(saver);
        Ok(())
    }

    /// The processes that are neither drivers nor the agent's own.
    pub fn programs(&self) -> Vec<i32> {
        let mut own = BTreeSet::new();
        for (_, command) in self.live() {
            own.extend(command.reaper.pid.map(Pid::as_raw_pid));
            if command.driven && command.running() {
                own.extend(command.reaper.main.map(Pid::as_raw_pid));
            }
        }
        own.extend(self.workers.iter().map(|worker| worker.as_raw_pid()));
        tree::everything().members().filter(|pid| !own.contains(pid)).collect()
    }

    /// Starts a worker that belongs to the same command as the process `client`.
    pub fn add_command_worker(
        &mut self,
        client: Option<Pid>,
        start: impl FnOnce(&Workload) -> io::Result<Pid>,
    ) -> Result<(), Refusal> {
        let owner = client.and_then(|client| self.command_of(client));
        let worker = start(&self.workload)?;
        self.workers.push(worker);
        if let Some(owner) = owner {
            self.command_workers.push((worker, owner));
        }
        Ok(())
    }

    /// The serial of the command that a process is part of.
    fn command_of(&self, process: Pid) -> Option<u64> {
        let branch = tree::branch_of(process)?;
        if let Some((serial, _)) = self.live().find(|(_, command)| command.reaper.pid == Some(branch)) {
            return Some(serial);
        }
        if let Some((_, serial)) = self.command_workers.iter().find(|(worker, _)| *worker == branch) {
            return Some(*serial);
        }
        // The one that has the agent as its reaper.
        Some(self.emptied + 1)
    }

    pub fn find(&self, id: &str) -> Result<u64, Refusal> {
        self.serials_by_id.get(id).copied().ok_or(Refusal::UnknownCommand)
    }

    pub fn get(&mut self, serial: u64) -> &mut Command {
        self.live.insert(serial);
        self.all.get_mut(&serial).expect("a serial that was just looked up")
    }

    fn live(&self) -> impl Iterator<Item = (u64, &Command)> {
        self.live.iter().map(|serial| (*serial, &*self.all[serial]))
    }

    fn running(&self) -> usize {
        self.live().filter(|(_, command)| command.running()).count()
    }

    pub fn driven(&self) -> impl Iterator<Item = &String> {
        self.all.values().filter(|command| command.driven && command.running()).map(|command| &command.id)
    }

    /// A copy has new cgroups, and a disk that the host has yet to measure.
    pub fn continue_in_copy(&mut self) -> io::Result<()> {
        for command in self.all.values_mut() {
            command.forget_baseline();
        }
        self.workload.disk.reset()
    }

    pub fn usage(&self) -> Usage {
        let since_last_command =
            self.all.values().filter_map(|command| command.ended_at()).max().map(|at| at.elapsed());
        Usage {
            running_commands: (self.running() - self.driven().count()) as u32,
            since_last_command,
            cache_bytes: self.workload.counters.cache_bytes(),
            ..self.workload.counters.usage()
        }
    }

    pub fn list(&self, before: Option<u64>, limit: usize, only: CommandFilter) -> Reply {
        let wanted = |command: &Command| match only {
            _ if command.driven => false,
            CommandFilter::Any => true,
            CommandFilter::Running => command.running(),
            CommandFilter::WithPid(pid) => command.events.pid == Some(pid),
        };
        let mut rest =
            self.all.range(..before.unwrap_or(u64::MAX)).rev().filter(|(_, command)| wanted(command));
        let mut commands = Vec::new();
        let mut size = 0;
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
        let reaper = &self.all.get(&serial)?.reaper;
        let also =
            self.command_workers.iter().filter(|(_, owner)| *owner == serial).map(|(pid, _)| *pid).collect();
        match reaper.pid {
            Some(root) => Some(Tree { root, except: Vec::new(), also, reaped_cpu: None }),
            // Orphans cannot be told apart, so each command that has no reaper answers for them all.
            None if reaper.orphaned && serial > self.emptied => {
                let mut except = self.workers.clone();
                for (_, other) in self.live().filter(|(other, _)| *other != serial) {
                    if let Some(pid) = other.reaper.pid {
                        except.push(pid);
                    } else if other.running()
                        && let Some(main) = other.reaper.main
                    {
                        except.push(main);
                    }
                }
                Some(Tree { except, also, reaped_cpu: Some(self.reaped_cpu), ..tree::everything() })
            }
            None => None,
        }
    }

    pub fn signal(&mut self, serial: u64, signal: i32, scope: Scope) -> Result<(), Refusal> {
        let tree = self.tree(serial).ok_or(Refusal::CommandEnded)?;
        let command = self.get(serial);
        match (scope, command.reaper.main) {
            _ if !command.running() && tree.is_empty() => return Err(Refusal::CommandEnded),
            (Scope::Tree, _) if signal == Signal::KILL.as_raw() => {
                command.kill(&tree, Outcome::Signalled(signal as u8))
            }
            (Scope::Group, _) if !command.running() => return Err(Refusal::CommandEnded),
            (Scope::Group, Some(main)) if command.reaper.start_is_known() => {
                kill(-main.as_raw_pid(), signal)?
            }
            _ => tree.signal(signal, &BTreeSet::new()),
        }
        Ok(())
    }

    pub fn resize(&mut self, serial: u64, size: TerminalSize) -> Result<(), Refusal> {
        let command = self.get(serial);
        let missing = if command.running() { Refusal::NoTerminal } else { Refusal::CommandEnded };
        let terminal = command.stdin.terminal().ok_or(missing)?;
        stdio::resize(terminal, size)?;
        // gVisor tells no program of the new size, and does not tell us which are in the foreground.
        if rustix::termios::tcgetpgrp(terminal).is_err() {
            self.signal(serial, Signal::WINCH.as_raw(), Scope::Tree)?;
        }
        Ok(())
    }

    /// Ends every command, and all that finished ones have left running.
    pub fn kill_all(&mut self, outcome: Outcome) {
        // Finding each tree takes a moment, in which a fast disk takes many megabytes.
        let signal_everyone = |signal: Signal| {
            if rustix::process::getpid().is_init() {
                let _ = kill(-1, signal.as_raw());
            }
        };
        signal_everyone(Signal::STOP);
        for serial in self.all.keys().copied().collect::<Vec<_>>() {
            if let Some(tree) = self.tree(serial) {
                self.get(serial).kill(&tree, outcome);
            }
        }
        if self.pause.is_none() {
            signal_everyone(Signal::CONT);
        }
    }

    /// Asks every program to end. Readers are disconnected first, or they would take the exit for the command's own.
    pub fn terminate(&mut self) {
        for command in self.all.values_mut() {
            command.readers.clear();
        }
        self.resume();
        let reapers: BTreeSet<_> =
            self.live().filter_map(|(_, command)| command.reaper.pid).map(Pid::as_raw_pid).collect();
        // `sudo` passes the signal on to its command.
        let under_sudo = self.command_workers.iter().map(|(pid, _)| *pid).collect();
        let programs = Tree { except: under_sudo, ..tree::everything() };
        // Parents come first, or one might see its child end, and exit before it has heard.
        for pid in programs.members().filter(|pid| !reapers.contains(pid)) {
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

    /// Ends the commands that write to a full area, each with all that it has started. One that `is_shared` has
    /// writers in other sandboxes too.
    pub fn kill_writers(&mut self, full: &FullPaths, is_shared: bool, how: DiskKill) {
        tree::while_stopped(|| {
            let mut suspects = Vec::new();
            for (serial, command) in &self.all {
                let pids: Vec<_> = self.tree(*serial).iter().flat_map(Tree::members).collect();
                if !pids.is_empty() {
                    suspects.push(Suspect { serial: *serial, pids, age: command.age() });
                }
            }
            // An upload, or a child that has ended and is yet to be reaped, may be the writer too.
            let others_run = self.workers.len() > self.command_workers.len() || tree::has_ended_child();
            let alone_for = match self.last_exit {
                _ if others_run || is_shared => Duration::ZERO,
                Some(exit) => exit.elapsed(),
                None => Duration::MAX,
            };
            for serial in writers::choose(&suspects, alone_for, full, how) {
                if let Some(tree) = self.tree(serial) {
                    self.get(serial).kill(&tree, Outcome::OutOfDisk);
                }
            }
        });
    }

    /// Holds the deadlines, and with `by_signal` the processes too.
    pub fn pause(&mut self, by_signal: bool) {
        if self.pause.is_some() {
            return;
        }
        let mut stay_stopped = None;
        if by_signal {
            stay_stopped = Some(tree::everything().stopped());
            Tree { except: self.savers.clone(), ..tree::everything() }.stop();
        }
        self.pause = Some(Pause { since: Instant::now(), stay_stopped });
    }

    pub fn resume(&mut self) {
        let Some(pause) = self.pause.take() else { return };
        for command in self.all.values_mut() {
            command.postpone(pause.since.elapsed());
        }
        if let Some(stay_stopped) = pause.stay_stopped {
            tree::everything().signal(Signal::CONT.as_raw(), &stay_stopped);
        }
        // A start or an end that came meanwhile has left nothing to wake the loop.
        for serial in self.live.clone() {
            self.advance(serial);
        }
    }

    /// Reaps the agent's children: reapers, workers, and whatever a killed reaper left.
    pub fn reap(&mut self) {
        self.more_to_reap = false;
        for count in 1..=REAPS_A_TURN {
            let Some(reaped) = reap() else { break };
            self.more_to_reap = count == REAPS_A_TURN;
            let status = ExitStatus::from_raw(reaped.status);
            let is = |pid| pid == Some(reaped.pid);
            let own =
                self.workers.contains(&reaped.pid) || self.live().any(|(_, command)| is(command.reaper.pid));
            if status.stopped_signal().is_some() {
                if own && self.pause.is_none() {
                    let _ = kill(reaped.pid.as_raw_pid(), Signal::CONT.as_raw());
                }
                continue;
            }
            self.last_exit = Some(Instant::now());
            self.workers.retain(|worker| *worker != reaped.pid);
            self.savers.retain(|saver| *saver != reaped.pid);
            self.command_workers.retain(|(worker, _)| *worker != reaped.pid);
            if !own {
                self.reaped_cpu += reaped.cpu;
            }
            let mut concerned = Vec::new();
            for serial in self.live.iter().rev() {
                let Some(Command { reaper, .. }) = self.all.get_mut(serial).map(Box::as_mut) else {
                    continue;
                };
                // The main process's pid may still be on its way. What is taken here wakes the loop no more.
                let open_pipes = reaper.pipes().count();
                reaper.listen();
                if reaper.pipes().count() < open_pipes {
                    concerned.push(*serial);
                }
                if is(reaper.pid) {
                    reaper.pid = None;
                    reaper.orphaned = !status.success();
                    if reaper.orphaned {
                        self.reaped_cpu += reaped.cpu;
                    }
                } else if !own && reaper.exit.is_none() && is(reaper.main) {
                    reaper.exit = Some(exit_of(reaped));
                } else {
                    continue;
                }
                concerned.push(*serial);
                break;
            }
            for serial in concerned {
                self.advance(serial);
            }
        }
        if !tree::has_children() {
            self.emptied = self.serial;
            self.reaped_cpu = Duration::ZERO;
        }
    }

    /// Does all that can be done for one command without waiting.
    pub fn advance(&mut self, serial: u64) {
        let tree = self.tree(serial);
        let Some(command) = self.all.get_mut(&serial) else { return };
        if self.pause.is_some() {
            command.reaper.listen();
        } else {
            command.supervise(tree.as_ref(), &self.workload.counters);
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
        for (serial, at) in self.timers() {
            if at <= now {
                self.advance(serial);
            }
        }
        self.live.retain(|serial| !self.all[serial].settled());
        let next_stall = self.make_room(now);
        if self.more_to_reap {
            return Some(now);
        }
        let next_timer = self.timers().into_iter().map(|(_, at)| at).min();
        earliest(next_timer, next_stall)
    }

    fn timers(&self) -> Vec<(u64, Instant)> {
        if self.pause.is_some() {
            return Vec::new();
        }
        self.live().filter_map(|(serial, command)| Some((serial, command.wakes_at(&self.pages)?))).collect()
    }

    /// Keeps pages free for the next read, and dismisses stalled readers that hold someone up.
    /// Returns when the next of those will have stalled.
    fn make_room(&mut self, now: Instant) -> Option<Instant> {
        let mut next_stall = None::<Instant>;
        self.drop_old_output();
        let short = !self.pages.have_room_for(READ_SIZE);
        for serial in &self.live {
            let Some(command) = self.all.get_mut(serial) else { continue };
            if !short && !command.reader_waits() {
                continue;
            }
            for reader in &mut command.readers {
                match reader.stalls_at() {
                    Some(at) if at <= now => reader.dismiss(),
                    at => next_stall = earliest(next_stall, at),
                }
            }
        }
        self.drop_old_output();
        next_stall
    }

    /// Finished commands give up their output first, oldest first; then the largest running one.
    fn drop_old_output(&mut self) {
        while !self.pages.have_room_for(2 * READ_SIZE) {
            let rank = |command: &&mut Box<Command>| {
                if command.running() { u64::MAX - command.events.log.size_from(0) } else { 0 }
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

pub fn earliest(one: Option<Instant>, other: Option<Instant>) -> Option<Instant> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
