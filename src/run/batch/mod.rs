//! `arenite run --batch`: a fresh sandbox for each line.
//!
//! This process keeps to one thread, and forks one for each job. A line is read only when there is room
//! for its job, so memory does not grow with the batch.

mod entry;
mod lines;
mod summary;

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use arenite_common::DataDir;
use arenite_common::units::show_size;
use arenite_project::oneshot::Job;
use arenite_sandbox::{Limit, Status, Stream};
use arenite_sys::process::Fork;
use arenite_sys::signals::SignalQueue;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::Serialize;

use self::entry::Label;
use self::lines::{Line, Lines};
use self::summary::{JobResult, Summary};
use super::job::RunOptions;
use super::options::Options;
use super::packages::add_packages;
use crate::report::Report;
use crate::{signals, streams};

/// A job's default limit is not made smaller than this to let more run at once.
const LEAST_SHARE: u64 = 256 << 20;

/// After a signal: how long a reader has to take more of a report.
const LAST_CHANCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

#[derive(Serialize)]
struct Labelled<'a> {
    #[serde(flatten)]
    label: &'a Label,
    #[serde(flatten)]
    report: Report,
    /// Why the job could not be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

struct Waiting {
    label: Label,
    job: Job,
    run_options: RunOptions,
}

struct Running {
    label: Label,
    pid: Pid,
    memory: u64,
    pipe: PipeReader,
    report: Vec<u8>,
}

struct Batch<'a> {
    options: &'a Options,
    data: &'a DataDir,
    /// What every job starts from.
    template: Job,
    parallelism: usize,
    budget: u64,
    lines: Lines,
    waiting: Option<Waiting>,
    running: Vec<Running>,
    summary: Summary,
    interrupts: &'a SignalQueue,
}

pub fn main(
    path: &Path,
    options: &Options,
    mut template: Job,
    warnings: Vec<String>,
    data: &DataDir,
) -> Result<u8> {
    let file = open(path)?;
    for warning in warnings {
        streams::warn(warning);
    }
    add_packages(&mut template, &options.resources.with, data, streams::say)?;

    let parallelism =
        options.jobs.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
    let budget = options.memory_budget.unwrap_or_else(|| arenite_sandbox::free_memory() / 4 * 3);
    if let Limit::Default(bytes) = &mut template.sandbox.limits.memory_bytes {
        *bytes = (budget / parallelism as u64).max(LEAST_SHARE).min(*bytes).min(budget) >> 20 << 20;
    }
    crate::network::raise_open_file_limit()?;
    arenite_sandbox::make_room_for_cgroups();
    let interrupts = SignalQueue::divert(&signals::stop_signals())?;
    let mut batch = Batch {
        options,
        data,
        template,
        parallelism,
        budget,
        lines: Lines::new(file),
        waiting: None,
        running: Vec::new(),
        summary: Summary::new(|| count_jobs(path)),
        interrupts: &interrupts,
    };
    let outcome = batch.work();
    batch.stop_jobs();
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
            let wants_lines = self.waiting.is_none() && !self.lines.has_ended;
            if !wants_lines && self.running.is_empty() {
                return Ok(None);
            }
            let mut sources: Vec<_> = self.running.iter().map(|job| job.pipe.as_fd()).collect();
            if wants_lines {
                sources.push(self.lines.as_fd());
            }
            sources.push(self.interrupts.as_fd());
            let mut waits: Vec<_> =
                sources.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
            if wants_lines && ready[self.running.len()] {
                self.lines.fill()?;
            }
            for at in (0..self.running.len()).rev().filter(|at| ready[*at]) {
                self.collect(at)?;
            }
            if let Some(signal) = self.interrupts.take() {
                return Ok(Some(signal));
            }
        }
    }

    /// In the order of the lines, so that small jobs cannot keep a large one waiting for ever.
    fn start_what_fits(&mut self) -> io::Result<()> {
        loop {
            while self.waiting.is_none() {
                let Some(line) = self.lines.take() else { return Ok(()) };
                self.admit(line)?;
            }
            let room = self.budget - self.running.iter().map(|job| job.memory).sum::<u64>();
            let fits = |next: &mut Waiting| {
                self.running.len() < self.parallelism && next.job.sandbox.limits.memory_bytes.value() <= room
            };
            let Some(next) = self.waiting.take_if(fits) else { return Ok(()) };
            self.start(next)?;
        }
    }

    fn admit(&mut self, Line { number, text }: Line) -> io::Result<()> {
        let mut label = Label::of_line(number);
        let Some(text) = text else {
            return self.refuse(&label, &format!("it is longer than {}", show_size(lines::LONGEST as u64)));
        };
        let mut job = self.template.clone();
        match entry::read(&text, &mut label, &mut job, self.options.per_job) {
            Ok(_) if job.sandbox.limits.memory_bytes.value() > self.budget => {
                let why = format!(
                    "its memory limit is over the batch's {}; raise --memory-budget",
                    show_size(self.budget)
                );
                self.refuse(&label, &why)
            }
            Ok(run_options) => {
                self.waiting = Some(Waiting { label, job, run_options });
                Ok(())
            }
            Err(why) => self.refuse(&label, &why),
        }
    }

    fn start(&mut self, Waiting { label, job, run_options }: Waiting) -> io::Result<()> {
        let (pipe, writer) = io::pipe()?;
        let memory = job.sandbox.limits.memory_bytes.value();
        let pid = Fork { keep: &[writer.as_fd()], ..Fork::default() }.run(|| {
            // A Ctrl-C is for the batch to act on.
            let _ = process::setsid();
            let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
            let (result, report) = self.run_job(&label, job, run_options);
            let _ = (&writer).write_all(&report);
            result as i32
        })?;
        self.running.push(Running { label, pid, memory, pipe, report: Vec::new() });
        Ok(())
    }

    /// In the job's own process.
    fn run_job(&self, label: &Label, job: Job, run_options: RunOptions) -> (JobResult, Vec<u8>) {
        let mut installer_output = String::new();
        let report = match self.install_and_run(job, run_options, &mut installer_output) {
            Ok(report) => report,
            Err(error) => {
                return (JobResult::NotRun, refusal(label, &format!("{error:#}"), installer_output));
            }
        };
        let result = match (report.status, report.shell_code) {
            (Status::TimedOut, _) => JobResult::TimedOut,
            (Status::OutOfMemory, _) => JobResult::OutOfMemory,
            (_, 0) => JobResult::Passed,
            _ => JobResult::Failed,
        };
        (result, as_line(&Labelled { label, report, error: None }))
    }

    fn install_and_run(
        &self,
        mut job: Job,
        options: RunOptions,
        installer_output: &mut String,
    ) -> Result<Report> {
        if let Some(source) = &job.source
            && source.metadata()? != Default::default()
        {
            let keep = |line| *installer_output += &format!("{line}\n");
            add_packages(&mut job, &self.options.resources.with, self.data, keep)?;
        }
        super::job::run(job, options, Vec::new(), self.data)?.ok().context("it was interrupted")
    }

    fn collect(&mut self, at: usize) -> io::Result<()> {
        let job = &mut self.running[at];
        let mut buffer = [0; 64 << 10];
        let len = job.pipe.read(&mut buffer)?;
        job.report.extend_from_slice(&buffer[..len]);
        if len > 0 && !job.report.ends_with(b"\n") {
            return Ok(());
        }
        let Running { label, pid, report, .. } = self.running.swap_remove(at);
        let code =
            process::waitpid(Some(pid), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status());
        if len > 0
            && let Some(code) = code
            && let Some((result, _)) = JobResult::ALL.get(code as usize)
        {
            return self.summary.add(*result, || print(&report, self.interrupts));
        }
        self.refuse(&label, "the process that ran it was killed")
    }

    fn refuse(&mut self, label: &Label, why: &str) -> io::Result<()> {
        self.summary.add(JobResult::NotRun, || print(&refusal(label, why, String::new()), self.interrupts))
    }

    /// Ends the jobs that still run. They get no report.
    fn stop_jobs(&mut self) {
        for job in &self.running {
            // A second signal is not passed on, but kills.
            for signal in [Signal::TERM, Signal::QUIT] {
                let _ = process::kill_process_group(job.pid, signal)
                    .or_else(|_| process::kill_process(job.pid, signal));
            }
        }
        for pid in self.running.drain(..).map(|job| job.pid).collect::<Vec<_>>() {
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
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

fn refusal(label: &Label, why: &str, stderr: String) -> Vec<u8> {
    let message = format!("line {}: {why}", label.line);
    as_line(&Labelled { label, report: Report::not_started(message.clone(), stderr), error: Some(message) })
}

fn as_line(report: &Labelled<'_>) -> Vec<u8> {
    let mut line = serde_json::to_vec(report).unwrap_or_default();
    line.push(b'\n');
    line
}
