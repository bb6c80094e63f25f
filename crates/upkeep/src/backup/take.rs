//! Takes a backup, one sandbox after another.
//!
//! A sandbox is copied as for a snapshot: mostly while it runs, and then once more while it is held still. That copy is
//! sent after the sandbox has been let go, so a slow reader holds up nobody.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll};
use std::time::{Duration, SystemTime};

use arenite_catalog::{Contents, Record, Snapshot, State};
use arenite_common::{Context, Error, ErrorKind, Result, blocking, on_disk};
use arenite_image::Layer;
use arenite_image::owners::LayerOwners;
use arenite_image::store::{Staging, Store};
use arenite_image::tree::{Copying, History, Origin, Ownership};
use arenite_isolation::{Ability, Area, NOBODY, OwnFiles, Running};
use arenite_sandbox::Folders;
use arenite_sandbox::worker::Part;
use futures_util::Stream;
use rustix::fs::{CWD, Mode};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;

use super::held::{Held, Sandboxes};
use super::item::{Item, Place, Summary};
use super::packer::Task;
use crate::folder::Upkeep;
use crate::worker::UpkeepWorker;

const CHUNK: usize = 256 << 10;

/// A reader that takes nothing for this long must not keep layers, or a sandbox, for ever.
const LONGEST_STALL: Duration = Duration::from_secs(300);

/// The bytes of a backup, made as they are read. Dropping this ends the work. One that fails says why in its last block,
/// and then gives an error.
pub struct BackupStream(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Stream for BackupStream {
    type Item = io::Result<Vec<u8>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut TaskContext<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_recv(context)
    }
}

/// For a data folder on which the caller keeps any server from starting.
pub struct NoServer(pub Upkeep);

impl Sandboxes for NoServer {
    const ARE_LIVE: bool = false;

    async fn hold(&self, listed: &Record, _with_memory: bool) -> Result<Option<Held>> {
        let folders = Folders::of(self.0.data.path(), &listed.id);
        if Running::find(&folders.live(), listed.settings.backend).is_ok() {
            let why =
                "it is still running, and only a server can hold it still; start one with `arenite serve`";
            return Err(ErrorKind::WrongState.error(why));
        }
        Ok(Some(Held::without_owner(listed.clone())))
    }
}

impl Upkeep {
    /// `with_memory` is for the sandboxes that are running. No copy takes the last `reserve` bytes of the disk.
    pub async fn back_up(
        &self,
        sandboxes: impl Sandboxes,
        with_memory: bool,
        reserve: u64,
    ) -> Result<BackupStream> {
        if self.catalog.lasting().is_some() {
            let why = "a temporary server has no backup, since its sandboxes end with it; give `serve` a --data-dir";
            return Err(Error::invalid(why));
        }
        let store = self.collector.store().clone();
        let (staging, path, output) = on_disk(|| {
            let staging = store.stage()?;
            let path = staging.fresh_path();
            rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
            let output = pipe::OpenOptions::new().open_receiver(&path)?;
            let _ = rustix::pipe::fcntl_setpipe_size(&output, 4 * CHUNK);
            Ok((staging, path, output))
        })
        .map_err(|error| error.during("begin the backup"))?;
        let mut worker = UpkeepWorker::start().await?;
        worker.pack::<()>(Task::Begin(path)).await?;
        let mut backup = Backup {
            worker,
            copy: None,
            staging,
            upkeep: self.clone(),
            store,
            sandboxes,
            with_memory,
            reserve,
            sent_layers: HashSet::new(),
            summary: Summary::default(),
        };
        let (sender, receiver) = mpsc::channel(4);
        tokio::spawn(async move {
            let write = async { Ok(backup.write_or_say_why().await) };
            let outcome = tokio::try_join!(write, forward(output, &sender));
            backup.worker.end().await;
            drop((backup.copy, backup.staging));
            if let Ok((Err(error), ())) | Err(error) = outcome {
                tracing::warn!(%error, "a backup was not completed");
                let _ = sender.send_timeout(Err(io::Error::other(error)), LONGEST_STALL).await;
            }
        });
        Ok(BackupStream(receiver))
    }
}

/// Until the worker closes the pipe.
async fn forward(mut output: pipe::Receiver, sender: &mpsc::Sender<io::Result<Vec<u8>>>) -> Result<()> {
    let hung_up = || ErrorKind::Interrupted.error("its reader has hung up, or stopped reading");
    loop {
        let mut chunk = Vec::with_capacity(CHUNK);
        let length = tokio::select! {
            read = output.read_buf(&mut chunk) => read.step("read from the worker")?,
            () = sender.closed() => return Err(hung_up()),
        };
        if length == 0 {
            return Ok(());
        }
        sender.send_timeout(Ok(chunk), LONGEST_STALL).await.map_err(|_| hung_up())?;
    }
}

struct Backup<S> {
    worker: UpkeepWorker,
    /// Has the copy that is being made or sent. It is kept here so that it goes after the worker.
    copy: Option<Staging>,
    /// Keeps the layers that are to be sent.
    staging: Staging,
    upkeep: Upkeep,
    store: Store,
    sandboxes: S,
    with_memory: bool,
    reserve: u64,
    sent_layers: HashSet<String>,
    summary: Summary,
}

impl<S: Sandboxes> Backup<S> {
    async fn write_or_say_why(&mut self) -> Result<()> {
        let written = self.write().await;
        let last = match &written {
            Ok(()) => Task::End(std::mem::take(&mut self.summary)),
            Err(error) => Task::Fail(error.message.clone()),
        };
        written.and(self.worker.pack(last).await)
    }

    async fn write(&mut self) -> Result<()> {
        let Contents { images, snapshots, sandboxes } = self.open_catalog().await?;
        self.worker.pack::<()>(Task::WriteCatalog(self.upkeep.data.path().into())).await?;
        (self.summary.images, self.summary.snapshots) = (images.len(), snapshots.len());
        for stored in images.iter().chain(&snapshots) {
            let sent = self.send_layers_of(stored).await;
            sent.map_err(|error| error.during(format_args!("read {:?}", stored.image.name)))?;
        }
        for (record, image) in sandboxes {
            let listed = Record { image: image.map(Arc::new), ..record };
            let sent = self.send_sandbox(&listed).await;
            self.copy = None;
            sent.map_err(|error| error.during(format_args!("read {}", describe(&listed))))?;
        }
        Ok(())
    }

    /// No layer can go between the moment of the catalog and the claim.
    async fn open_catalog(&mut self) -> Result<Contents> {
        let _collector_waits = on_disk(|| self.store.hold(&[]))?;
        let contents: Contents = self.worker.pack(Task::OpenCatalog(self.upkeep.data.path().into())).await?;
        self.claim(contents.images.iter().chain(&contents.snapshots).flat_map(Snapshot::layers).collect())?;
        Ok(contents)
    }

    /// A layer that has been lost is reported when its turn comes.
    fn claim(&mut self, mut layers: Vec<Layer>) -> Result<()> {
        on_disk(|| {
            layers.retain(|layer| !self.sent_layers.contains(&layer.id) && self.store.files(layer).is_dir());
            layers.sort_by(|first, second| first.id.cmp(&second.id));
            layers.dedup();
            self.staging.claim(&layers).map(drop)
        })
    }

    async fn send_layers_of(&mut self, Snapshot { image, memory, .. }: &Snapshot) -> Result<()> {
        for layer in &image.layers {
            self.send_layer(layer, image.callers_id, &image.name).await?;
        }
        // The server has written those files itself.
        if let Some(layer) = memory.as_ref().and_then(|memory| memory.layer.as_ref()) {
            self.send_layer(layer, 0, &image.name).await?;
        }
        Ok(())
    }

    async fn send_layer(&mut self, layer: &Layer, callers_id: u32, user: &str) -> Result<()> {
        if !self.sent_layers.insert(layer.id.clone()) {
            return Ok(());
        }
        let files = self.store.files(layer);
        let owners = on_disk(|| Ok(LayerOwners::read(&files)))?;
        let usual_owner = owners.sole_owner.unwrap_or_default();
        let ownership = Ownership { callers_id, usual_owner, is_all_usual_owners: false };
        let item = Item::Layer { layer: layer.clone(), owners, callers_id };
        if !self.send_tree(item, whole_folder(&files, Origin::Upper), ownership).await? {
            self.summary
                .warn(format!("a layer of {user:?} is missing from the data folder, and so from the backup"));
        }
        Ok(())
    }

    async fn send_tree(&mut self, item: Item, part: Part, ownership: Ownership) -> Result<bool> {
        self.worker.pack(Task::WriteTree { item: item.into(), part, ownership }).await
    }

    async fn send_sandbox(&mut self, listed: &Record) -> Result<()> {
        let backend = listed.settings.backend;
        let folders = Folders::of(self.upkeep.data.path(), &listed.id);
        let places = Place::all_of(backend, listed.image.is_some());
        let parts: Vec<_> = places.iter().map(|place| place.locate(&folders)).collect();
        let mut copied_parts = None;
        if backend.own_files().is_none() {
            copied_parts = self.copy_ahead(&parts).await?;
        }

        let Some(held) = self.sandboxes.hold(listed, self.with_memory).await? else { return Ok(()) };
        let (mut record, time) = (held.record.clone(), SystemTime::now());
        if matches!(record.state, State::Creating | State::Deleting) {
            return Ok(());
        }
        record.restored_from = None;
        let image_layers = record.image.as_ref().map(|image| image.layers.clone()).unwrap_or_default();
        self.claim([image_layers.clone(), record.memory_layers()].concat())?;
        let ownership = ownership_of(&record);
        if let Some(own_files) = backend.own_files() {
            copied_parts = Some(self.export(own_files, &record, &folders).await?);
        } else if copied_parts.is_some() && self.worker.pack::<()>(Task::Copy(parts.clone())).await.is_err() {
            copied_parts = None;
        }
        let trees = SandboxTrees { id: &listed.id, places: &places, ownership };
        if copied_parts.is_none() {
            self.warn_of_long_hold(&describe(&record));
            self.send_places(&trees, parts).await?;
        }
        let saved = held.release().await?;

        if let Some(copied_parts) = copied_parts {
            self.send_places(&trees, copied_parts).await?;
        }
        if let Some(saved) = &saved {
            record.not_carried = saved.memory.not_carried.clone();
            record.memory = Some(saved.memory.clone());
        }
        for layer in &image_layers {
            self.send_layer(layer, ownership.callers_id, &record.name).await?;
        }
        for layer in record.memory_layers() {
            self.send_layer(&layer, 0, &record.name).await?;
        }
        if saved.is_some() {
            drop(saved);
            let collector = self.upkeep.collector.clone();
            arenite_common::off_runtime(move || collector.collect()).await?;
        }
        self.summary.sandboxes += 1;
        self.worker.pack(Task::Write(Item::Sandbox { record: record.into(), time }.into())).await
    }

    async fn send_places(&mut self, trees: &SandboxTrees<'_>, parts: Vec<Part>) -> Result<()> {
        for (&place, part) in trees.places.iter().zip(parts) {
            let ownership = if place.is_servers() { Ownership::default() } else { trees.ownership };
            let item = Item::Place { sandbox: trees.id.into(), place, callers_id: ownership.callers_id };
            self.send_tree(item, part, ownership).await?;
        }
        Ok(())
    }

    /// Returns where the copy of each part will be. `None` if they are to be read where they lie.
    async fn copy_ahead(&mut self, parts: &[Part]) -> Result<Option<Vec<Part>>> {
        if !S::ARE_LIVE {
            return Ok(None);
        }
        let Ok(staging) = on_disk(|| self.store.stage()) else { return Ok(None) };
        let into = self.copy.insert(staging).new_layer();
        let in_copy = |part: &Part| whole_folder(&into.files().join(&part.at), part.origin);
        let copied_parts = parts.iter().map(in_copy).collect();
        let copying = Copying {
            store: self.store.folder().into(),
            history: History::resume(&[], &[]),
            id: arenite_image::random_name(),
            into,
            // Sandboxes' writers are killed at the reserve, so the copy stays well clear of it.
            reserve: self.reserve.saturating_mul(2),
        };
        self.worker.pack::<()>(Task::BeginCopy(copying.into())).await?;
        if self.worker.pack::<()>(Task::CopyAhead(parts.into())).await.is_err() {
            self.copy = None;
            return Ok(None);
        }
        Ok(Some(copied_parts))
    }

    fn warn_of_long_hold(&mut self, what: &str) {
        if S::ARE_LIVE {
            self.summary.warn(format!(
                "{what} had to wait while its files were sent: the disk has no room for a copy, or they are too many or too deep"
            ));
        }
    }

    /// Returns where the files outside the home are, and those in it.
    async fn export(
        &mut self,
        own_files: &'static dyn OwnFiles,
        record: &Record,
        folders: &Folders,
    ) -> Result<Vec<Part>> {
        let staging = self.copy.insert(on_disk(|| self.store.stage())?);
        let into = [staging.fresh_path(), staging.fresh_path()];
        let parts = into.iter().map(|folder| whole_folder(folder, Origin::Plain)).collect();
        let home = record.facts.as_ref().map(|facts| facts.layout.home.clone()).unwrap_or_default();
        let (folders, images, reserve) = (folders.clone(), self.upkeep.data.images(), self.reserve);
        let is_whole = blocking(move || {
            let [rootfs_into, home_into] = into;
            if folders.home().exists() {
                std::fs::create_dir(&home_into)?;
                own_files.export_home(&folders.home(), &home_into, reserve)?;
            }
            if !folders.rootfs().exists() {
                return Ok(true);
            }
            std::fs::create_dir(&rootfs_into)?;
            own_files.export_rootfs(&folders.rootfs(), &home, &images, &rootfs_into, reserve)
        });
        if !is_whole.await? {
            let backend = record.settings.backend;
            self.summary
                .warn(format!("{backend} has lost the files outside the home of {}", describe(record)));
        }
        Ok(parts)
    }
}

struct SandboxTrees<'a> {
    id: &'a str,
    places: &'a [Place],
    ownership: Ownership,
}

fn describe(record: &Record) -> String {
    format!("the sandbox {:?} of the workspace {:?}", record.name, record.workspace)
}

fn whole_folder(folder: &Path, origin: Origin) -> Part {
    Part { area: Area(folder.into()), folder: ".".into(), origin, at: Default::default() }
}

fn ownership_of(record: &Record) -> Ownership {
    if !record.settings.backend.can(Ability::ManyIds) {
        // Its one user is `nobody` under root, and else the caller.
        return Ownership { callers_id: NOBODY, usual_owner: (NOBODY, NOBODY), is_all_usual_owners: true };
    }
    let user =
        record.facts.as_ref().map(|facts| (facts.layout.user.uid, facts.layout.user.gid)).unwrap_or_default();
    let callers_id = record.image.as_ref().map_or(user.0, |image| image.callers_id);
    let usual_owner = (arenite_image::owners::stored_id(user.0), arenite_image::owners::stored_id(user.1));
    Ownership { callers_id, usual_owner, is_all_usual_owners: false }
}
