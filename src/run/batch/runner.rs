//! What a batch's worker does with each line: launches a new sandbox, runs the job, and writes its report.

use std::io;

use anyhow::{Context, Result, anyhow};
use arenite_catalog::Snapshot;
use arenite_common::DataDir;
use arenite_project::oneshot::Job;
use arenite_sandbox::Status;
use serde::Serialize;

use super::entry::{self, Label};
use super::summary::JobResult;
use super::worker::{Assignment, Link};
use crate::report::Report;
use crate::run::job::{LaunchedJob, RunOptions};
use crate::run::options::Options;
use crate::run::packages::add_packages;
use crate::run::snapshot;
use crate::volume_mounts::local_mounts;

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

pub struct Runner<'a> {
    options: &'a Options,
    data: &'a DataDir,
    /// What a job starts from, unless it names a snapshot.
    template: Job,
    /// The same without the batch's snapshot and packages.
    bare_template: Job,
}

pub struct ReadJob {
    pub job: Job,
    run_options: RunOptions,
    /// Whether packages have yet to be found or installed for it.
    lacks_packages: bool,
}

impl<'a> Runner<'a> {
    pub fn new(options: &'a Options, job: Job, from: Option<Snapshot>, data: &'a DataDir) -> Result<Self> {
        let mut template = job.clone();
        if let Some(from) = from {
            snapshot::apply(from, &mut template, options, data)?;
        }
        add_packages(&mut template, &options.resources.with, data, crate::streams::say)?;
        Ok(Self { options, data, template, bare_template: job })
    }

    /// Also fills in `label`.
    pub fn read(&self, text: &[u8], label: &mut Label) -> Result<ReadJob> {
        let mut fields = entry::read_fields(text, label).map_err(|why| anyhow!(why))?;
        let mut lacks_packages = false;
        let mut job = match fields.remove("from") {
            Some(name) => {
                let name = name.as_str().context("invalid from: write the name of a snapshot")?;
                let mut job = self.bare_template.clone();
                snapshot::apply(snapshot::find(name, self.data)?, &mut job, self.options, self.data)?;
                lacks_packages = !self.options.resources.with.is_empty();
                job
            }
            None => self.template.clone(),
        };
        if let Some(volumes) = fields.remove("volumes") {
            let requests = entry::volumes(volumes).map_err(|fix| anyhow!("invalid volumes: {fix}"))?;
            let own = local_mounts(&requests, self.data)?;
            let volumes = &mut job.sandbox.resources.volumes;
            volumes.retain(|usual| own.iter().all(|mount| mount.destination != usual.destination));
            volumes.extend(own);
        }
        let run_options = entry::apply(fields, &mut job, self.options.per_job).map_err(|why| anyhow!(why))?;
        if let Some(source) = &job.source {
            lacks_packages |= source.metadata()? != Default::default();
        }
        Ok(ReadJob { job, run_options, lacks_packages })
    }

    /// The whole life of a worker.
    pub fn serve(&self, batch: &Link) -> io::Result<()> {
        loop {
            self.do_job(batch.next_job()?, batch)?;
            // A process that has started a thread can launch no more sandboxes.
            if !arenite_sys::process::is_single_threaded() {
                return Ok(());
            }
            batch.ask_for_more()?;
        }
    }

    fn do_job(&self, Assignment { line, text, may_start }: Assignment, batch: &Link) -> io::Result<()> {
        let mut label = Label::of_line(line);
        let mut ahead = None;
        if !may_start {
            ahead = self.launch_ahead(&text, &mut label);
            batch.wait_for_start()?;
        }
        let mut installer_output = String::new();
        let launched = match ahead {
            Some(launched) => Ok(launched),
            None => self.install_and_launch(&text, &mut label, &mut installer_output),
        };
        drop(text);

        // Its removal comes after the report.
        let mut ended_sandbox = None;
        let outcome = launched.and_then(|(mut job, run_options)| {
            let report = job.run(run_options, Vec::new())?.ok().context("it was interrupted")?;
            if job.sandbox.end_workload() {
                ended_sandbox = Some(job.sandbox);
            }
            Ok(report)
        });
        match outcome {
            Ok(report) => {
                batch.report(result_of(&report), as_line(&Labelled { label: &label, report, error: None }))
            }
            Err(error) => {
                batch.report(JobResult::NotRun, refusal(&label, &format!("{error:#}"), installer_output))
            }
        }
    }

    /// A launch that fails now is tried again in the job's turn, when it may find what it lacked.
    fn launch_ahead(&self, text: &[u8], label: &mut Label) -> Option<(LaunchedJob, RunOptions)> {
        let ReadJob { job, run_options, lacks_packages } = self.read(text, label).ok()?;
        // An installer needs memory of the budget, and a project is searched for secrets as it is at the job's start.
        if job.project.is_some() || lacks_packages {
            return None;
        }
        Some((LaunchedJob::new(job, self.data).ok()?, run_options))
    }

    fn install_and_launch(
        &self,
        text: &[u8],
        label: &mut Label,
        installer_output: &mut String,
    ) -> Result<(LaunchedJob, RunOptions)> {
        let ReadJob { mut job, run_options, lacks_packages } = self.read(text, label)?;
        if lacks_packages {
            let keep = |line| *installer_output += &format!("{line}\n");
            add_packages(&mut job, &self.options.resources.with, self.data, keep)?;
        }
        Ok((LaunchedJob::new(job, self.data)?, run_options))
    }
}

fn result_of(report: &Report) -> JobResult {
    match (report.status, report.shell_code) {
        (Status::TimedOut, _) => JobResult::TimedOut,
        (Status::OutOfMemory, _) => JobResult::OutOfMemory,
        (_, 0) => JobResult::Passed,
        _ => JobResult::Failed,
    }
}

/// The report on a job that could not be run.
pub fn refusal(label: &Label, why: &str, stderr: String) -> Vec<u8> {
    let message = format!("line {}: {why}", label.line);
    as_line(&Labelled { label, report: Report::not_started(message.clone(), stderr), error: Some(message) })
}

fn as_line(report: &Labelled<'_>) -> Vec<u8> {
    let mut line = serde_json::to_vec(report).unwrap_or_default();
    line.push(b'\n');
    line
}
