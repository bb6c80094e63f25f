//! Finds the image that a sandbox needs, and pulls it if need be.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use arenite_catalog::{DEFAULT_WORKSPACE, Shelf};
use arenite_common::{Context, Error, ErrorKind, Result, off_runtime, on_disk};
use arenite_egress::Gateway;
use arenite_image::Image;
use arenite_image::oci::{Credentials, Endpoint, Firewall, Reference, Source};
use arenite_isolation::{Backend, OwnImages};

use super::names::{no_such_image, parse_name};
use super::progress::{Progress, ProgressSender, discard_progress};
use super::workspace::Images;

/// What one layer may unpack to, unless the caller says otherwise.
pub const DEFAULT_MAX_BYTES: u64 = 32 << 30;

struct NetworkCeiling(Arc<Gateway>);

impl Firewall for NetworkCeiling {
    fn check_name(&self, name: &str, port: u16) -> Result<(), String> {
        self.0.check_name(name, port)
    }

    fn check_address(&self, address: SocketAddr, name: Option<&str>) -> Result<(), String> {
        self.0.check_address(address, name)
    }
}

/// Says why no login was found, for a registry that turns out to want one.
pub(super) struct LoginHint(String);

impl LoginHint {
    pub fn add_to(&self, error: Error) -> Error {
        match error.kind {
            ErrorKind::PermissionDenied => error.kind.error(error.message + &self.0),
            _ => error,
        }
    }
}

/// Looks in this process's Docker settings.
pub fn find_login(registry: &str) -> io::Result<Option<Credentials>> {
    Credentials::find(registry, &mut String::new())
}

impl Images {
    /// The image that `backend` runs under that name, pulled if need be.
    ///
    /// The pull outlives its caller: a client that times out asks again, and the pull should not start over.
    pub async fn obtain(&self, name: &str, backend: Backend) -> Result<Image> {
        let Some(reference) = parse_name(name)? else { return Ok(Image::host()) };
        let images = self.clone();
        let pull = async move {
            match backend.own_images() {
                Some(own_images) => images.ensure_in_backend(own_images, &reference, || ()).await,
                None => images.ensure(&reference, &discard_progress()).await,
            }
        };
        tokio::spawn(pull).await.step("pull the image")?
    }

    /// The stored image or snapshot of that name. If there is neither, an image is pulled first.
    pub async fn ensure(&self, reference: &Reference, progress_sender: &ProgressSender) -> Result<Image> {
        if let Some(image) = self.find_stored(reference).await? {
            return Ok(image);
        }
        let _turn = self.pulls.lock(reference.key()).await;
        match self.find(reference).await? {
            Some(image) => Ok(image),
            None => self.pull(reference, None, DEFAULT_MAX_BYTES, progress_sender).await,
        }
    }

    /// Without `login`, the owner's pull looks in this process's Docker settings.
    pub async fn pull(
        &self,
        reference: &Reference,
        login: Option<Credentials>,
        most_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<Image> {
        let pulled = self.download_from_any(reference, login, most_bytes, progress_sender).await;
        pulled.map_err(|error| error.during(format_args!("pull {}", reference.written)))
    }

    /// Tries each mirror, and then the registry. `login` is the registry's, so no mirror gets it.
    async fn download_from_any(
        &self,
        reference: &Reference,
        login: Option<Credentials>,
        most_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<Image> {
        let mut failures = String::new();
        for mirror in on_disk(|| Endpoint::mirrors(reference))? {
            let name = mirror.name.clone();
            match self.download(mirror, reference, None, most_bytes, progress_sender).await {
                Err(error) if error.kind != ErrorKind::Exhausted => {
                    let failure = format!("the mirror {name} failed: {error}");
                    failures += &format!("; before that, {failure}");
                    let _ = progress_sender.send(Progress::Warning(failure)).await;
                }
                outcome => return outcome,
            }
        }
        let registry = Endpoint::registry(reference);
        let pulled = self.download(registry, reference, login, most_bytes, progress_sender).await;
        pulled.map_err(|error| error.kind.error(error.message + &failures))
    }

    async fn download(
        &self,
        from: Endpoint,
        reference: &Reference,
        login: Option<Credentials>,
        most_bytes: u64,
        progress_sender: &ProgressSender,
    ) -> Result<Image> {
        let (login, login_hint) = self.choose_login(login, &from.name)?;
        let source = on_disk(|| Source::registry(from, login, self.firewall()))?;
        let unpacked = self.unpack_source(source, reference, most_bytes, 0, progress_sender).await;
        let (draft, image) = unpacked.map_err(|error| login_hint.add_to(error))?;
        draft.finish(reference, image).await
    }

    /// Without a `given` one, the owner has what this process's Docker settings have.
    pub(super) fn choose_login(
        &self,
        given: Option<Credentials>,
        registry: &str,
    ) -> Result<(Option<Credentials>, LoginHint)> {
        let mut hint = String::new();
        let mut login = given;
        if login.is_none() && !self.is_guest() {
            login = on_disk(|| Credentials::find(registry, &mut hint))?;
        }
        if login.is_some() {
            hint.clear();
        }
        Ok((login, LoginHint(hint)))
    }

    pub(super) fn firewall(&self) -> Option<Arc<dyn Firewall>> {
        Some(Arc::new(NetworkCeiling(self.gateway.clone()?)))
    }

    /// For a back end that keeps its own images: its image of that name, which it pulls first if it has none.
    pub async fn ensure_in_backend(
        &self,
        own_images: &'static dyn OwnImages,
        reference: &Reference,
        before_pull: impl Fn() + Send + 'static,
    ) -> Result<Image> {
        let is_snapshot = self.find_snapshot(reference).await?.is_some();
        let snapshot_refusal =
            format!("{:?} is a snapshot, which only native and gvisor run", reference.written);
        if self.is_guest() {
            let found = self.find_shared_in_backend(own_images, reference).await;
            return if found.is_err() && is_snapshot { Err(Error::invalid(snapshot_refusal)) } else { found };
        }
        let is_built_here = self.find(reference).await?.is_some_and(|ours| ours.digest.is_none());
        let (folder, reference) = (self.folder.clone(), reference.clone());
        off_runtime(move || {
            let login = || {
                // What a registry has under such a name would be a stranger's.
                if is_snapshot {
                    return Err(io::Error::other(snapshot_refusal.clone()));
                }
                if is_built_here {
                    return Err(io::Error::other(
                        "the name is that of one of Arenite's own, which only native and gvisor run",
                    ));
                }
                before_pull();
                find_login(&reference.registry)
            };
            own_images
                .find(&folder, &reference, Some(&login))?
                .ok_or_else(|| no_such_image(&reference.written))
        })
        .await
    }

    /// Pulls nothing.
    pub(super) async fn find_in_backend(
        &self,
        own_images: &'static dyn OwnImages,
        reference: &Reference,
    ) -> Result<Option<Image>> {
        let (folder, reference) = (self.folder.clone(), reference.clone());
        off_runtime(move || Ok(own_images.find(&folder, &reference, None)?)).await
    }

    /// Such a back end keeps one set of images for all, and pulls past the network's ceiling. So a workspace gets
    /// only what the owner has shared, and is not told what else there is.
    async fn find_shared_in_backend(
        &self,
        own_images: &'static dyn OwnImages,
        reference: &Reference,
    ) -> Result<Image> {
        let share = self.catalog.image(DEFAULT_WORKSPACE, Shelf::BackendShares, &reference.key()).await?;
        let is_default = self.is_server_default(&reference.written);
        if (is_default || share.is_some())
            && let Some(found) = self.find_in_backend(own_images, reference).await?
        {
            if is_default {
                return Ok(found);
            }
            if let Some(share) = share.filter(|share| share.digest == found.digest) {
                return Ok(share);
            }
        }
        Err(ErrorKind::PermissionDenied.error(format!(
            "on the docker back end a workspace runs only shared images; ask the server's owner to run \
             `arenite image share {}`",
            reference.written
        )))
    }
}
