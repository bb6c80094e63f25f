//! What takes the room in a data folder, by workspace and kind.

use std::collections::HashSet;
use std::path::PathBuf;

use arenite_catalog::{DEFAULT_WORKSPACE, Record, Shelf};
use arenite_common::{Context, Result, SANDBOXES, off_runtime, on_disk};
use arenite_image::Layer;
use arenite_project::packages::cache_folder;
use arenite_sandbox::VolumeFolder;

use crate::folder::{Upkeep, WARM_STARTS, name_of};
use crate::worker::UpkeepWorker;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Sandboxes,
    Images,
    Snapshots,
    Memory,
    Volumes,
    BuildCache,
    Packages,
    WarmStarts,
    Agents,
    HostImage,
    Catalog,
    UnusedLayers,
    Temporary,
    UnlistedSandboxes,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sandboxes => "sandboxes",
            Self::Images => "images",
            Self::Snapshots => "snapshots",
            Self::Memory => "memory",
            Self::Volumes => "volumes",
            Self::BuildCache => "build_cache",
            Self::Packages => "packages",
            Self::WarmStarts => "warm_starts",
            Self::Agents => "agents",
            Self::HostImage => "host_image",
            Self::Catalog => "catalog",
            Self::UnusedLayers => "unused_layers",
            Self::Temporary => "temporary",
            Self::UnlistedSandboxes => "unlisted_sandboxes",
        }
    }
}

pub struct Usage {
    /// `None` for what all workspaces share.
    pub workspace: Option<String>,
    pub kind: Kind,
    pub count: usize,
    pub bytes: u64,
    /// How many of them could not be read, and so are not in `bytes`.
    pub unmeasured: usize,
}

impl Usage {
    async fn of_paths(worker: &mut UpkeepWorker, kind: Kind, paths: &[PathBuf]) -> Result<Self> {
        let sizes = worker.measure(paths).await?;
        Ok(Self {
            workspace: None,
            kind,
            count: sizes.len(),
            bytes: sizes.iter().flatten().sum(),
            unmeasured: sizes.iter().filter(|size| size.is_none()).count(),
        })
    }
}

/// Each layer counts for the first that has it.
#[derive(Default)]
struct CountedLayers(HashSet<String>);

impl CountedLayers {
    fn add(&mut self, kind: Kind, owners: impl Iterator<Item = Vec<Layer>>) -> Usage {
        let mut usage = Usage { workspace: None, kind, count: 0, bytes: 0, unmeasured: 0 };
        for layers in owners {
            usage.count += 1;
            for layer in layers {
                if self.0.insert(layer.id) {
                    usage.bytes = usage.bytes.saturating_add(layer.bytes);
                }
            }
        }
        usage
    }
}

impl Upkeep {
    /// Of one workspace, or of the whole folder. Kinds of which there is nothing are left out.
    pub async fn usage(&self, only: Option<&str>) -> Result<Vec<Usage>> {
        let mut worker = UpkeepWorker::start().await?;
        let sandboxes = self.catalog.sandboxes().await?;
        let mut workspaces = self.catalog.workspace_names().await?;
        workspaces.retain(|name| only.is_none_or(|only| name == only));
        // The owner's images come first, since others use them.
        workspaces.sort_by_key(|name| (name != DEFAULT_WORKSPACE, name.clone()));
        let mut counted = CountedLayers::default();
        if only.is_some_and(|name| name != DEFAULT_WORKSPACE) {
            let owners = self.catalog.images(DEFAULT_WORKSPACE, Shelf::Images).await?;
            let shared = owners.into_iter().filter(|image| image.sharing.is_shared());
            counted.add(Kind::Images, shared.map(|image| image.layers));
        }
        let mut rows = Vec::new();
        for workspace in workspaces {
            let own: Vec<_> = sandboxes.iter().filter(|record| record.workspace == workspace).collect();
            for usage in self.usage_of_workspace(&mut worker, &workspace, &own, &mut counted).await? {
                rows.push(Usage { workspace: Some(workspace.clone()), ..usage });
            }
        }
        if only.is_none() {
            for (kind, paths) in self.shared_paths(&sandboxes).await? {
                rows.push(Usage::of_paths(&mut worker, kind, &paths).await?);
            }
            let files = ["sandboxes.db", "sandboxes.db-wal", "sandboxes.db-shm", "ballast"];
            let files = files.map(|name| self.data.join(name));
            rows.push(Usage { count: 1, ..Usage::of_paths(&mut worker, Kind::Catalog, &files).await? });
        }
        worker.end().await;
        rows.retain(|usage| usage.count > 0);
        Ok(rows)
    }

    async fn usage_of_workspace(
        &self,
        worker: &mut UpkeepWorker,
        workspace: &str,
        sandboxes: &[&Record],
        counted: &mut CountedLayers,
    ) -> Result<Vec<Usage>> {
        let parent = self.sandbox_data.join(SANDBOXES);
        let folders: Vec<_> = sandboxes.iter().map(|record| parent.join(&record.id)).collect();
        let mut own_files = Usage::of_paths(worker, Kind::Sandboxes, &folders).await?;

        let images = self.catalog.images(workspace, Shelf::Images).await?;
        let images = counted.add(Kind::Images, images.into_iter().map(|image| image.layers));
        let snapshots = self.catalog.snapshots(workspace).await?;
        let snapshots = counted.add(Kind::Snapshots, snapshots.iter().map(|snapshot| snapshot.layers()));
        // Those of forks, and of images and snapshots that have been removed.
        let beneath = sandboxes.iter().filter_map(|record| Some(record.image.as_ref()?.layers.clone()));
        own_files.bytes = own_files.bytes.saturating_add(counted.add(Kind::Sandboxes, beneath).bytes);
        let memory =
            sandboxes.iter().map(|record| record.memory_layers()).filter(|layers| !layers.is_empty());
        let memory = counted.add(Kind::Memory, memory);
        let steps = self.catalog.images(workspace, Shelf::BuildSteps).await?;
        let steps = counted.add(Kind::BuildCache, steps.into_iter().map(|step| step.layers));
        let mut volumes = Vec::new();
        for volume in self.catalog.volumes(workspace).await? {
            let area = VolumeFolder::of(self.sandbox_data.path(), &volume.id).area();
            volumes.push(if area.image().exists() { area.image() } else { area.0 });
        }
        let volumes = Usage::of_paths(worker, Kind::Volumes, &volumes).await?;
        Ok(vec![own_files, memory, images, snapshots, volumes, steps])
    }

    async fn shared_paths(&self, sandboxes: &[Record]) -> Result<Vec<(Kind, Vec<PathBuf>)>> {
        let folders_in = |folder: PathBuf| {
            on_disk(|| {
                let mut entries = arenite_image::store::entries(&folder)?;
                entries.retain(|path| path.is_dir());
                Ok(entries)
            })
        };
        let listed: HashSet<&str> = sandboxes.iter().map(|record| record.id.as_str()).collect();
        let mut unlisted = folders_in(self.sandbox_data.join(SANDBOXES))?;
        unlisted.retain(|folder| !listed.contains(name_of(folder)));
        let collector = self.collector.clone();
        Ok(vec![
            (Kind::Packages, folders_in(cache_folder(&self.data))?),
            (Kind::WarmStarts, folders_in(self.data.join(WARM_STARTS))?),
            (Kind::Agents, self.agents()?),
            (Kind::HostImage, self.list("images/host")?),
            (Kind::UnusedLayers, off_runtime(move || collector.unused_layers()).await?),
            (Kind::Temporary, [self.temporary_folders()?, self.list("pool")?, self.list("builds")?].concat()),
            (Kind::UnlistedSandboxes, unlisted),
        ])
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(self.data.path()).step("measure the data folder's disk")?;
        Ok(disk.f_bavail * disk.f_frsize)
    }
}
