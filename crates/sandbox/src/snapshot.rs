//! Copies all that a sandbox has written into layers.
//!
//! A snapshot is an image: the sandbox's own, with those layers on top. All but the highest are those of its last
//! snapshot. One worker does the work, in steps, of which only [`PendingSnapshot::copy`] needs the sandbox frozen.

use std::path::{Path, PathBuf};
use std::{fs, io};

use arenite_common::{Error, ErrorKind, Result, blocking, on_disk};
use arenite_image::owners::LayerOwners;
use arenite_image::store::{LayerDraft, Staging, Store};
use arenite_image::tree::{Copied, Copying, History, Origin};
use arenite_image::{Image, Layer, MOST_LAYERS};
use arenite_isolation::{Ability, AddedPath, Area, Facts, StepMount};

use crate::disk::DiskMonitor;
use crate::folders::Folders;
use crate::worker::{self, Part, Task, Worker};

pub const NEEDS_OVERLAY: &str = "that needs a data folder whose file system can carry an overlay";

/// The worker comes first, so that it is killed before its folder is removed.
pub struct PendingSnapshot {
    worker: Option<Worker>,
    staging: Staging,
    image: Image,
    parts: Vec<Part>,
    leave_out: Vec<AddedPath>,
    begin: Task,
    draft: LayerDraft,
    owners: LayerOwners,
    history_file: Option<PathBuf>,
    copied: Option<Copied>,
}

impl PendingSnapshot {
    /// `base` is the sandbox's image, or `None` for `host`.
    pub fn prepare(
        store: &Store,
        base: Option<&Image>,
        facts: &Facts,
        folders: &Folders,
        disk: &DiskMonitor,
    ) -> Result<Self> {
        facts.backend.require(Ability::Snapshots)?;
        if !facts.can_snapshot {
            return Err(Error::invalid(NEEDS_OVERLAY));
        }
        disk.check_room()?;
        let image = base.cloned().unwrap_or(Image { callers_id: facts.layout.user.uid, ..Image::host() });
        if image.layers.len() >= MOST_LAYERS {
            return Err(ErrorKind::Exhausted.error(format!(
                "it lies on {MOST_LAYERS} layers, which is the most; copy its files to a new sandbox"
            )));
        }
        let history_file = folders.snapshot_history();
        let (staging, history) = on_disk(|| {
            let mut staging = store.stage()?;
            staging.claim(&image.layers)?;
            let history = claim_history(history_file.as_deref(), &image, store, &mut staging)?;
            Ok((staging, history))
        })?;
        let draft = staging.new_layer();
        let begin = Task::BeginCopy(Copying {
            store: store.folder().into(),
            history,
            id: arenite_image::random_name(),
            into: draft.clone(),
            reserve: disk.reserve(),
        });
        let parts = written_parts(facts, folders, image.on_host);
        let owners = owners_of(facts);
        let leave_out = facts.added.clone();
        Ok(Self {
            worker: None,
            staging,
            image,
            parts,
            leave_out,
            begin,
            draft,
            owners,
            history_file,
            copied: None,
        })
    }

    /// For a build's step: takes only the changes to one of its mounts. The base is then that mount's image.
    pub fn of_step_mount(self, folders: &Folders, number: usize) -> Self {
        let folder = StepMount::upper(number);
        let part = Part { area: folders.rootfs(), folder, origin: Origin::Upper, at: PathBuf::new() };
        Self { parts: vec![part], leave_out: Vec::new(), ..self }
    }

    async fn worker(&mut self) -> Result<&mut Worker> {
        if let Some(worker) = self.worker.take() {
            return Ok(self.worker.insert(worker));
        }
        let mut worker = Worker::start(worker::NAME).await?;
        worker.ask::<()>(&self.begin).await?;
        Ok(self.worker.insert(worker))
    }

    /// Copies what it can while the sandbox runs, so that [`Self::copy`] is quick.
    pub async fn copy_ahead(&mut self) -> Result<()> {
        let task = Task::CopyAhead(self.parts.clone());
        self.worker().await?.ask(&task).await
    }

    /// The sandbox must be frozen or stopped. After this, nothing of it is needed.
    pub async fn copy(&mut self) -> Result<()> {
        let task = Task::Copy(self.parts.clone());
        let copied: Copied = self.worker().await?.ask(&task).await?;
        if let Some(file) = &self.history_file {
            // Without it, the next snapshot only takes longer.
            let _ = on_disk(|| save_history(file, &copied.history));
        }
        self.copied = Some(copied);
        Ok(())
    }

    /// Brings the new layer to the disk. Returns the image, and what holds its layers.
    pub async fn finish(mut self) -> Result<(Staging, Image)> {
        let Copied { history, new_layer, bytes } =
            self.copied.take().ok_or_else(|| ErrorKind::Internal.error("the files have not been copied"))?;
        if let Some(layer) = new_layer.clone() {
            on_disk(|| self.owners.write(self.draft.folder()))?;
            let with_listing = self.history_file.is_some();
            let leave_out = std::mem::take(&mut self.leave_out);
            let task = Task::FinishCopy { layer, on_host: self.image.on_host, with_listing, leave_out };
            self.worker().await?.ask::<()>(&task).await?;
        }
        if let Some(worker) = self.worker.take() {
            worker.end().await;
        }
        let Self { mut staging, mut image, draft, .. } = self;
        image.layers.extend(history.layers().cloned());
        image.written_bytes = Some(bytes);
        let Some(layer) = new_layer else { return Ok((staging, image)) };
        blocking(move || {
            staging.add_synced(&draft, &layer)?;
            Ok((staging, image))
        })
        .await
    }
}

fn owners_of(facts: &Facts) -> LayerOwners {
    let user = facts.layout.user;
    let mut owners = LayerOwners::default();
    owners.note(user.uid);
    owners.note(user.gid);
    if facts.one_id {
        owners.sole_owner = Some((user.uid, user.gid));
    }
    owners
}

/// The sandbox's history, as far as its layers are still stored.
fn claim_history(
    file: Option<&Path>,
    base: &Image,
    store: &Store,
    staging: &mut Staging,
) -> io::Result<History> {
    let stored = file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
    let mut history = History::resume(&stored, &base.layers);
    let layers: Vec<Layer> = history.layers().take_while(|layer| store.has_listing(layer)).cloned().collect();
    history.truncate(if staging.claim(&layers)? { layers.len() } else { 0 });
    Ok(history)
}

fn save_history(file: &Path, history: &History) -> io::Result<()> {
    // A file that is written over is sent to the disk at once, which this one need not be.
    let _ = fs::remove_file(file);
    fs::write(file, history.to_bytes()?)
}

/// Some of them may not exist.
fn written_parts(facts: &Facts, folders: &Folders, on_host: bool) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut add = |area: &Area, folder: &Path, origin, at: &Path| {
        parts.push(Part { area: area.clone(), folder: folder.into(), origin, at: at.into() });
    };
    let rootfs = folders.rootfs();
    add(&rootfs, Area::ROOT_UPPER.as_ref(), Origin::Upper, "".as_ref());
    if on_host {
        add(&rootfs, Area::USR_UPPER.as_ref(), Origin::UpperOverHost, "usr".as_ref());
    }
    add(&rootfs, Area::MOUNT_UPPERS.as_ref(), Origin::UpperOverHost, Area::MOUNTS_IN_LAYER.as_ref());
    if let Some(area) = folders.separate_home() {
        let home = facts.layout.home.strip_prefix("/").unwrap_or(&facts.layout.home);
        if facts.home_is_layer {
            add(&area, &Path::new(Area::ROOT_UPPER).join(home), Origin::Upper, home);
        } else {
            add(&area, ".".as_ref(), Origin::Plain, home);
        }
    }
    let notes = Area(folders.project_notes());
    if notes.exists() {
        add(&notes, ".".as_ref(), Origin::Plain, Folders::NOTES_IN_LAYER.as_ref());
    }
    parts
}
