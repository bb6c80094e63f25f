//! The images and snapshots that one workspace sees.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use arenite_catalog::{Catalog, DEFAULT_WORKSPACE, Growth, IfTaken, NewImage, Reservation, Shelf};
use arenite_common::{DataDir, Error, ErrorKind, KeyedMutex, Result, blocking, off_runtime, on_disk};
use arenite_egress::Gateway;
use arenite_image::oci::Reference;
use arenite_image::store::{Staging, Store};
use arenite_image::{Image, Layer, Sharing};
use arenite_isolation::Area;
use arenite_sandbox::Folders;

use super::collector::{CollectOnDrop, Collector};
use super::names::{no_such_image, parse_name};

#[derive(Clone)]
pub struct Images {
    pub(crate) catalog: Catalog,
    pub(crate) workspace: String,
    collector: Collector,
    pub(super) folder: PathBuf,
    /// The free disk that unpacking may not use.
    pub(super) reserve: u64,
    /// The server's network ceiling, which binds the pulls and pushes of every workspace but the owner's.
    pub(super) gateway: Option<Arc<Gateway>>,
    /// So that a hundred creates of one new image pull it once.
    pub(super) pulls: Arc<KeyedMutex>,
}

pub(super) fn just_removed(image: &Image) -> Error {
    ErrorKind::NotFound.error(format!("the image {:?} has just been removed", image.name))
}

impl Images {
    /// The owner's, in the data folder that has the layers.
    pub fn new(data: &DataDir, catalog: Catalog, reserve: u64) -> Self {
        Self {
            catalog,
            workspace: DEFAULT_WORKSPACE.into(),
            collector: Collector::new(data),
            folder: data.images(),
            reserve,
            gateway: None,
            pulls: Arc::default(),
        }
    }

    pub fn for_workspace(&self, name: &str, gateway: Arc<Gateway>) -> Self {
        let gateway = if name == DEFAULT_WORKSPACE { None } else { Some(gateway) };
        Self { workspace: name.into(), gateway, pulls: Arc::default(), ..self.clone() }
    }

    /// A guest is any workspace but the owner's. It also sees the shared images, and has none of the owner's logins.
    pub(super) fn is_guest(&self) -> bool {
        self.workspace != DEFAULT_WORKSPACE
    }

    pub fn collector(&self) -> &Collector {
        &self.collector
    }

    pub(crate) fn collect_on_drop(&self) -> CollectOnDrop {
        CollectOnDrop(self.collector.clone())
    }

    async fn collect(&self) -> Result<()> {
        let collector = self.collector.clone();
        off_runtime(move || collector.collect()).await
    }

    pub fn store(&self) -> &Store {
        self.collector.store()
    }

    pub(crate) async fn stage(&self) -> Result<Staging> {
        let store = self.store().clone();
        blocking(move || store.stage()).await
    }

    /// Keeps the image's layers, and the collector waiting, for as long as the returned file is open.
    pub fn hold(&self, image: &Image) -> Result<File> {
        on_disk(|| self.store().hold(&image.layers))?.ok_or_else(|| just_removed(image))
    }

    pub(crate) fn new_reservation(&self) -> Reservation {
        Reservation::new(&self.workspace)
    }

    pub(crate) async fn reserve(&self, reservation: &Reservation, growth: Growth) -> Result<()> {
        self.catalog.reserve(reservation, growth).await?;
        self.free_evicted_layers().await;
        Ok(())
    }

    /// After a quota has let something in: frees the room that it was promised. The caller has no [`Self::hold`].
    pub async fn free_evicted_layers(&self) {
        if self.collector.take_eviction() {
            // A server's own round follows, and reports any error.
            let _ = self.collect().await;
        }
    }

    /// Makes the owner's image of that name the server's default, which every workspace may use.
    pub fn set_server_default(&self, name: &str) -> Result<()> {
        if let Some(reference) = parse_name(name)? {
            self.catalog.set_default_image(reference.key());
        }
        Ok(())
    }

    pub(super) fn is_server_default(&self, name: &str) -> bool {
        let Some(default) = self.catalog.default_image() else { return false };
        name.parse::<Reference>().is_ok_and(|reference| reference.key() == default)
    }

    /// One of the owner's images, as this server treats it.
    fn as_served(&self, mut image: Image) -> Image {
        if self.is_server_default(&image.name) {
            image.sharing = Sharing::Shared;
        }
        image
    }

    /// All of the owner's, with the shared ones that a back end keeps.
    async fn of_owner(&self) -> Result<Vec<Image>> {
        let mut images = self.catalog.images(DEFAULT_WORKSPACE, Shelf::Images).await?;
        images.extend(self.catalog.images(DEFAULT_WORKSPACE, Shelf::BackendShares).await?);
        Ok(images.into_iter().map(|image| self.as_served(image)).collect())
    }

    pub(super) async fn shared(&self) -> Result<Vec<Image>> {
        Ok(self.of_owner().await?.into_iter().filter(|image| image.sharing.is_shared()).collect())
    }

    pub(super) async fn own(&self) -> Result<Vec<Image>> {
        self.catalog.images(&self.workspace, Shelf::Images).await
    }

    /// The workspace's own image of that name, or else a shared one.
    pub async fn find(&self, reference: &Reference) -> Result<Option<Image>> {
        let key = reference.key();
        let own = self.catalog.image(&self.workspace, Shelf::Images, &key).await?;
        if own.is_some() || !self.is_guest() {
            return Ok(own);
        }
        let owners = self.catalog.image(DEFAULT_WORKSPACE, Shelf::Images, &key).await?;
        Ok(owners.map(|image| self.as_served(image)).filter(|image| image.sharing.is_shared()))
    }

    /// A temporary server's owner has the snapshots of the data folder too.
    fn catalogs_of_snapshots(&self) -> Vec<&Catalog> {
        match self.catalog.lasting() {
            Some(lasting) if !self.is_guest() => vec![&self.catalog, lasting],
            _ => vec![&self.catalog],
        }
    }

    /// The snapshot that an image's name stands for, if no image has that name.
    pub async fn find_snapshot(&self, reference: &Reference) -> Result<Option<Image>> {
        for catalog in self.catalogs_of_snapshots() {
            let found = catalog.image(&self.workspace, Shelf::Snapshots, reference.snapshot_name()).await?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    pub(super) async fn snapshots(&self) -> Result<Vec<Image>> {
        let mut snapshots = Vec::new();
        for catalog in self.catalogs_of_snapshots() {
            snapshots.extend(catalog.images(&self.workspace, Shelf::Snapshots).await?);
        }
        Ok(snapshots)
    }

    /// The image of that name, or else the snapshot.
    pub async fn find_stored(&self, reference: &Reference) -> Result<Option<Image>> {
        match self.find(reference).await? {
            None => self.find_snapshot(reference).await,
            image => Ok(image),
        }
    }

    /// `host`, then the others by name.
    pub async fn list(&self) -> Result<Vec<Image>> {
        let mut stored = if self.is_guest() {
            [self.own().await?, self.shared().await?].concat()
        } else {
            self.of_owner().await?
        };
        stored.sort_by(|first, second| first.name.cmp(&second.name));
        stored.dedup_by(|later, earlier| later.name == earlier.name);
        stored.insert(0, Image { sharing: Sharing::Shared, ..Image::host() });
        Ok(stored)
    }

    /// Names an image whose layers `staging` holds, and frees the layers of any that had the name before.
    pub(crate) async fn publish(
        &self,
        staging: Staging,
        image: Image,
        name: &Reference,
        excused_bytes: u64,
    ) -> Result<Image> {
        let new = NewImage {
            shelf: Shelf::Images,
            key: name.key(),
            image,
            if_taken: IfTaken::Replace,
            excused_bytes,
        };
        let stored = self.catalog.put_image(&self.workspace, new, staging).await;
        let _ = self.collect().await;
        stored
    }

    /// Whether the workspace may have these layers one by one. A lower layer can hold files that a higher one
    /// deletes, and sharing an image does not share those.
    pub(super) async fn may_have_layers(&self, layers: &[Layer]) -> Result<bool> {
        if !self.is_guest() {
            return Ok(true);
        }
        let mut pulled = self.own().await?;
        pulled.retain(|image| image.digest.is_some());
        pulled.extend(self.shared().await?.into_iter().filter(|image| image.sharing == Sharing::Public));
        Ok(pulled.iter().any(|image| layers.iter().all(|layer| image.layers.contains(layer))))
    }

    /// Refuses a snapshot whose layers have files of a project. Those are for the owner's token alone, and any token
    /// may use an image.
    pub(crate) fn check_has_no_project(&self, image: &Image) -> Result<()> {
        let has_project = |layer: &Layer| {
            let files = self.store().files(layer);
            let folders = [Area::MOUNTS_IN_LAYER, Folders::NOTES_IN_LAYER];
            folders.iter().any(|folder| files.join(folder).symlink_metadata().is_ok())
        };
        if image.source.is_some() && image.layers.iter().any(has_project) {
            return Err(Error::invalid(format!(
                "the snapshot {:?} has files of a project, so no image or build may use it; `arenite snapshot \
                 save` and `load` make one without them",
                image.name
            )));
        }
        Ok(())
    }

    /// Gives an image one more name, which it takes from any other.
    pub async fn tag(&self, image: Image, name: &Reference) -> Result<Image> {
        let mut staging = self.stage().await?;
        if !on_disk(|| staging.claim(&image.layers))? {
            return Err(just_removed(&image));
        }
        self.check_has_no_project(&image)?;
        // With a digest, it would pass for one that the workspace has pulled itself.
        let digest = if self.may_have_layers(&image.layers).await? { image.digest.clone() } else { None };
        let image = Image { name: name.written.clone(), sharing: Sharing::Private, digest, ..image };
        self.publish(staging, image, name, 0).await
    }

    /// Its layers go once nothing else needs them.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let reference =
            parse_name(name)?.ok_or_else(|| Error::invalid("the host image cannot be removed"))?;
        let key = reference.key();
        if self.catalog.remove_image(&self.workspace, Shelf::Images, &key).await? {
            return self.collect().await;
        }
        if self.find(&reference).await?.is_some() {
            return Err(ErrorKind::PermissionDenied.error(format!(
                "the image {name:?} is shared by the server's owner, who alone can remove it"
            )));
        }
        if self.catalog.image(DEFAULT_WORKSPACE, Shelf::BackendShares, &key).await?.is_some() {
            return Err(Error::invalid(format!(
                "the image {name:?} is Docker's; the server's owner can run `arenite image unshare` and `docker rmi`"
            )));
        }
        Err(no_such_image(name))
    }
}
