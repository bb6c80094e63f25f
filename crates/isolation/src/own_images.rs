//! The images of a back end that keeps them itself, outside Arenite's store.

use std::io;
use std::path::Path;

use arenite_image::Image;
use arenite_image::oci::{Credentials, Reference};

use crate::error::Error;

pub trait OwnImages: Sync {
    /// The back end's image of that name. It has no layers, and its digest is the back end's id for it.
    /// `images` is Arenite's image folder, as in a `Spec`.
    ///
    /// An image that the back end lacks is pulled with the credentials that `login` returns. Without `login`
    /// nothing is pulled, and the answer is `None`. This blocks, and starts no thread.
    fn find(
        &self,
        images: &Path,
        reference: &Reference,
        login: Option<&dyn Fn() -> io::Result<Option<Credentials>>>,
    ) -> Result<Option<Image>, Error>;
}
