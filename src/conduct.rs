//! Sees one job through: its sandbox, its command, and the report.

use std::time::Duration;

use anyhow::{Context, Result};
use arenite_common::DataDir;
use arenite_project::oneshot::{Job, OneShot};
use arenite_sandbox::{Ending, Event, Execution, Instance, Limits, Scope, Stdio, Stream, Update};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::attend::{Attended, Controls, Events, Handling, Piece, attend};
use crate::hint::LastWords;
use crate::network::Forward;
use crate::report::{Bounds, REPORT_OUTPUT, Report};
use crate::signals::Interrupts;
use crate::streams;

#[derive(Clone, Default)]
pub enum Stdin {
    #[default]
    Empty,
    Ours,
    Given(Vec<u8>),
}

/// What concerns the command, where a [`Job`] is about its sandbox.
#[derive(Clone, Default)]
pub struct Conduct {
    pub stdin: Stdin,
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub max_output: Option<u64>,
    /// Whether the output goes into the report, and not to ours.
    pub collect: bool,
    /// Whether the launch's warnings go to stderr at once.
    pub warn: bool,
    pub ports: Vec<Forward>,
}

/// The process must have one thread, and has more afterwards. The inner error is the signal that cut the run short.
pub fn perform(
    job: Job,
    conduct: Conduct,
    mut warnings: Vec<String>,
    data: &DataDir,
) -> Result<Result<Report, Signal>> {
    let mut interrupts = Interrupts::divert()?;
    let terms =
        Terms { limits: job.sandbox.limits, online: !job.sandbox.network.is_none(), harvests: job.harvests };
    if terms.online {
        crate::network::take_all_descriptors()?;
    }
    let mut sandbox = OneShot::launch(job, data)?;
    warnings.append(&mut sandbox.warnings);
    warnings
        .iter()
        .filter(|_| conduct.warn)
        .for_each(|warning| streams::say(format_args!("warning: {warning}")));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(&mut sandbox, conduct, terms, &mut interrupts));
    let outcome = outcome.map_err(|error| sandbox.start_failure().map_or(error, Into::into));
    // A thread may be stuck on our own output.
    runtime.shutdown_background();
    Ok(outcome?.map(|report| report.after(warnings)))
}

/// What the report needs of a job that the sandbox has taken.
struct Terms {
    limits: Limits,
    online: bool,
    harvests: bool,
}

async fn run(
    sandbox: &mut OneShot,
    conduct: Conduct,
    Terms { limits, online, harvests }: Terms,
    interrupts: &mut Interrupts,
) -> Result<Result<Report, Signal>> {
    let mut command = match interrupts.or(sandbox.stage()).await {
        Ok(staged) => staged?,
        Err(signal) => return Ok(Err(signal)),
    };
    for forward in &conduct.ports {
        let (instance, port) = (sandbox.instance.clone(), forward.inside);
        let address = forward.serve(move |client| carry(client, instance.clone(), port)).await?;
        streams::say(format_args!("forwarding from {address} to port {port}"));
    }
    let stdin = !matches!(conduct.stdin, Stdin::Empty);
    let limit = conduct.max_output.or(conduct.collect.then_some(REPORT_OUTPUT));
    command.stdio = Stdio::Pipes { stdin, merged: limit.is_none() && streams::outputs_coincide() };
    (command.timeout, command.cpu_time) = (conduct.timeout, conduct.cpu_time);
    let (memory_bytes, tasks) = (Some(limits.memory_bytes.value()), Some(limits.tasks.value()));
    let bounds = Bounds {
        timeout: command.timeout,
        cpu_time: command.cpu_time,
        memory_bytes,
        tasks,
        disk_bytes: Some(limits.disk.bytes.value()),
    };

    let mut execution = sandbox.instance.start(command).await?;
    let local = Local { instance: sandbox.instance.clone(), id: execution.id.clone() };
    if stdin {
        tokio::spawn(local.clone().feed(conduct.stdin));
    }
    let mut last_words = LastWords::default();
    let (ending, captured) = match attend(
        Followed(&mut execution, &mut last_words),
        &local,
        Handling { collect: conduct.collect, limit },
        interrupts,
    )
    .await?
    {
        Attended::Ended(ending, captured) => (ending, captured),
        Attended::Abandoned(signal) => return Ok(Err(signal)),
    };
    let verdict = execution.verdict(&ending).for_whole_sandbox(&ending.sandbox);
    let out_of_disk = verdict.out_of_disk;
    let mut report = Report::new(verdict, &captured, sandbox.instance.facts().backend.name(), &bounds);
    report.hint = last_words.hint(online).filter(|_| report.shell_code != 0);
    report.interpreter = sandbox.interpreter.as_ref().map(|path| path.to_string_lossy().into_owned());
    if captured.truncated && !conduct.collect {
        report.warnings.push("the output was cut short; raise --max-output to see more".into());
    }
    if matches!(ending.outcome, arenite_sandbox::Outcome::Exited(_))
        && let Err(signal) = interrupts.or(sandbox.flush_network(&local.id)).await
    {
        return Ok(Err(signal));
    }
    if !out_of_disk && sandbox.overran_disk().await {
        report.warnings.push(
            "the program went past its disk limit just before it ended; raise --disk or --inodes".into(),
        );
    }
    report.refused = online.then(|| {
        sandbox.instance.refusals().into_iter().map(arenite_server::convert::refusal_to_api).collect()
    });
    if harvests {
        let harvest = match interrupts.or(sandbox.harvest(&local.id)).await {
            Ok(harvest) => harvest,
            Err(signal) => return Ok(Err(signal)),
        };
        let texts = |paths: Vec<std::path::PathBuf>| {
            paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
        };
        (report.changed_files, report.deleted_files) =
            (Some(texts(harvest.changed_files)), harvest.deleted_files.map(texts));
        report.warnings.extend(harvest.warnings);
        if harvest.failed {
            report.shell_code = crate::FAILED;
        }
    }
    Ok(Ok(report))
}

/// Where nothing listens yet, the client sees its connection close.
async fn carry(mut client: TcpStream, instance: Instance, port: u16) {
    if let Ok((mut app, early, _)) = instance.dial(port).await
        && client.write_all(&early).await.is_ok()
    {
        let _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut app, 64 << 10, 64 << 10).await;
    }
}

#[derive(Clone)]
struct Local {
    instance: Instance,
    id: String,
}

impl Local {
    async fn feed(self, stdin: Stdin) -> arenite_common::Result<()> {
        let mut input = self.instance.input(&self.id).await?;
        if let Stdin::Given(bytes) = stdin {
            input.write(&bytes).await?;
            return input.close().await;
        }
        let mut chunks = streams::read_stdin();
        while let Some(chunk) = chunks.recv().await {
            input.write(&chunk).await?;
        }
        input.close().await
    }
}

impl Controls for Local {
    async fn signal(&self, signal: Signal, scope: Scope) {
        let _ = self.instance.signal(&self.id, signal.as_raw(), scope).await;
    }

    async fn close_output(&self, stream: Stream) {
        let _ = self.instance.close_output(&self.id, stream).await;
    }
}

struct Followed<'a>(&'a mut Execution, &'a mut LastWords);

impl Events for Followed<'_> {
    type End = Ending;

    async fn next(&mut self) -> Result<Piece<Ending>> {
        loop {
            return Ok(
                match self.0.next().await?.context("the sandbox did not say how the program ended")? {
                    Update::Event { event: Event::Started { .. }, .. } => continue,
                    Update::Event { event: Event::Output { stream, bytes }, .. } => {
                        self.1.hear(stream, &bytes);
                        Piece::Output(stream, bytes.into_vec())
                    }
                    Update::Event { event: Event::Ended(ending), .. } => Piece::End(ending),
                    Update::Dropped { .. } => Piece::Gap,
                },
            );
        }
    }
}
