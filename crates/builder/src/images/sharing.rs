//! Which of the owner's images the other workspaces may use.

use arenite_catalog::{IfTaken, NewImage, Shelf};
use arenite_common::{Error, ErrorKind, Result};
use arenite_image::oci::Reference;
use arenite_image::{Image, Sharing};
use arenite_isolation::Backend;

use super::names::{no_such_image, parse_name};
use super::workspace::Images;

impl Images {
    /// Lets every workspace use an image. It is looked for where the `default` back end keeps its images, and then
    /// where the `others` do.
    pub async fn share(&self, name: &str, default: Backend, others: &[Backend]) -> Result<Image> {
        let reference = self.check_may_share(name)?;
        if let Some(image) = self.share_from(default, &reference).await? {
            return Ok(image);
        }
        for backend in others {
            // As a second choice, a back end need not be there at all.
            if let Ok(Some(image)) = self.share_from(*backend, &reference).await {
                return Ok(image);
            }
        }
        Err(no_such_image(name))
    }

    async fn share_from(&self, backend: Backend, reference: &Reference) -> Result<Option<Image>> {
        let key = reference.key();
        let Some(own_images) = backend.own_images() else {
            return self.catalog.set_sharing(&self.workspace, &key, Sharing::Shared).await;
        };
        let Some(image) = self.find_in_backend(own_images, reference).await? else { return Ok(None) };
        let image = Image { sharing: Sharing::Shared, ..image };
        let new = NewImage {
            shelf: Shelf::BackendShares,
            key,
            image,
            if_taken: IfTaken::Replace,
            excused_bytes: 0,
        };
        self.catalog.put_image(&self.workspace, new, ()).await.map(Some)
    }

    /// What other workspaces have made of the image stays theirs.
    pub async fn unshare(&self, name: &str) -> Result<Image> {
        let key = self.check_may_share(name)?.key();
        if self.is_server_default(name) {
            return Err(Error::invalid(format!(
                "the image {name:?} is the server's --image, which serves every workspace; start the server with another"
            )));
        }
        let in_backend = self.catalog.image(&self.workspace, Shelf::BackendShares, &key).await?;
        if in_backend.is_some() {
            self.catalog.remove_image(&self.workspace, Shelf::BackendShares, &key).await?;
        }
        let stored = self.catalog.set_sharing(&self.workspace, &key, Sharing::Unshared).await?;
        let image = stored.or(in_backend).ok_or_else(|| no_such_image(name))?;
        Ok(Image { sharing: Sharing::Unshared, ..image })
    }

    /// A shared name stands in for a registry's in every workspace, so no other workspace may choose its content.
    fn check_may_share(&self, name: &str) -> Result<Reference> {
        if self.is_guest() {
            let why = "only the server's owner shares images; ask the owner to pull or import it, and to share that";
            return Err(ErrorKind::PermissionDenied.error(why));
        }
        parse_name(name)?.ok_or_else(|| Error::invalid("the host image is always shared"))
    }
}
