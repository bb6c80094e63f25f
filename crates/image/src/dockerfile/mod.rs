//! Single-stage Dockerfiles: what each line asks for, and which of the context's files it means.

mod sources;
mod words;

use parse_dockerfile::{Command, Flag, Instruction, Source, UnescapedString};

pub use self::sources::{Ignored, Selection, select};
pub use self::words::Words;

pub const LONGEST: usize = 1 << 20;

pub struct Dockerfile {
    pub lines: Vec<Line>,
    /// What makes the next character of a word plain.
    pub escape: char,
}

pub struct Line {
    pub number: usize,
    /// As it was written, on one line.
    pub text: String,
    pub action: Action,
}

/// The texts still have their quotes and variables.
pub enum Action {
    From(String),
    Arg(String),
    Env(String),
    Label(String),
    Maintainer(String),
    Expose(Vec<String>),
    Workdir(String),
    User(String),
    Shell(Vec<String>),
    Cmd(Program),
    Run(Program),
    Copy { sources: Vec<String>, destination: String, owner: Option<String>, mode: Option<String> },
}

pub enum Program {
    Words(Vec<String>),
    ForShell(String),
}

const SUPPORTED: &str = "FROM, RUN, COPY, ENV, ARG, WORKDIR, USER, SHELL, CMD, LABEL and EXPOSE";
const HERE_DOCUMENT: &str = "a here-document (<<) is not supported; put the text in a file, and COPY that";

impl Dockerfile {
    /// The error names the line, and what is wrong or unsupported there.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err("the Dockerfile is over 1 MiB".into());
        }
        // Docker lets the last line be continued by nothing.
        let text = text.trim_end().strip_suffix('\\').unwrap_or(text);
        let parsed = parse_dockerfile::parse(text).map_err(|error| explain(text, &error))?;
        let escape = parsed.parser_directives.escape.as_ref().map_or('\\', |directive| directive.value.value);
        let mut lines = Vec::<Line>::new();
        let mut number = 1;
        let mut counted = 0;
        for instruction in &parsed.instructions {
            let (start, action) = read(instruction, escape);
            number += text[counted.min(start)..start].matches('\n').count();
            counted = start;
            let text = join(&text[start..], escape);
            let at_line = |why: &str| format!("line {number} of the Dockerfile: {why}");
            let action = action.map_err(|why| at_line(&why))?;
            let is_from = |action: &Action| matches!(action, Action::From(_));
            if is_from(&action) && lines.iter().any(|line| is_from(&line.action)) {
                return Err(at_line(
                    "a second FROM, for a multi-stage build, is not supported; build each stage as an image",
                ));
            }
            check_words(&action, escape).map_err(|why| at_line(&format!("{why}, in {text:.80}")))?;
            lines.push(Line { number, text, action });
        }
        Ok(Self { lines, escape })
    }
}

fn explain(text: &str, error: &parse_dockerfile::Error) -> String {
    let opens_here_document = |line: &str| {
        let after = line.split("<<").nth(1).unwrap_or_default();
        after.trim_start_matches(['-', '\'', '"']).starts_with(|c: char| c.is_alphabetic())
    };
    // The parser takes the lines of most here-documents for instructions.
    let before = text.lines().zip(1..error.line());
    match before
        .filter(|(line, _)| !line.trim_start().starts_with('#'))
        .find(|(line, _)| opens_here_document(line))
    {
        Some((_, number)) => format!("line {number} of the Dockerfile: {HERE_DOCUMENT}"),
        None => {
            let line = text
                .lines()
                .nth(error.line().wrapping_sub(1))
                .map(|line| format!(", in {:?}", format!("{line:.80}")));
            format!("the Dockerfile is not valid: {error}{}", line.unwrap_or_default())
        }
    }
}

/// Finds the mistakes that no variable's value could mend.
fn check_words(action: &Action, escape: char) -> Result<(), String> {
    let words = Words { variables: None, escape };
    match action {
        Action::Env(text) | Action::Label(text) => words.pairs(text).map(drop),
        Action::Arg(text) => words.assignments(text).map(drop),
        Action::Workdir(text) | Action::User(text) => words.one(text).map(drop),
        Action::Run(Program::ForShell(text)) if text.trim().is_empty() => Err("RUN has no command".into()),
        _ => Ok(()),
    }
}

/// The first line of `text` with its continuations, and without the comments among them.
fn join(text: &str, escape: char) -> String {
    let mut joined = String::new();
    for line in text.lines().filter(|line| !matches!(line.trim_start().chars().next(), None | Some('#'))) {
        match line.trim_end().strip_suffix(escape) {
            Some(start) => joined += start,
            None => return joined + line.trim_end(),
        }
    }
    joined
}

fn texts(words: &[UnescapedString<'_>]) -> Vec<String> {
    words.iter().map(|word| word.value.to_string()).collect()
}

fn program(command: &Command<'_>, escape: char) -> Result<Program, String> {
    match command {
        Command::Exec(words) => Ok(Program::Words(texts(&words.value))),
        Command::Shell(text) => Ok(Program::ForShell(join(text.value, escape))),
        _ => Err("this form of command is not supported".into()),
    }
}

/// The value of each `known` option. Any other is refused.
fn options<const N: usize>(
    keyword: &str,
    given: &[Flag<'_>],
    known: [&str; N],
) -> Result<[Option<String>; N], String> {
    if let Some(other) = given.iter().find(|flag| !known.contains(&flag.name.value.as_ref())) {
        return Err(format!("{keyword} --{} is not supported", other.name.value));
    }
    let value =
        |flag: &Flag<'_>| flag.value.as_ref().map(|value| value.value.to_string()).unwrap_or_default();
    Ok(known.map(|name| given.iter().rfind(|flag| flag.name.value == name).map(value)))
}

fn check_platform([platform]: [Option<String>; 1]) -> Result<(), String> {
    let own = format!("linux/{}", crate::ARCHITECTURE);
    match platform.as_ref().map(|name| name.replace(['{', '}'], "")).as_deref() {
        None | Some("$BUILDPLATFORM" | "$TARGETPLATFORM") => Ok(()),
        Some(name) if name == own => Ok(()),
        Some(name) => Err(format!("FROM --platform={name} is not supported; this machine is {own}")),
    }
}

/// Also gives where the instruction starts.
fn read(instruction: &Instruction<'_>, escape: char) -> (usize, Result<Action, String>) {
    let unsupported = |name: &str, fix: &str| Err(format!("{name} is not supported; {fix}"));
    let leave_out = |name| unsupported(name, "a sandbox has no use for it, so leave it out");
    let here_document = || Err(HERE_DOCUMENT.into());
    let (keyword, action) = match instruction {
        Instruction::From(it) => (
            &it.from,
            options("FROM", &it.options, ["platform"])
                .and_then(check_platform)
                .map(|()| Action::From(it.image.value.to_string())),
        ),
        Instruction::Arg(it) => (&it.arg, Ok(Action::Arg(it.arguments.value.to_string()))),
        Instruction::Env(it) => (&it.env, Ok(Action::Env(it.arguments.value.to_string()))),
        Instruction::Label(it) => (&it.label, Ok(Action::Label(it.arguments.value.to_string()))),
        Instruction::Maintainer(it) => (&it.maintainer, Ok(Action::Maintainer(it.name.value.to_string()))),
        Instruction::Expose(it) => (&it.expose, Ok(Action::Expose(texts(&it.arguments)))),
        Instruction::Workdir(it) => (&it.workdir, Ok(Action::Workdir(it.arguments.value.to_string()))),
        Instruction::User(it) => (&it.user, Ok(Action::User(it.arguments.value.to_string()))),
        Instruction::Shell(it) => (&it.shell, Ok(Action::Shell(texts(&it.arguments)))),
        Instruction::Cmd(it) => (&it.cmd, program(&it.arguments, escape).map(Action::Cmd)),
        Instruction::Run(it) if !it.here_docs.is_empty() => (&it.run, here_document()),
        Instruction::Run(it) => {
            (&it.run, options("RUN", &it.options, []).and(program(&it.arguments, escape)).map(Action::Run))
        }
        Instruction::Copy(it) => {
            let path = |source: &Source<'_>| {
                if let Source::Path(path) = source { Some(path.value.to_string()) } else { None }
            };
            let copy = |sources| {
                let [owner, mode] = options("COPY", &it.options, ["chown", "chmod"])?;
                Ok(Action::Copy { sources, destination: it.dest.value.to_string(), owner, mode })
            };
            (&it.copy, it.src.iter().map(path).collect::<Option<_>>().map_or_else(here_document, copy))
        }
        Instruction::Add(it) => (&it.add, unsupported("ADD", "use COPY, and RUN to download or unpack")),
        Instruction::Entrypoint(it) => (&it.entrypoint, unsupported("ENTRYPOINT", "use CMD")),
        Instruction::Healthcheck(it) => (&it.healthcheck, leave_out("HEALTHCHECK")),
        Instruction::Onbuild(it) => (&it.onbuild, leave_out("ONBUILD")),
        Instruction::Stopsignal(it) => (&it.stopsignal, leave_out("STOPSIGNAL")),
        Instruction::Volume(it) => (&it.volume, leave_out("VOLUME")),
        _ => return (0, Err(format!("only {SUPPORTED} are supported"))),
    };
    (keyword.span.start, action)
}
