//! Unpacks archives into stored layers, and publishes those as an image.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use arenite_catalog::{Growth, IfTaken, Reservation, Snapshot};
use arenite_common::{Error, Result, blocking, on_disk};
use arenite_image::archive::{self, Extent};
use arenite_image::oci::Reference;
use arenite_image::owners::LayerOwners;
use arenite_image::store::Staging;
use arenite_image::tree::{Unpacked, Unpacking};
use arenite_image::{Image, Layer, added_layers, digest};
use arenite_isolation::Area;
use arenite_sandbox::worker::{self, Task, Worker};

use super::collector::CollectOnDrop;
use super::spool::WORKING_ROOM;
use super::workspace::Images;

/// An image whose layers are being added, from the bottom up.
pub struct ImageDraft<'a> {
    pub images: &'a Images,
    pub staging: Staging,
    pub layers: Vec<Layer>,
    on_host: bool,
    /// The layers that have been unpacked, and are not in the store yet. One sync of their folder serves them all.
    new_layers: Vec<NewLayer>,
    new_layers_folder: PathBuf,
    most_bytes: u64,
    /// The ids of the stored layers that it may take without being given their content. Knowing a digest is no
    /// right to a layer, so any other is read and unpacked just as if it were not stored.
    pub reusable: HashSet<String>,
    pub reservation: Reservation,
    /// The size of its archives, which count against the quota only until they are unpacked.
    pub archive_bytes: u64,
    _collect: CollectOnDrop,
}

struct NewLayer {
    layer: Layer,
    files: PathBuf,
    owners: LayerOwners,
}

/// A worker that is unpacking a layer. It is killed when this is dropped.
pub struct Unpacker {
    worker: Worker,
    into: PathBuf,
    /// The bytes of the reservation whose place the layer takes.
    reserved: u64,
}

/// A layer is stored under the digest of its archive, and so shared by all images that have it. The few
/// whose files depend on what lies below are stored under a digest of that too.
fn chained_id(below: &[Layer], diff_id: &str) -> String {
    digest::of(
        below.iter().map(|layer| layer.id.as_str()).chain([diff_id]).collect::<Vec<_>>().join(" ").as_bytes(),
    )
}

/// A layer on `host` is unpacked by other rules, so it never stands in for one that is not.
fn id_on_host(below: &[Layer], diff_id: &str) -> String {
    chained_id(below, &format!("{diff_id} on host"))
}

/// The ids that one of Arenite's own layers may be stored under.
pub fn builtin_ids(archive: &[u8]) -> [String; 2] {
    let diff_id = digest::of(archive);
    [chained_id(&[], &diff_id), diff_id]
}

impl<'a> ImageDraft<'a> {
    pub async fn new(images: &'a Images, on_host: bool, most_bytes: u64, archive_bytes: u64) -> Result<Self> {
        let staging = images.stage().await?;
        let new_layers_folder = staging.fresh_path();
        on_disk(|| std::fs::create_dir(&new_layers_folder))?;
        let mut draft = Self {
            images,
            staging,
            layers: Vec::new(),
            on_host,
            new_layers: Vec::new(),
            new_layers_folder,
            most_bytes,
            reusable: HashSet::new(),
            reservation: images.new_reservation(),
            archive_bytes,
            _collect: images.collect_on_drop(),
        };
        if !on_host {
            draft.add_builtin(added_layers::bottom()).await?;
        }
        Ok(draft)
    }

    /// The layer with that digest, if it is stored and may be reused. `below` is what it would lie on, if known.
    pub fn find(&mut self, below: Option<&[Layer]>, diff_id: &str) -> Result<Option<Layer>> {
        let ids = match (below, self.on_host) {
            (Some(below), false) => vec![chained_id(below, diff_id), diff_id.into()],
            (None, false) => vec![diff_id.into()],
            (Some(below), true) => vec![id_on_host(below, diff_id)],
            (None, true) => Vec::new(),
        };
        for id in ids {
            if let Some(new) = self.new_layer(&id) {
                return Ok(Some(new.layer.clone()));
            }
            if self.reusable.contains(&id)
                && let Some(layer) = on_disk(|| self.staging.claim_by_id(&id))?
            {
                return Ok(Some(layer));
            }
        }
        Ok(None)
    }

    fn new_layer(&self, id: &str) -> Option<&NewLayer> {
        self.new_layers.iter().find(|new| new.layer.id == id)
    }

    fn files_of(&self, layer: &Layer) -> PathBuf {
        match self.new_layer(&layer.id) {
            Some(new) => new.files.clone(),
            None => self.images.store().files(layer),
        }
    }

    /// Puts the layer on top, if [`Self::find`] has it.
    pub fn reuse(&mut self, diff_id: &str) -> Result<bool> {
        let Some(layer) = self.find(Some(&self.layers.clone()), diff_id)? else { return Ok(false) };
        self.layers.push(layer);
        Ok(true)
    }

    async fn reserve_bytes(&self, bytes: u64, excused_bytes: u64) -> Result<()> {
        let growth = Growth { excused_bytes: excused_bytes + WORKING_ROOM, ..Growth::of_bytes(bytes) };
        self.images.reserve(&self.reservation, growth).await
    }

    /// Makes room in the quota for an archive that is about to be downloaded.
    pub async fn reserve_download(&mut self, bytes: u64) -> Result<()> {
        self.reserve_bytes(bytes, 0).await?;
        self.archive_bytes += bytes;
        Ok(())
    }

    pub async fn disk_quota(&self) -> Result<Option<u64>> {
        Ok(self.images.catalog.quota(&self.images.workspace).await?.disk_bytes)
    }

    /// Unpacks a whole archive on top, once the quota has room for the files.
    pub async fn add(&mut self, archive: Extent, diff_id: Option<&str>) -> Result<()> {
        let mut most_bytes = self.most_bytes;
        let mut reserved = 0;
        if let Some(quota) = self.disk_quota().await? {
            most_bytes = most_bytes.min(quota.saturating_add(WORKING_ROOM));
            let measured = archive.clone();
            reserved =
                blocking(move || archive::unpacked_size(&measured, most_bytes)).await?.min(self.most_bytes);
            self.reserve_bytes(reserved, self.archive_bytes).await?;
        }
        let unpacker = self.start_worker(archive, false, most_bytes).await?;
        self.finish_layer(Unpacker { reserved, ..unpacker }, diff_id).await
    }

    /// Starts on a layer before those below it are done. Only for a workspace with no disk quota, since what it
    /// writes is counted only at the end.
    pub async fn begin_layer(&self, archive: Extent, is_growing: bool) -> Result<Unpacker> {
        self.start_worker(archive, is_growing, self.most_bytes).await
    }

    async fn start_worker(&self, archive: Extent, is_growing: bool, most_bytes: u64) -> Result<Unpacker> {
        let into = self.new_layers_folder.join(arenite_image::random_name());
        let unpacking = Unpacking {
            archive,
            is_growing,
            into: into.clone(),
            on_host: self.on_host,
            marks: arenite_isolation::overlay_marks(),
            most_bytes,
            reserve: self.images.reserve,
        };
        let mut worker = Worker::start(worker::NAME).await?;
        worker.ask::<()>(&Task::BeginUnpack(unpacking)).await?;
        Ok(Unpacker { worker, into, reserved: 0 })
    }

    /// Waits for the layer, and puts it on top. Without a digest to go by, only its end mark shows that an archive
    /// is whole.
    pub async fn finish_layer(&mut self, unpacker: Unpacker, diff_id: Option<&str>) -> Result<()> {
        let Unpacker { mut worker, into, reserved } = unpacker;
        let lowers = self.layers.iter().map(|layer| self.files_of(layer)).collect();
        let answer = worker.ask(&Task::FinishUnpack { lowers }).await;
        worker.end().await;
        let Unpacked { digest, bytes, has_end_mark, needs_lowers, owners } = answer?;
        match diff_id {
            Some(expected) => on_disk(|| digest::check("its content", expected, &digest))?,
            None if has_end_mark => {}
            None => return Err(Error::invalid("it is cut short, or not a tar archive")),
        }
        let id = if self.on_host {
            id_on_host(&self.layers, &digest)
        } else if needs_lowers {
            chained_id(&self.layers, &digest)
        } else {
            digest
        };
        let layer = Layer { id, bytes };
        self.reservation.release_bytes(reserved);
        let growth =
            Growth { layers: vec![layer.clone()], excused_bytes: self.archive_bytes, ..Growth::default() };
        self.images.reserve(&self.reservation, growth).await?;
        self.new_layers.push(NewLayer { layer: layer.clone(), files: into, owners });
        self.layers.push(layer);
        Ok(())
    }

    async fn add_builtin(&mut self, archive: io::Result<Vec<u8>>) -> Result<()> {
        let archive = on_disk(|| archive)?;
        let path = self.staging.fresh_path();
        // Made with nothing below it, so that its folders' owners and modes do not depend on the image.
        let below = std::mem::take(&mut self.layers);
        self.reusable.extend(builtin_ids(&archive));
        if !self.reuse(&digest::of(&archive))? {
            let archive = on_disk(|| std::fs::write(&path, archive).and_then(|()| Extent::whole(&path)))?;
            let unpacker = self.start_worker(archive, false, u64::MAX).await?;
            self.finish_layer(unpacker, None).await?;
        }
        self.layers.splice(..0, below);
        Ok(())
    }

    /// Adds Arenite's top layer, and brings all the new ones to the disk and into the store.
    pub async fn store_layers(&mut self) -> Result<()> {
        if !self.on_host {
            self.add_builtin(added_layers::top()).await?;
        }
        if self.new_layers.is_empty() {
            return Ok(());
        }
        let areas = vec![(Area(self.new_layers_folder.clone()), Vec::new())];
        worker::run::<()>(&Task::SyncAreas { areas, since: SystemTime::UNIX_EPOCH }).await?;
        for NewLayer { layer, files, owners } in std::mem::take(&mut self.new_layers) {
            on_disk(|| self.staging.add(&files, &layer, &owners))?;
        }
        Ok(())
    }

    /// `image` lacks only its layers.
    pub async fn finish(mut self, name: &Reference, image: Image) -> Result<Image> {
        self.store_layers().await?;
        let image = Image { layers: self.layers, on_host: self.on_host, ..image };
        self.images.publish(self.staging, image, name, self.archive_bytes).await
    }

    /// The same, for a snapshot. Its archives must no longer count against the quota.
    pub async fn finish_snapshot(mut self, image: Image, if_taken: IfTaken) -> Result<Image> {
        let written_bytes = Some(self.layers.iter().map(|layer| layer.bytes).sum());
        self.archive_bytes = 0;
        self.store_layers().await?;
        // The sandbox that it was taken of is not known here.
        let source = if self.on_host { Some((String::new(), Image::HOST.into())) } else { None };
        let image = Image { layers: self.layers, on_host: self.on_host, source, written_bytes, ..image };
        let Images { catalog, workspace, .. } = self.images;
        catalog.put_snapshot(workspace, Snapshot::of_image(image.clone()), if_taken, self.staging).await?;
        self.images.free_evicted_layers().await;
        Ok(image)
    }
}
