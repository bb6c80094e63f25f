//! One workspace's volumes: their records and their folders together. This needs no server.
//!
//! A folder is marked as unfinished before it is filled or its record is removed. So after a crash, the record alone
//! says whether a marked folder stays. A folder with no mark is never swept, since a lost database would take it along.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use arenite_catalog::{Catalog, Growth, Reservation, Volume, VolumeUse};
use arenite_common::{Context, Error, ErrorKind, Result, off_runtime, on_disk, random_hex};
use arenite_isolation::{Enforcement, Limits, Mount};
use arenite_protocol::Ids;
use arenite_sandbox::{VolumeFolder, VolumeLock};

use crate::defaults::HOST_USER;
use crate::volume_request::{NewVolume, VolumeRequest, mount_of, parse_owner};

#[derive(Clone)]
pub struct Volumes {
    data: PathBuf,
    catalog: Catalog,
    workspace: String,
}

pub struct VolumeDetails {
    pub volume: Volume,
    /// `None` if its files have been lost.
    pub enforcement: Option<Enforcement>,
    /// `None` if it was not asked for, or cannot be measured.
    pub used_bytes: Option<u64>,
    /// The names of those that mount it.
    pub sandboxes: Vec<String>,
}

/// A volume that has no record any more, and still has its files.
pub(crate) struct Removal {
    folder: VolumeFolder,
    lock: VolumeLock,
}

impl Removal {
    pub async fn finish(self) -> Result<()> {
        let Self { folder, lock } = self;
        off_runtime(move || {
            let _lock = lock;
            folder.remove().step("delete the volume's files")
        })
        .await
    }
}

impl Volumes {
    pub fn new(data: &Path, catalog: Catalog, workspace: &str) -> Self {
        Self { data: data.into(), catalog, workspace: workspace.into() }
    }

    pub fn folder(&self, volume: &Volume) -> VolumeFolder {
        VolumeFolder::of(&self.data, &volume.id)
    }

    /// By name.
    pub async fn list(&self) -> Result<Vec<Volume>> {
        self.catalog.volumes(&self.workspace).await
    }

    /// The one that has this name, or else this id.
    pub async fn find(&self, name: &str) -> Result<Volume> {
        if let Some(volume) = self.catalog.volume_by_name(&self.workspace, name).await? {
            return Ok(volume);
        }
        let by_id = self.catalog.volume_by_id(name).await?;
        by_id.filter(|volume| volume.workspace == self.workspace).ok_or_else(|| Volume::not_found(name))
    }

    /// `with_usage` may walk all of their files.
    pub async fn describe(&self, volumes: Vec<Volume>, with_usage: bool) -> Result<Vec<VolumeDetails>> {
        let mut users = self.catalog.volume_users(&self.workspace).await?;
        let mut all = Vec::new();
        for volume in volumes {
            let folder = self.folder(&volume);
            all.push(VolumeDetails {
                enforcement: on_disk(|| folder.enforcement(volume.size_bytes)).ok(),
                used_bytes: if with_usage { folder.used_bytes().await.ok() } else { None },
                sandboxes: users.remove(&volume.id).unwrap_or_default(),
                volume,
            });
        }
        Ok(all)
    }

    pub(crate) async fn resolve(&self, requests: &[VolumeRequest]) -> Result<Vec<VolumeUse>> {
        VolumeRequest::check_all(requests)?;
        let mut uses = Vec::new();
        for request in requests {
            let volume = self.find(&request.name).await?;
            uses.push(volume.used_at(
                request.plain_destination(),
                request.is_read_only,
                request.is_filled_from_image,
            ));
        }
        Ok(uses)
    }

    /// For a sandbox that has no record. Its launcher calls [`VolumeFolder::hold_all`].
    pub async fn mounts(&self, requests: &[VolumeRequest]) -> Result<Vec<Mount>> {
        Ok(self.resolve(requests).await?.iter().map(|used| mount_of(used, &self.data)).collect())
    }

    /// Must not be cancelled, or its folder stays until the next sweep.
    pub async fn create(&self, new: NewVolume) -> Result<Volume> {
        let volume = self.plan(new).await?;
        self.add(volume).await
    }

    /// The record that a new volume would have.
    pub(crate) async fn plan(&self, new: NewVolume) -> Result<Volume> {
        new.check()?;
        let owner = parse_owner(new.user.as_deref().unwrap_or(HOST_USER))?;
        let mut limits = Limits::by_default(0, None, 0);
        self.catalog.quota(&self.workspace).await?.fit(&mut limits);
        Ok(Volume {
            id: format!("v{}", random_hex::<8>()),
            workspace: self.workspace.clone(),
            name: new.name,
            size_bytes: new.size_bytes.unwrap_or(limits.disk.bytes.value()),
            owner: (owner.uid, owner.gid),
            created: SystemTime::now(),
            group: None,
            is_provisional: false,
        })
    }

    pub(crate) async fn add(&self, volume: Volume) -> Result<Volume> {
        // The record's transaction decides. These two spare a refused request the making of a file system.
        if self.catalog.volume_by_name(&self.workspace, &volume.name).await?.is_some() {
            return Err(Volume::name_is_taken(&volume.name));
        }
        let room = Reservation::new(&self.workspace);
        self.catalog.reserve(&room, Growth::of_bytes(volume.size_bytes)).await?;

        let folder = self.folder(&volume);
        let step = format!("create the volume {:?}", volume.name);
        let _lock = on_disk(|| folder.try_lock()).map_err(|error| error.during(&step))?;
        let made = on_disk(|| {
            folder.mark_unfinished()?;
            folder.make(volume.size_bytes, owner_of(&volume))
        });
        drop(room);
        let added = match made {
            Ok(()) => self.catalog.add_volume(volume.clone()).await,
            Err(error) => Err(error.during(step)),
        };
        // What fails here is done by the next sweep.
        let _ = self.settle(&folder).await;
        added.map(|()| volume)
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.begin_removal(self.find(name).await?).await?.finish().await
    }

    /// Removes the record, unless the volume is in use.
    pub(crate) async fn begin_removal(&self, volume: Volume) -> Result<Removal> {
        let folder = self.folder(&volume);
        let Some(lock) = on_disk(|| folder.try_lock())? else { return Err(held_by_a_process(&volume.name)) };
        // A full disk must not stand in the way of what frees it.
        let _ = on_disk(|| folder.mark_unfinished());
        if let Err(error) = self.catalog.remove_volume(volume).await {
            // A record that has gone all the same may not be on the disk yet, so the sweep decides.
            if error.kind == ErrorKind::WrongState {
                let _ = on_disk(|| folder.mark_finished());
            }
            return Err(error);
        }
        Ok(Removal { folder, lock })
    }

    /// Finishes what a crash has cut short, in every workspace.
    pub async fn sweep(&self) -> Result<()> {
        let mut outcome = Ok(());
        for folder in on_disk(|| Ok(VolumeFolder::all_in(&self.data)))? {
            if folder.is_unfinished()
                && let Ok(Some(_lock)) = folder.try_lock()
            {
                outcome = outcome.and(self.settle(&folder).await);
            }
        }
        outcome
    }

    /// For a marked folder whose lock the caller has: keeps it if it has a record, and else removes it.
    async fn settle(&self, folder: &VolumeFolder) -> Result<()> {
        let has_record = self.catalog.volume_by_id(folder.id()).await?.is_some();
        let settled = on_disk(|| if has_record { folder.mark_finished() } else { folder.remove() });
        settled.map_err(|error| error.during(format_args!("clear up after the volume {}", folder.id())))
    }
}

pub fn owner_of(volume: &Volume) -> Ids {
    Ids { uid: volume.owner.0, gid: volume.owner.1 }
}

fn held_by_a_process(name: &str) -> Error {
    ErrorKind::WrongState.error(format!(
        "volume {name:?} is in use by a command such as `arenite run` or `arenite mcp`; wait for that to end"
    ))
}
