//! Snapshots and forks.
//!
//! A snapshot is an image: the sandbox's own, with one more layer that holds all that it has written.
//! Only the copying needs the sandbox to hold still.

use std::path::PathBuf;
use std::time::SystemTime;

use arenite_builder::images::{Image, blocking, on_disk};
use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_image::{Layer, MOST_LAYERS};
use arenite_image::store::{IfTaken, Shelf, Staging};
use arenite_image::tree::Origin;
use arenite_isolation::{Ability, Area, Facts};
use arenite_sandbox::worker::{Part, Task, self};
use tokio::task::JoinSet;

use super::{Node, Folders, Identity, Record, Sandbox, Settings, Shared};

pub(super) const NEEDS_OVERLAY: &str = "that needs a data folder whose file system can carry an overlay";

/// More than there are launchers, since each may wait for its start command.
const FORKS_AT_ONCE: usize = 32;

/// A sandbox's files, copied but not yet a layer.
pub(super) struct Copied {
    staging: Staging,
    image: Image,
    files: PathBuf,
    bytes: u64,
}

/// Readies all that can be readied before the sandbox is frozen.
pub(super) async fn prepare(shared: &Shared, record: &Record, folders: &Folders) -> Result<(Copied, Task)> {
    record.settings.backend.map_or(Ok(()), |backend| backend.require(Ability::Snapshots))?;
    let facts = record.facts.as_ref().filter(|facts| facts.can_snapshot);
    let facts = facts.ok_or_else(|| Error::invalid(NEEDS_OVERLAY))?;
    shared.disk.check_room()?;
    let Facts { layout, home_is_layer, .. } = facts;
    let mut image =
        folders.image(&record.settings)?.unwrap_or(Image { callers_id: layout.user.uid, ..Image::host() });
    if image.layers.len() >= MOST_LAYERS {
        let why =
            format!("it lies on {MOST_LAYERS} layers, which is the most; copy its files to a new sandbox");
        return Err(ErrorKind::Exhausted.error(why));
    }
    let base = image.source.take().map_or(image.name.clone(), |(_, base)| base);
    (image.source, image.created, image.digest) =
        (Some((record.name.clone(), base)), SystemTime::now(), None);
    image.config.user = Some(record.settings.user.clone());
    let mut staging = shared.images.stage().await?;
    on_disk(|| staging.claim(&image.layers))?;

    let part =
        |area: &Area, folder: PathBuf, origin, at: PathBuf| Part { area: area.clone(), folder, origin, at };
    let (rest, home) = (folders.rest(), layout.home.strip_prefix("/").unwrap_or(&layout.home));
    let (mut parts, has_rest) = (Vec::new(), rest.exists());
    parts.extend(has_rest.then(|| part(&rest, Area::ROOT_UPPER.into(), Origin::Upper, PathBuf::new())));
    parts.extend(
        (has_rest && image.on_host).then(|| part(&rest, Area::USR_UPPER.into(), Origin::Upper, "usr".into())),
    );
    parts.extend(
        has_rest.then(|| part(&rest, Area::DRAFT_UPPERS.into(), Origin::Upper, Area::DRAFTS_IN_LAYER.into())),
    );
    parts.extend(folders.home(&record.settings).filter(Area::exists).map(|area| match home_is_layer {
        true => part(&area, PathBuf::from(Area::ROOT_UPPER).join(home), Origin::Upper, home.into()),
        false => part(&area, ".".into(), Origin::Plain, home.into()),
    }));
    let files = staging.fresh_path();
    let task =
        Task::Copy { parts, layer: files.clone(), on_host: image.on_host, reserve: shared.images.reserve };
    Ok((Copied { staging, image, files, bytes: 0 }, task))
}

impl Copied {
    pub async fn fill(self, task: &Task) -> Result<Self> {
        Ok(Self { bytes: worker::run(task).await?, ..self })
    }
}

impl Sandbox {
    /// An image of the sandbox as it is now, and what holds its layers.
    pub(crate) async fn capture(&self) -> Result<(Staging, Image)> {
        let captured = async {
            let Copied { mut staging, mut image, files, bytes } = self.copy_files().await?;
            worker::run::<()>(&Task::SyncLayer(files.clone())).await?;
            let layer = Layer { id: arenite_image::random_name(), bytes };
            image.layers.push(layer.clone());
            blocking(move || staging.add(&files, &layer).map(|()| (staging, image))).await
        };
        captured.await.map_err(|error| match self.state() {
            super::State::Deleting => self.gone(),
            _ => error.during(format_args!("take a snapshot of {:?}", self.record().name)),
        })
    }
}

fn missing(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no snapshot {name:?}; `arenite snapshot ls` lists them"))
}

impl Node {
    fn shelf(&self) -> Shelf {
        self.workspace.snapshots.clone()
    }

    /// Returns once the snapshot is safely on disk.
    pub async fn snapshot(&self, sandbox: &Sandbox, name: &str, replace: bool) -> Result<Image> {
        let taken = || {
            ErrorKind::AlreadyExists
                .error(format!("snapshot {name:?} already exists; remove it, or choose another name"))
        };
        if !replace && self.find_snapshot(name).is_ok() {
            return Err(taken());
        }
        let (staging, image) = sandbox.capture().await?;
        let _claim = match self.workspace.claim_room_for(&image) {
            Ok(claim) => claim,
            Err(error) => {
                tokio::task::block_in_place(|| drop(staging));
                self.shared.garbage.notify_one();
                return Err(error);
            }
        };
        let (shelf, name) = (self.shelf(), name.to_owned());
        let stored = blocking(move || {
            staging.publish(
                Image { name: name.clone(), ..image },
                &shelf,
                &name,
                if replace { IfTaken::Replace } else { IfTaken::Refuse },
            )
        })
        .await;
        if replace || stored.is_err() {
            self.shared.garbage.notify_one();
        }
        stored.map(|stored| stored.image).map_err(|error| {
            if error.kind == ErrorKind::AlreadyExists { taken() } else { error.during("store the snapshot") }
        })
    }

    pub fn find_snapshot(&self, name: &str) -> Result<Stored> {
        self.shelf().get(name).step("read the snapshots")?.ok_or_else(|| missing(name))
    }

    /// By name.
    pub fn snapshots(&self) -> Result<Vec<Image>> {
        self.shelf().all().step("read the snapshots")
    }

    /// Its layers go once no sandbox lies on them.
    pub fn remove_snapshot(&self, name: &str) -> Result<()> {
        on_disk(|| self.shelf().remove(name)).map_err(|error| match error.kind {
            ErrorKind::NotFound => missing(name),
            _ => error.during("remove the snapshot"),
        })?;
        self.shared.garbage.notify_one();
        Ok(())
    }

    /// Makes `count` sandboxes with the files and the settings of one, or none at all. `adapt` has a say in each.
    pub async fn fork(
        &self,
        sandbox: &Sandbox,
        count: usize,
        adapt: impl Fn(&mut Identity, &mut Settings) + Send + 'static,
    ) -> Result<Vec<Sandbox>> {
        let (engine, sandbox) = (self.clone(), sandbox.clone());
        let fork = async move {
            let (staging, image) = sandbox.capture().await?;
            let name = image.source.clone().map_or(image.name.clone(), |(_, base)| base);
            let origin = on_disk(|| staging.record(Image { name, ..image }))?;
            let settings = Settings { published: Default::default(), ..sandbox.record().settings };
            let (mut creates, mut forks, mut failure) = (JoinSet::new(), Vec::new(), None);
            for number in 0.. {
                if number < count && failure.is_none() {
                    let (engine, mut identity, mut settings, origin) =
                        (engine.clone(), Identity::new(None), settings.clone(), origin.clone());
                    settings.lease.iter_mut().for_each(|lease| lease.renew(lease.term));
                    adapt(&mut identity, &mut settings);
                    creates.spawn(async move { engine.create(identity, settings, Some(&origin)).await });
                    if creates.len() < FORKS_AT_ONCE {
                        continue;
                    }
                }
                let Some(created) = creates.join_next().await else { break };
                match created.step("make a fork").flatten() {
                    Ok(fork) => forks.push(fork),
                    Err(error) => drop(failure.get_or_insert(error)),
                }
            }
            tokio::task::block_in_place(|| drop(staging));
            let Some(failure) = failure else { return Ok(forks) };
            for fork in forks {
                let _ = fork.delete().await;
            }
            engine.shared.garbage.notify_one();
            Err(failure)
        };
        // A request that is dropped must not leave some of them.
        tokio::spawn(fork).await.step("fork")?
    }
}
