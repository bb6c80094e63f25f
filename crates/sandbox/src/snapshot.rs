//! Copies all that a sandbox has written into a layer.
//!
//! A snapshot is an image: the sandbox's own, with that one more layer. Only the copying needs the sandbox to be
//! frozen, so the work has three steps.

use std::path::{Path, PathBuf};

use arenite_common::{Error, ErrorKind, Result, blocking, on_disk};
use arenite_image::store::{Staging, Store};
use arenite_image::tree::Origin;
use arenite_image::{Image, Layer, MOST_LAYERS};
use arenite_isolation::{Ability, Area, Facts};

use crate::disk::DiskMonitor;
use crate::folders::Folders;
use crate::instance::Instance;
use crate::worker::{self, Part, Task};

pub const NEEDS_OVERLAY: &str = "that needs a data folder whose file system can carry an overlay";

pub struct PendingSnapshot {
    staging: Staging,
    image: Image,
    files: PathBuf,
    task: Task,
    bytes: u64,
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
        let (staging, parts) = on_disk(|| {
            let mut staging = store.stage()?;
            staging.claim(&image.layers)?;
            Ok((staging, written_parts(facts, folders, image.on_host)))
        })?;
        let files = staging.fresh_path();
        let task =
            Task::Copy { parts, layer: files.clone(), on_host: image.on_host, reserve: disk.reserve() };
        Ok(Self { staging, image, files, task, bytes: 0 })
    }

    /// Copies what it can while the sandbox runs, so that [`Self::copy`] is quick.
    pub async fn copy_ahead(&mut self, _instance: &Instance) -> Result<()> {
        Ok(())
    }

    /// The sandbox must be frozen or stopped.
    pub async fn copy(&mut self) -> Result<()> {
        self.bytes = worker::run(&self.task).await?;
        Ok(())
    }

    /// Brings the layer to the disk. Returns the image, and what holds its layers.
    pub async fn finish(self) -> Result<(Staging, Image)> {
        let Self { mut staging, mut image, files, bytes, .. } = self;
        worker::run::<()>(&Task::SyncLayer(files.clone())).await?;
        let layer = Layer { id: arenite_image::random_name(), bytes };
        image.layers.push(layer.clone());
        blocking(move || {
            staging.add(&files, &layer)?;
            Ok((staging, image))
        })
        .await
    }
}

fn written_parts(facts: &Facts, folders: &Folders, on_host: bool) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut add = |area: &Area, folder: &Path, origin, at: &Path| {
        parts.push(Part { area: area.clone(), folder: folder.into(), origin, at: at.into() });
    };
    let rootfs = folders.rootfs();
    if rootfs.exists() {
        add(&rootfs, Area::ROOT_UPPER.as_ref(), Origin::Upper, "".as_ref());
        if on_host {
            add(&rootfs, Area::USR_UPPER.as_ref(), Origin::Upper, "usr".as_ref());
        }
        add(&rootfs, Area::MOUNT_UPPERS.as_ref(), Origin::Upper, Area::MOUNTS_IN_LAYER.as_ref());
    }
    if let Some(area) = folders.separate_home()
        && area.exists()
    {
        let home = facts.layout.home.strip_prefix("/").unwrap_or(&facts.layout.home);
        if facts.home_is_layer {
            add(&area, &Path::new(Area::ROOT_UPPER).join(home), Origin::Upper, home);
        } else {
            add(&area, ".".as_ref(), Origin::Plain, home);
        }
    }
    parts
}
