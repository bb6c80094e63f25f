//! Unpacks archives into stored layers, and publishes those as an image.

use std::collections::HashSet;
use std::io;

use arenite_catalog::{Growth, Reservation};
use arenite_common::{Error, Result, blocking, on_disk};
use arenite_image::archive::{self, Extent};
use arenite_image::oci::Reference;
use arenite_image::store::Staging;
use arenite_image::tree::{Unpacked, Unpacking};
use arenite_image::{Image, Layer, added_layers, digest};
use arenite_sandbox::worker::{self, Task};

use super::collector::CollectOnDrop;
use super::spool::WORKING_ROOM;
use super::workspace::Images;

/// An image whose layers are being added, from the bottom up.
pub struct ImageDraft<'a> {
    pub images: &'a Images,
    pub staging: Staging,
    pub layers: Vec<Layer>,
    most_bytes: u64,
    /// The ids of the stored layers that it may take without being given their content. Knowing a digest is no
    /// right to a layer, so any other is read and unpacked just as if it were not stored.
    pub reusable: HashSet<String>,
    pub reservation: Reservation,
    /// The size of its archives, which count against the quota only until they are unpacked.
    pub archive_bytes: u64,
    _collect: CollectOnDrop,
}

/// A layer is stored under the digest of its archive, and so shared by all images that have it. The few
/// whose files depend on what lies below are stored under a digest of that too.
fn chained_id(below: &[Layer], diff_id: &str) -> String {
    digest::of(
        below.iter().map(|layer| layer.id.as_str()).chain([diff_id]).collect::<Vec<_>>().join(" ").as_bytes(),
    )
}

impl<'a> ImageDraft<'a> {
    pub async fn new(images: &'a Images, most_bytes: u64, archive_bytes: u64) -> Result<Self> {
        let mut draft = Self {
            images,
            staging: images.stage().await?,
            layers: Vec::new(),
            most_bytes,
            reusable: HashSet::new(),
            reservation: images.new_reservation(),
            archive_bytes,
            _collect: images.collect_on_drop(),
        };
        draft.add_builtin(added_layers::bottom()).await?;
        Ok(draft)
    }

    /// The layer with that digest, if it is stored and may be reused. `below` is what it would lie on, if known.
    pub fn find(&mut self, below: Option<&[Layer]>, diff_id: &str) -> Result<Option<Layer>> {
        let ids = match below {
            Some(below) => vec![chained_id(below, diff_id), diff_id.into()],
            None => vec![diff_id.into()],
        };
        for id in ids {
            if self.reusable.contains(&id)
                && let Some(layer) = on_disk(|| self.staging.claim_by_id(&id))?
            {
                return Ok(Some(layer));
            }
        }
        Ok(None)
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

    /// As [`Self::unpack`], once the quota has room for the files.
    pub async fn add(&mut self, archive: Extent, diff_id: Option<&str>) -> Result<()> {
        let Some(quota) = self.images.catalog.quota(&self.images.workspace).await?.disk_bytes else {
            return self.unpack(archive, diff_id, self.most_bytes, 0).await;
        };
        let most_bytes = self.most_bytes.min(quota.saturating_add(WORKING_ROOM));
        let measured = archive.clone();
        let reserved =
            blocking(move || archive::unpacked_size(&measured, most_bytes)).await?.min(self.most_bytes);
        self.reserve_bytes(reserved, self.archive_bytes).await?;
        self.unpack(archive, diff_id, most_bytes, reserved).await
    }

    /// Without a digest to go by, only its end mark shows that an archive is whole. The layer takes the place of
    /// `reserved` bytes of the reservation.
    async fn unpack(
        &mut self,
        archive: Extent,
        diff_id: Option<&str>,
        most_bytes: u64,
        reserved: u64,
    ) -> Result<()> {
        let into = self.staging.fresh_path();
        let lowers = self.layers.iter().map(|layer| self.images.store().files(layer)).collect();
        let marks = arenite_isolation::overlay_marks();
        let reserve = self.images.reserve;
        let task =
            Task::Unpack(Unpacking { archive, into: into.clone(), lowers, marks, most_bytes, reserve });
        let Unpacked { digest, bytes, has_end_mark, needs_lowers } = worker::run(&task).await?;
        match diff_id {
            Some(expected) => on_disk(|| digest::check("its content", expected, &digest))?,
            None if has_end_mark => {}
            None => return Err(Error::invalid("it is cut short, or not a tar archive")),
        }
        let layer =
            Layer { id: if needs_lowers { chained_id(&self.layers, &digest) } else { digest }, bytes };
        self.reservation.release_bytes(reserved);
        let growth =
            Growth { layers: vec![layer.clone()], excused_bytes: self.archive_bytes, ..Growth::default() };
        self.images.reserve(&self.reservation, growth).await?;
        on_disk(|| self.staging.add(&into, &layer))?;
        self.reusable.insert(layer.id.clone());
        self.layers.push(layer);
        Ok(())
    }

    pub async fn add_builtin(&mut self, archive: io::Result<Vec<u8>>) -> Result<()> {
        let archive = on_disk(|| archive)?;
        let path = self.staging.fresh_path();
        // Made with nothing below it, so that its folders' owners and modes do not depend on the image.
        let below = std::mem::take(&mut self.layers);
        let diff_id = digest::of(&archive);
        self.reusable.extend([chained_id(&[], &diff_id), diff_id.clone()]);
        if !self.reuse(&diff_id)? {
            let archive = on_disk(|| std::fs::write(&path, archive).and_then(|()| Extent::whole(&path)))?;
            self.unpack(archive, None, u64::MAX, 0).await?;
        }
        self.layers.splice(..0, below);
        Ok(())
    }

    /// `image` lacks only its layers.
    pub async fn finish(mut self, name: &Reference, image: Image) -> Result<Image> {
        self.add_builtin(added_layers::top()).await?;
        let image = Image { layers: self.layers, ..image };
        self.images.publish(self.staging, image, name, self.archive_bytes).await
    }
}
