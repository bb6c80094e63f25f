//! Turns archives into stored layers, and those into an image.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arenite_image::archive::{self, Extent};
use arenite_image::oci::{self, Form, LayerOutline, Source};
use arenite_image::store::{IfTaken, Staging};
use arenite_image::tree::{Unpacked, Unpacking};
use arenite_image::{Config, Layer, digest, frame};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinSet, block_in_place};

use super::{Contents, Image, Images, Listener, Progress, Reference, Stage, Stored, blocking};
use crate::error::{Error, Result};
use crate::units::show_size;
use crate::worker::{self, Task};

const DOWNLOADS_AT_ONCE: usize = 3;

/// As `blocking`, for work that borrows. Needs the multi-threaded runtime.
pub fn on_disk<T>(work: impl FnOnce() -> io::Result<T>) -> Result<T> {
    block_in_place(work).map_err(|cause| Error::from_cause(&cause))
}

/// The layers of an image in the making.
struct Stack<'a> {
    images: &'a Images,
    staging: Staging,
    layers: Vec<Layer>,
    most_bytes: u64,
}

/// A layer is stored under the digest of its archive, and so shared by all images that have it. The few
/// whose files depend on what lies below are stored under a digest of that too.
fn chained_id(below: &[Layer], diff_id: &str) -> String {
    digest::of(
        below.iter().map(|layer| layer.id.as_str()).chain([diff_id]).collect::<Vec<_>>().join(" ").as_bytes(),
    )
}

impl<'a> Stack<'a> {
    async fn new(images: &'a Images, most_bytes: u64) -> Result<Self> {
        let mut stack = Self { images, staging: images.stage().await?, layers: Vec::new(), most_bytes };
        stack.add_own(frame::floor()).await.map(|()| stack)
    }

    /// Puts the layer on top, if it is stored.
    fn reuse(&mut self, diff_id: &str) -> Result<bool> {
        for id in [&chained_id(&self.layers, diff_id), diff_id] {
            if let Some(layer) = on_disk(|| self.staging.claim_by_id(id))? {
                self.layers.push(layer);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Without a digest to go by, only its end mark shows that an archive is whole.
    async fn add(&mut self, archive: Extent, diff_id: Option<&str>, most_bytes: u64) -> Result<()> {
        let into = self.staging.fresh_path();
        let lowers = self.layers.iter().map(|layer| self.images.store.files(layer)).collect();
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
        on_disk(|| self.staging.add(&into, &layer))?;
        self.layers.push(layer);
        Ok(())
    }

    async fn add_own(&mut self, archive: io::Result<Vec<u8>>) -> Result<()> {
        let (archive, path) = (on_disk(|| archive)?, self.staging.fresh_path());
        // Made with nothing below it, so that no image has a say in its folders.
        let below = std::mem::take(&mut self.layers);
        if !self.reuse(&digest::of(&archive))? {
            self.add(
                on_disk(|| std::fs::write(&path, archive).and_then(|()| Extent::whole(&path)))?,
                None,
                u64::MAX,
            )
            .await?;
        }
        self.layers.splice(..0, below);
        Ok(())
    }

    async fn finish(mut self, name: &Reference, config: Config, digest: Option<String>) -> Result<Stored> {
        self.add_own(frame::lid()).await?;
        let image = Image { digest, ..Image::new(&name.written, self.layers, config) };
        self.images.publish(self.staging, image, name)
    }
}

fn progress(layer: &LayerOutline, stage: Stage, bytes: u64) -> Progress {
    Progress::Layer { id: layer.diff_id[..12].into(), stage, bytes, total_bytes: layer.size }
}

impl Images {
    /// Gives an image its name, and frees the layers of any that had it before.
    pub(crate) fn publish(&self, staging: Staging, image: Image, name: &Reference) -> Result<Stored> {
        let allowed = self.gate.as_ref().map_or(Ok(None), |gate| gate(&image));
        let stored = allowed.and_then(|_claim| {
            on_disk(|| staging.publish(image, &self.names, &name.key(), IfTaken::Replace))
        });
        block_in_place(|| drop(staging));
        let _ = block_in_place(|| self.collect());
        stored
    }

    /// An empty image, whose layers `staging` then holds.
    pub(crate) async fn scratch(&self, staging: &mut Staging) -> Result<Image> {
        let mut stack = Stack::new(self, 0).await?;
        stack.add_own(frame::lid()).await?;
        on_disk(|| staging.claim(&stack.layers))?;
        Ok(Image::new("scratch", stack.layers, Config::default()))
    }

    pub(super) async fn install(
        &self,
        source: Source,
        name: &Reference,
        most_bytes: u64,
        listener: &Listener,
    ) -> Result<Stored> {
        let outline = source.outline(name).await.map_err(|cause| Error::from_cause(&cause))?;
        if let Some(large) = outline.layers.iter().find(|layer| layer.size > most_bytes) {
            let (size, most) = (show_size(large.size), show_size(most_bytes));
            return Err(Error::invalid(format!(
                "a layer has {size}, which is over {most}; allow more with --max-size"
            )));
        }
        let (source, turns) = (Arc::new(source), Arc::new(Semaphore::new(DOWNLOADS_AT_ONCE)));
        let mut stack = Stack::new(self, most_bytes).await?;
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
            let ids =
                stored.iter().map(|below| chained_id(below, &layer.diff_id)).chain([layer.diff_id.clone()]);
            let found = on_disk(|| {
                ids.filter_map(|id| stack.staging.claim_by_id(&id).transpose()).next().transpose()
            })?;
            let repeated = outline.layers[..early.len()].iter().any(|lower| lower.diff_id == layer.diff_id);
            early.push((found.is_none() && !repeated).then(|| fetch(layer, stack.staging.fresh_path())));
            stored = stored.zip(found).map(|(below, found)| [below, vec![found]].concat());
        }
        for (layer, early) in outline.layers.iter().zip(early) {
            let mut stage = Stage::AlreadyStored;
            if !stack.reuse(&layer.diff_id)? {
                let added = async {
                    let archive = early.unwrap_or_else(|| fetch(layer, stack.staging.fresh_path())).await;
                    let archive = on_disk(|| archive.map_err(io::Error::other)?)?;
                    let _ = listener.send(progress(layer, Stage::Unpacking, layer.size)).await;
                    let download = matches!(*source, Source::Registry(_)).then(|| archive.file.clone());
                    stack.add(archive, Some(&layer.diff_id), stack.most_bytes).await?;
                    on_disk(|| download.map_or(Ok(()), std::fs::remove_file))
                };
                added
                    .await
                    .map_err(|error| error.kind.error(format!("layer {}: {error}", &layer.diff_id[..12])))?;
                stage = Stage::Done;
            }
            let _ = listener.send(progress(layer, stage, layer.size)).await;
        }
        stack.finish(name, outline.config, outline.digest).await
    }

    /// `path` is a `docker save` archive, an OCI layout as a folder or an archive, or a root file system's archive.
    /// An error does not name the file, which may be an upload.
    pub async fn import(
        &self,
        path: &Path,
        name: &Reference,
        most_bytes: u64,
        listener: &Listener,
    ) -> Result<Stored> {
        let mut spool = None;
        let contents = match on_disk(|| {
            if path.is_dir() { Ok(None) } else { oci::sniff(path, most_bytes).map(Some) }
        })? {
            None => on_disk(|| layout_folder(path))?,
            Some(Form::Image) => on_disk(|| Contents::of_archive(path))?,
            Some(Form::CompressedImage) => {
                let (mut plain, path) = (self.spool(most_bytes.saturating_mul(5)).await?, path.to_owned());
                let plain = spool.insert(
                    blocking(move || {
                        io::copy(&mut archive::decompress(std::fs::File::open(path)?)?.0, &mut plain)
                            .map_err(archive::damaged)?;
                        Ok(plain)
                    })
                    .await?,
                );
                on_disk(|| Contents::of_archive(plain.path()))?
            }
            Some(Form::RootFileSystem) => {
                let mut stack = Stack::new(self, most_bytes).await?;
                stack.add(on_disk(|| Extent::whole(path))?, None, most_bytes).await?;
                return stack.finish(name, Config::default(), None).await;
            }
        };
        self.install(Source::Saved(contents), name, most_bytes, listener).await
    }
}

/// The files of an OCI layout, or of an unpacked `docker save` archive.
pub fn layout_folder(path: &Path) -> io::Result<Contents> {
    if !["index.json", "manifest.json"].iter().any(|name| path.join(name).exists()) {
        return Err(io::Error::other(format!(
            "{path:?} is a folder, but no OCI layout; give a root file system as a tar archive"
        )));
    }
    Contents::of_folder(path, |_| super::Choice::Take)
}
