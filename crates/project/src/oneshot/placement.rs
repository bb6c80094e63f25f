//! Where a job's source lies in the sandbox, and the command line that runs it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use arenite_isolation::Ability;
use arenite_sandbox::{Command, Language, MAX_ARGUMENT};

use super::source::Interpreter;
use super::{OneShot, Source};

const RUN_IN_WORKSPACE: &str = "import os, runpy, sys; del sys.argv[0]; sys.path.insert(0, os.getcwd()); runpy.run_path(sys.argv[0], run_name='__main__')";

impl OneShot {
    /// Puts the interpreter and the source before the command's arguments. Returns the file to write.
    pub(super) fn place(
        &mut self,
        Source { name, origin, text, interpreter }: Source,
        command: &mut Command,
    ) -> Option<(PathBuf, Vec<u8>)> {
        let facts = self.instance.facts();
        let layout = &facts.layout;
        let project = self.job.project.as_ref();
        let is_node = interpreter == Language::JavaScript.into();
        let (mut argv, unnamed) = match interpreter {
            Interpreter::Python(options) => {
                let python = self
                    .job
                    .sandbox
                    .resources
                    .python
                    .as_ref()
                    .map_or("python3".into(), |python| python.executable.clone().into_os_string());
                let mut argv: Vec<OsString> = [python].into_iter().chain(options).collect();
                let imports_copies =
                    !self.job.copies.is_empty() || !self.job.files.is_empty() || project.is_some();
                if !facts.backend.can(Ability::Container) {
                    // `-I` ignores the variables and the script's folder, so both are made up for.
                    argv.extend(
                        ["-I", "-u"]
                            .into_iter()
                            .chain(imports_copies.then_some(["-c", RUN_IN_WORKSPACE]).into_iter().flatten())
                            .map(Into::into),
                    );
                } else if imports_copies
                    && name.is_none()
                    && !self.job.sandbox.env.contains_key(&OsString::from("PYTHONPATH"))
                {
                    // As with `python -c`, code can import from the working folder.
                    let others = self.instance.environment().get(OsStr::new("PYTHONPATH")).cloned();
                    let folders: Vec<_> =
                        [layout.run_workdir.clone().into()].into_iter().chain(others).collect();
                    command.env.insert("PYTHONPATH".into(), folders.join(OsStr::new(":")));
                }
                (argv, "__main__.py")
            }
            Interpreter::Other(words) => (words, if is_node { "main.js" } else { "main" }),
        };
        let on_path = |program: &OsString| {
            layout
                .search_path
                .iter()
                .map(|folder| folder.join(program))
                .find(|path| self.job.sandbox.image.is_none() && path.is_file())
        };
        self.interpreter = argv.first().map(|program| on_path(program).unwrap_or_else(|| program.into()));
        // A script of the project is there already, beside what it imports.
        let in_project = origin.filter(|path| project.is_some_and(|project| path.starts_with(&project.path)));
        argv.extend(in_project.iter().map(Into::into));
        let file = match name {
            _ if in_project.is_some() => None,
            // Only evaluated code finds its modules from the working folder.
            None if is_node && (1..MAX_ARGUMENT).contains(&text.len()) && !text.contains(&0) => {
                let space = &b" "[..usize::from(text.starts_with(b"-"))];
                argv.extend(["-e".into(), OsString::from_vec([space, &text].concat()), "--".into()]);
                None
            }
            // A script that comes with other files, or is to leave some, expects them beside itself.
            Some(name) if self.uses_workspace() && project.is_none() => {
                Some((layout.run_workdir.join(name), text))
            }
            name => Some((layout.scripts.join(name.as_deref().unwrap_or(Path::new(unnamed))), text)),
        };
        argv.extend(file.iter().map(|(path, _)| path.into()));
        command.argv.splice(..0, argv);
        file
    }
}
