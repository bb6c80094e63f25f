//! `arenite run --batch`: a fresh sandbox for each line.
//!
//! This process keeps to one thread, and forks workers that run the jobs. Beside the running jobs it holds only
//! the next, whose sandbox is started ahead. So memory does not grow with the batch.

mod entry;
mod lines;
mod runner;
mod summary;
mod worker;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use arenite_catalog::Snapshot;
use arenite_common::DataDir;
use arenite_common::units::show_size;
use arenite_project::oneshot::Job;
use arenite_sandbox::{Limit, Stream};
use arenite_sys::signals::SignalQueue;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use self::entry::Label;
use self::lines::{Line, Lines};
use self::runner::{Runner, refusal};
use self::summary::{JobResult, Summary};
use self::worker::{Admitted, News, Phase, Worker};
use super::options::Options;
use crate::{signals, streams};

/// A job's default limit is not made smaller than this to let more run at once.
const LEAST_SHARE: u64 = 256 << 20;

/// After a signal: how long a reader has to take more of a report.
const LAST_CHANCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

struct Batch<'a> {
    runner: Runner<'a>,
    parallelism: usize,
    budget: u64,
    lines: Lines,
    /// The next job and its line, until a worker has it.
    unassigned: Option<(Admitted, Vec<u8>)>,
    workers: Vec<Worker>,
    summary: Summary,
    interrupts: &'a SignalQueue,
}

pub fn main(
    path: &Path,
    options: &Options,
    mut template: Job,
    snapshot: Option<Snapshot>,
    warnings: Vec<String>,
    data: &DataDir,
) -> Result<u8> {
    let file = open(path)?;
    for warning in warnings {
        streams::warn(warning);
    }
    let parallelism =
        options.jobs.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
    let budget = options.memory_budget.unwrap_or_else(|| arenite_sandbox::free_memory() / 4 * 3);
    if let Limit::Default(bytes) = &mut template.sandbox.limits.memory_bytes {
        *bytes = (budget / parallelism as u64).max(LEAST_SHARE).min(*bytes).min(budget) >> 20 << 20;
    }
    let runner = Runner::new(options, template, snapshot, data)?;
    crate::network::raise_open_file_limit()?;
    arenite_sandbox::make_room_for_cgroups();
    let interrupts = SignalQueue::divert(&signals::stop_signals())?;
    let mut batch = Batch {
        runner,
        parallelism,
        budget,
        lines: Lines::new(file),
        unassigned: None,
        workers: Vec::new(),
        summary: Summary::new(|| count_jobs(path)),
        interrupts: &interrupts,
    };
    let outcome = batch.work();
    Worker::stop_all(batch.workers);
    // A worker that was killed has left its sandbox.
    arenite_sandbox::scratch::sweep(data.path());
    let all_ran = batch.summary.finish();
    match outcome {
        Ok(Some(signal)) => Ok(signals::exit_code(signal)),
        Ok(None) => Ok(if all_ran { 0 } else { crate::exit_code::FAILED }),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(signals::exit_code(Signal::PIPE)),
        Err(error) if error.kind() == io::ErrorKind::Interrupted => {
            Ok(signals::exit_code(interrupts.take().unwrap_or(Signal::INT)))
        }
        Err(error) => Err(error).context("cannot go on with the batch"),
    }
}

fn open(path: &Path) -> Result<File> {
    let file = if path == "-" {
        rustix::stdio::stdin().try_clone_to_owned().map(Into::into)
    } else {
        File::open(path)
    };
    let file = file.map_err(|cause| {
        anyhow!(
            "{}; check the path given to --batch",
            arenite_common::Error::from_cause(&cause).during(format_args!("read {path:?}"))
        )
    })?;
    ensure!(!file.metadata()?.is_dir(), "{path:?} is a folder; give --batch a file of JSON lines");
    Ok(file)
}

/// Only a regular file can be read twice.
fn count_jobs(path: &Path) -> Option<u64> {
    if path == "-" || !path.is_file() {
        return None;
    }
    let mut lines = Lines::new(File::open(path).ok()?);
    let mut count = 0;
    while !lines.has_ended {
        lines.fill().ok()?;
        count += std::iter::from_fn(|| lines.take()).count() as u64;
    }
    Some(count)
}

impl Batch<'_> {
    /// Returns the signal that has cut it short.
    fn work(&mut self) -> io::Result<Option<Signal>> {
        loop {
            self.start_what_fits()?;
            let has_next = self.unassigned.is_some() || self.count(Phase::Preparing) > 0;
            let wants_lines = !has_next && !self.lines.has_ended;
            if !has_next && !wants_lines && self.count(Phase::Running) == 0 {
                return Ok(None);
            }
            let mut sources: Vec<_> = self.workers.iter().map(AsFd::as_fd).collect();
            if wants_lines {
                sources.push(self.lines.as_fd());
            }
            sources.push(self.interrupts.as_fd());
            let mut waits: Vec<_> =
                sources.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
            if wants_lines && ready[self.workers.len()] {
                self.lines.fill()?;
            }
            for at in (0..self.workers.len()).rev().filter(|at| ready[*at]) {
                self.listen_to(at)?;
            }
            if let Some(signal) = self.interrupts.take() {
                return Ok(Some(signal));
            }
        }
    }

    fn count(&self, phase: Phase) -> usize {
        self.workers.iter().filter(|worker| worker.phase() == phase).count()
    }

    fn find(&self, phase: Phase) -> Option<usize> {
        self.workers.iter().position(|worker| worker.phase() == phase)
    }

    fn has_room_for(&self, memory: u64) -> bool {
        let running = self.workers.iter().filter(|worker| worker.phase() == Phase::Running);
        let taken: u64 = running.map(Worker::memory).sum();
        self.count(Phase::Running) < self.parallelism && memory <= self.budget - taken
    }

    /// In the order of the lines, so that small jobs cannot keep a large one waiting for ever.
    fn start_what_fits(&mut self) -> io::Result<()> {
        loop {
            if let Some(at) = self.find(Phase::Preparing) {
                if !self.has_room_for(self.workers[at].memory()) {
                    return Ok(());
                }
                self.workers[at].start_job();
            }
            while self.unassigned.is_none() {
                let Some(line) = self.lines.take() else { return Ok(()) };
                self.admit(line)?;
            }
            let Some(at) = self.idle_worker()? else { return Ok(()) };
            if let Some((job, text)) = self.unassigned.take() {
                let may_start = self.has_room_for(job.memory);
                self.workers[at].assign(job, &text, may_start);
            }
        }
    }

    /// Starts another if need be, unless too many are still removing their sandboxes.
    fn idle_worker(&mut self) -> io::Result<Option<usize>> {
        if self.find(Phase::Idle).is_none()
            && self.count(Phase::Removing) <= self.count(Phase::Running).max(1)
        {
            self.workers.push(Worker::start(|link| self.runner.serve(link))?);
        }
        Ok(self.find(Phase::Idle))
    }

    fn admit(&mut self, Line { number, text }: Line) -> io::Result<()> {
        let mut label = Label::of_line(number);
        let Some(text) = text else {
            return self.refuse(&label, &format!("it is longer than {}", show_size(lines::LONGEST as u64)));
        };
        let memory = match self.runner.read(&text, &mut label) {
            Ok(read) => read.job.sandbox.limits.memory_bytes.value(),
            Err(why) => return self.refuse(&label, &format!("{why:#}")),
        };
        if memory > self.budget {
            let budget = show_size(self.budget);
            let why = format!("its memory limit is over the batch's {budget}; raise --memory-budget");
            return self.refuse(&label, &why);
        }
        self.unassigned = Some((Admitted { label, memory }, text));
        Ok(())
    }

    fn listen_to(&mut self, at: usize) -> io::Result<()> {
        match self.workers[at].listen() {
            News::Nothing => Ok(()),
            News::Report(result, report) => self.summary.add(result, || print(&report, self.interrupts)),
            News::Gone => match self.workers.swap_remove(at).reap() {
                Some(job) => self.refuse(&job.label, "the process that ran it was killed"),
                None => Ok(()),
            },
        }
    }

    fn refuse(&mut self, label: &Label, why: &str) -> io::Result<()> {
        self.summary.add(JobResult::NotRun, || print(&refusal(label, why, String::new()), self.interrupts))
    }
}

/// Gives up with `Interrupted` if a signal has come, and the reader takes no more.
fn print(report: &[u8], interrupts: &SignalQueue) -> io::Result<()> {
    let stdout = rustix::stdio::stdout();
    // A pipe that is ready takes this much without waiting.
    for piece in report.chunks(rustix::pipe::PIPE_BUF) {
        let mut waits = [PollFd::new(&stdout, PollFlags::OUT), PollFd::new(interrupts, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
        if poll(&mut waits[..1], Some(&LAST_CHANCE))? == 0 {
            return Err(io::ErrorKind::Interrupted.into());
        }
        streams::write(Stream::Stdout, piece)?;
    }
    Ok(())
}
