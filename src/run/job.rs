//! Runs one job: launches its sandbox, follows its command, and makes the report.

use std::time::Duration;

use anyhow::{Context, Result};
use arenite_common::DataDir;
use arenite_project::oneshot::{Job, OneShot};
use arenite_sandbox::{
    Ability, Ending, Event, Execution, Instance, Limits, Outcome, PythonStartKind, Scope, Stdio, Stream,
    TerminalSize, Update,
};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};

use super::hint::OutputTail;
use super::secrets::SecretUses;
use crate::follow::{
    CommandControl, CommandEvent, EventSource, FollowOutcome, OutputOptions, follow_command,
};
use crate::network::Forward;
use crate::report::{REPORT_OUTPUT, Report, ReportedLimits};
use crate::signals::Interrupts;
use crate::streams;
use crate::terminal::{self, RawMode};

#[derive(Clone, Default)]
pub enum Stdin {
    #[default]
    Empty,
    Inherit,
    /// It is read from a file.
    Given(Vec<u8>),
}

/// What concerns the command, where a [`Job`] is about its sandbox.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub stdin: Stdin,
    /// Whether the program gets a terminal, which mirrors ours.
    pub terminal: bool,
    pub stack_bytes: Option<u64>,
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub max_output: Option<u64>,
    /// Whether the output goes into the report, and not to ours.
    pub collect: bool,
    /// Whether the launch's warnings go to stderr at once.
    pub warn: bool,
    pub ports: Vec<Forward>,
}

/// A job whose sandbox has been launched.
pub struct LaunchedJob {
    pub sandbox: OneShot,
    facts: JobFacts,
    interrupts: Interrupts,
}

impl LaunchedJob {
    /// The process must have one thread.
    pub fn new(mut job: Job, data: &DataDir) -> Result<Self> {
        let interrupts = Interrupts::divert()?;
        let mut facts = JobFacts {
            limits: job.sandbox.limits,
            online: !job.sandbox.network.is_none(),
            lists_changes: job.lists_changes,
            secret_uses: None,
        };
        if facts.online {
            crate::network::raise_open_file_limit()?;
        }
        let secrets = std::mem::take(&mut job.secrets);
        let sandbox = OneShot::launch(job, data)?;
        if !secrets.is_empty() {
            facts.secret_uses = Some(SecretUses::connect(&sandbox.instance, secrets, data));
        }
        Ok(Self { sandbox, facts, interrupts })
    }

    /// Call it once. It may start threads. The inner error is the signal that cut the run short.
    pub fn run(&mut self, options: RunOptions, mut warnings: Vec<String>) -> Result<Result<Report, Signal>> {
        let Self { sandbox, facts, interrupts } = self;
        warnings.append(&mut sandbox.warnings);
        if options.warn {
            for warning in &warnings {
                streams::warn(warning);
            }
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(run_command(sandbox, options, facts, interrupts));
        if let Some(uses) = &facts.secret_uses
            && let Err(error) = runtime.block_on(uses.record())
        {
            streams::warn(error.during("record the uses of secrets"));
        }
        let outcome = outcome.map_err(|error| sandbox.start_failure().map_or(error, Into::into));
        // A thread may be stuck on our own output.
        runtime.shutdown_background();
        Ok(outcome?.map(|report| report.with_launch_warnings(warnings)))
    }
}

/// What the report needs to know of a job, which the launch consumes.
struct JobFacts {
    limits: Limits,
    online: bool,
    lists_changes: bool,
    secret_uses: Option<SecretUses>,
}

async fn run_command(
    sandbox: &mut OneShot,
    options: RunOptions,
    facts: &JobFacts,
    interrupts: &mut Interrupts,
) -> Result<Result<Report, Signal>> {
    let mut command = match interrupts.or(sandbox.stage()).await {
        Ok(staged) => staged?,
        Err(signal) => return Ok(Err(signal)),
    };
    forward_ports(&options.ports, &sandbox.instance).await?;
    if let Some(bytes) = options.stack_bytes {
        sandbox.instance.set_stack_limit(bytes).await?;
    }
    let stdin = matches!(options.stdin, Stdin::Inherit);
    if let Stdin::Given(bytes) = options.stdin {
        sandbox.instance.set_stdin_file(&bytes).await?;
    }
    let mut output = OutputOptions { collect: options.collect, limit: options.max_output };
    if output.collect && output.limit.is_none() {
        output.limit = Some(REPORT_OUTPUT);
    }
    command.stdio = Stdio::Pipes { stdin, merged: output.limit.is_none() && streams::stdout_is_stderr() };
    let mut raw_mode = None;
    let mut resizes = None;
    if options.terminal {
        sandbox.instance.facts().backend.require(Ability::Terminals)?;
        resizes = Some(signal(SignalKind::window_change())?);
        command.stdio = Stdio::Terminal(terminal_size());
        if stdin {
            raw_mode = RawMode::enter();
        }
    }
    command.timeout = options.timeout;
    command.cpu_time = options.cpu_time;

    let mut execution = sandbox.instance.start(command).await?;
    let local = LocalCommand { instance: sandbox.instance.clone(), id: execution.id.clone() };
    if stdin || options.terminal {
        tokio::spawn(local.clone().feed(stdin, options.terminal));
    }
    if let Some(resizes) = resizes {
        tokio::spawn(local.clone().follow_size(resizes));
    }
    let mut tail = OutputTail::default();
    let events = LocalEvents { execution: &mut execution, tail: &mut tail };
    let (ending, captured) = match follow_command(events, &local, output, interrupts).await? {
        FollowOutcome::Ended(ending, captured) => (ending, captured),
        FollowOutcome::Abandoned(signal) => return Ok(Err(signal)),
    };
    drop(raw_mode);

    let verdict = execution.verdict(&ending).for_whole_sandbox(&ending.sandbox);
    let out_of_disk = verdict.out_of_disk;
    let limits = ReportedLimits {
        timeout: options.timeout,
        cpu_time: options.cpu_time,
        memory_bytes: Some(facts.limits.memory_bytes.value()),
        tasks: Some(facts.limits.tasks.value()),
        disk_bytes: Some(facts.limits.disk.bytes.value()),
    };
    let mut report = Report::new(verdict, &captured, sandbox.instance.facts().backend.name(), &limits);
    if report.shell_code != 0 {
        report.hint = tail.hint(facts.online);
    }
    report.interpreter = sandbox.interpreter.as_ref().map(|path| path.to_string_lossy().into_owned());
    match execution.python_start.take() {
        Some(PythonStartKind::Warm) => report.warm_start = Some(true),
        Some(PythonStartKind::Cold { reason }) => {
            report.warm_start = Some(false);
            report.cold_reason = Some(reason);
        }
        None => {}
    }
    if captured.truncated && !options.collect {
        report.warnings.push("the output was cut short; raise --max-output to see more".into());
    }
    if matches!(ending.outcome, Outcome::Exited(_))
        && let Err(signal) = interrupts.or(sandbox.flush_network(&local.id)).await
    {
        return Ok(Err(signal));
    }
    if !out_of_disk && sandbox.overran_disk().await {
        report.warnings.push(
            "the program went past its disk limit just before it ended; raise --disk or --inodes".into(),
        );
    }
    if let Some(path) = sandbox.find_full_volume().await {
        report.warnings.push(format!("the volume at {path:?} is past its size; delete some of its files"));
    }
    report.secrets_used = facts.secret_uses.as_ref().map(SecretUses::list);
    if facts.online {
        let refusals = sandbox.instance.refusals();
        report.refused = Some(refusals.into_iter().map(arenite_server::convert::refusal_to_api).collect());
    }
    if facts.lists_changes
        && let Err(signal) = interrupts.or(add_changed_files(&mut report, sandbox, &local.id)).await
    {
        return Ok(Err(signal));
    }
    Ok(Ok(report))
}

async fn add_changed_files(report: &mut Report, sandbox: &mut OneShot, command: &str) {
    let changes = sandbox.collect_results(command).await;
    let texts = |paths: Vec<std::path::PathBuf>| {
        paths.iter().map(|path| path.to_string_lossy().into_owned()).collect()
    };
    report.changed_files = Some(texts(changes.changed_files));
    report.deleted_files = changes.deleted_files.map(texts);
    report.diff = changes.patch;
    report.warnings.extend(changes.warnings);
    if changes.failed {
        report.shell_code = crate::exit_code::FAILED;
    }
}

async fn forward_ports(ports: &[Forward], instance: &Instance) -> Result<()> {
    for forward in ports {
        let instance = instance.clone();
        let port = forward.inside;
        let address = forward.serve(move |client| relay(client, instance.clone(), port)).await?;
        streams::say(format_args!("forwarding from {address} to port {port}"));
    }
    Ok(())
}

/// Where nothing listens yet, the client sees its connection close.
async fn relay(mut client: TcpStream, instance: Instance, port: u16) {
    if let Ok((mut app, early, _)) = instance.dial(port).await
        && client.write_all(&early).await.is_ok()
    {
        let _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut app, 64 << 10, 64 << 10).await;
    }
}

#[derive(Clone)]
struct LocalCommand {
    instance: Instance,
    id: String,
}

impl LocalCommand {
    async fn feed(self, passes_stdin: bool, has_terminal: bool) -> arenite_common::Result<()> {
        const CTRL_D: u8 = 4;
        let mut input = self.instance.input(&self.id).await?;
        let mut is_within_line = false;
        if passes_stdin {
            let mut chunks = streams::read_stdin();
            while let Some(chunk) = chunks.recv().await {
                is_within_line = !chunk.ends_with(b"\n");
                input.write(&chunk).await?;
            }
        }
        if has_terminal {
            // Within a line, the first only hands that line over.
            input.write(&[CTRL_D; 2][..1 + usize::from(is_within_line)]).await?;
        }
        input.close().await
    }

    async fn follow_size(self, mut resizes: tokio::signal::unix::Signal) {
        while resizes.recv().await.is_some() {
            let _ = self.instance.resize(&self.id, terminal_size()).await;
        }
    }
}

fn terminal_size() -> TerminalSize {
    let size = terminal::size();
    TerminalSize { columns: size.cols as u16, rows: size.rows as u16 }
}

impl CommandControl for LocalCommand {
    async fn signal(&self, signal: Signal, scope: Scope) {
        let _ = self.instance.signal(&self.id, signal.as_raw(), scope).await;
    }

    async fn close_output(&self, stream: Stream) {
        let _ = self.instance.close_output(&self.id, stream).await;
    }
}

struct LocalEvents<'a> {
    execution: &'a mut Execution,
    tail: &'a mut OutputTail,
}

impl EventSource for LocalEvents<'_> {
    type End = Ending;

    async fn next(&mut self) -> Result<CommandEvent<Ending>> {
        loop {
            match self.execution.next().await?.context("the sandbox did not say how the program ended")? {
                Update::Event { event: Event::Started { .. }, .. } => {}
                Update::Event { event: Event::Output { stream, bytes }, .. } => {
                    self.tail.add(stream, &bytes);
                    return Ok(CommandEvent::Output(stream, bytes.into_vec()));
                }
                Update::Event { event: Event::Ended(ending), .. } => return Ok(CommandEvent::End(ending)),
                Update::Dropped { .. } => return Ok(CommandEvent::Dropped),
            }
        }
    }
}
