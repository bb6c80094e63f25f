//! A sandbox for one program, with no server and nothing left behind.

mod choice;
mod harvest;
mod needs;
mod placement;
mod source;
mod workspace;

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use arenite_builder::images::{Image, Images, PIN};
use arenite_common::{Context, DataDir, Error, Result};
use arenite_egress::{Bounds, Gateway, Policy};
use arenite_isolation::{Backend, Launched, Life, Limits, Running, Spec, Tether, self as isolation};
use arenite_protocol::{Scope, WriteOptions};
use arenite_sandbox::{Command, DiskEnforcer, DiskMonitor, Environment, HostResources, Instance, Reserve, Scratch, Start, default_environment, furnishings};
use arenite_sandbox::copy::{Destination, Item};
use rustix::process::{Pid, Signal, WaitOptions};

use self::choice::launch_on_the_first_that_works;
use self::workspace::Listing;
pub use self::choice::backend_for_images;
pub use self::harvest::Harvest;
pub use self::needs::Needs;
pub use self::source::Source;

/// How long a finished program's last bytes may take to leave.
const LAST_WORDS: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone)]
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
    pub furnishings: HostResources,
    /// Destinations are relative to the workspace.
    pub copies: Vec<Item>,
    /// More of them, each with its content.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub out: Option<Arc<Destination>>,
    /// Where the project's changes go, as a patch.
    pub diff: Option<PathBuf>,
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
            furnishings: HostResources::default(),
            copies: Vec::new(),
            files: Vec::new(),
            out: None,
            diff: None,
            network: Bounds { ceiling: Policy::default(), private: Vec::new() },
            ports: false,
            harvests: false,
            image: None,
        }
    }
}

pub struct OneShot {
    pub instance: Instance,
    pub warnings: Vec<String>,
    /// Known once the job is staged.
    pub interpreter: Option<PathBuf>,
    job: Job,
    hidden: Vec<PathBuf>,
    before: Listing,
    agent: Pid,
    tether: Tether,
    images: Images,
    enforcer: Option<Arc<DiskEnforcer>>,
    scratch: Scratch,
}

impl OneShot {
    /// Starts the job's sandbox. The calling process must have one thread.
    pub fn launch(job: Job, data: &DataDir) -> Result<Self> {
        let hidden = job.furnishings.hidden();
        let mut warnings =
            Vec::from_iter(job.furnishings.project.as_ref().and_then(|project| project.note(&hidden)));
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
            mounts: job.furnishings.all_mounts(),
            hidden: hidden.clone(),
            life: Life::Tethered,
            durable: false,
            online: !job.network.ceiling.is_none(),
        };
        let Launched { pid, tether, mut facts } = launch_on_the_first_that_works(&job, spec, &mut warnings)?;
        warnings.extend(facts.warnings.iter().cloned());
        let running = Running::child(scratch.path(), pid).step("take hold of the sandbox")?;
        job.furnishings.arrange(&mut facts.layout);
        let mut env = default_environment(&facts.layout, None);
        env.extend(job.furnishings.variables(&facts.layout, &env));
        furnishings::overlay(&mut env, job.env.clone());
        let workspace = facts.layout.workspace.clone();
        let gateway = Gateway::new(Bounds { ceiling: Policy::PUBLIC, private: job.network.private.clone() });
        let instance = Instance::new(running, facts, env, workspace, gateway);
        Ok(Self {
            instance,
            warnings,
            interpreter: None,
            job,
            hidden,
            before: Listing::new(),
            agent: pid,
            tether,
            images,
            enforcer: None,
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
        self.enforcer =
            DiskEnforcer::start(&watch, self.instance.clone(), area, None, &self.job.limits, Start::Empty);
        let layout = self.instance.facts().layout.clone();
        let mut command = Command::new(std::mem::take(&mut self.job.arguments));
        let script = self.job.source.take().and_then(|source| self.place(source, &mut command));
        // An image's workspace may have files of its own.
        let is_filled = self.uses_workspace() || self.job.image.is_some();
        let lists_first = self.job.harvests && is_filled && self.job.furnishings.project.is_none();
        if self.job.diff.is_some() && !self.instance.facts().can_snapshot {
            return Err(Error::invalid(
                "--diff needs a data folder whose file system can carry an overlay; set ARENITE_DATA_DIR",
            ));
        }
        if script.is_none() && !lists_first && !self.uses_workspace() {
            return Ok(command);
        }
        let mut files = self.instance.files().await?;
        workspace::copy_in(&mut files, &layout.workspace, &self.job.copies).await?;
        let given = self
            .job
            .files
            .iter()
            .map(|(name, text)| (layout.workspace.join(name), text, text.starts_with(b"#!")));
        for (path, text, is_program) in
            given.chain(script.iter().map(|(path, text)| (path.clone(), text, true)))
        {
            let mode = Some(if is_program { 0o755 } else { 0o644 });
            files.create(&path, WriteOptions { overwrite: true, mode, modified: None }).await?;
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
        !self.job.copies.is_empty() || !self.job.files.is_empty() || self.job.out.is_some()
    }

    async fn end_leftovers(&self, command_id: &str) {
        // This fails if nothing is left, which is as good.
        let _ = self.instance.signal(command_id, Signal::KILL.as_raw(), Scope::Tree).await;
    }

    /// After the command's end: whether it got past a limit that was asked for, between two looks.
    pub async fn overran_disk(&self) -> bool {
        match self.enforcer.as_ref().filter(|_| self.job.limits.disk.asked()) {
            Some(enforcer) => enforcer.check().await,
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
