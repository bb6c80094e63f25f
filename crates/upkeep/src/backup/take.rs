//! Takes a backup: the catalog, the layers that it lists, and then one sandbox or volume after another.
//!
//! Each of those is copied as for a snapshot: mostly while it is in use, and then once more while it is held still. That
//! copy is sent afterwards, so a slow reader holds up nobody.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arenite_catalog::{Contents, Record, Snapshot};
use arenite_common::{Result, on_disk};
use arenite_image::Layer;
use arenite_image::owners::LayerOwners;
use arenite_image::store::{Staging, Store};
use arenite_image::tree::{Copying, History, Origin, Ownership};
use arenite_isolation::Area;
use arenite_sandbox::worker::Part;

use super::held::Sandboxes;
use super::item::{Item, Summary};
use super::packer::Task;
use crate::folder::Upkeep;
use crate::worker::UpkeepWorker;

pub(super) struct Backup<S> {
    pub worker: UpkeepWorker,
    /// Has the copy that is being made or sent. It is kept here so that it goes after the worker.
    pub copy: Option<Staging>,
    /// Keeps the layers that are to be sent.
    pub staging: Staging,
    pub upkeep: Upkeep,
    pub store: Store,
    pub sandboxes: S,
    pub with_memory: bool,
    pub reserve: u64,
    pub sent_layers: HashSet<String>,
    pub summary: Summary,
}

impl<S: Sandboxes> Backup<S> {
    pub async fn write_or_say_why(&mut self) -> Result<()> {
        let written = self.write().await;
        let last = match &written {
            Ok(()) => Task::End(std::mem::take(&mut self.summary)),
            Err(error) => Task::Fail(error.message.clone()),
        };
        written.and(self.worker.pack(last).await)
    }

    async fn write(&mut self) -> Result<()> {
        let Contents { images, snapshots, sandboxes, volumes, has_secrets } = self.open_catalog().await?;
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
        self.summary.volumes = volumes.len();
        for volume in &volumes {
            let described = format!("the volume {:?} of the workspace {:?}", volume.name, volume.workspace);
            let sent = self.send_volume(volume, &described).await;
            self.copy = None;
            sent.map_err(|error| error.during(format_args!("read {described}")))?;
        }
        self.summary.has_secrets = has_secrets;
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
    pub fn claim(&mut self, mut layers: Vec<Layer>) -> Result<()> {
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

    pub async fn send_layer(&mut self, layer: &Layer, callers_id: u32, user: &str) -> Result<()> {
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

    pub async fn send_tree(&mut self, item: Item, part: Part, ownership: Ownership) -> Result<bool> {
        self.worker.pack(Task::WriteTree { item: item.into(), part, ownership }).await
    }

    /// Returns where the copy of each part will be. `None` if they are to be read where they lie.
    pub async fn copy_ahead(&mut self, parts: &[Part]) -> Result<Option<Vec<Part>>> {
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

    pub fn warn_of_long_hold(&mut self, what: &str) {
        if S::ARE_LIVE {
            self.summary.warn(format!(
                "{what} had to wait while its files were sent: the disk has no room for a copy, or they are too many or too deep"
            ));
        }
    }

    /// The last pass, for which their writers are held still. Returns false if they have to be read where they lie.
    pub async fn finish_copy(&mut self, parts: &[Part]) -> bool {
        self.worker.pack::<()>(Task::Copy(parts.into())).await.is_ok()
    }
}

pub(super) fn describe(record: &Record) -> String {
    format!("the sandbox {:?} of the workspace {:?}", record.name, record.workspace)
}

pub(super) fn whole_folder(folder: &Path, origin: Origin) -> Part {
    Part { area: Area(folder.into()), folder: ".".into(), origin, at: Default::default() }
}
