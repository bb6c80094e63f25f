//! Follows the lines of one stage: keeps its variables, and changes its image's settings.

use std::collections::BTreeMap;
use std::path::Path;

use super::instruction::{Action, Line, Program, RunLine};
use super::mounts::{self, Mount};
use super::pattern::clean;
use super::values::{check_signal, read_ports};
use super::words::{MOST_BYTES, TOO_MUCH, Words};
use super::work::{Copy, Network, Run, Work};
use crate::Config;

/// Of all three protocols.
const MOST_PORTS: usize = 3 << 16;

/// The values that an ARG can take.
#[derive(Default)]
pub struct Arguments {
    /// By whoever starts the build.
    pub given: BTreeMap<String, String>,
    /// The platform's, and those declared before the first FROM.
    pub global: BTreeMap<String, String>,
}

/// A stage that starts from another takes over its scope.
#[derive(Clone, Default)]
pub struct Scope {
    /// Of ARG and ENV. The later line wins.
    pub(super) variables: BTreeMap<String, String>,
    /// What `$PATH` stands for in an image that leaves its PATH to the sandbox.
    default_path: Option<String>,
    /// Whether this stage has had a CMD.
    has_cmd: bool,
    /// Of all that has been stored.
    bytes: usize,
}

/// RUN gets these with no ARG.
pub(super) fn is_proxy_setting(name: &str) -> bool {
    name.to_ascii_lowercase()
        .strip_suffix("_proxy")
        .is_some_and(|kind| ["http", "https", "ftp", "all", "no"].contains(&kind))
}

fn command_line(program: &Program, shell: &[String]) -> Vec<String> {
    match program {
        Program::Words(words) => words.clone(),
        Program::ForShell(text) if shell.is_empty() => vec!["/bin/sh".into(), "-c".into(), text.clone()],
        Program::ForShell(text) => [shell, std::slice::from_ref(text)].concat(),
    }
}

fn expand_pairs(pairs: &[(String, String)], words: &Words<'_>) -> Result<Vec<(String, String)>, String> {
    pairs.iter().map(|(name, value)| Ok((words.one(name)?, words.one(value)?))).collect()
}

fn add_to_set(set: &mut Vec<String>, members: Vec<String>) {
    set.extend(members);
    set.sort();
    set.dedup();
}

/// Finds the mistakes of a line that no image and no variable's value could mend.
pub(super) fn check(line: &Line) -> Result<(), String> {
    if let Action::Expose(list) = &line.action {
        let words = Words::without_values(line.escape);
        for text in list {
            let ports = words.one(text)?;
            if !text.contains('$') {
                ports.split_whitespace().try_for_each(|port| read_ports(port).map(drop))?;
            }
        }
        return Ok(());
    }
    if !line.text.contains('$') && !matches!(&line.action, Action::Copy(copy) if !copy.documents.is_empty()) {
        let (mut config, arguments) = (Config::default(), Arguments::default());
        return Scope::default().apply(line, &mut config, &arguments, "/any".as_ref()).map(drop);
    }
    let words = Words::without_values(line.escape);
    let mut texts = Vec::new();
    match &line.action {
        Action::Arg(pairs) => texts.extend(pairs.iter().filter_map(|(_, default)| default.clone())),
        Action::Env(pairs) | Action::Label(pairs) => drop(expand_pairs(pairs, &words)?),
        Action::Volume(list) => texts.clone_from(list),
        Action::Workdir(text) | Action::User(text) | Action::StopSignal(text) => texts.push(text.clone()),
        Action::Run(run) => {
            for mount in &run.mounts {
                texts.extend(mounts::fields(mount)?.into_values());
            }
        }
        Action::Copy(copy) => {
            texts.clone_from(&copy.sources);
            texts.push(copy.destination.clone());
            texts.extend([&copy.owner, &copy.mode, &copy.checksum].into_iter().flatten().cloned());
            for document in copy.documents.iter().filter(|document| document.expands) {
                words.document(&document.body)?;
            }
        }
        _ => {}
    }
    words.each(&texts).map(drop)
}

impl Scope {
    /// For a stage that starts from an image with these settings.
    pub fn begin(mut self, config: &Config, default_path: String) -> Self {
        self.variables.entry("PATH".into()).or_insert(default_path.clone());
        self.variables.extend(config.env.clone());
        Self { default_path: Some(default_path), has_cmd: false, ..self }
    }

    /// Returns what the line does to the image's files. `start` is the working folder if `config` has none.
    pub fn apply(
        &mut self,
        line: &Line,
        config: &mut Config,
        arguments: &Arguments,
        start: &Path,
    ) -> Result<Option<Work>, String> {
        let workdir = match &config.workdir {
            Some(workdir) => Path::new("/").join(workdir),
            None => start.into(),
        };
        let words = Words::new(&self.variables, line.escape);
        let mut new_variables = Vec::new();
        let mut work = None;
        match &line.action {
            Action::From { .. } => {}
            Action::Arg(pairs) => return self.declare(pairs, arguments, line.escape).map(|()| None),
            Action::Env(pairs) => {
                new_variables = expand_pairs(pairs, &words)?;
                if let Some((name, _)) =
                    new_variables.iter().find(|(name, _)| name.is_empty() || name.contains('='))
                {
                    return Err(format!("{name:?} is not a variable's name"));
                }
                config.env.extend(new_variables.clone());
            }
            Action::Label(pairs) => config.labels.extend(expand_pairs(pairs, &words)?),
            Action::Maintainer(name) => drop(config.labels.insert("maintainer".into(), name.clone())),
            Action::Expose(list) => {
                let mut ports = Vec::new();
                for text in words.each(list)?.join(" ").split_whitespace() {
                    let (range, protocol) = read_ports(text)?;
                    ports.extend(range.map(|port| format!("{port}/{protocol}")));
                    if ports.len() > MOST_PORTS {
                        return Err("EXPOSE lists more ports than there are".into());
                    }
                }
                add_to_set(&mut config.exposed_ports, ports);
            }
            Action::Volume(list) => {
                let paths: Vec<String> = words.each(list)?.iter().map(|path| path.trim().into()).collect();
                if paths.is_empty() || paths.iter().any(String::is_empty) {
                    return Err("VOLUME has an empty path".into());
                }
                add_to_set(&mut config.volumes, paths);
            }
            Action::User(user) => config.user = Some(words.one(user)?).filter(|user| !user.is_empty()),
            Action::StopSignal(signal) => check_signal(config.stop_signal.insert(words.one(signal)?))?,
            Action::Shell(shell) => config.shell = shell.clone(),
            Action::Cmd(program) => {
                config.cmd = command_line(program, &config.shell);
                self.has_cmd = true;
            }
            Action::Entrypoint(program) => {
                config.entrypoint = command_line(program, &config.shell);
                // The base's CMD was meant for the base's entry point.
                if !self.has_cmd {
                    config.cmd.clear();
                }
            }
            Action::HealthCheck(check) => config.health_check = Some(check.clone()),
            Action::OnBuild(trigger) => config.on_build.push(trigger.clone()),
            Action::Workdir(path) => {
                let folder = clean(&workdir.join(words.one(path)?).to_string_lossy());
                if folder != "/" {
                    work = Some(Work::MakeWorkdir((&folder).into()));
                }
                config.workdir = Some(folder);
            }
            Action::Run(run) => {
                return Ok(Some(Work::Run(self.run(run, config, arguments, &words, &workdir)?)));
            }
            Action::Copy(copy) => return Ok(Some(Work::Copy(Copy::expand(copy, &words, &workdir)?))),
        }
        self.count(words.bytes())?;
        self.variables.extend(new_variables);
        Ok(work)
    }

    fn count(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > MOST_BYTES { Err(TOO_MUCH.into()) } else { Ok(()) }
    }

    /// Unlike ENV's, each default can use the names before it on the line.
    pub(super) fn declare(
        &mut self,
        pairs: &[(String, Option<String>)],
        arguments: &Arguments,
        escape: char,
    ) -> Result<(), String> {
        for (name, default) in pairs {
            let value = match (arguments.given.get(name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(Words::new(&self.variables, escape).one(default)?),
                (None, None) => arguments.global.get(name).cloned(),
            };
            if let Some(value) = value {
                self.count(value.len())?;
                self.variables.insert(name.clone(), value);
            }
        }
        Ok(())
    }

    fn run(
        &self,
        line: &RunLine,
        config: &Config,
        arguments: &Arguments,
        words: &Words<'_>,
        workdir: &Path,
    ) -> Result<Run, String> {
        let mut env = self.variables.clone();
        if !config.env.contains_key("PATH") && env.get("PATH") == self.default_path.as_ref() {
            env.remove("PATH");
        }
        let mut proxies = BTreeMap::new();
        for (name, value) in &arguments.given {
            if is_proxy_setting(name) && !value.is_empty() {
                proxies.insert(name.to_ascii_lowercase(), value.clone());
                proxies.insert(name.to_ascii_uppercase(), value.clone());
            }
        }
        let network = match line.network.as_deref() {
            None | Some("default") => Network::Default,
            Some("none") => Network::None,
            Some("host") => Network::Host,
            Some(other) => return Err(format!("--network={other:.80} is none of default, none and host")),
        };
        let mounts = line.mounts.iter().map(|text| Mount::parse(text, words, workdir));
        Ok(Run {
            argv: command_line(&line.program, &config.shell),
            script: line.script.clone(),
            env,
            proxies,
            workdir: workdir.into(),
            mounts: mounts.collect::<Result<_, _>>()?,
            network,
        })
    }
}
