//! Turns archives into stored layers, and those into an image.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arenite_catalog::{Growth, Reservation};
use arenite_common::units::show_size;
use arenite_common::{Error, Result, blocking, on_disk};
use arenite_image::archive::{self, Extent};
use arenite_image::contents::{Choice, Contents};
use arenite_image::oci::{self, Form, LayerOutline, Reference, Source};
use arenite_image::store::Staging;
use arenite_image::tree::{Unpacked, Unpacking};
use arenite_image::{Config, Image, Layer, Sharing, added_layers, digest};
use arenite_sandbox::worker::{self, Task};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use super::collector::CollectOnDrop;
use super::progress::{Listener, Progress, Stage};
use super::spool::WORKING_ROOM;
use super::workspace::Images;

const DOWNLOADS_AT_ONCE: usize = 3;

/// The layers of an image in the making.
struct Stack<'a> {
    images: &'a Images,
    staging: Staging,
    layers: Vec<Layer>,
    most_bytes: u64,
    /// The ids of the stored layers that it may take without being given their content. Knowing a digest is no
    /// right to a layer, so any other is read and unpacked just as if it were not stored.
    reusable: HashSet<String>,
    reservation: Reservation,
    /// The size of its archives, which count against the quota only until they are unpacked.
    archive_bytes: u64,
    _collect: CollectOnDrop,
}

/// A layer is stored under the digest of its archive, and so shared by all images that have it. The few
/// whose files depend on what lies below are stored under a digest of that too.
fn chained_id(below: &[Layer], diff_id: &str) -> String {
    digest::of(
        below.iter().map(|layer| layer.id.as_str()).chain([diff_id]).collect::<Vec<_>>().join(" ").as_bytes(),
    )
}

impl<'a> Stack<'a> {
    async fn new(images: &'a Images, most_bytes: u64, archive_bytes: u64) -> Result<Self> {
        let mut stack = Self {
            images,
            staging: images.stage().await?,
            layers: Vec::new(),
            most_bytes,
            reusable: HashSet::new(),
            reservation: images.new_reservation(),
            archive_bytes,
            _collect: images.collect_on_drop(),
        };
        stack.add_own(added_layers::bottom()).await.map(|()| stack)
    }

    /// The layer with that digest, if it is stored and may be reused. `below` is what it would lie on, if known.
    fn find(&mut self, below: Option<&[Layer]>, diff_id: &str) -> Result<Option<Layer>> {
        for id in below.map(|below| chained_id(below, diff_id)).into_iter().chain([diff_id.into()]) {
            if self.reusable.contains(&id)
                && let Some(layer) = on_disk(|| self.staging.claim_by_id(&id))?
            {
                return Ok(Some(layer));
            }
        }
        Ok(None)
    }

    /// Puts the layer on top, if [`Self::find`] has it.
    fn reuse(&mut self, diff_id: &str) -> Result<bool> {
        let Some(layer) = self.find(Some(&self.layers.clone()), diff_id)? else { return Ok(false) };
        self.layers.push(layer);
        Ok(true)
    }

    async fn reserve_bytes(&self, bytes: u64, excused_bytes: u64) -> Result<()> {
        let growth = Growth { excused_bytes: excused_bytes + WORKING_ROOM, ..Growth::of_bytes(bytes) };
        self.images.reserve(&self.reservation, growth).await
    }

    /// Makes room in the quota for an archive that is about to be downloaded.
    async fn reserve_download(&mut self, bytes: u64) -> Result<()> {
        self.reserve_bytes(bytes, 0).await?;
        self.archive_bytes += bytes;
        Ok(())
    }

    /// As [`Self::unpack`], once the quota has room for the files.
    async fn add(&mut self, archive: Extent, diff_id: Option<&str>) -> Result<()> {
        let Some(quota) = self.images.catalog.quota(&self.images.workspace).await?.disk_bytes else {
            return self.unpack(archive, diff_id, self.most_bytes, 0).await;
        };
        let (most_bytes, measured) =
            (self.most_bytes.min(quota.saturating_add(WORKING_ROOM)), archive.clone());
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
        let (marks, reserve) = (arenite_isolation::overlay_marks(), self.images.reserve);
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

    async fn add_own(&mut self, archive: io::Result<Vec<u8>>) -> Result<()> {
        let (archive, path) = (on_disk(|| archive)?, self.staging.fresh_path());
        // Made with nothing below it, so that no image has a say in its folders.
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
    async fn finish(mut self, name: &Reference, image: Image) -> Result<Image> {
        self.add_own(added_layers::top()).await?;
        let image = Image { layers: self.layers, ..image };
        self.images.publish(self.staging, image, name, self.archive_bytes).await
    }
}

fn progress(layer: &LayerOutline, stage: Stage, bytes: u64) -> Progress {
    Progress::Layer { id: layer.diff_id[..12].into(), stage, bytes, total_bytes: layer.size }
}

impl Images {
    /// An empty image, whose layers `staging` then holds.
    pub(crate) async fn scratch(&self, staging: &mut Staging) -> Result<Image> {
        let mut stack = Stack::new(self, 0, 0).await?;
        stack.add_own(added_layers::top()).await?;
        on_disk(|| staging.claim(&stack.layers))?;
        Ok(Image::new("scratch", stack.layers, Config::default()))
    }

    /// The layers that an image from `source` may have without supplying them.
    async fn reusable_layers(&self, source: &Source) -> Result<HashSet<String>> {
        let mut images = self.shared().await?;
        // What the owner pulls with no login is shared, so it must bring all that is not shared already.
        if self.is_guest() || !source.is_anonymous() {
            images.extend(self.own().await?);
            images.extend(self.snapshots().await?);
        }
        Ok(images.into_iter().flat_map(|image| image.layers).map(|layer| layer.id).collect())
    }

    /// `archive_bytes` is the size of the upload that `source` reads, if it reads one.
    pub(super) async fn install(
        &self,
        source: Source,
        name: &Reference,
        most_bytes: u64,
        archive_bytes: u64,
        listener: &Listener,
    ) -> Result<Image> {
        let outline = source.outline(name).await.map_err(|cause| Error::from_cause(&cause))?;
        if let Some(large) = outline.layers.iter().find(|layer| layer.size > most_bytes) {
            let (size, most) = (show_size(large.size), show_size(most_bytes));
            return Err(Error::invalid(format!(
                "a layer has {size}, which is over {most}; allow more with --max-size"
            )));
        }
        let (source, turns) = (Arc::new(source), Arc::new(Semaphore::new(DOWNLOADS_AT_ONCE)));
        let mut stack = Stack::new(self, most_bytes, archive_bytes).await?;
        stack.reusable.extend(self.reusable_layers(&source).await?);
        let is_download = matches!(*source, Source::Registry(_));
        // Declared after the stack, so that the downloads end before their folder goes.
        let mut downloads = JoinSet::new();
        let mut fetch = |layer: &LayerOutline, spool: PathBuf| {
            let (source, turns, layer, listener, reserve) =
                (source.clone(), turns.clone(), layer.clone(), listener.clone(), self.reserve);
            let (sender, archive) = oneshot::channel();
            downloads.spawn(async move {
                let _turn = turns.acquire().await;
                let tell = |bytes| drop(listener.try_send(progress(&layer, Stage::Downloading, bytes)));
                let _ = sender.send(source.archive(&layer, &spool, reserve, tell).await);
            });
            archive
        };
        // Whether a layer is stored under a chained id shows only once all below it are known.
        let (mut early, mut stored) = (Vec::new(), Some(stack.layers.clone()));
        for layer in &outline.layers {
            let found = stack.find(stored.as_deref(), &layer.diff_id)?;
            let repeated = outline.layers[..early.len()].iter().any(|lower| lower.diff_id == layer.diff_id);
            if found.is_some() || repeated {
                early.push(None);
            } else {
                if is_download {
                    stack.reserve_download(layer.size).await?;
                }
                early.push(Some(fetch(layer, stack.staging.fresh_path())));
            }
            stored = stored.zip(found).map(|(below, found)| [below, vec![found]].concat());
        }
        for (layer, early) in outline.layers.iter().zip(early) {
            let mut stage = Stage::AlreadyStored;
            if !stack.reuse(&layer.diff_id)? {
                let added = async {
                    let archive = match early {
                        Some(archive) => archive.await,
                        None => {
                            if is_download {
                                stack.reserve_download(layer.size).await?;
                            }
                            fetch(layer, stack.staging.fresh_path()).await
                        }
                    };
                    let archive = on_disk(|| archive.map_err(io::Error::other)?)?;
                    let _ = listener.send(progress(layer, Stage::Unpacking, layer.size)).await;
                    let file = archive.file.clone();
                    stack.add(archive, Some(&layer.diff_id)).await?;
                    if is_download {
                        on_disk(|| std::fs::remove_file(file))?;
                        stack.reservation.release_bytes(layer.size);
                        stack.archive_bytes -= layer.size;
                    }
                    Ok::<_, Error>(())
                };
                added
                    .await
                    .map_err(|error| error.kind.error(format!("layer {}: {error}", &layer.diff_id[..12])))?;
                stage = Stage::Done;
            }
            let _ = listener.send(progress(layer, stage, layer.size)).await;
        }
        let sharing =
            if source.is_anonymous() && !self.is_guest() { Sharing::Public } else { Sharing::Private };
        let image = Image::new(&name.written, Vec::new(), outline.config);
        stack.finish(name, Image { digest: outline.digest, sharing, ..image }).await
    }

    /// `path` is a `docker save` archive, an OCI layout as a folder or an archive, or a root file system's archive.
    /// An error does not name the file, which may be an upload.
    pub async fn import(
        &self,
        path: &Path,
        name: &Reference,
        most_bytes: u64,
        listener: &Listener,
    ) -> Result<Image> {
        let (mut spool, mut archive_bytes) = (None, on_disk(|| path.metadata())?.len());
        let contents = match on_disk(|| {
            if path.is_dir() { Ok(None) } else { oci::sniff(path, most_bytes).map(Some) }
        })? {
            None => on_disk(|| layout_folder(path))?,
            Some(Form::Image) => on_disk(|| Contents::of_archive(path))?,
            Some(Form::CompressedImage) => {
                let plain = spool.insert(self.spool_for_import(most_bytes.saturating_mul(5)).await?);
                plain.excused_bytes += archive_bytes;
                let (content, _) = on_disk(|| archive::decompress(std::fs::File::open(path)?))?;
                plain.append_all(content, archive::damaged).await?;
                archive_bytes += on_disk(|| plain.path().metadata())?.len();
                on_disk(|| Contents::of_archive(plain.path()))?
            }
            Some(Form::RootFileSystem) => {
                let mut stack = Stack::new(self, most_bytes, archive_bytes).await?;
                stack.add(on_disk(|| Extent::whole(path))?, None).await?;
                return stack.finish(name, Image::new(&name.written, Vec::new(), Config::default())).await;
            }
        };
        self.install(Source::Saved(contents), name, most_bytes, archive_bytes, listener).await
    }
}

/// The files of an OCI layout, or of an unpacked `docker save` archive.
pub fn layout_folder(path: &Path) -> io::Result<Contents> {
    if !["index.json", "manifest.json"].iter().any(|name| path.join(name).exists()) {
        return Err(io::Error::other(format!(
            "{path:?} is a folder, but no OCI layout; give a root file system as a tar archive"
        )));
    }
    Contents::of_folder(path, |_| Choice::Take)
}
