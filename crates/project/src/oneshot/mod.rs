//! A sandbox for one program, with no server and nothing left behind.

mod command;
mod finisher;
mod job;
mod metadata;
mod patch;
mod results;
mod source;
mod workdir;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arenite_common::{Context, DataDir, Error, ErrorKind, Result};
use arenite_egress::{Bounds, Gateway, Policy};
use arenite_image::Image;
use arenite_image::store::Store;
use arenite_image::tree::{self, Size};
use arenite_isolation::{self as isolation, Area, Backend, Enforcement, Running, Script, Tether};
use arenite_protocol::Scope;
use arenite_sandbox::scratch::PIN;
use arenite_sandbox::{
    Command, DiskEnforcer, DiskMonitor, Instance, Launched, Mode, Place, Reserve, Scratch, StartKind,
    VolumeFolder, WarmStarts, launch,
};
use rustix::process::{Pid, Signal, WaitOptions};

use self::command::Invocation;
use self::finisher::Finisher;
pub use self::job::{DiffTarget, Job};
pub use self::metadata::ScriptMetadata;
pub use self::results::Results;
pub use self::source::Source;
use self::workdir::Listing;

/// How long a finished program's last bytes may take to leave.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// A sandbox that has written more than this is removed before its job counts as done, since whatever comes
/// next may need the room.
const FEW_FILES: Size = Size { bytes: 16 << 20, inodes: 1000 };

/// Dropping it ends the sandbox and removes it.
pub struct OneShot {
    pub instance: Instance,
    pub warnings: Vec<String>,
    /// Why each back end before this one was passed over.
    pub passed_over: Vec<String>,
    /// Known once the job is staged.
    pub interpreter: Option<PathBuf>,
    job: Job,
    /// What the working folder began with.
    before: Listing,
    agent: Pid,
    tether: Tether,
    /// The script that the launch has written.
    script: Option<Script>,
    enforcer: Option<Arc<DiskEnforcer>>,
    finisher: Option<Finisher>,
    /// Whether the finisher has taken over.
    is_handed_over: bool,
    /// Keep its volumes from being removed.
    _volume_locks: Vec<File>,
    scratch: Scratch,
    data: DataDir,
}

impl OneShot {
    /// Starts the job's sandbox. The calling process must have one thread.
    pub fn launch(mut job: Job, data: &DataDir) -> Result<Self> {
        if let Some(project) = &job.project {
            job.sandbox.resources.project = Some(project.overlay(job.sandbox.image.as_ref(), data));
        }
        job.sandbox.needs_network |= !job.sandbox.network.is_none();
        if !job.runs_python() {
            job.sandbox.memory_files = None;
        }
        isolation::make_room_for_cgroups();
        let volume_locks = VolumeFolder::hold_all(&job.sandbox.resources.volumes)?;
        let scratch = Scratch::new(data)?;
        if let Some(image) = &job.sandbox.image {
            pin_layers(image, &scratch, data)?;
        }
        let place = Place {
            id: scratch.id.clone(),
            mode: Mode::OneCommand,
            folder: scratch.path().into(),
            rootfs: Area::within(scratch.path()),
            home: None,
            images: data.images(),
            script: command::script_for_launch(&job),
        };
        let Launched { pid, tether, mut facts, passed_over } = launch(&job.sandbox, &place)?;
        if job.is_from_snapshot && !job.names_workdir() {
            facts.layout.run_workdir = facts.layout.home.clone();
            facts.layout.workdir = Some(facts.layout.home.clone());
        }
        let warnings = facts.warnings.clone();
        let running = Running::child(scratch.path(), pid, facts.backend).step("take hold of the sandbox")?;
        let gateway = Gateway::new(Bounds { ceiling: Policy::PUBLIC, private: job.private.clone() });
        let script = if facts.backend == Backend::Native { place.script } else { None };
        let instance = Instance::new(running, facts, job.sandbox.env.clone(), gateway);
        instance.egress().trust_listed_names();
        instance.set_warm_starts(WarmStarts::new(job.python.clone(), &job.sandbox.limits));
        Ok(Self {
            instance,
            warnings,
            passed_over,
            interpreter: None,
            job,
            before: Listing::new(),
            agent: pid,
            tether,
            script,
            enforcer: None,
            finisher: None,
            is_handed_over: false,
            _volume_locks: volume_locks,
            scratch,
            data: data.clone(),
        })
    }

    /// Connects the network, copies the job's files in, and returns the command that runs it.
    pub async fn stage(&mut self) -> Result<Command> {
        if !self.job.sandbox.network.is_none() {
            self.instance.set_network(self.job.sandbox.network.clone())?;
        }
        self.enforce_disk_limits().await?;
        patch::prepare(&self.job, self.instance.facts(), self.scratch.path(), &self.data)?;
        let Invocation { command, interpreter, mut script } =
            command::invocation(&mut self.job, &self.instance);
        if let Some(Script { path, text }) = self.script.take()
            && script == Some((path, text))
        {
            script = None;
        }
        self.interpreter = interpreter;
        self.copy_in(script).await?;
        Ok(command)
    }

    /// [`Self::stage`] calls this.
    pub async fn enforce_disk_limits(&mut self) -> Result<()> {
        let folder = self.scratch.path();
        let monitor = DiskMonitor::start(folder, Reserve::Modest.bytes(folder)?)?;
        let area = Area::within(folder);
        let limits = &self.job.sandbox.limits;
        self.enforcer =
            DiskEnforcer::start(&monitor, self.instance.clone(), area, None, limits, StartKind::First);
        if let Some(enforcer) = &self.enforcer {
            enforcer.refresh_volumes().await;
        }
        Ok(())
    }

    /// As [`DiskEnforcer::admit_upload`].
    pub async fn admit_upload(&self, bytes: u64) -> Result<()> {
        match &self.enforcer {
            Some(enforcer) => enforcer.admit_upload(bytes).await,
            None => Ok(()),
        }
    }

    /// Where a volume is mounted that is past its size.
    pub async fn find_full_volume(&self) -> Option<&Path> {
        self.enforcer.as_ref()?.find_full_volume().await
    }

    /// Writes the job's files and its script, and lists the working folder if its changes will be asked for.
    async fn copy_in(&mut self, script: Option<(PathBuf, Vec<u8>)>) -> Result<()> {
        let job = &self.job;
        let folder = &self.instance.facts().layout.run_workdir;
        // An image's working folder may have files of its own, and so may what is mounted there.
        let may_have_files = job.uses_workdir() || job.sandbox.image.is_some() || job.mounts_at(folder);
        let needs_listing = job.lists_changes && may_have_files && job.project.is_none();
        if script.is_none() && !needs_listing && !job.uses_workdir() {
            return Ok(());
        }
        let mut files = self.instance.files().await?;
        workdir::copy_in(&mut files, folder, &job.copies).await?;
        for (name, content) in &job.files {
            let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
            workdir::write(&mut files, &folder.join(name), content, mode).await?;
        }
        if let Some((path, content)) = script {
            workdir::write(&mut files, &path, &content, 0o755).await?;
        }
        if needs_listing {
            self.before = workdir::list(&mut files, folder).await?;
        }
        Ok(())
    }

    /// After the command's end: ends what it left running, finds what changed, and fills `out`.
    pub async fn collect_results(&self, command_id: &str) -> Results {
        if self.job.diff.is_none() && self.has_empty_workdir() {
            return Results::default();
        }
        self.end_leftovers(command_id).await;
        let Self { job, instance, .. } = self;
        let mut results = Results::default();
        let collected = match &job.project {
            Some(project) => {
                results.add_project(job, project, instance, self.scratch.path(), &self.data).await
            }
            None => {
                results.add_workdir_patch(job, instance, self.scratch.path(), &self.data).await;
                results.add_workdir(job, instance, &self.before).await
            }
        };
        if let Err(error) = collected {
            let wants_files = job.out.is_some() || job.diff.is_some();
            if wants_files && error.kind != ErrorKind::NotFound {
                results.fail(error);
            } else {
                results.warnings.push(error.message);
            }
        }
        results
    }

    /// Whether the working folder is known to be empty, without asking the sandbox.
    fn has_empty_workdir(&self) -> bool {
        let facts = self.instance.facts();
        if facts.backend != Backend::Native || self.job.mounts_at(&facts.layout.run_workdir) {
            return false;
        }
        // The sandbox has this folder as a mount, so it cannot put a link in its place.
        let folder = Area::within(self.scratch.path()).0.join(Area::RUN_WORKDIR);
        std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Whether the removal of the sandbox can follow the end of its job.
    fn can_be_removed_later(&self) -> bool {
        let facts = self.instance.facts();
        facts.backend == Backend::Native && facts.disk_enforcement[0] == Enforcement::Watched
    }

    /// Ends every process of the workload, which is quicker than to drop this. If it returns false, the job
    /// is not done until this has been dropped.
    pub fn end_workload(&self) -> bool {
        if !self.can_be_removed_later() || !self.tether.cut_and_wait_for_workload() {
            return false;
        }
        let size = Area::within(self.scratch.path())
            .open()
            .and_then(|top| tree::measure(top, &Area::WORK_FOLDERS, 64));
        size.is_ok_and(|size| size.bytes <= FEW_FILES.bytes && size.inodes <= FEW_FILES.inodes)
    }

    /// Prepares for [`Self::leave`]. The calling process must have one thread.
    pub fn start_finisher(&mut self) {
        if self.can_be_removed_later() {
            self.finisher = Finisher::start(&self.scratch, self.agent);
        }
    }

    /// For a process that is about to exit: ends the workload, and if it can, leaves the rest to the finisher.
    pub fn leave(mut self) {
        if self.finisher.as_ref().is_some_and(Finisher::is_ready) && self.end_workload() {
            if self.job.sandbox.image.is_some() {
                let _ = std::fs::remove_file(self.scratch.path().join(PIN));
            }
            self.scratch.hand_over();
            self.is_handed_over = true;
        }
    }

    /// After an error: the real cause, if that is that the sandbox never came up.
    pub fn start_failure(&self) -> Option<Error> {
        self.tether.start_failure().map(Into::into)
    }

    async fn end_leftovers(&self, command_id: &str) {
        // This fails if nothing is left, which is as good.
        let _ = self.instance.signal(command_id, Signal::KILL.as_raw(), Scope::Tree).await;
    }

    /// After the command's end: whether it went past a disk limit that was asked for, since the last check.
    pub async fn overran_disk(&self) -> bool {
        match &self.enforcer {
            Some(enforcer) if self.job.sandbox.limits.disk.asked() => enforcer.check().await,
            _ => false,
        }
    }

    /// After the command's end: passes on what it sent last, as its own kernel would have.
    pub async fn flush_network(&self, command_id: &str) {
        if self.instance.egress().is_sending() {
            self.end_leftovers(command_id).await;
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.instance.egress().sent()).await;
        }
    }
}

impl Drop for OneShot {
    fn drop(&mut self) {
        if self.is_handed_over {
            return;
        }
        self.tether.cut();
        if let Some(finisher) = self.finisher.take() {
            finisher.dismiss();
        }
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
