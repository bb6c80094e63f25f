//! Chooses the memory file for a command, and has missing or stale ones made in the background.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio as ChildStdio;

use arenite_common::{Error, Result};
use arenite_isolation::{Facts, Limit, Limits};
use arenite_protocol::{ColdStart, CommandSpec, Ids, PythonStart, Stdio, frame};
use rustix::fs::MemfdFlags;

use super::cache::{Group, MOUNT_POINT};
use super::command_line::{self, is_python};
use super::options::{self, PRELOAD_VARIABLE, PythonOptions};
use super::recipe::{self, Imports, Recipe};

/// When this executable is started under this name, it must make the memory files that its stdin asks for.
pub const MAKER: &str = "arenite-warm";

/// How a sandbox starts Python.
#[derive(Clone, Default)]
pub struct WarmStarts {
    options: PythonOptions,
    cpus: Option<f64>,
}

/// How one command is to start.
pub struct Choice {
    pub start: PythonStart,
    /// If it has no memory file.
    cold_reason: Option<String>,
    group: Group,
    /// That of the file which it has been given.
    recipe: Option<Recipe>,
    missing: Vec<Recipe>,
}

impl WarmStarts {
    pub fn new(options: PythonOptions, limits: &Limits) -> Self {
        Self { options, cpus: limits.cpus.map(Limit::value) }
    }

    /// `None` unless the command is one whose start can be changed. `ahead` may be run before the program, if that
    /// saves time, since the program would begin by doing the same.
    pub(crate) fn choose(
        &self,
        command: &CommandSpec,
        ahead: Imports,
        facts: &Facts,
    ) -> Result<Option<Choice>> {
        let (Some(folder), Some(program)) = (&facts.warm_group, command.argv.first()) else {
            return Ok(None);
        };
        if !is_python(OsStr::from_bytes(program)) {
            return Ok(None);
        }
        let argv: Vec<OsString> = command.argv.iter().map(|word| OsStr::from_bytes(word).into()).collect();
        let Some(line) = command_line::parse(&argv) else { return Ok(None) };

        let mut preloaded = Imports { prepare: ahead.prepare, modules: self.options.preload.clone() };
        if let Some(list) = variable(command, PRELOAD_VARIABLE) {
            let modules = options::parse_modules(&list.to_string_lossy());
            let invalid = |error| Error::invalid(format!("invalid {PRELOAD_VARIABLE}: {error}"));
            preloaded.modules.extend(modules.map_err(invalid)?);
        }
        let recipe = |imports| Recipe::new(line.interpreter, command, &facts.layout, self.cpus, imports);
        // The first that has a file is taken.
        let mut recipes = vec![recipe(preloaded.clone())];
        if !ahead.modules.is_empty() {
            let modules = [preloaded.modules.clone(), ahead.modules].concat();
            recipes.insert(0, recipe(Imports { modules, prepare: preloaded.prepare.clone() }));
        }

        let mut choice = Choice {
            start: PythonStart::default(),
            cold_reason: self.why_always_cold(command, facts).map(Into::into),
            group: Group(folder.clone()),
            recipe: None,
            missing: Vec::new(),
        };
        if !preloaded.modules.is_empty() {
            choice.start.cold_env = recipe(preloaded).hook_env();
        }
        if choice.cold_reason.is_none() {
            choice.take_first_file(recipes);
        }
        if choice.recipe.as_ref().is_some_and(|recipe| !recipe.imports.modules.is_empty()) {
            choice.start.first_import_path = Some(line.first_import_path);
        }
        Ok(Some(choice))
    }

    fn why_always_cold(&self, command: &CommandSpec, facts: &Facts) -> Option<&'static str> {
        let may_be_root = facts.sudo && command.user == Ids::ROOT;
        if self.options.cold {
            Some("that was asked for")
        } else if !cfg!(target_arch = "x86_64") {
            Some("warm starts need an x86-64 processor")
        } else if matches!(command.stdio, Stdio::Terminal(_)) {
            Some("it has a terminal")
        } else if variable(command, "PYTHONHASHSEED") == Some("random".as_ref()) {
            Some("PYTHONHASHSEED asks for a new seed")
        } else if command.user != facts.layout.user && !may_be_root {
            // The sandbox's own user could read what only the other may.
            Some("it runs as another user than the sandbox's")
        } else {
            None
        }
    }
}

fn variable<'a>(command: &'a CommandSpec, wanted: &str) -> Option<&'a OsStr> {
    command.env.iter().map(recipe::split).find(|(name, _)| *name == wanted).map(|(_, value)| value)
}

impl Choice {
    fn take_first_file(&mut self, recipes: Vec<Recipe>) {
        for recipe in recipes {
            let name = recipe.name();
            let note = self.group.note(&name);
            if self.group.has_whole_file(&name, &note) {
                self.start.memory_file = Some(Path::new(MOUNT_POINT).join(name));
                self.recipe = Some(recipe);
                self.cold_reason = None;
                return;
            }
            if note.may_try_again() {
                self.missing.push(recipe);
            }
            self.cold_reason = Some(match note.failure {
                Some(why) => format!("it cannot be saved: {why}"),
                None if !self.group.has_room() => "the disk has no room for a memory file".into(),
                None => "it has no memory file yet".into(),
            });
        }
    }

    /// Once the command has started. Returns why the start was cold, if it was.
    pub fn finish(mut self, agents_answer: Option<ColdStart>) -> Option<String> {
        if let Some(cold) = &agents_answer
            && cold.is_stale
            && let Some(recipe) = self.recipe.take()
            && self.group.note(&recipe.name()).may_try_again()
        {
            self.missing.push(recipe);
        }
        if !self.missing.is_empty() && self.group.has_room() {
            // If this fails, a later start asks again.
            let _ = start_maker(&self.group, &self.missing);
        }
        self.cold_reason.or(agents_answer.map(|cold| cold.reason))
    }
}

/// Fails while another of the workspace's files is being made. The maker may outlive this process.
fn start_maker(group: &Group, recipes: &[Recipe]) -> io::Result<()> {
    let lock = group.workspace_lock()?;
    lock.try_lock()?;
    let mut request = File::from(rustix::fs::memfd_create(c"request", MemfdFlags::CLOEXEC)?);
    frame::send(&request, &(group, recipes))?;
    request.rewind()?;
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0(MAKER).current_dir("/").stdin(request).stdout(lock).stderr(ChildStdio::null());
    let mut maker = command.spawn()?;
    tokio::spawn(async move { maker.wait().await });
    Ok(())
}
