//! `arenite run`: one program in one sandbox, with no server.

mod image;
mod options;

use anyhow::{Context, Result};
use arenite_engine::oneshot::OneShot;
use arenite_engine::{DataDir, Ending, Event, Execution, Instance, Scope, Stdio, Stream, Update};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

pub use self::options::Options;
use crate::attend::{Attended, Controls, Events, Handling, Piece, attend};
use crate::report::{Bounds, REPORT_OUTPUT, Report};
use crate::signals::{self, Interrupts};
use crate::streams;

pub fn main(options: Options) -> Result<u8> {
    let name = arenite_engine::images::parse_name(&options.image)?;
    let data = DataDir::open(&DataDir::locate(None))?;
    let mut backend = options.backend()?;
    let job = match name.map(|name| image::find_or_pull(&data, &name, &mut backend)).transpose()?.transpose()
    {
        Ok(image) => options.job(backend, image)?,
        Err(code) => return Ok(code),
    };
    let mut interrupts = Interrupts::divert()?;
    let online = !job.network.ceiling.is_none();
    let in_vain = !online && job.network.private.len() + job.network.ceiling.deny.len() > 0;
    if online {
        crate::network::take_all_descriptors()?;
    }
    let mut sandbox = OneShot::launch(job, &data)?;
    let idle = "there is no network: --allow-private and --deny need --net public or --allow beside them";
    sandbox.warnings.extend(in_vain.then(|| idle.into()));
    sandbox.warnings.iter().for_each(|warning| streams::say(format_args!("warning: {warning}")));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(run(&mut sandbox, &options, online, &mut interrupts));
    let outcome = outcome.map_err(|error| sandbox.start_failure().map_or(error, Into::into));
    // A thread may be stuck on our own output.
    runtime.shutdown_background();
    let told = std::mem::take(&mut sandbox.warnings);
    drop(sandbox);
    outcome?
        .map_or_else(|signal| Ok(signals::exit_code(signal)), |report| report.deliver(options.json, &told))
}

/// The inner error is the signal that cut the run short.
async fn run(
    sandbox: &mut OneShot,
    options: &Options,
    online: bool,
    interrupts: &mut Interrupts,
) -> Result<Result<Report, Signal>> {
    let mut command = match interrupts.or(sandbox.stage()).await {
        Ok(staged) => staged?,
        Err(signal) => return Ok(Err(signal)),
    };
    for forward in &options.ports {
        let (instance, port) = (sandbox.instance.clone(), forward.inside);
        let address = forward.serve(move |client| carry(client, instance.clone(), port)).await?;
        streams::say(format_args!("forwarding from {address} to port {port}"));
    }
    let stdin = options.passes_stdin();
    let limit = options.max_output.or(options.json.then_some(REPORT_OUTPUT));
    command.stdio = Stdio::Pipes { stdin, merged: limit.is_none() && streams::outputs_coincide() };
    (command.timeout, command.cpu_time) = (options.timeout(), crate::options::unless_zero(options.cpu_time));
    let limits = options.limits();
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
        tokio::spawn(local.clone().pass_stdin());
    }
    let (ending, captured) =
        match attend(&mut execution, &local, Handling { collect: options.json, limit }, interrupts).await? {
            Attended::Ended(ending, captured) => (ending, captured),
            Attended::Abandoned(signal) => return Ok(Err(signal)),
        };
    let verdict = execution.verdict(&ending).for_whole_sandbox(&ending.sandbox);
    let out_of_disk = verdict.out_of_disk;
    let mut report = Report::new(verdict, &captured, sandbox.instance.facts().backend.name(), &bounds);
    report.interpreter = sandbox.interpreter.as_ref().map(|path| path.to_string_lossy().into_owned());
    if captured.truncated && !options.json {
        report.warnings.push("the output was cut short; raise --max-output to see more".into());
    }
    if matches!(ending.outcome, arenite_engine::Outcome::Exited(_))
        && let Err(signal) = interrupts.or(sandbox.flush_network(&local.id)).await
    {
        return Ok(Err(signal));
    }
    if !out_of_disk && sandbox.overran_disk().await {
        report.warnings.push(
            "the program went past its disk limit just before it ended; raise --disk or --inodes".into(),
        );
    }
    report.refused = online.then(|| sandbox.instance.refusals().into_iter().map(Into::into).collect());
    if options.json || options.out.is_some() {
        let harvest = match interrupts.or(sandbox.harvest(&local.id)).await {
            Ok(harvest) => harvest,
            Err(signal) => return Ok(Err(signal)),
        };
        report.changed_files =
            Some(harvest.changed_files.iter().map(|path| path.to_string_lossy().into_owned()).collect());
        report.warnings.extend(harvest.warnings);
        if harvest.failed {
            report.shell_code = crate::FAILED;
        }
    }
    Ok(Ok(report))
}

/// Where nothing listens yet, the client sees its connection close.
async fn carry(mut client: TcpStream, instance: Instance, port: u16) {
    if let Ok((mut app, early)) = instance.dial(port).await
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
    async fn pass_stdin(self) -> arenite_engine::Result<()> {
        let mut input = self.instance.input(&self.id).await?;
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

impl Events for &mut Execution {
    type End = Ending;

    async fn next(&mut self) -> Result<Piece<Ending>> {
        loop {
            return Ok(
                match Execution::next(self).await?.context("the sandbox did not say how the program ended")? {
                    Update::Event { event: Event::Started { .. }, .. } => continue,
                    Update::Event { event: Event::Output { stream, bytes }, .. } => {
                        Piece::Output(stream, bytes.into_vec())
                    }
                    Update::Event { event: Event::Ended(ending), .. } => Piece::End(ending),
                    Update::Dropped { .. } => Piece::Gap,
                },
            );
        }
    }
}
