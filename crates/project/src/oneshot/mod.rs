//! A sandbox for one program, with no server and nothing left behind.

mod harvest;
mod needs;
mod placement;
mod source;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use arenite_common::{Context, DataDir, Error, Result};
use arenite_egress::{Bounds, Gateway, IpNet, Policy};
use arenite_image::Image;
use arenite_image::store::Store;
use arenite_isolation::{self as isolation, Running, Tether};
use arenite_protocol::{Scope, WriteOptions};
use arenite_sandbox::copy::{Destination, Item};
use arenite_sandbox::scratch::PIN;
use arenite_sandbox::{
    Command, DiskEnforcer, DiskMonitor, Instance, Launched, Mode, Place, Reserve, SandboxSpec, Scratch,
    StartKind, launch,
};
use rustix::process::{Pid, Signal, WaitOptions};

pub use self::harvest::Harvest;
pub use self::needs::Needs;
pub use self::source::Source;
use self::workspace::Listing;
use crate::project::Project;

/// How long a finished program's last bytes may take to leave.
const LAST_WORDS: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(Clone)]
pub struct Job {
    /// Without a source, `arguments` begins with a program of the image.
    pub source: Option<Source>,
    pub arguments: Vec<OsString>,
    pub sandbox: SandboxSpec,
    pub project: Option<Project>,
    /// Destinations are relative to the workspace.
    pub copies: Vec<Item>,
    /// More of them, each with its content.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub out: Option<Arc<Destination>>,
    /// Where the project's changes go, as a patch.
    pub diff: Option<PathBuf>,
    /// The private addresses that the sandbox's policy may permit.
    pub private: Vec<IpNet>,
    /// Whether it will ask what changed in the workspace.
    pub harvests: bool,
}

impl Job {
    /// A program of the image, given no files.
    pub fn program(argv: impl IntoIterator<Item = impl Into<OsString>>, sandbox: SandboxSpec) -> Self {
        Self {
            source: None,
            arguments: argv.into_iter().map(Into::into).collect(),
            sandbox,
            project: None,
            copies: Vec::new(),
            files: Vec::new(),
            out: None,
            diff: None,
            private: Vec::new(),
            harvests: false,
        }
    }
}

pub struct OneShot {
    pub instance: Instance,
    pub warnings: Vec<String>,
    /// Why each back end before this one was passed over.
    pub passed_over: Vec<String>,
    /// Known once the job is staged.
    pub interpreter: Option<PathBuf>,
    job: Job,
    hidden: Vec<PathBuf>,
    before: Listing,
    agent: Pid,
    tether: Tether,
    enforcer: Option<Arc<DiskEnforcer>>,
    scratch: Scratch,
}

impl OneShot {
    /// Starts the job's sandbox. The calling process must have one thread.
    pub fn launch(mut job: Job, data: &DataDir) -> Result<Self> {
        let (mut warnings, mut hidden) = (Vec::new(), Vec::new());
        if let Some(project) = &job.project {
            let overlay = project.overlay();
            hidden = overlay.hidden.clone();
            warnings.extend(project.note(&hidden));
            job.sandbox.resources.project = Some(overlay);
        }
        job.sandbox.needs_network |= !job.sandbox.network.is_none();
        isolation::make_room_for_cgroups();
        let scratch = Scratch::new(data)?;
        if let Some(image) = &job.sandbox.image {
            pin_layers(image, &scratch, data)?;
        }
        let place = Place {
            id: scratch.id.clone(),
            mode: Mode::OneCommand,
            folder: scratch.path().into(),
            rootfs: isolation::Area::within(scratch.path()),
            home: None,
            images: data.images(),
        };
        let Launched { pid, tether, facts, passed_over } = launch(&job.sandbox, &place)?;
        warnings.extend(facts.warnings.iter().cloned());
        let running = Running::child(scratch.path(), pid, facts.backend).step("take hold of the sandbox")?;
        let gateway = Gateway::new(Bounds { ceiling: Policy::PUBLIC, private: job.private.clone() });
        Ok(Self {
            instance: Instance::new(running, facts, job.sandbox.env.clone(), gateway),
            warnings,
            passed_over,
            interpreter: None,
            job,
            hidden,
            before: Listing::new(),
            agent: pid,
            tether,
            enforcer: None,
            scratch,
        })
    }

    /// Connects the network, copies the job's files in, and returns the command that runs it.
    pub async fn stage(&mut self) -> Result<Command> {
        if !self.job.sandbox.network.is_none() {
            self.instance.set_network(self.job.sandbox.network.clone())?;
        }
        let watch = DiskMonitor::start(self.scratch.path(), Reserve::Modest.bytes(self.scratch.path())?)?;
        let area = isolation::Area::within(self.scratch.path());
        self.enforcer = DiskEnforcer::start(
            &watch,
            self.instance.clone(),
            area,
            None,
            &self.job.sandbox.limits,
            StartKind::First,
        );
        let layout = self.instance.facts().layout.clone();
        let mut command = Command::new(std::mem::take(&mut self.job.arguments));
        let script = self.job.source.take().and_then(|source| self.place(source, &mut command));
        // An image's workspace may have files of its own.
        let is_filled = self.uses_workspace() || self.job.sandbox.image.is_some();
        let lists_first = self.job.harvests && is_filled && self.job.project.is_none();
        if self.job.diff.is_some() && !self.instance.facts().can_snapshot {
            return Err(Error::invalid(
                "--diff needs a data folder whose file system can carry an overlay; set ARENITE_DATA_DIR",
            ));
        }
        if script.is_none() && !lists_first && !self.uses_workspace() {
            return Ok(command);
        }
        let mut files = self.instance.files().await?;
        workspace::copy_in(&mut files, &layout.run_workdir, &self.job.copies).await?;
        let given = self
            .job
            .files
            .iter()
            .map(|(name, text)| (layout.run_workdir.join(name), text, text.starts_with(b"#!")));
        for (path, text, is_program) in
            given.chain(script.iter().map(|(path, text)| (path.clone(), text, true)))
        {
            let mode = Some(if is_program { 0o755 } else { 0o644 });
            files.create(&path, WriteOptions { overwrite: true, mode, modified: None }).await?;
            files.append(text).await?;
            files.commit().await?;
        }
        if lists_first {
            self.before = workspace::list(&mut files, &layout.run_workdir).await?;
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
        match self.enforcer.as_ref().filter(|_| self.job.sandbox.limits.disk.asked()) {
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
    }
}

/// Keeps the image's layers for as long as the scratch folder exists.
fn pin_layers(image: &Image, scratch: &Scratch, data: &DataDir) -> Result<()> {
    if image.layers.is_empty() {
        return Ok(());
    }
    let store = Store::new(data.images(), isolation::remove_tree);
    if !store.pin(&image.layers, &scratch.path().join(PIN)).step("take hold of the image")? {
        return Err(Error::invalid(format!("the image {:?} has just been removed", image.name)));
    }
    Ok(())
}
