//! OCI and Docker images, in a registry or in a file: reading their layers' archives, and writing them.

mod challenge;
mod credentials;
mod documents;
mod endpoint;
mod fault;
mod firewall;
mod host_label;
mod layout;
mod outline;
mod reference;
mod registry;
mod saved;
mod session;
mod transport;
mod upload;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use self::credentials::Credentials;
pub use self::documents::RunConfig;
use self::documents::{Descriptor, Manifest};
pub use self::endpoint::Endpoint;
pub(crate) use self::firewall::CheckedResolver;
pub use self::firewall::Firewall;
pub use self::host_label::this_system;
pub use self::layout::{Documents, Piece};
use self::outline::Location;
pub use self::outline::{LayerOutline, Outline};
pub use self::reference::Reference;
use self::registry::Registry;
pub use self::saved::{Form, sniff};
use self::session::{Purpose, Session};
pub use self::upload::Uploader;
use crate::archive::Extent;
use crate::contents::Contents;
use crate::digest;
use crate::error::refused;

pub enum Source {
    Registry(Box<Registry>),
    Saved(Contents),
}

impl Source {
    /// Without a `firewall`, the pull may connect to any address.
    pub fn registry(
        endpoint: Endpoint,
        credentials: Option<Credentials>,
        firewall: Option<Arc<dyn Firewall>>,
    ) -> io::Result<Self> {
        Ok(Self::Registry(Registry(Session::new(endpoint, Purpose::Pull, credentials, firewall)?).into()))
    }

    /// Whether this is a registry that has been given no login so far.
    pub fn is_anonymous(&self) -> bool {
        matches!(self, Self::Registry(registry) if !registry.0.used_login())
    }

    /// `reference` also chooses among the images of a file that has several.
    pub async fn outline(&self, reference: &Reference) -> io::Result<Outline> {
        let (mut manifest, digest) = match self {
            Self::Registry(registry) => {
                let bytes = registry.manifest(&reference.version()).await?;
                let found = digest::of(&bytes);
                digest::check("the manifest", reference.digest.as_ref().unwrap_or(&found), &found)?;
                (Manifest::parse(&bytes)?, Some(format!("sha256:{found}")))
            }
            Self::Saved(contents) => match saved::docker_outline(contents, reference)? {
                Some(outline) => return Ok(outline),
                None => (saved::index(contents, reference)?, None),
            },
        };
        for _ in 0..4 {
            let Some(chosen) = manifest.for_this_machine()? else { break };
            manifest = Manifest::parse(&self.document(chosen, true).await?)?;
        }
        let config =
            manifest.config.as_ref().ok_or_else(|| refused("its manifest is not that of an image"))?;
        let locations = manifest
            .layers
            .iter()
            .flatten()
            .map(|layer| Ok((Location::Blob(digest::parse(&layer.digest)?.into()), layer.size)));
        let outline =
            Outline::new(&self.document(config, false).await?, locations.collect::<io::Result<_>>()?)?;
        Ok(Outline { digest, ..outline })
    }

    async fn document(&self, descriptor: &Descriptor, is_manifest: bool) -> io::Result<Vec<u8>> {
        let expected = digest::parse(&descriptor.digest)?;
        let bytes = match self {
            Self::Registry(registry) if is_manifest => registry.manifest(&descriptor.digest).await?,
            Self::Registry(registry) => registry.small_blob(expected).await?,
            Self::Saved(contents) => saved::read(&saved::blob(contents, expected)?)?,
        };
        digest::check(
            if is_manifest { "the manifest" } else { "the configuration" },
            expected,
            &digest::of(&bytes),
        )?;
        Ok(bytes)
    }

    /// Where a layer's archive is, or will be. For a download, this makes the empty file `spool`.
    pub fn locate(&self, layer: &LayerOutline, spool: &Path) -> io::Result<Extent> {
        match (&layer.location, self) {
            (Location::File(archive), _) => Ok(archive.clone()),
            (Location::Blob(_), Self::Registry(_)) => {
                std::fs::File::create(spool)?;
                Ok(Extent { file: spool.into(), offset: 0, len: layer.size })
            }
            (Location::Blob(blob), Self::Saved(contents)) => {
                let archive = saved::blob(contents, blob)?;
                if archive.len != layer.size {
                    return Err(refused(format!(
                        "it is damaged: it has {} bytes, and should have {}",
                        archive.len, layer.size
                    )));
                }
                Ok(archive)
            }
        }
    }

    /// Downloads the archive if need be, and checks its digest. A download tells `progress` how far it has come.
    pub async fn fetch(
        &self,
        layer: &LayerOutline,
        archive: &Extent,
        reserve: u64,
        progress: impl Fn(u64),
    ) -> io::Result<()> {
        match (&layer.location, self) {
            (Location::File(_), _) => Ok(()),
            (Location::Blob(blob), Self::Registry(registry)) => {
                registry.download(blob, layer.size, &archive.file, reserve, progress).await
            }
            (Location::Blob(blob), Self::Saved(_)) => {
                let content = archive.open()?;
                digest::check("it", blob, &tokio::task::spawn_blocking(|| digest::of_stream(content)).await??)
            }
        }
    }
}
