//! `arenite doctor`: runs a real command on each back end, and says what held.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use arenite_common::DataDir;
use arenite_project::oneshot::{Job, OneShot};
use arenite_sandbox::{Ability, Backend, Limits, Outcome, SandboxSpec, Support};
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
    backends: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    name: Backend,
    available: bool,
    /// From the start of the launch to the command's end.
    start_ms: Option<f64>,
    enforced: BTreeMap<String, String>,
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
    let rows =
        Ability::ALL.iter().map(|ability| line(Backend::ALL.map(|it| word(ability.on(it))), ability.text()));
    Ok([line(Backend::ALL.map(Backend::name), "can")].into_iter().chain(rows).collect::<Vec<_>>().join("\n"))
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
    let examine = |name| try_out(name, &data).and_then(|_| try_out(name, &data));
    let failed = |name, error: anyhow::Error| Finding {
        name,
        available: false,
        start_ms: None,
        enforced: BTreeMap::new(),
        lacks: lacks(name),
        warnings: Vec::new(),
        error: Some(format!("{error:#}")),
    };
    let backends: Vec<Finding> = [Backend::Native, Backend::Gvisor, Backend::Docker, Backend::Process]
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
    Ok(diagnosis.backends.iter().all(|finding| !finding.available).into())
}

fn try_out(backend: Backend, data: &DataDir) -> Result<Finding> {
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
        execution
            .capture(1024)
            .await
            .map(|(captured, ending)| (captured, execution.verdict(&ending), ending.outcome))
    });
    let (captured, verdict, outcome) = tried.map_err(|error| sandbox.start_failure().unwrap_or(error))?;
    let said =
        verdict.error.unwrap_or_else(|| format!("{outcome:?} {}", String::from_utf8_lossy(&captured.stderr)));
    ensure!(
        outcome == Outcome::Exited(0) && captured.stdout == b"ok\n",
        "the sandbox started, but its test command failed: {said}"
    );
    Ok(Finding {
        name: backend,
        available: true,
        start_ms: Some(started.elapsed().as_micros() as f64 / 1000.0),
        enforced: sandbox.instance.facts().protections.iter().cloned().collect(),
        lacks: lacks(backend),
        warnings: sandbox.warnings.clone(),
        error: None,
    })
}

impl Diagnosis {
    fn text(&self) -> String {
        let mut lines = vec![format!(
            "arenite {} on Linux {}, with its data in {}",
            self.version, self.kernel, self.data_dir
        )];
        for finding in &self.backends {
            let chosen = if self.auto == Some(finding.name) { ", and is the default" } else { "" };
            let state = finding
                .start_ms
                .map_or("does not work".into(), |time| format!("works ({time:.1} ms){chosen}"));
            lines.push(format!("\n{}: {state}", finding.name));
            let enforced = finding.enforced.iter().map(|(subject, text)| (subject.as_str(), text));
            let rows = enforced
                .chain(finding.warnings.iter().map(|text| ("warning", text)))
                .chain(finding.error.iter().map(|text| ("error", text)));
            lines.extend(rows.map(|(subject, text)| format!("  {subject:<13} {text}")));
        }
        lines.push("\n`arenite doctor --abilities` compares what the back ends can do.".into());
        lines.join("\n")
    }
}
