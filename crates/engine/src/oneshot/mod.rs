//! A sandbox for one program, with no server and nothing left behind.

mod choice;
mod python;
mod source;
mod workspace;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arenite_egress::{Bounds, Gateway, Policy};
use arenite_isolation::{
    self as isolation, Ability, Backend, Launched, Life, Limits, Mount, Running, Spec, Tether,
};
use arenite_protocol::{FileKind, Scope, WriteOptions};
use rustix::process::{Pid, Signal, WaitOptions};

pub use self::choice::backend_for_images;
use self::choice::launch_on_the_first_that_works;
use self::python::Python;
use self::source::Interpreter;
pub use self::source::{Language, Source};
use self::workspace::Listing;
use crate::copy::{Destination, Item};
use crate::disk::{Reserve, Start, Warden, Watch};
use crate::error::{Context, Error, Result};
use crate::images::{Images, PIN, Stored};
use crate::instance::{MAX_ARGUMENT, default_environment};
use crate::{Command, DataDir, Environment, Instance, Scratch};

/// How long a finished program's last bytes may take to leave.
const LAST_WORDS: std::time::Duration = std::time::Duration::from_secs(2);

const RUN_IN_WORKSPACE: &str = "import os, runpy, sys; del sys.argv[0]; sys.path.insert(0, os.getcwd()); runpy.run_path(sys.argv[0], run_name='__main__')";

pub struct Job {
    /// Without a source, `arguments` begins with a program of the image.
    pub source: Option<Source>,
    pub arguments: Vec<OsString>,
    /// `None` takes the first that works.
    pub backend: Option<Backend>,
    /// `None` is the `host` image.
    pub image: Option<Stored>,
    pub user: Option<String>,
    pub limits: Limits,
    pub env: Environment,
    pub python: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    /// Destinations are relative to the workspace.
    pub copies: Vec<Item>,
    pub out: Option<Destination>,
    /// The ceiling is the sandbox's policy.
    pub network: Bounds,
    /// Whether the caller will dial ports inside.
    pub ports: bool,
    /// Whether it will ask what changed in the workspace.
    pub harvests: bool,
}

impl Job {
    /// A program of the image, given nothing.
    pub fn program(argv: impl IntoIterator<Item = impl Into<OsString>>, limits: Limits) -> Self {
        let (arguments, env) = (argv.into_iter().map(Into::into).collect(), Environment::new());
        Self {
            source: None,
            arguments,
            backend: None,
            user: None,
            limits,
            env,
            python: None,
            mounts: Vec::new(),
            copies: Vec::new(),
            out: None,
            network: Bounds { ceiling: Policy::default(), private: Vec::new() },
            ports: false,
            harvests: false,
            image: None,
        }
    }
}

/// What a program left in its workspace.
#[derive(Default)]
pub struct Harvest {
    pub changed_files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// Whether `out` lacks something for a reason that is not the program's doing.
    pub failed: bool,
}

impl Harvest {
    fn fail(&mut self, error: Error) {
        self.warnings.push(error.message);
        self.failed = true;
    }
}

pub struct OneShot {
    pub instance: Instance,
    pub warnings: Vec<String>,
    /// Known once the job is staged.
    pub interpreter: Option<PathBuf>,
    job: Job,
    python: Option<Python>,
    before: Listing,
    agent: Pid,
    tether: Tether,
    images: Images,
    warden: Option<Arc<Warden>>,
    scratch: Scratch,
}

impl OneShot {
    /// Starts the job's sandbox. The calling process must have one thread.
    pub fn launch(job: Job, data: &DataDir) -> Result<Self> {
        let mut warnings = Vec::new();
        let python = match &job.python {
            Some(chosen) => Some(Python::chosen(chosen, data)?),
            None if job.image.is_some() => None,
            None => Python::active(data).unwrap_or_else(|error| {
                warnings.push(format!("the system's Python is used, since {error}"));
                None
            }),
        };
        isolation::make_room_for_cgroups();
        let scratch = Scratch::new(data)?;
        let images = Images::new(data, 0);
        let pin = |stored: &Stored| {
            images.store.pin(&stored.path, &scratch.path().join(PIN)).step("take hold of the image")
        };
        let spec = Spec {
            image: job.image.as_ref().map(pin).transpose()?,
            backend: job.backend.unwrap_or(Backend::Native),
            id: scratch.id.clone(),
            folder: scratch.path().into(),
            rest: arenite_isolation::Area::within(scratch.path()),
            sudo: false,
            images: data.images(),
            user: job.user.clone(),
            limits: job.limits,
            mounts: python.iter().flat_map(|python| &python.mounts).chain(&job.mounts).cloned().collect(),
            life: Life::Tethered,
            online: !job.network.ceiling.is_none(),
        };
        let Launched { pid, tether, facts } = launch_on_the_first_that_works(&job, spec, &mut warnings)?;
        warnings.extend(facts.warnings.iter().cloned());
        let running = Running::child(scratch.path(), pid).step("take hold of the sandbox")?;
        let programs = python.as_ref().and_then(|python| python.executable.parent());
        let mut env = default_environment(
            &facts.layout,
            programs
                .filter(|folder| !facts.layout.search_path.iter().any(|usual| usual == folder))
                .map(Into::into),
        );
        env.extend(
            python
                .iter()
                .flat_map(|python| &python.virtual_environment)
                .map(|folder| ("VIRTUAL_ENV".into(), folder.into())),
        );
        env.extend(job.env.clone());
        let workspace = facts.layout.workspace.clone();
        let gateway = Gateway::new(Bounds { ceiling: Policy::PUBLIC, private: job.network.private.clone() });
        let instance = Instance::new(running, facts, env, workspace, gateway);
        Ok(Self {
            instance,
            warnings,
            interpreter: None,
            job,
            python,
            before: Listing::new(),
            agent: pid,
            tether,
            images,
            warden: None,
            scratch,
        })
    }

    /// Connects the network, copies the job's files in, and returns the command that runs it.
    pub async fn stage(&mut self) -> Result<Command> {
        if !self.job.network.ceiling.is_none() {
            self.instance.set_network(self.job.network.ceiling.clone())?;
        }
        let watch = Watch::start(self.scratch.path(), Reserve::Modest.bytes(self.scratch.path())?)?;
        let area = isolation::Area::within(self.scratch.path());
        self.warden =
            Warden::appoint(&watch, self.instance.clone(), area, None, &self.job.limits, Start::Empty);
        let layout = self.instance.facts().layout.clone();
        let mut command = Command::new(std::mem::take(&mut self.job.arguments));
        let script = self.job.source.take().and_then(|source| self.place(source, &mut command));
        // An image's workspace may have files of its own.
        let lists_first = self.uses_workspace() || (self.job.harvests && self.job.image.is_some());
        if script.is_none() && !lists_first {
            return Ok(command);
        }
        let mut files = self.instance.files().await?;
        workspace::copy_in(&mut files, &layout.workspace, &self.job.copies).await?;
        if let Some((path, text)) = &script {
            files.create(path, WriteOptions { overwrite: true, mode: Some(0o755), modified: None }).await?;
            files.append(text).await?;
            files.commit().await?;
        }
        if lists_first {
            self.before = workspace::list(&mut files, &layout.workspace).await?;
        }
        Ok(command)
    }

    /// After an error: the real cause, if that is that the sandbox never came up.
    pub fn start_failure(&self) -> Option<Error> {
        self.tether.start_failure().map(Into::into)
    }

    fn uses_workspace(&self) -> bool {
        !self.job.copies.is_empty() || self.job.out.is_some()
    }

    /// Puts the interpreter and the source before the command's arguments. Returns the file to write.
    fn place(
        &mut self,
        Source { name, text, interpreter }: Source,
        command: &mut Command,
    ) -> Option<(PathBuf, Vec<u8>)> {
        let facts = self.instance.facts();
        let layout = &facts.layout;
        let is_node = interpreter == Language::JavaScript.into();
        let (mut argv, unnamed) = match interpreter {
            Interpreter::Python(options) => {
                let python = self
                    .python
                    .as_ref()
                    .map_or("python3".into(), |python| python.executable.clone().into_os_string());
                let mut argv: Vec<OsString> = [python].into_iter().chain(options).collect();
                let imports_copies = !self.job.copies.is_empty();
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
                    && !self.job.env.contains_key(&OsString::from("PYTHONPATH"))
                {
                    // As with `python -c`, code can import from the working folder.
                    command.env.insert("PYTHONPATH".into(), layout.workspace.clone().into());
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
                .find(|path| self.job.image.is_none() && path.is_file())
        };
        self.interpreter = argv.first().map(|program| on_path(program).unwrap_or_else(|| program.into()));
        let file = match name {
            // Only evaluated code finds its modules from the working folder.
            None if is_node && (1..MAX_ARGUMENT).contains(&text.len()) && !text.contains(&0) => {
                let space = &b" "[..usize::from(text.starts_with(b"-"))];
                argv.extend(["-e".into(), OsString::from_vec([space, &text].concat()), "--".into()]);
                None
            }
            // A script that comes with other files, or is to leave some, expects them beside itself.
            Some(name) if self.uses_workspace() => Some((layout.workspace.join(name), text)),
            name => Some((layout.scripts.join(name.as_deref().unwrap_or(Path::new(unnamed))), text)),
        };
        argv.extend(file.iter().map(|(path, _)| path.into()));
        command.argv.splice(..0, argv);
        file
    }

    async fn end_leftovers(&self, command_id: &str) {
        // This fails if nothing is left, which is as good.
        let _ = self.instance.signal(command_id, Signal::KILL.as_raw(), Scope::Tree).await;
    }

    /// After the command's end: whether it got past a limit that was asked for, between two looks.
    pub async fn overran_disk(&self) -> bool {
        match self.warden.as_ref().filter(|_| self.job.limits.disk.asked()) {
            Some(warden) => warden.check().await,
            None => false,
        }
    }

    /// After the command's end: passes on what it sent last, as its own kernel would have.
    pub async fn flush_network(&self, command_id: &str) {
        if self.instance.egress().is_sending() {
            self.end_leftovers(command_id).await;
            let _ = tokio::time::timeout(LAST_WORDS, self.instance.egress().sent()).await;
        }
    }

    /// After the command's end: ends what it left running, finds what changed, and fills `out`.
    pub async fn harvest(&self, command_id: &str) -> Harvest {
        self.end_leftovers(command_id).await;
        let mut harvest = Harvest::default();
        match self.gather(&mut harvest).await {
            Err(error) if self.job.out.is_some() && error.kind != crate::ErrorKind::NotFound => {
                harvest.fail(error)
            }
            gathered => harvest.warnings.extend(gathered.err().map(|error| error.message)),
        }
        harvest
    }

    async fn gather(&self, harvest: &mut Harvest) -> Result<()> {
        let layout = &self.instance.facts().layout;
        let mut files = self.instance.files().await?;
        let changes = workspace::changes(&self.before, workspace::list(&mut files, &layout.workspace).await?);
        for (name, info) in &changes {
            if info.kind() != FileKind::Folder {
                harvest.changed_files.push(name.clone());
            } else if layout.user.uid != 0 && info.mode & 0o500 != 0o500 {
                harvest
                    .warnings
                    .push(format!("what lies in {name:?} was left out: the program closed that folder"));
            }
        }
        match &self.job.out {
            Some(out) => workspace::copy_out(&mut files, &layout.workspace, &changes, out, harvest).await,
            None => Ok(()),
        }
    }
}

impl Drop for OneShot {
    fn drop(&mut self) {
        self.tether.cut();
        self.instance.wait_for_exit();
        let _ = rustix::process::waitpid(Some(self.agent), WaitOptions::NOHANG);
        // The pin is the record's last name if the image was removed meanwhile.
        let pin = self.scratch.path().join(PIN);
        if self.job.image.is_some()
            && pin.metadata().is_ok_and(|pin| pin.nlink() == 1)
            && std::fs::remove_file(pin).is_ok()
        {
            let _ = self.images.collect();
        }
    }
}
