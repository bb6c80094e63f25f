//! The options of `arenite run`, and the job that they describe.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arenite_builder::images::Image;
use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_common::DataDir;
use arenite_common::units::{parse_duration, parse_size};
use arenite_project::oneshot::{DiffTarget, Job, Source};
use arenite_project::python;
use arenite_sandbox::copy::{self, Destination, Item};
use arenite_sandbox::warm::cache::Owner;
use arenite_sandbox::{Backend, Environment, Language, Limits, SandboxSpec};
use clap::Args;

use super::job::{RunOptions, Stdin};
use crate::host_resources::{HostResourceOptions, ProjectOptions};
use crate::network::{Forward, OperatorOptions, PolicyOptions};
use crate::options::{self, BackendChoice, LimitOptions, split_once};
use crate::python_start::PythonStartOptions;
use crate::secret_options::{SecretOptions, policy_with_secrets};
use crate::volume_mounts::{VolumeOptions, local_mounts};

const USAGE: &str = "arenite run [OPTIONS] SCRIPT [ARGS]...
       arenite run [OPTIONS] -c CODE [ARGS]...
       arenite run [OPTIONS] - [ARGS]...
       arenite run [OPTIONS] -- PROGRAM [ARGS]...
       arenite run [OPTIONS] --batch FILE [-j N]";

const EPILOGUE: &str = "Limits default to 2G of memory, every CPU, 1024 processes and 10G of disk, with no network.
The exit code is the program's own; 124 after a timeout; 125 if arenite failed or was called
wrongly; 126 or 127 if the program cannot run or is missing; 128 + n after signal n.

Examples:
  arenite run --json check.py
  arenite run --copy data.csv --out results -c 'open(\"rows\", \"w\").write(str(len(list(open(\"data.csv\")))))'
  arenite run --memory 256M -- sh -c 'echo hello'
  arenite run --allow pypi.org,files.pythonhosted.org -- pip download six
  arenite run --project . --diff fix.patch -- python -m pytest
  arenite run -t --project . --diff fix.patch -- bash
  arenite run --with rich -c 'import rich'
  arenite run --batch jobs.jsonl -j 8 > reports.jsonl";

pub const SCRIPT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(override_usage = USAGE, after_help = EPILOGUE)]
pub struct Options {
    /// Run this code
    #[arg(short = 'c', value_name = "CODE", allow_hyphen_values = true)]
    code: Option<OsString>,
    #[command(flatten)]
    pub per_job: JobOptions,
    /// Set a variable, or with only a name pass yours in
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Copy a file or folder into the working folder
    #[arg(long, value_name = "SRC[:DST]")]
    copy: Vec<OsString>,
    /// Afterwards, copy the working folder's new and changed files here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    project: ProjectOptions,
    /// Afterwards, write the changes to the project or the working folder here, as a patch for `git apply`
    #[arg(long, value_name = "FILE", allow_hyphen_values = true)]
    diff: Option<PathBuf>,
    #[command(flatten)]
    pub resources: HostResourceOptions,
    #[command(flatten)]
    volumes: VolumeOptions,
    #[command(flatten)]
    python_start: PythonStartOptions,
    /// Run each line of this file, or of stdin with -, as a job, and print a report for each
    #[arg(long, value_name = "FILE", allow_hyphen_values = true, conflicts_with_all = ["code", "words", "out", "diff", "ports"])]
    pub batch: Option<PathBuf>,
    /// How many jobs of the batch run at once [default: one for each CPU]
    #[arg(short, long, value_name = "N", requires = "batch", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// What the memory limits of the running jobs may add up to [default: three quarters of what is free]
    #[arg(long, value_name = "SIZE", requires = "batch", value_parser = options::parse_memory)]
    pub memory_budget: Option<u64>,
    /// The user inside; on host, root or user [default: the image's, else root]
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    network: PolicyOptions,
    #[command(flatten)]
    secrets: SecretOptions,
    #[command(flatten)]
    operator: OperatorOptions,
    /// Reach a port inside from this machine's loopback; a LOCAL of 0 picks a free one
    #[arg(short = 'p', long = "port", visible_alias = "publish", value_name = "[LOCAL:]PORT", value_parser = Forward::parse)]
    ports: Vec<Forward>,
    /// Root file system, which is pulled if it is not stored
    #[arg(long, value_name = "REF", default_value = "host")]
    pub image: String,
    /// auto, native, gvisor, docker or process [default: ARENITE_BACKEND, else SANDBOX_BACKEND, else auto]
    #[arg(long, value_parser = BackendChoice::parse)]
    backend: Option<BackendChoice>,
    /// Start from the files, user, variables and limits of this snapshot, in its working folder
    #[arg(long, value_name = "SNAPSHOT", conflicts_with = "image")]
    pub from: Option<String>,
    /// Give the program a terminal, and no default timeout
    #[arg(short, long, conflicts_with = "batch")]
    tty: bool,
    /// Give the program nothing of this process's stdin
    #[arg(long)]
    no_stdin: bool,
    /// Print one report in place of the output
    #[arg(long)]
    pub json: bool,
    #[arg(hide = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

// Each of these is also a field of a batch's job.
#[derive(Args, Clone, Copy)]
pub struct JobOptions {
    /// python, javascript or bash [default: by shebang, else by extension, else python]
    #[arg(long, value_parser = parse_language)]
    pub lang: Option<Language>,
    /// End the program and all it started after this long; 0 is never [default: 15s, or never for a PROGRAM]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,
    /// End it once it has used this much CPU time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, allow_hyphen_values = true)]
    pub cpu_time: Option<Duration>,
    /// Keep this much of each output stream, and discard the rest [default: 16M with --json, else all]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, allow_hyphen_values = true)]
    pub max_output: Option<u64>,
    /// The most stack that a program's main thread may use [default: 8M]
    #[arg(long, value_name = "SIZE", value_parser = parse_stack, allow_hyphen_values = true)]
    pub stack: Option<u64>,
    #[command(flatten)]
    pub limits: LimitOptions,
}

fn parse_stack(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text)?;
    if !(256 << 10..=64 << 30).contains(&bytes) {
        return Err("give from 256K to 64G, with a unit, as in 256M".into());
    }
    Ok(bytes)
}

fn parse_language(name: &str) -> Result<Language, &'static str> {
    Language::named(name).ok_or("choose python, javascript or bash")
}

impl Options {
    /// The parser drops a `--` before the words, so look at what stood there.
    fn after_dashes(&self) -> bool {
        std::env::args_os().nth_back(self.words.len()).is_some_and(|before| before == "--")
    }

    fn is_program(&self) -> bool {
        self.code.is_none() && (self.after_dashes() || self.words.is_empty())
    }

    fn code_on_stdin(&self) -> bool {
        self.code.is_none() && !self.after_dashes() && self.words.first().is_some_and(|first| first == "-")
    }

    pub fn run_options(&self) -> RunOptions {
        let passes_stdin = !self.no_stdin && !self.code_on_stdin() && !crate::streams::stdin_is_null();
        let default_timeout = if self.is_program() || self.tty { None } else { Some(SCRIPT_TIMEOUT) };
        RunOptions {
            stdin: if passes_stdin { Stdin::Inherit } else { Stdin::Empty },
            terminal: self.tty,
            stack_bytes: self.per_job.stack,
            timeout: options::unless_zero(self.per_job.timeout.or(default_timeout)),
            cpu_time: options::unless_zero(self.per_job.cpu_time),
            max_output: self.per_job.max_output,
            collect: self.json,
            warn: true,
            ports: self.ports.clone(),
        }
    }

    pub fn backend(&self) -> Result<Option<Backend>> {
        Ok(BackendChoice::or_from_environment(self.backend)?.and_then(|choice| choice.0))
    }

    /// It lacks its packages, and for a batch what to run. Also gives warnings.
    pub fn job(
        &self,
        backend: Option<Backend>,
        image: Option<Image>,
        data: &DataDir,
    ) -> Result<(Job, Vec<String>)> {
        ensure!(
            self.batch.is_some() || (self.jobs.is_none() && self.memory_budget.is_none()),
            "-j and --memory-budget go with --batch"
        );
        let (source, arguments) = self.source_and_arguments(image.as_ref())?;
        let copies = self.copy.iter().map(|text| copies(text)).collect::<Result<Vec<_>>>()?;
        let project = self.project.open(data)?;
        let mut resources = self.resources.gather(data)?;
        resources.volumes = local_mounts(&self.volumes.requests, data)?;
        let mut warnings = Vec::new();
        if resources.python.is_none() && image.is_none() {
            resources.python = python::active(data).unwrap_or_else(|error| {
                warnings.push(format!("the system's Python is used, since {error}"));
                None
            });
        }
        let mut env = self.environment()?;
        let secrets = self.secrets.find(data, |variable| env.contains_key(OsStr::new(variable)))?;
        env.extend(secrets.iter().map(|secret| ((&secret.variable).into(), (&secret.placeholder).into())));
        let network = self.operator.bounds(policy_with_secrets(&self.network, &secrets)?);
        let has_rules = !network.ceiling.deny.is_empty()
            || (!network.private.is_empty() && self.resources.with.is_empty());
        if network.ceiling.is_none() && has_rules {
            warnings.push(
                "there is no network: --allow-private and --deny need --net public or --allow beside them"
                    .into(),
            );
        }
        if let Some(path) = &self.diff {
            self.prepare_diff(path)?;
        }
        let mut python = self.python_start.check()?;
        // A memory file has the addresses and the size of threads that follow from the usual stack.
        python.cold |= self.per_job.stack.is_some();
        let job = Job {
            source,
            arguments,
            sandbox: SandboxSpec {
                image,
                user: self.user.clone(),
                env,
                network: network.ceiling,
                needs_network: !self.ports.is_empty(),
                resources,
                memory_files: Some(Owner { data: data.path().into(), workspace: DEFAULT_WORKSPACE.into() }),
                ..SandboxSpec::new(backend, self.limits())
            },
            python,
            is_from_snapshot: false,
            project,
            private: network.private,
            secrets: secrets.into_iter().map(|it| (it.name, it.placeholder)).collect(),
            lists_changes: self.json || self.batch.is_some() || self.out.is_some() || self.diff.is_some(),
            files: Vec::new(),
            diff: self.diff.clone().map(DiffTarget::File),
            copies: copies.into_iter().flatten().collect(),
            out: self.open_out()?.map(Into::into),
        };
        Ok((job, warnings))
    }

    fn environment(&self) -> Result<Environment> {
        let mut env = options::environment(&self.env)?;
        for name in ["TERM", "COLORTERM"] {
            if self.tty
                && let Some(value) = std::env::var_os(name)
            {
                env.entry(name.into()).or_insert(value);
            }
        }
        Ok(env)
    }

    /// Without a source, the arguments start with the program.
    fn source_and_arguments(&self, image: Option<&Image>) -> Result<(Option<Source>, Vec<OsString>)> {
        let language = self.per_job.lang;
        if let Some(code) = &self.code {
            let source = Source::code(code.clone().into_vec(), language.unwrap_or(Language::Python));
            return Ok((Some(source), self.words.clone()));
        }
        if self.batch.is_some() {
            return Ok((None, Vec::new()));
        }
        let Some((first, rest)) = self.words.split_first() else {
            let command: Vec<OsString> = image.into_iter().flat_map(Image::command).map(Into::into).collect();
            ensure!(
                !command.is_empty(),
                "nothing to run; give a script, -c CODE, - for code on stdin, or -- PROGRAM"
            );
            return Ok((None, command));
        };
        if self.is_program() {
            ensure!(language.is_none(), "--lang is for code and scripts; leave it out with -- PROGRAM");
            return Ok((None, self.words.clone()));
        }
        let source = if self.code_on_stdin() {
            Source::stream(std::io::stdin(), language)?
        } else {
            Source::script(first.as_ref(), language)?
        };
        Ok((Some(source), rest.to_vec()))
    }

    fn open_out(&self) -> Result<Option<Destination>> {
        let Some(path) = &self.out else { return Ok(None) };
        match Destination::open(path) {
            Ok(destination) => Ok(Some(destination)),
            Err(error) => bail!("{error}; give --out a folder that you can write to"),
        }
    }

    /// Fails before the run, whose changes would otherwise be lost. An earlier patch must not pass for this one's.
    fn prepare_diff(&self, path: &Path) -> Result<()> {
        if path == "-" {
            ensure!(!self.json, "--diff - and --json would share stdout; give --diff a file");
            return Ok(());
        }
        ensure!(!path.is_dir(), "{path:?} is a folder; give --diff the name of a file");
        // A stranger's checkout may hold a link to any file of yours.
        ensure!(
            !path.is_symlink() || path.starts_with("/dev") || path.starts_with("/proc"),
            "{path:?} is a link; give --diff another name"
        );
        if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            std::fs::File::create(path)
                .with_context(|| format!("cannot write {path:?}; give --diff another name"))?;
        }
        let place = if path.exists() { path.into() } else { Path::new(".").join(path).with_file_name(".") };
        let access = rustix::fs::access(place, rustix::fs::Access::WRITE_OK).ok();
        access.with_context(|| {
            format!("cannot write {path:?}; give --diff a file in a folder that you can write to")
        })
    }

    fn limits(&self) -> Limits {
        self.per_job.limits.over(Limits::by_default(2 << 30, None, 1024), None)
    }
}

fn copies(text: &OsStr) -> Result<Vec<Item>> {
    // A file's name may have a colon in it.
    let (source, destination) = if Path::new(text).exists() { (text, None) } else { split_once(text, b':') };
    let source = Path::new(source);
    // As with `cp -r`, a last `.` stands for the folder's content.
    let is_content = source.as_os_str() == "."
        || ["/.", "/./", "./"]
            .iter()
            .any(|end| source.as_os_str().as_encoded_bytes().ends_with(end.as_bytes()));
    let own_name =
        Path::new(if is_content { OsStr::new("") } else { source.file_name().unwrap_or_default() });
    let destination = match destination {
        None => own_name.to_owned(),
        Some(written) => {
            let inside = Path::new(written).strip_prefix("/workspace").unwrap_or(written.as_ref());
            if !inside.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                bail!(
                    "--copy {text:?} leaves the working folder; give a destination inside it, or use --mount"
                );
            }
            let names_a_folder = inside.file_name().is_none() || written.as_encoded_bytes().ends_with(b"/");
            if names_a_folder && !source.is_dir() { inside.join(own_name) } else { inside.to_owned() }
        }
    };
    let destination: PathBuf = destination.components().filter(|part| *part != Component::CurDir).collect();
    copy::list_tree(source, &destination).map_err(|error| anyhow!("{error}; check the path given to --copy"))
}
