//! The command line that runs a job's source, and where that source lies in the sandbox.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_image::SCRIPTS;
use arenite_isolation::{Ability, Script};
use arenite_sandbox::{Command, Instance, Language, MAX_ARGUMENT};

use super::job::Job;
use super::source::{Interpreter, Source};

const RUN_IN_WORKDIR: &str = "import os, runpy, sys; del sys.argv[0]; sys.path.insert(0, os.getcwd()); runpy.run_path(sys.argv[0], run_name='__main__')";

/// What the launch writes is not charged to the sandbox's memory.
const SMALL_SCRIPT: usize = 128 << 10;

pub struct Invocation {
    pub command: Command,
    /// `None` for a program.
    pub interpreter: Option<PathBuf>,
    /// The file to write before the command runs, and its content.
    pub script: Option<(PathBuf, Vec<u8>)>,
}

/// Takes the source and the arguments out of `job`.
pub fn invocation(job: &mut Job, instance: &Instance) -> Invocation {
    let mut arguments = std::mem::take(&mut job.arguments);
    let Some(source) = job.source.take() else {
        return Invocation { command: Command::new(arguments), interpreter: None, script: None };
    };
    let mut command = match &source.interpreter {
        Interpreter::Python(options) => python_command(job, instance, options, source.name.is_some()),
        Interpreter::Other(words) => Command::new(words),
    };
    let interpreter = command.argv.first().map(|program| full_path(job, instance, program));

    let mut script = None;
    if let Some(project) = &job.project
        && let Some(origin) = &source.origin
        && origin.starts_with(&project.path)
    {
        // A script of the project is there already, beside what it imports.
        command.argv.push(origin.into());
    } else if let Some(code) = node_argument(&source) {
        command.argv.extend(["-e".into(), code, "--".into()]);
    } else {
        let path = script_path(job, instance, &source);
        command.argv.push(path.clone().into());
        script = Some((path, source.text));
    }
    command.argv.append(&mut arguments);
    Invocation { command, interpreter, script }
}

fn python_command(job: &Job, instance: &Instance, options: &[OsString], is_named: bool) -> Command {
    let mut command = match &job.sandbox.resources.python {
        Some(python) => Command::new([&python.executable]),
        None => Command::new(["python3"]),
    };
    command.argv.extend_from_slice(options);
    let facts = instance.facts();
    let imports_from_workdir = job.brings_files() || job.project.is_some();
    let variable = OsStr::new("PYTHONPATH");
    if !facts.backend.can(Ability::Container) {
        // `-I` ignores the variables and the script's folder. `-u` and the wrapper make up for those.
        command.argv.extend(["-I".into(), "-u".into()]);
        if imports_from_workdir {
            command.argv.extend(["-c".into(), RUN_IN_WORKDIR.into()]);
        }
    } else if imports_from_workdir && !is_named && !job.sandbox.env.contains_key(variable) {
        // As with `python -c`, code can import from the working folder.
        let mut folders = OsString::from(&facts.layout.run_workdir);
        if let Some(others) = instance.environment().get(variable) {
            folders.push(":");
            folders.push(others);
        }
        command.env.insert(variable.into(), folders);
    }
    command
}

/// Only on the `host` image can a program be looked up from outside.
fn full_path(job: &Job, instance: &Instance, program: &OsStr) -> PathBuf {
    if job.sandbox.image.is_none() {
        for folder in &instance.facts().layout.search_path {
            let path = folder.join(program);
            if path.is_file() {
                return path;
            }
        }
    }
    program.into()
}

/// JavaScript that has no file name is passed to `node -e` if it fits, since only then does it find its modules
/// from the working folder.
fn node_argument(source: &Source) -> Option<OsString> {
    let fits = (1..MAX_ARGUMENT).contains(&source.text.len()) && !source.text.contains(&0);
    if source.name.is_some() || source.interpreter != Language::JavaScript.into() || !fits {
        return None;
    }
    let mut code = source.text.clone();
    if code.starts_with(b"-") {
        // Node would take it for an option.
        code.insert(0, b' ');
    }
    Some(OsString::from_vec(code))
}

fn script_path(job: &Job, instance: &Instance, source: &Source) -> PathBuf {
    let layout = &instance.facts().layout;
    let folder = if lies_in_workdir(job, source) { &layout.run_workdir } else { &layout.scripts };
    folder.join(script_name(source))
}

/// A script that comes with other files, or is to leave some, expects them beside itself.
fn lies_in_workdir(job: &Job, source: &Source) -> bool {
    source.name.is_some() && job.uses_workdir() && job.project.is_none()
}

fn script_name(source: &Source) -> &Path {
    match &source.name {
        Some(name) => name,
        None if matches!(source.interpreter, Interpreter::Python(_)) => Path::new("__main__.py"),
        None if source.interpreter == Language::JavaScript.into() => Path::new("main.js"),
        None => Path::new("main"),
    }
}

/// The job's script, if it is the usual small one that the launch can write. That saves a process in the sandbox.
pub fn script_for_launch(job: &Job) -> Option<Script> {
    let source = job.source.as_ref()?;
    let is_usual = job.sandbox.image.is_none()
        && job.project.is_none()
        && !job.mounts_at(SCRIPTS.as_ref())
        && !lies_in_workdir(job, source)
        && source.text.len() <= SMALL_SCRIPT
        && node_argument(source).is_none();
    if !is_usual {
        return None;
    }
    Some(Script { path: Path::new(SCRIPTS).join(script_name(source)), text: source.text.clone() })
}
