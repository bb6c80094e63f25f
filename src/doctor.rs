//! `arenite doctor`: runs a real command on each back end, and says which protections are enforced.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_common::DataDir;
use arenite_project::oneshot::{Job, OneShot, Source};
use arenite_project::python;
use arenite_sandbox::warm::cache::{Group, Owner};
use arenite_sandbox::{Ability, Backend, Language, Limits, Outcome, PythonStartKind, SandboxSpec, Support};
use clap::Args;
use serde::Serialize;

use crate::streams;

#[derive(Args)]
#[command(after_help = "The exit code is 1 if no back end works.\n\nExample:\n  arenite doctor --json")]
pub struct Options {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print what each back end can do on any machine, and try none
    #[arg(long)]
    abilities: bool,
}

#[derive(Serialize)]
struct Diagnosis {
    version: &'static str,
    kernel: String,
    data_dir: String,
    /// What `--backend auto` takes.
    auto: Option<Backend>,
    backends: Vec<BackendStatus>,
}

#[derive(Serialize)]
struct BackendStatus {
    name: Backend,
    available: bool,
    /// From the start of the launch to the command's end.
    start_ms: Option<f64>,
    enforced: BTreeMap<String, String>,
    /// Whether the Python that `run` takes starts from a memory file, and if not, why.
    warm_starts: bool,
    cold_reason: Option<String>,
    /// What it cannot do for anyone.
    lacks: Vec<Ability>,
    warnings: Vec<String>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Row {
    ability: Ability,
    can: &'static str,
    backends: BTreeMap<Backend, Support>,
}

fn abilities(json: bool) -> Result<String> {
    let row = |&ability: &Ability| Row {
        ability,
        can: ability.text(),
        backends: Backend::ALL.map(|it| (it, ability.on(it))).into(),
    };
    if json {
        return Ok(serde_json::to_string(&Ability::ALL.iter().map(row).collect::<Vec<_>>())?);
    }
    let word = |support| match support {
        Support::Yes => "yes",
        Support::No => "-",
        Support::AsRoot => "root",
        Support::WithIds => "with ids",
    };
    let line = |cells: [&str; 4], text| cells.map(|cell| format!("{cell:<10}")).concat() + text;
    let mut lines = vec![line(Backend::ALL.map(Backend::name), "can")];
    for ability in Ability::ALL {
        lines.push(line(Backend::ALL.map(|it| word(ability.on(it))), ability.text()));
    }
    Ok(lines.join("\n"))
}

fn lacks(backend: Backend) -> Vec<Ability> {
    Ability::ALL.iter().copied().filter(|ability| !backend.can(*ability)).collect()
}

pub fn main(options: Options) -> Result<u8> {
    if options.abilities {
        streams::print(abilities(options.json)?)?;
        return Ok(0);
    }
    let data = DataDir::open(&DataDir::locate(None))?;
    // The first try may have to build the image, which says nothing about later starts.
    let examine = |name| {
        let mut status = probe(name, &data).and_then(|_| probe(name, &data))?;
        status.cold_reason = try_warm_start(name, &data).err().map(|error| format!("{error:#}"));
        status.warm_starts = status.cold_reason.is_none();
        Ok(status)
    };
    let failed = |name, error: anyhow::Error| BackendStatus {
        name,
        available: false,
        start_ms: None,
        enforced: BTreeMap::new(),
        warm_starts: false,
        cold_reason: None,
        lacks: lacks(name),
        warnings: Vec::new(),
        error: Some(format!("{error:#}")),
    };
    let backends: Vec<BackendStatus> = [Backend::Native, Backend::Gvisor, Backend::Docker, Backend::Process]
        .into_iter()
        .map(|name| examine(name).unwrap_or_else(|error| failed(name, error)))
        .collect();
    let diagnosis = Diagnosis {
        version: env!("CARGO_PKG_VERSION"),
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        data_dir: data.path().display().to_string(),
        auto: Backend::AUTO
            .into_iter()
            .find(|name| backends.iter().any(|it| it.name == *name && it.available)),
        backends,
    };
    streams::print(if options.json { serde_json::to_string(&diagnosis)? } else { diagnosis.text() })?;
    Ok(diagnosis.backends.iter().all(|status| !status.available).into())
}

fn probe(backend: Backend, data: &DataDir) -> Result<BackendStatus> {
    let limits = Limits::by_default(128 << 20, Some(1.0), 16);
    let job = Job::program(
        ["/bin/sh", "-c", "echo ok > proof && cat proof"],
        SandboxSpec::new(Some(backend), limits),
    );
    let started = Instant::now();
    let mut sandbox = OneShot::launch(job, data)?;
    let tried = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut command = sandbox.stage().await?;
        command.timeout = Some(Duration::from_secs(30));
        let mut execution = sandbox.instance.start(command).await?;
        let (captured, ending) = execution.capture(1024).await?;
        arenite_common::Result::Ok((captured, execution.verdict(&ending), ending.outcome))
    });
    let (captured, verdict, outcome) = tried.map_err(|error| sandbox.start_failure().unwrap_or(error))?;
    let said =
        verdict.error.unwrap_or_else(|| format!("{outcome:?} {}", String::from_utf8_lossy(&captured.stderr)));
    ensure!(
        outcome == Outcome::Exited(0) && captured.stdout == b"ok\n",
        "the sandbox started, but its test command failed: {said}"
    );
    Ok(BackendStatus {
        name: backend,
        available: true,
        start_ms: Some(started.elapsed().as_micros() as f64 / 1000.0),
        enforced: sandbox.instance.facts().protections.iter().cloned().collect(),
        warm_starts: false,
        cold_reason: None,
        lacks: lacks(backend),
        warnings: sandbox.warnings.clone(),
        error: None,
    })
}

/// Fails with the reason why Python starts cold.
fn try_warm_start(backend: Backend, data: &DataDir) -> Result<()> {
    ensure!(backend.can(Ability::WarmStarts), "only the native back end has warm starts");
    let mut spec = SandboxSpec::new(Some(backend), Limits::by_default(1 << 30, None, 1024));
    spec.resources.python = python::active(data)?;
    spec.memory_files = Some(Owner { data: data.path().into(), workspace: DEFAULT_WORKSPACE.into() });
    let job = Job { source: Some(Source::code(Vec::new(), Language::Python)), ..Job::program([""], spec) };
    let mut why = "the data folder's cache cannot be written".into();
    // The first start may find another file being made, and the second has this one made.
    for _ in 0..3 {
        let mut sandbox = OneShot::launch(job.clone(), data)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let started = runtime.block_on(async {
            let command = sandbox.stage().await?;
            sandbox.instance.start(command).await
        });
        match started?.python_start {
            Some(PythonStartKind::Warm) => return Ok(()),
            Some(PythonStartKind::Cold { reason }) => why = reason,
            None => break,
        }
        if let Some(folder) = sandbox.instance.facts().warm_group.clone() {
            Group(folder).workspace_lock()?.lock()?;
        }
    }
    Err(anyhow::Error::msg(why))
}

impl Diagnosis {
    fn text(&self) -> String {
        let mut lines = vec![format!(
            "arenite {} on Linux {}, with its data in {}",
            self.version, self.kernel, self.data_dir
        )];
        for status in &self.backends {
            let chosen = if self.auto == Some(status.name) { ", and is the default" } else { "" };
            let state = match status.start_ms {
                Some(time) => format!("works ({time:.1} ms){chosen}"),
                None => "does not work".into(),
            };
            lines.push(format!("\n{}: {state}", status.name));
            let row = |subject: &str, text: &str| format!("  {subject:<13} {text}");
            for (subject, text) in &status.enforced {
                lines.push(row(subject, text));
            }
            if let Some(reason) = &status.cold_reason {
                lines.push(row("Python", &format!("starts cold: {reason}")));
            } else if status.warm_starts {
                lines.push(row("Python", "starts warm, from a memory file"));
            }
            for warning in &status.warnings {
                lines.push(row("warning", warning));
            }
            if let Some(error) = &status.error {
                lines.push(row("error", error));
            }
        }
        lines.push("\n`arenite doctor --abilities` compares what the back ends can do.".into());
        lines.join("\n")
    }
}
