//! The stored images of a data folder, which `run`, the `image` commands and any server share.

mod install;
mod spool;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use arenite_image::Image;
pub use arenite_image::contents::{Choice, Contents};
use arenite_image::oci::Source;
pub use arenite_image::oci::{Credentials, Reference};
pub use arenite_image::store::Stored;
use arenite_image::store::{BuildCache, Shelf, Staging, Store};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use self::install::layout_folder;
pub(crate) use self::install::on_disk;
pub use self::spool::Spool;
use crate::data_dir::{SANDBOXES, SCRATCH};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::{Backend, DataDir, Turns};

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

/// While this lives, an image counts against its workspace's quota.
pub(crate) type Claim = Option<Arc<Image>>;

/// May refuse a name to an image.
type Gate = Arc<dyn Fn(&Image) -> Result<Claim> + Send + Sync>;

#[derive(Clone)]
pub struct Images {
    pub(crate) store: Store,
    names: Shelf,
    /// Whether `names` are a workspace's own. It then also sees what the owner has pulled, and has none of the owner's logins.
    is_guest: bool,
    gate: Option<Gate>,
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
            is_guest: false,
            gate: None,
            store,
            data: data.path().into(),
            reserve,
            pulls: Arc::default(),
        }
    }

    /// `folder` is a workspace's own, unless that is the owner's.
    pub(crate) fn for_workspace(&self, folder: Option<&Path>, gate: Gate) -> Self {
        let names = folder.map_or(self.store.images(), images_in);
        Self { names, is_guest: folder.is_some(), gate: Some(gate), pulls: Arc::default(), ..self.clone() }
    }

    pub fn find(&self, reference: &Reference) -> Result<Option<Stored>> {
        let on = |shelf: &Shelf| shelf.get(&reference.key()).step("read the stored images");
        match on(&self.names)? {
            None if self.is_guest => {
                Ok(on(&self.store.images())?.filter(|stored| stored.image.digest.is_some()))
            }
            own => Ok(own),
        }
    }

    pub(crate) fn own(&self) -> Result<Vec<Image>> {
        self.names.all().step("read the stored images")
    }

    /// Those of the owner's that a guest sees.
    pub(crate) fn shared(&self) -> Result<Vec<Image>> {
        let owners = if self.is_guest {
            self.store.images().all().step("read the stored images")?
        } else {
            Vec::new()
        };
        Ok(owners.into_iter().filter(|image| image.digest.is_some()).collect())
    }

    /// `host`, then the others by name.
    pub fn list(&self) -> Result<Vec<Image>> {
        let mut stored = [self.own()?, self.shared()?].concat();
        stored.sort_by(|first, second| first.name.cmp(&second.name));
        stored.dedup_by(|later, earlier| later.name == earlier.name);
        Ok([vec![Image::host()], stored].concat())
    }

    /// Gives an image one more name, which it takes from any other.
    pub async fn tag(&self, image: Image, name: &Reference) -> Result<Stored> {
        let mut staging = self.stage().await?;
        if !on_disk(|| staging.claim(&image.layers))? {
            return Err(
                ErrorKind::NotFound.error(format!("the image {:?} has just been removed", image.name))
            );
        }
        self.publish(staging, Image { name: name.written.clone(), ..image }, name)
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
            io::ErrorKind::NotFound => ErrorKind::NotFound
                .error(format!("there is no image {name:?}; `arenite image ls` lists them")),
            _ => Error::of_file(format_args!("remove the image {name:?}"), &cause),
        })?;
        self.collect_with(BuildCache::Drop)
    }

    /// Removes what killed processes have left, and the layers that nothing needs.
    pub fn collect(&self) -> Result<()> {
        if self.data.join("images/layers").exists() { self.collect_with(BuildCache::Keep) } else { Ok(()) }
    }

    fn collect_with(&self, cache: BuildCache) -> Result<()> {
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
    pub fn ensure_in_docker(&self, reference: &Reference, before_pull: impl FnOnce()) -> Result<Stored> {
        let login = || {
            // What a registry has under that name would be a stranger's.
            if self.names.get(&reference.key())?.is_some_and(|ours| ours.image.digest.is_none()) {
                return Err(io::Error::other(
                    "the name is that of one of Arenite's own, which only native and gvisor run",
                ));
            }
            before_pull();
            if self.is_guest { Ok(None) } else { find_login(&reference.registry) }
        };
        Ok(arenite_isolation::find_docker_image(&self.data.join("images"), reference, login)?)
    }

    /// The stored image of that name, which is pulled first if there is none.
    pub async fn ensure(&self, reference: &Reference, listener: &Listener) -> Result<Stored> {
        if let Some(stored) = self.find(reference)? {
            return Ok(stored);
        }
        let _turn = self.pulls.take(reference.key()).await;
        match self.find(reference)? {
            Some(stored) => Ok(stored),
            None => self.pull(reference, None, USUAL_MOST_BYTES, listener).await,
        }
    }

    /// Without `login`, this process's own Docker settings are looked in.
    pub async fn pull(
        &self,
        reference: &Reference,
        login: Option<Credentials>,
        most_bytes: u64,
        listener: &Listener,
    ) -> Result<Stored> {
        let pulled = async {
            let mut remark = String::new();
            let find = || Credentials::find(&reference.registry, crate::text::normalise, &mut remark);
            let login = if login.is_some() || self.is_guest { login } else { on_disk(find)? };
            let remark = if login.is_some() { "" } else { &remark };
            let source = Source::registry(reference, login).map_err(|cause| Error::from_cause(&cause))?;
            self.install(source, reference, most_bytes, listener).await.map_err(|error| match error.kind {
                ErrorKind::PermissionDenied => error.kind.error(error.message + remark),
                _ => error,
            })
        };
        pulled.await.map_err(|error| error.during(format_args!("pull {}", reference.written)))
    }
}

pub fn find_login(registry: &str) -> io::Result<Option<Credentials>> {
    Credentials::find(registry, crate::text::normalise, &mut String::new())
}
