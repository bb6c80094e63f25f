//! What each statement of a Dockerfile asks for. The texts still have their quotes and variables.

use arenite_common::units::parse_duration;

use super::statements::{HereDocument, JoinedLine, Statement, at_line, json_list, with_documents};
use super::words;
use crate::HealthCheck;

/// A walk keeps a verdict on each of them for every folder that waits.
const MOST_EXCLUDES: usize = 256;

#[derive(Clone)]
pub struct Line {
    pub number: usize,
    /// As it was written, on one line.
    pub text: String,
    /// What makes the next character of a word plain.
    pub escape: char,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    From { base: String, name: Option<String>, platform: Option<String> },
    Arg(Vec<(String, Option<String>)>),
    Env(Vec<(String, String)>),
    Label(Vec<(String, String)>),
    Maintainer(String),
    Expose(Vec<String>),
    Volume(Vec<String>),
    Workdir(String),
    User(String),
    StopSignal(String),
    Shell(Vec<String>),
    Cmd(Program),
    Entrypoint(Program),
    HealthCheck(HealthCheck),
    OnBuild(String),
    Run(RunLine),
    Copy(Box<CopyLine>),
}

#[derive(Clone)]
pub enum Program {
    Words(Vec<String>),
    ForShell(String),
}

#[derive(Clone)]
pub struct RunLine {
    pub program: Program,
    /// A here-document that starts with `#!`, and that `program` names.
    pub script: Option<(String, String)>,
    pub mounts: Vec<String>,
    pub network: Option<String>,
}

/// A COPY or an ADD.
#[derive(Clone, Default)]
pub struct CopyLine {
    pub is_add: bool,
    pub from: Option<String>,
    pub sources: Vec<String>,
    pub documents: Vec<HereDocument>,
    pub destination: String,
    pub owner: Option<String>,
    pub mode: Option<String>,
    pub checksum: Option<String>,
    pub excludes: Vec<String>,
    pub link: bool,
    pub parents: bool,
    pub keep_git_dir: bool,
    pub unpack: Option<bool>,
}

/// Where a RUN finds its here-document, if that is a script.
const SCRIPT_FOLDER: &str = "/run/pipes";

impl RunLine {
    pub fn new(program: Program) -> Self {
        Self { program, script: None, mounts: Vec::new(), network: None }
    }
}

/// Each is taken out as it is read, so what is left is unknown.
struct Options(Vec<String>);

impl Options {
    fn take(&mut self, name: &str) -> Vec<Option<String>> {
        let taken = self.0.extract_if(.., |option| option.split('=').next() == Some(name));
        taken.map(|option| option.split_once('=').map(|(_, value)| value.into())).collect()
    }

    fn all(&mut self, name: &str) -> Result<Vec<String>, String> {
        let values: Option<_> = self.take(name).into_iter().collect();
        values.ok_or_else(|| format!("--{name} has no value; write --{name}=VALUE"))
    }

    /// An empty value counts as none.
    fn one(&mut self, name: &str) -> Result<Option<String>, String> {
        let mut values = self.all(name)?;
        if values.len() > 1 {
            return Err(format!("--{name} is given twice"));
        }
        Ok(values.pop().filter(|value| !value.is_empty()))
    }

    fn switch(&mut self, name: &str) -> Result<Option<bool>, String> {
        match self.take(name).as_slice() {
            [] => Ok(None),
            [None] => Ok(Some(true)),
            [Some(value)] if let Ok(is_on) = value.to_ascii_lowercase().parse() => Ok(Some(is_on)),
            _ => Err(format!("write --{name} once, and with no value but true or false")),
        }
    }
}

impl Line {
    pub(super) fn read(
        JoinedLine { number, text, documents }: JoinedLine,
        escape: char,
    ) -> Result<Self, String> {
        let action = read_action(&text, &documents, escape).map_err(|why| at_line(number, why))?;
        Ok(Self { number, text, escape, action })
    }

    /// Says where a failure has happened.
    pub fn locate(&self, why: impl std::fmt::Display) -> String {
        at_line(self.number, why)
    }
}

fn read_action(text: &str, documents: &[HereDocument], escape: char) -> Result<Action, String> {
    let Statement { keyword, options, arguments } = Statement::read(text, escape);
    let mut options = Options(options);
    if text.contains('\0') {
        return Err("it has a NUL".into());
    }
    let needed =
        || if arguments.is_empty() { Err(format!("{keyword} has no argument")) } else { Ok(arguments) };
    let action = match keyword.as_str() {
        "FROM" => read_from(needed()?, &mut options)?,
        "ARG" => Action::Arg(assignments(&keyword, needed()?, escape)?),
        "ENV" => Action::Env(pairs(&keyword, needed()?, escape)?),
        "LABEL" => Action::Label(pairs(&keyword, needed()?, escape)?),
        "MAINTAINER" => Action::Maintainer(needed()?.into()),
        "EXPOSE" => Action::Expose(needed()?.split_whitespace().map(Into::into).collect()),
        "VOLUME" => Action::Volume(list(needed()?)?),
        "WORKDIR" => Action::Workdir(needed()?.into()),
        "USER" => Action::User(needed()?.into()),
        "STOPSIGNAL" => Action::StopSignal(needed()?.into()),
        "SHELL" => match json_list(arguments)? {
            Some(shell) if !shell.is_empty() => Action::Shell(shell),
            _ => return Err(r#"SHELL takes a JSON list, such as ["bash", "-c"]"#.into()),
        },
        "CMD" => Action::Cmd(program(arguments)?),
        "ENTRYPOINT" => Action::Entrypoint(program(arguments)?),
        "HEALTHCHECK" => Action::HealthCheck(read_health_check(needed()?, &mut options)?),
        "ONBUILD" => read_trigger(needed()?, documents, escape)?,
        "RUN" => Action::Run(read_run(needed()?, documents, &mut options)?),
        "COPY" | "ADD" => Action::Copy(read_copy(&keyword, arguments, documents, &mut options)?.into()),
        _ => return Err(format!("{:?} is not an instruction", format!("{keyword:.40}"))),
    };
    match options.0.first() {
        Some(unknown) => Err(format!("{keyword} has no option --{unknown:.80}")),
        None => Ok(action),
    }
}

fn program(text: &str) -> Result<Program, String> {
    Ok(json_list(text)?.map_or_else(|| Program::ForShell(text.into()), Program::Words))
}

fn list(text: &str) -> Result<Vec<String>, String> {
    Ok(json_list(text)?.unwrap_or_else(|| text.split_whitespace().map(Into::into).collect()))
}

/// Reads `A=1 B="two words" C`.
fn assignments(keyword: &str, text: &str, escape: char) -> Result<Vec<(String, Option<String>)>, String> {
    let read = |word: &str| match word.split_once('=') {
        Some(("", _)) => Err(format!("{keyword} lacks a name before an =")),
        Some((name, value)) => Ok((name.into(), Some(value.into()))),
        None => Ok((word.into(), None)),
    };
    words::split(text, escape).into_iter().map(read).collect()
}

/// Reads the pairs of ENV or LABEL, which may also be one name and then its value.
fn pairs(keyword: &str, text: &str, escape: char) -> Result<Vec<(String, String)>, String> {
    if words::split(text, escape).first().is_some_and(|first| !first.contains('='))
        && let Some((name, value)) = text.split_once(char::is_whitespace)
    {
        return Ok(vec![(name.into(), value.trim_start().into())]);
    }
    let whole = |(name, value): (String, Option<String>)| match value {
        Some(value) => Ok((name, value)),
        None => Err(format!("{keyword} {name:.80} has no value; write NAME=VALUE")),
    };
    assignments(keyword, text, escape)?.into_iter().map(whole).collect()
}

fn read_from(text: &str, options: &mut Options) -> Result<Action, String> {
    let (base, name) = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [base] => (base, None),
        [base, word, name] if word.eq_ignore_ascii_case("as") => (base, Some(name.to_ascii_lowercase())),
        _ => return Err("write FROM IMAGE, or FROM IMAGE AS NAME".into()),
    };
    if let Some(name) = &name
        && !(name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
    {
        return Err(format!(
            "the stage's name {name:?} must start with a letter, and have no symbol but - _ ."
        ));
    }
    Ok(Action::From { base: base.into(), name, platform: options.one("platform")? })
}

fn read_trigger(text: &str, documents: &[HereDocument], escape: char) -> Result<Action, String> {
    let keyword = Statement::read(text, escape).keyword;
    if matches!(keyword.as_str(), "ONBUILD" | "FROM" | "MAINTAINER") {
        return Err(format!("{keyword} cannot follow ONBUILD"));
    }
    Ok(Action::OnBuild(with_documents(text, documents)))
}

fn read_health_check(text: &str, options: &mut Options) -> Result<HealthCheck, String> {
    let (kind, command) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let test = match (kind.to_ascii_uppercase().as_str(), program(command.trim_start())?) {
        ("NONE", _) if command.is_empty() => {
            options.0.clear();
            vec!["NONE".into()]
        }
        ("CMD", Program::Words(words)) if !words.is_empty() => [vec!["CMD".into()], words].concat(),
        ("CMD", Program::ForShell(line)) if !line.is_empty() => vec!["CMD-SHELL".into(), line],
        _ => return Err("write HEALTHCHECK CMD and a command, or HEALTHCHECK NONE".into()),
    };
    let retries = options.one("retries")?.unwrap_or("0".into());
    let retries = retries.parse().map_err(|_| format!("--retries={retries} is not a count"))?;
    let mut nanos = |name| -> Result<u64, String> {
        let Some(text) = options.one(name)? else { return Ok(0) };
        Ok(parse_duration(&text).map_err(|why| format!("--{name}={text}: {why}"))?.as_nanos() as u64)
    };
    Ok(HealthCheck {
        test,
        interval: nanos("interval")?,
        timeout: nanos("timeout")?,
        start_period: nanos("start-period")?,
        start_interval: nanos("start-interval")?,
        retries,
    })
}

fn read_run(text: &str, documents: &[HereDocument], options: &mut Options) -> Result<RunLine, String> {
    let mut run = RunLine::new(program(text)?);
    match documents {
        [] => {}
        // The document is the whole command.
        [document] if HereDocument::opened_by(text).is_some() => {
            let body = document.text();
            if body.starts_with("#!") {
                let path = format!("{SCRIPT_FOLDER}/{}", document.name.replace(['/', ' '], "_"));
                run.program = Program::ForShell(path.clone());
                run.script = Some((path, body));
            } else {
                run.program = Program::ForShell(body);
            }
        }
        _ => run.program = Program::ForShell(with_documents(text, documents)),
    }
    if matches!(&run.program, Program::Words(words) if words.is_empty()) {
        return Err("RUN has no command".into());
    }
    if let Some(mode) = options.one("security")?.filter(|mode| mode != "sandbox") {
        return Err(format!("RUN --security={mode} is refused: every step runs in a sandbox"));
    }
    if !options.take("device").is_empty() {
        return Err("RUN --device is refused: a sandbox gets none of the host's devices".into());
    }
    Ok(RunLine { mounts: options.all("mount")?, network: options.one("network")?, ..run })
}

fn read_copy(
    keyword: &str,
    text: &str,
    documents: &[HereDocument],
    options: &mut Options,
) -> Result<CopyLine, String> {
    let mut sources = list(text)?;
    let Some(destination) = sources.pop().filter(|_| !sources.is_empty()) else {
        return Err(format!("{keyword} needs a source and a destination"));
    };
    if !documents.is_empty() {
        if HereDocument::opened_by(&destination).is_some() {
            return Err(format!("a here-document cannot be the destination of {keyword}"));
        }
        sources.retain(|source| HereDocument::opened_by(source).is_none());
    }
    let mut copy = CopyLine {
        is_add: keyword == "ADD",
        sources,
        documents: documents.into(),
        destination,
        owner: options.one("chown")?,
        mode: options.one("chmod")?,
        excludes: options.all("exclude")?,
        link: options.switch("link")? == Some(true),
        ..CopyLine::default()
    };
    if copy.excludes.len() > MOST_EXCLUDES {
        return Err(format!("{keyword} takes --exclude up to {MOST_EXCLUDES} times; use .dockerignore"));
    }
    if copy.is_add {
        copy.checksum = options.one("checksum")?;
        copy.keep_git_dir = options.switch("keep-git-dir")? == Some(true);
        copy.unpack = options.switch("unpack")?;
    } else {
        copy.from = options.one("from")?;
        copy.parents = options.switch("parents")? == Some(true);
    }
    Ok(copy)
}
