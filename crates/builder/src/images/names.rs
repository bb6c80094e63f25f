//! The names of images, as users write them. No I/O.

use arenite_common::{Error, ErrorKind, Result};
use arenite_image::Image;
use arenite_image::oci::Reference;

/// `None` is the `host` image.
pub fn parse_name(name: &str) -> Result<Option<Reference>> {
    if ["", Image::HOST].contains(&name.trim()) {
        return Ok(None);
    }
    let reference: Reference = name.parse().map_err(Error::invalid)?;
    if reference.key() == "docker.io/library/host:latest" {
        return Ok(None);
    }
    Ok(Some(reference))
}

/// A name that an image can be stored under.
pub fn parse_new_name(name: &str) -> Result<Reference> {
    let Some(reference) = parse_name(name)? else {
        return Err(Error::invalid(
            "the name \"host\" stands for this machine's own programs; choose another",
        ));
    };
    if reference.has_digest() {
        return Err(Error::invalid("only a pulled image has a digest in its name; give a tag"));
    }
    Ok(reference)
}

pub(super) fn no_such_image(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("there is no image {name:?}; `arenite image ls` lists them"))
}
