//! The part of a build's step that happens in a sandbox.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use arenite_common::text::Decoder;
use arenite_common::{Error, ErrorKind, Result, on_disk};
use arenite_image::contents::Kind;
use arenite_image::dockerfile::Selection;
use arenite_image::store::Staging;
use arenite_image::{accounts, digest};
use arenite_protocol::{Event, FileTime, Ids, Scope, Stdio, WriteOptions};
use arenite_sandbox::{Command, Environment, Files, Instance, Status, Update};
use tokio::task::block_in_place;

use super::request::Build;
use super::step_sandbox::StepSandbox;
use crate::images::{Image, Progress, ProgressSender};

pub enum Work<'a> {
    MakeWorkdir(PathBuf),
    Run { argv: Vec<String>, env: Environment, workdir: PathBuf },
    Copy(Copy<'a>),
}

pub struct Copy<'a> {
    pub selection: Selection<'a>,
    pub destination: PathBuf,
    pub names_folder: bool,
    pub several: bool,
    pub owner: Option<String>,
    pub mode: Option<u32>,
}

impl Work<'_> {
    /// The same for work that would give the same layer on the same image.
    pub fn fingerprint(&self) -> Result<String> {
        let Copy { selection, destination, names_folder, owner, mode, .. } = match self {
            Self::MakeWorkdir(_) => return Ok("workdir".into()),
            Self::Run { argv, env, .. } => return Ok(format!("run {argv:?} {env:?}")),
            Self::Copy(copy) => copy,
        };
        let mut hasher = digest::Hasher::default();
        for (name, entry) in &selection.entries {
            let content = match &entry.kind {
                Kind::Folder => String::new(),
                Kind::File(content) => on_disk(|| digest::of_stream(content.open()?))
                    .map_err(|error| error.during(format_args!("read {name:?}")))?,
                Kind::Link(target) => format!("{target:?}"),
            };
            hasher.add(format!("{name:?} {:o} {content}\n", entry.mode).as_bytes());
        }
        Ok(format!(
            "copy {destination:?} {names_folder} {} {owner:?} {mode:?} {}",
            selection.lone_file,
            hasher.finish()
        ))
    }

    /// Returns the image that comes of it, and what holds that image's layers.
    pub async fn perform(
        self,
        build: &Build,
        sudo: bool,
        base: &Image,
        progress_sender: &ProgressSender,
    ) -> Result<(Staging, Image)> {
        let user = match (&self, &base.config.user) {
            (Self::Copy(_), _) | (_, None) => "root",
            (_, Some(user)) => user,
        };
        let sandbox = StepSandbox::start(build, base, user, sudo).await?;
        let instance = sandbox.instance();
        match self {
            // The launch has made it, unless something is in the way.
            Self::MakeWorkdir(folder) => {
                make_folders(&mut instance.files().await?, &folder).await?;
            }
            Self::Run { argv, env, workdir } => {
                let stdio = Stdio::Pipes { stdin: false, merged: true };
                let command = Command { env, workdir: Some(workdir), stdio, ..Command::new(argv) };
                run(instance, command, progress_sender).await?;
            }
            Self::Copy(copy) => copy.perform(&mut instance.files().await?).await?,
        }
        sandbox.snapshot(build, base).await
    }
}

async fn run(instance: &Instance, command: Command, progress_sender: &ProgressSender) -> Result<()> {
    let mut execution = instance.start(command).await?;
    let mut decoder = Decoder::default();
    let report = async |text: String| {
        if !text.is_empty() {
            let _ = progress_sender.send(Progress::Output(text)).await;
        }
    };
    let verdict = loop {
        let update = execution.next().await?;
        match update.ok_or_else(|| ErrorKind::Interrupted.error("the command has no end"))? {
            Update::Event { event: Event::Output { bytes, .. }, .. } => report(decoder.add(&bytes)).await,
            Update::Event { event: Event::Ended(ending), .. } => break execution.verdict(&ending),
            _ => {}
        }
    };
    report(decoder.finish()).await;
    let _ = instance.signal(&execution.id, rustix::process::Signal::KILL.as_raw(), Scope::Tree).await;
    if (verdict.status, verdict.shell_code) == (Status::Completed, 0) {
        return Ok(());
    }
    for refusal in instance.refusals().iter().take(10) {
        let _ = progress_sender
            .send(Progress::Warning(format!("refused {}: {}", refusal.destination, refusal.reason)))
            .await;
    }
    match verdict.remark() {
        Some(remark) => Err(Error::invalid(remark)),
        None => Err(Error::invalid(format!("RUN failed with exit code {}", verdict.shell_code))),
    }
}

impl Copy<'_> {
    async fn perform(self, files: &mut Files) -> Result<()> {
        let owner = match &self.owner {
            Some(owner) => Some(resolve_owner(files, owner).await?),
            None => None,
        };
        let is_folder = files.describe(&self.destination.join(".")).await.is_ok();
        if self.several && !self.names_folder && !is_folder {
            return Err(Error::invalid(format!(
                "several sources need a folder; end {:?} with a slash",
                self.destination
            )));
        }
        let renames = self.selection.lone_file && !self.names_folder && !is_folder;
        let folder = match self.destination.parent() {
            Some(parent) if renames => parent,
            _ => &self.destination,
        };
        for new in &make_folders(files, folder).await? {
            files.change(new, owner.unwrap_or(Ids::ROOT), None).await?;
        }
        for (name, entry) in &self.selection.entries {
            let path = if renames { self.destination.clone() } else { self.destination.join(name) };
            let mode = self.mode.unwrap_or(entry.mode);
            match &entry.kind {
                Kind::Folder => files.make_dir(&path, true).await?,
                Kind::Link(target) => files.symlink(&path, target).await?,
                Kind::File(content) => {
                    // A write would go through a link, where COPY takes its place.
                    files.remove(&path, false).await?;
                    let modified = Some(FileTime { seconds: entry.modified, nanos: 0 });
                    let options = WriteOptions { overwrite: true, mode: Some(mode), modified };
                    files.put(&path, options, block_in_place(|| content.open())).await?;
                }
            }
            if owner.is_some() || mode > 0o777 || matches!(entry.kind, Kind::Folder) {
                files.change(&path, owner.unwrap_or(Ids::ROOT), Some(mode)).await?;
            }
        }
        Ok(())
    }
}

/// Makes a folder, and also those that links on the way lead to. Returns the ones that are new.
async fn make_folders(files: &mut Files, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut reached = PathBuf::new();
    let mut new = Vec::new();
    for name in folder {
        reached.push(name);
        match files.describe(&reached).await.map(|found| found.link_target) {
            Ok(None) => {}
            Ok(Some(target)) => reached = reached.with_file_name(OsStr::from_bytes(&target)),
            Err(_) => new.push(reached.clone()),
        }
    }
    files.make_dir(&reached, true).await?;
    Ok(new)
}

/// As with Docker, a number alone stands for the group too.
async fn resolve_owner(files: &mut Files, owner: &str) -> Result<Ids> {
    let mut tables = Vec::new();
    for table in ["/etc/passwd", "/etc/group"] {
        let text = if files.open(Path::new(table)).await.is_ok() { files.load(4 << 20).await? } else { None };
        tables.push(String::from_utf8_lossy(&text.unwrap_or_default()).into_owned());
    }
    let whole = if owner.parse::<u64>().is_ok() { format!("{owner}:{owner}") } else { owner.into() };
    let user = accounts::resolve(&whole, &tables[0], &tables[1], "".as_ref()).map_err(Error::invalid)?;
    Ok(Ids { uid: user.uid, gid: user.gid })
}
