//! The names of images and snapshots, and the build cache.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use arenite_common::{ErrorKind, Result};
use arenite_image::{Image, Sharing};
use rusqlite::Connection;

use crate::catalog::{Catalog, Durability};
use crate::database;
use crate::holdings::check_growth;
use crate::layers;
use crate::reservation::Growth;
use crate::schema::Outcome;
use crate::shelf::{self, Shelf, Slot};
use crate::snapshot::Snapshot;

/// How long a build step's result is kept that no image uses.
const STEP_LIFE: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Copy, PartialEq)]
pub enum IfTaken {
    Replace,
    Refuse,
}

pub struct NewImage {
    pub shelf: Shelf,
    /// Its name, in the one form under which it is looked for.
    pub key: String,
    pub image: Image,
    pub if_taken: IfTaken,
    /// As in [`Growth`].
    pub excused_bytes: u64,
}

/// For an image that takes the name of `earlier`. New content is never shared on the strength of the old.
fn sharing_after_replacing(earlier: &Image, new: &Image) -> Sharing {
    let is_same = earlier.id() == new.id();
    if earlier.sharing == Sharing::Unshared || (earlier.sharing.is_shared() && is_same) {
        earlier.sharing
    } else {
        new.sharing
    }
}

/// Removes the cached steps from before `cutoff`, unless something else has their layers anyway.
fn prune_build_steps(db: &Connection, workspace: &str, cutoff: SystemTime) -> Outcome<()> {
    for step in shelf::entries(db, workspace, Shelf::BuildSteps)? {
        if step.stored_at > cutoff {
            continue;
        }
        for layer in &step.image.layers {
            if !layers::is_needed(db, layer)? {
                step.slot.remove(db)?;
                break;
            }
        }
    }
    Ok(())
}

impl Catalog {
    pub async fn image(&self, workspace: &str, shelf: Shelf, key: &str) -> Result<Option<Image>> {
        let slot = Slot::new(workspace, shelf, key);
        self.holder_of(workspace, shelf).read(move |_, db| Ok(slot.get(db)?)).await
    }

    /// By name.
    pub async fn images(&self, workspace: &str, shelf: Shelf) -> Result<Vec<Image>> {
        let (holder, workspace) = (self.holder_of(workspace, shelf), workspace.to_owned());
        let entries = holder.read(move |_, db| Ok(shelf::entries(db, &workspace, shelf)?)).await?;
        let mut images: Vec<_> = entries.into_iter().map(|entry| entry.image).collect();
        images.sort_by(|first, second| first.name.cmp(&second.name));
        Ok(images)
    }

    /// Returns the image as it was stored, once that is on the disk. `hold` keeps its layers from the collector,
    /// and is dropped after the transaction.
    pub async fn put_image(
        &self,
        workspace: &str,
        new: NewImage,
        hold: impl Send + 'static,
    ) -> Result<Image> {
        let slot = Slot::new(workspace, new.shelf, &new.key);
        let put =
            self.holder_of(workspace, new.shelf).write(Durability::BeforeTheAnswer, move |catalog, db| {
                let _hold = &hold;
                let mut image = new.image.clone();
                match slot.get(db)? {
                    Some(_) if new.if_taken == IfTaken::Refuse => {
                        return Err(ErrorKind::AlreadyExists
                            .error(format!("{:?} already exists", image.name))
                            .into());
                    }
                    Some(earlier) if new.shelf == Shelf::Images => {
                        image.sharing = sharing_after_replacing(&earlier, &image);
                    }
                    _ => {}
                }
                let growth = Growth { excused_bytes: new.excused_bytes, ..Growth::of_layers(&image.layers) };
                check_growth(catalog, db, &slot.workspace, &growth)?;
                slot.put(db, &image, SystemTime::now())?;
                Ok(image)
            });
        put.await
    }

    pub async fn snapshot(&self, workspace: &str, name: &str) -> Result<Option<Snapshot>> {
        let slot = Slot::new(workspace, Shelf::Snapshots, name);
        self.read(move |_, db| Ok(slot.get_whole(db)?)).await
    }

    /// By name.
    pub async fn snapshots(&self, workspace: &str) -> Result<Vec<Snapshot>> {
        let workspace = workspace.to_owned();
        let mut snapshots = self.read(move |_, db| Ok(shelf::snapshots(db, &workspace)?)).await?;
        snapshots.sort_by(|first, second| first.image.name.cmp(&second.image.name));
        Ok(snapshots)
    }

    /// As [`Self::put_image`].
    pub async fn put_snapshot(
        &self,
        workspace: &str,
        snapshot: Snapshot,
        if_taken: IfTaken,
        hold: impl Send + 'static,
    ) -> Result<()> {
        let slot = Slot::new(workspace, Shelf::Snapshots, &snapshot.image.name);
        let put = self.write(Durability::BeforeTheAnswer, move |catalog, db| {
            let _hold = &hold;
            if if_taken == IfTaken::Refuse && slot.get(db)?.is_some() {
                return Err(ErrorKind::AlreadyExists.error("the snapshot already exists").into());
            }
            check_growth(catalog, db, &slot.workspace, &Growth::of_layers(&snapshot.layers()))?;
            Ok(slot.put_whole(db, &snapshot, SystemTime::now())?)
        });
        put.await
    }

    /// `None` if there is no such image.
    pub async fn set_sharing(&self, workspace: &str, key: &str, sharing: Sharing) -> Result<Option<Image>> {
        let slot = Slot::new(workspace, Shelf::Images, key);
        let change =
            self.holder_of(workspace, Shelf::Images).write(Durability::BeforeTheAnswer, move |_, db| {
                let Some(image) = slot.get(db)? else { return Ok(None) };
                let image = Image { sharing, ..image };
                slot.put(db, &image, SystemTime::now())?;
                Ok(Some(image))
            });
        change.await
    }

    /// Removes the cached build steps from before `cutoff`, unless it `is_trial`. Returns the size of the layers that
    /// only they had, if there are any.
    pub async fn prune_build_cache(
        &self,
        workspace: &str,
        cutoff: SystemTime,
        is_trial: bool,
    ) -> Result<Option<u64>> {
        let (holder, workspace) = (self.holder_of(workspace, Shelf::BuildSteps), workspace.to_owned());
        let prune = holder.write(Durability::BeforeTheAnswer, move |_, db| {
            let mut freed = layers::used_for(db, &workspace, layers::Purpose::Cache)?;
            db.execute_batch("SAVEPOINT prune")?;
            prune_build_steps(db, &workspace, cutoff)?;
            for id in layers::all_ids(db)? {
                freed.remove(&id);
            }
            if is_trial {
                db.execute_batch("ROLLBACK TO prune")?;
            }
            Ok(freed.into_values().reduce(u64::saturating_add))
        });
        prune.await
    }

    /// Returns whether there was one. With an image goes the part of the build cache that nothing else uses.
    pub async fn remove_image(&self, workspace: &str, shelf: Shelf, key: &str) -> Result<bool> {
        let slot = Slot::new(workspace, shelf, key);
        let remove = self.holder_of(workspace, shelf).write(Durability::BeforeTheAnswer, move |_, db| {
            let existed = slot.remove(db)?;
            if existed && shelf == Shelf::Images {
                prune_build_steps(db, &slot.workspace, SystemTime::now())?;
            }
            Ok(existed)
        });
        remove.await
    }
}

/// For the collector of layers: the ids of those that a record lists, in the catalog of `data` or of any of the
/// `temporary` folders. Expired build steps are removed first. This blocks, and starts no thread.
pub fn layers_in_use(data: &Path, temporary: &[PathBuf]) -> Result<BTreeSet<String>> {
    let find = || -> Outcome<_> {
        let mut ids = BTreeSet::new();
        let mut own = database::open(data, database::Kind::Lasting)?;
        let expired =
            "SELECT DISTINCT workspace FROM images WHERE shelf = 'build steps' AND stored_at_ms < ?1";
        let cutoff = SystemTime::now() - STEP_LIFE;
        let milliseconds =
            cutoff.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let workspaces: Vec<String> = own
            .prepare(expired)?
            .query_map([milliseconds], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?;
        for workspace in workspaces {
            let transaction = own.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            prune_build_steps(&transaction, &workspace, cutoff)?;
            transaction.commit()?;
        }
        ids.extend(layers::all_ids(&own)?);
        for folder in temporary {
            if let Some(db) = database::open_existing(folder)? {
                ids.extend(layers::all_ids(&db)?);
            }
        }
        Ok(ids)
    };
    Ok(find()?)
}
