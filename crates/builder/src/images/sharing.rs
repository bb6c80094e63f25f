//! Which of the owner's images the other workspaces may use, and where those may pull from.

use std::net::IpAddr;
use std::sync::Arc;

use arenite_common::{Context, Error, ErrorKind, Result};
use arenite_egress::Gateway;
use arenite_image::Sharing;
use arenite_image::oci::Firewall;
use arenite_image::store::{IfTaken, Shelf};
use arenite_sandbox::Backend;
use tokio::task::block_in_place;

use super::{Image, Images, Reference, Stored, no_such_image, on_disk, parse_name};

/// The server's network ceiling, which binds the pulls of every workspace but the owner's.
pub(super) struct Ceiling(pub Arc<Gateway>);

impl Firewall for Ceiling {
    fn check_name(&self, name: &str) -> Result<(), String> {
        self.0.check_name(name)
    }

    fn check_address(&self, address: IpAddr, name: Option<&str>) -> Result<(), String> {
        self.0.check_address(address, name)
    }
}

/// For an image that takes the name of `earlier`. New content is never shared on the strength of the old.
pub(super) fn after_replacing(earlier: &Image, new: &Image) -> Sharing {
    let is_same = earlier.id() == new.id();
    if earlier.sharing == Sharing::Unshared || (earlier.sharing.is_shared() && is_same) {
        earlier.sharing
    } else {
        new.sharing
    }
}

impl Images {
    /// Makes the owner's image of that name the server's default, which every workspace may use.
    pub fn set_server_default(&self, name: &str) -> Result<()> {
        if let Some(reference) = parse_name(name)? {
            self.server_default.get_or_init(|| reference.key());
        }
        Ok(())
    }

    fn is_server_default(&self, name: &str) -> bool {
        let Some(default) = self.server_default.get() else { return false };
        name.parse::<Reference>().is_ok_and(|reference| reference.key() == *default)
    }

    /// One of the owner's images, as this server treats it.
    fn as_served(&self, mut image: Image) -> Image {
        if self.is_server_default(&image.name) {
            image.sharing = Sharing::Shared;
        }
        image
    }

    /// All of the owner's, with those of Docker's that have been shared.
    pub(super) fn owners(&self) -> Result<Vec<Image>> {
        let mut images = self.store.images().all().step("read the stored images")?;
        images.extend(self.store.docker_shares().all().step("read the stored images")?);
        Ok(images.into_iter().map(|image| self.as_served(image)).collect())
    }

    pub(super) fn shared(&self) -> Result<Vec<Image>> {
        Ok(self.owners()?.into_iter().filter(|image| image.sharing.is_shared()).collect())
    }

    /// Those that this workspace may use at no cost to its quota.
    pub(crate) fn borrowed(&self) -> Result<Vec<Image>> {
        if self.is_guest() { self.shared() } else { Ok(Vec::new()) }
    }

    pub(super) fn find_shared(&self, reference: &Reference) -> Result<Option<Stored>> {
        let found = self.store.images().get(&reference.key()).step("read the stored images")?;
        match found.map(|stored| self.as_served(stored.image)) {
            // The owner may give the name to a private image before a sandbox has pinned this one.
            Some(image) if image.sharing.is_shared() => self.fixed_record(image).map(Some),
            _ => Ok(None),
        }
    }

    fn fixed_record(&self, image: Image) -> Result<Stored> {
        block_in_place(|| self.store.fixed_record(image)).step("keep a record of the image")
    }

    /// Docker keeps one set of images for all, and pulls past the network's ceiling. So a workspace gets only
    /// what the owner has shared, and is not told what else Docker has.
    pub(super) fn find_shared_in_docker(&self, reference: &Reference) -> Result<Stored> {
        let share = self.store.docker_shares().get(&reference.key()).step("read the stored images")?;
        let is_default = self.is_server_default(&reference.written);
        if (is_default || share.is_some())
            && let Some(found) = self.look_in_docker(reference)?
        {
            match share {
                _ if is_default => return Ok(found),
                Some(share) if share.image.digest == found.image.digest => {
                    return self.fixed_record(share.image);
                }
                _ => {}
            }
        }
        Err(ErrorKind::PermissionDenied.error(format!(
            "on the docker back end a workspace runs only shared images; ask the server's owner to run \
             `arenite image share {}`",
            reference.written
        )))
    }

    fn look_in_docker(&self, reference: &Reference) -> Result<Option<Stored>> {
        self.find_in_docker(reference, None)
    }

    /// Lets every workspace use an image. It is looked for where each of `backends` keeps its own, in turn.
    pub async fn share(&self, name: &str, backends: &[Backend]) -> Result<Image> {
        let reference = self.check_may_share(name)?;
        for backend in backends {
            let (found, shelf) = if *backend == Backend::Docker {
                // As a second choice, Docker need not be there at all.
                let found = match block_in_place(|| self.look_in_docker(&reference)) {
                    Err(_) if backends[0] != Backend::Docker => None,
                    found => found?,
                };
                (found, self.store.docker_shares())
            } else {
                (self.names.get(&reference.key()).step("read the stored images")?, self.names.clone())
            };
            if let Some(Stored { image, .. }) = found {
                return self.rewrite(Image { sharing: Sharing::Shared, ..image }, &shelf, &reference).await;
            }
        }
        Err(no_such_image(name))
    }

    /// What other workspaces have made of the image stays theirs.
    pub async fn unshare(&self, name: &str) -> Result<Image> {
        let reference = self.check_may_share(name)?;
        if self.is_server_default(name) {
            return Err(Error::invalid(format!(
                "the image {name:?} is the server's --image, which serves every workspace; start the server with another"
            )));
        }
        let (key, shares) = (reference.key(), self.store.docker_shares());
        let in_docker = shares.get(&key).step("read the stored images")?;
        if in_docker.is_some() {
            on_disk(|| shares.remove(&key))?;
        }
        match (self.names.get(&key).step("read the stored images")?, in_docker) {
            (Some(Stored { image, .. }), _) => {
                self.rewrite(Image { sharing: Sharing::Unshared, ..image }, &self.names, &reference).await
            }
            (None, Some(Stored { image, .. })) => Ok(Image { sharing: Sharing::Unshared, ..image }),
            (None, None) => Err(no_such_image(name)),
        }
    }

    /// A shared name stands in for a registry's in every workspace, so no other workspace may choose its content.
    fn check_may_share(&self, name: &str) -> Result<Reference> {
        if self.is_guest() {
            let why = "only the server's owner shares images; ask the owner to pull or import it, and to share that";
            return Err(ErrorKind::PermissionDenied.error(why));
        }
        parse_name(name)?.ok_or_else(|| Error::invalid("the host image is always shared"))
    }

    async fn rewrite(&self, image: Image, shelf: &Shelf, name: &Reference) -> Result<Image> {
        let mut staging = self.stage().await?;
        if !on_disk(|| staging.claim(&image.layers))? {
            return Err(no_such_image(&name.written));
        }
        Ok(on_disk(move || staging.publish(image, shelf, &name.key(), IfTaken::Replace))?.image)
    }
}
