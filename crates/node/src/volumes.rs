//! A workspace's volumes, on a server.

use std::path::Path;

use arenite_catalog::Volume;
use arenite_common::{Context, ErrorKind, Result};

use crate::node::Node;
use crate::volume_files::VolumeSession;
use crate::volume_request::NewVolume;
use crate::volume_store::{VolumeDetails, Volumes};

impl Node {
    /// For looking them up. A server makes and removes them with the methods below.
    pub fn volumes(&self) -> Volumes {
        Volumes::new(self.services.machine.data.path(), self.services.catalog.clone(), self.workspace_name())
    }

    /// Where the volumes are mounted that the operator gives to every sandbox.
    pub fn default_volume_paths(&self) -> impl Iterator<Item = &Path> {
        self.services.defaults.resources.volumes.iter().map(|mount| mount.destination.as_path())
    }

    /// By its id, in any workspace. For a caller who has a secret of that volume's own.
    pub async fn volume_anywhere(&self, id: &str) -> Result<Option<Volume>> {
        self.services.catalog.volume_by_id(id).await
    }

    /// Names only the sandboxes that this view sees.
    pub async fn describe_volumes(
        &self,
        volumes: Vec<Volume>,
        with_usage: bool,
    ) -> Result<Vec<VolumeDetails>> {
        let mut all = self.volumes().describe(volumes, with_usage).await?;
        for details in &mut all {
            details.sandboxes.retain(|name| self.get(name).is_ok());
        }
        Ok(all)
    }

    /// Goes on if the caller stops waiting.
    pub async fn create_volume(&self, new: NewVolume) -> Result<Volume> {
        self.add_volume(self.volumes().plan(new).await?).await
    }

    pub(crate) async fn add_volume(&self, volume: Volume) -> Result<Volume> {
        self.services.check_open()?;
        self.services.machine.disk.check_room()?;
        let node = self.clone();
        let create = tokio::spawn(async move {
            let _turn = node.server.volume_files.turn(&volume.id).await;
            let added = node.volumes().add(volume).await;
            node.images().free_evicted_layers().await;
            added
        });
        create.await.step("create the volume")?
    }

    /// Refuses one that is in use. Goes on if the caller stops waiting.
    pub async fn remove_volume(&self, name: &str) -> Result<()> {
        let (node, name) = (self.clone(), name.to_owned());
        let remove = tokio::spawn(async move {
            let (volumes, file_sandboxes) = (node.volumes(), &node.server.volume_files);
            let id = volumes.find(&name).await?.id;
            let _turn = file_sandboxes.turn(&id).await;
            // Another removal may have had its turn first.
            let volume = node.volume_anywhere(&id).await?.ok_or_else(|| Volume::not_found(&name))?;
            let removal = volumes.begin_removal(volume).await?;
            file_sandboxes.end(&id);
            removal.finish().await
        });
        remove.await.step("remove the volume")?
    }

    pub async fn enter_volume(&self, volume: Volume) -> Result<VolumeSession> {
        let (file_sandboxes, services) = (self.server.volume_files.clone(), self.services.clone());
        let enter = tokio::spawn(async move { file_sandboxes.enter(&services, &volume).await });
        enter.await.step("reach the volume's files")?
    }

    /// For one that was made for a group which did not come up. It stays if someone else has begun to use it.
    pub(crate) async fn discard_provisional_volume(&self, volume: &Volume) {
        let outcome = match self.remove_volume(&volume.id).await {
            Err(error) if error.kind == ErrorKind::WrongState => {
                self.services.catalog.keep_volume(volume.id.clone()).await
            }
            removed => removed,
        };
        if let Err(error) = outcome {
            tracing::warn!(volume = volume.name, %error);
        }
    }

    /// For a server that is starting: finishes what a crash has cut short, in every workspace.
    pub(crate) async fn recover_volumes(&self) -> Result<()> {
        if let Err(error) = self.volumes().sweep().await {
            tracing::warn!(%error);
        }
        for volume in self.services.catalog.all_volumes().await? {
            if volume.is_provisional {
                self.workspace(&volume.workspace).discard_provisional_volume(&volume).await;
            }
        }
        Ok(())
    }
}
