//! The stored images of a data folder, which `run`, the `image` commands and any server share.

mod claim;
mod install;
mod sharing;
mod spool;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arenite_catalog::DEFAULT_WORKSPACE;
use arenite_common::{Context, DataDir, Error, ErrorKind, Result, SANDBOXES, SCRATCH, Turns};
use arenite_egress::Gateway;
use arenite_image::oci::{Firewall, Source};
use arenite_image::store::{BuildCache, Shelf, Staging, Store};
use arenite_sandbox::Backend;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
pub use arenite_image::contents::{Choice, Contents};
pub use arenite_image::oci::{Credentials, Reference};
pub use arenite_image::store::Stored;
pub use arenite_image::{Image, Sharing};

pub(crate) use self::claim::{Claim, Claimed, CollectOnDrop, DiskQuota, Growth};
pub use self::install::layout_folder;
pub(crate) use self::install::on_disk;
pub use self::spool::Spool;

/// In a sandbox's folder: a link to the record of its image, which keeps the layers.
pub(crate) const PIN: &str = "image.json";

/// What one layer may unpack to, unless the caller says otherwise.
pub const USUAL_MOST_BYTES: u64 = 32 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    Layer { id: String, stage: Stage, bytes: u64, total_bytes: u64 },
    Step { number: usize, of: usize, text: String, cached: bool },
    Output(String),
    Note(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    AlreadyStored,
    Downloading,
    Unpacking,
    Done,
}

/// Work waits for its listener, if it has one.
pub type Listener = mpsc::Sender<Progress>;

pub fn unheard() -> Listener {
    mpsc::channel(1).0
}

/// As one workspace sees them.
#[derive(Clone)]
pub struct Images {
    pub(crate) store: Store,
    workspace: String,
    names: Shelf,
    /// A temporary server's owner has those of the data folder too.
    snapshots: Vec<Shelf>,
    quota: Option<Arc<dyn DiskQuota>>,
    firewall: Option<Arc<dyn Firewall>>,
    /// The key of the server's `--image`.
    server_default: Arc<OnceLock<String>>,
    data: PathBuf,
    pub(crate) reserve: u64,
    /// So that a hundred creates of one new image pull it once.
    pulls: Arc<Turns>,
}

/// `None` is the `host` image.
pub fn parse_name(name: &str) -> Result<Option<Reference>> {
    if ["", Image::HOST].contains(&name.trim()) {
        return Ok(None);
    }
    let reference: Reference = name.parse().map_err(Error::invalid)?;
    Ok(Some(reference).filter(|reference| reference.key() != "docker.io/library/host:latest"))
}

/// A name that an image can be stored under.
pub fn parse_new_name(name: &str) -> Result<Reference> {
    let reference = parse_name(name)?.ok_or_else(|| {
        Error::invalid("the name \"host\" stands for this machine's own programs; choose another")
    })?;
    if reference.has_digest() {
        Err(Error::invalid("only a pulled image has a digest in its name; give a tag"))
    } else {
        Ok(reference)
    }
}

/// The user that an image or a snapshot asks for. `None` leaves the choice to the sandbox's creator.
pub fn user_of(origin: Option<&Stored>) -> Option<&str> {
    origin?.image.config.user.as_deref()
}

pub(crate) fn snapshots_in(data: &Path) -> Shelf {
    Shelf(data.join("snapshots"))
}

/// Has a folder for each workspace but the owner's.
pub(crate) fn workspaces_in(data: &Path) -> PathBuf {
    data.join("workspaces")
}

fn images_in(workspace: &Path) -> Shelf {
    Shelf(workspace.join("names"))
}

fn no_such_image(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no image {name:?}; `arenite image ls` lists them"))
}

/// Runs work on the disk off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.step("finish")?.map_err(|cause| Error::from_cause(&cause))
}

impl Images {
    pub fn new(data: &DataDir, reserve: u64) -> Self {
        let store = Store::new(data.images(), arenite_isolation::remove_tree);
        Self {
            names: store.images(),
            workspace: DEFAULT_WORKSPACE.into(),
            snapshots: vec![snapshots_in(data.path())],
            quota: None,
            firewall: None,
            server_default: Arc::default(),
            store,
            data: data.path().into(),
            reserve,
            pulls: Arc::default(),
        }
    }

    /// `folder` has the workspace's records. The owner's images are not among them, but lie in the store.
    pub(crate) fn for_workspace(
        &self,
        name: &str,
        folder: &Path,
        quota: Arc<dyn DiskQuota>,
        gateway: Arc<Gateway>,
    ) -> Self {
        let mut images =
            Self { workspace: name.into(), quota: Some(quota), pulls: Arc::default(), ..self.clone() };
        if images.is_guest() {
            images.names = images_in(folder);
            images.snapshots.clear();
            images.firewall = Some(Arc::new(sharing::Ceiling(gateway)));
        }
        images.snapshots.insert(0, snapshots_in(folder));
        images
    }

    /// A guest is any workspace but the owner's. It also sees the shared images, and has none of the owner's logins.
    fn is_guest(&self) -> bool {
        self.workspace != DEFAULT_WORKSPACE
    }

    pub(crate) fn build_cache(&self) -> Shelf {
        self.store.build_steps(&self.workspace)
    }

    pub fn find(&self, reference: &Reference) -> Result<Option<Stored>> {
        match self.names.get(&reference.key()).step("read the stored images")? {
            None if self.is_guest() => self.find_shared(reference),
            own => Ok(own),
        }
    }

    /// The snapshot that an image's name stands for, if no image has that name.
    pub fn find_snapshot(&self, reference: &Reference) -> Result<Option<Stored>> {
        for shelf in &self.snapshots {
            if let Some(snapshot) = shelf.get(reference.snapshot_name()).step("read the snapshots")? {
                return Ok(Some(snapshot));
            }
        }
        Ok(None)
    }

    /// The image of that name, or else the snapshot.
    pub fn find_stored(&self, reference: &Reference) -> Result<Option<Stored>> {
        match self.find(reference)? {
            None => self.find_snapshot(reference),
            image => Ok(image),
        }
    }

    pub(crate) fn own(&self) -> Result<Vec<Image>> {
        self.names.all().step("read the stored images")
    }

    /// `host`, then the others by name.
    pub fn list(&self) -> Result<Vec<Image>> {
        let mut stored =
            if self.is_guest() { [self.own()?, self.shared()?].concat() } else { self.owners()? };
        stored.sort_by(|first, second| first.name.cmp(&second.name));
        stored.dedup_by(|later, earlier| later.name == earlier.name);
        Ok([vec![Image { sharing: Sharing::Shared, ..Image::host() }], stored].concat())
    }

    /// Gives an image one more name, which it takes from any other.
    pub async fn tag(&self, image: Image, name: &Reference) -> Result<Stored> {
        let mut staging = self.stage().await?;
        if !on_disk(|| staging.claim(&image.layers))? {
            return Err(
                ErrorKind::NotFound.error(format!("the image {:?} has just been removed", image.name))
            );
        }
        self.publish(staging, Image { name: name.written.clone(), sharing: Sharing::Private, ..image }, name)
    }

    /// Its layers go once nothing else needs them.
    pub fn remove(&self, name: &str) -> Result<()> {
        let reference =
            parse_name(name)?.ok_or_else(|| Error::invalid("the host image cannot be removed"))?;
        self.names.remove(&reference.key()).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound if matches!(self.find(&reference), Ok(Some(_))) => {
                ErrorKind::PermissionDenied.error(format!(
                    "the image {name:?} is shared by the server's owner, who alone can remove it"
                ))
            }
            io::ErrorKind::NotFound if matches!(self.store.docker_shares().get(&reference.key()), Ok(Some(_))) => {
                Error::invalid(format!(
                    "the image {name:?} is Docker's; the server's owner can run `arenite image unshare` and `docker rmi`"
                ))
            }
            io::ErrorKind::NotFound => no_such_image(name),
            _ => Error::of_file(format_args!("remove the image {name:?}"), &cause),
        })?;
        self.collect_with(BuildCache::DropOf(&self.workspace))
    }

    /// Removes what killed processes have left, and the layers that nothing needs.
    pub fn collect(&self) -> Result<()> {
        if self.data.join("images/layers").exists() { self.collect_with(BuildCache::Keep) } else { Ok(()) }
    }

    fn collect_with(&self, cache: BuildCache<'_>) -> Result<()> {
        let within = |folder: PathBuf| Shelf(folder).records();
        let records = || {
            let mut records = Vec::new();
            // A scratch folder is one sandbox's, or a temporary server's data folder.
            for base in [within(self.data.join(SCRATCH))?, vec![self.data.clone()]].concat() {
                let sandboxes = within(base.join(SANDBOXES))?.into_iter().chain([base.clone()]);
                for workspace in within(workspaces_in(&base))? {
                    records.extend(
                        [images_in(&workspace).records()?, snapshots_in(&workspace).records()?].concat(),
                    );
                }
                records
                    .extend(sandboxes.map(|folder| folder.join(PIN)).chain(snapshots_in(&base).records()?));
            }
            Ok(records)
        };
        self.store.collect(cache, records).step("remove unused layers")
    }

    pub(crate) async fn stage(&self) -> Result<Staging> {
        let store = self.store.clone();
        blocking(move || store.stage()).await
    }

    /// The image that `backend` runs under that name, pulled if need be. `None` is `host`.
    ///
    /// The pull outlives its caller: a client that tires of waiting asks again, and should find it further on.
    pub async fn obtain(&self, name: &str, backend: Backend) -> Result<Option<Stored>> {
        let Some(reference) = parse_name(name)? else { return Ok(None) };
        let images = self.clone();
        let pull = match backend {
            Backend::Docker => {
                tokio::task::spawn_blocking(move || images.ensure_in_docker(&reference, || ()))
            }
            _ => tokio::spawn(async move { images.ensure(&reference, &unheard()).await }),
        };
        let failed = |cause| ErrorKind::Internal.error(format!("cannot pull the image: {cause}"));
        pull.await.map_err(failed)?.map(Some)
    }

    /// Docker's image of that name, which it pulls first if it has none. Blocks, and starts no thread.
    pub fn ensure_in_docker(&self, reference: &Reference, before_pull: impl Fn()) -> Result<Stored> {
        let is_snapshot = self.find_snapshot(reference)?.is_some();
        let snapshot = || format!("{:?} is a snapshot, which only native and gvisor run", reference.written);
        if self.is_guest() {
            let found = self.find_shared_in_docker(reference);
            return if found.is_err() && is_snapshot { Err(Error::invalid(snapshot())) } else { found };
        }
        let login = || {
            // What a registry has under that name would be a stranger's.
            if is_snapshot {
                return Err(io::Error::other(snapshot()));
            }
            if self.names.get(&reference.key())?.is_some_and(|ours| ours.image.digest.is_none()) {
                return Err(io::Error::other(
                    "the name is that of one of Arenite's own, which only native and gvisor run",
                ));
            }
            before_pull();
            find_login(&reference.registry)
        };
        let found = self.find_in_docker(reference, Some(&login))?;
        found.ok_or_else(|| no_such_image(&reference.written))
    }

    fn find_in_docker(
        &self,
        reference: &Reference,
        login: Option<&dyn Fn() -> io::Result<Option<arenite_image::oci::Credentials>>>,
    ) -> Result<Option<Stored>> {
        let Some(own) = Backend::Docker.own_images() else { return Ok(None) };
        let Some(image) = own.find(&self.data.join("images"), reference, login)? else { return Ok(None) };
        self.store.fixed_record(image).map(Some).step("keep a record of the image")
    }

    /// The stored image or snapshot of that name. If there is neither, an image is pulled first.
    pub async fn ensure(&self, reference: &Reference, listener: &Listener) -> Result<Stored> {
        if let Some(stored) = self.find_stored(reference)? {
            return Ok(stored);
        }
        let _turn = self.pulls.take(reference.key()).await;
        match self.find(reference)? {
            Some(stored) => Ok(stored),
            None => self.pull(reference, None, USUAL_MOST_BYTES, listener).await,
        }
    }

    /// Without `login`, the owner's pull looks in this process's Docker settings.
    pub async fn pull(
        &self,
        reference: &Reference,
        login: Option<Credentials>,
        most_bytes: u64,
        listener: &Listener,
    ) -> Result<Stored> {
        let pulled = async {
            let mut remark = String::new();
            let find = || Credentials::find(&reference.registry, arenite_common::text::normalise, &mut remark);
            let login = if login.is_some() || self.is_guest() { login } else { on_disk(find)? };
            let remark = if login.is_some() { "" } else { &remark };
            let source = Source::registry(reference, login, self.firewall.clone())
                .map_err(|cause| Error::from_cause(&cause))?;
            self.install(source, reference, most_bytes, 0, listener).await.map_err(|error| match error.kind {
                ErrorKind::PermissionDenied => error.kind.error(error.message + remark),
                _ => error,
            })
        };
        pulled.await.map_err(|error| error.during(format_args!("pull {}", reference.written)))
    }
}

pub fn find_login(registry: &str) -> io::Result<Option<Credentials>> {
    Credentials::find(registry, arenite_common::text::normalise, &mut String::new())
}
