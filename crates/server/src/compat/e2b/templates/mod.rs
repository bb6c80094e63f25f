//! Templates: names for snapshots and images, and what their labels ask of a sandbox.

mod build_log;
pub mod builds;
pub mod catalogue;
mod steps;
mod uploads;

use arenite_builder::images::{self, Image, Reference};
use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::Ability;

use super::Dialect;
use super::sandboxes::Size;
use crate::request::invalid;

pub const BASE: &str = "base";
/// These are there even if no image has their name.
const STOCK: [&str; 2] = [BASE, "code-interpreter-v1"];
const DEFAULT_TAG: &str = "default";

const CPUS: &str = "arenite.cpus";
const MEGABYTES: &str = "arenite.memory-mb";
const BUILD: &str = "arenite.build";

/// The name and the tag. A colon before a slash is a registry's port.
fn split(name: &str) -> (&str, Option<&str>) {
    name.rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or((name, None), |(name, tag)| (name, Some(tag)))
}

fn tag_of(name: &str) -> &str {
    split(name).1.filter(|tag| *tag != "latest").unwrap_or(DEFAULT_TAG)
}

pub fn with_tag(name: &str) -> String {
    format!("{}:{}", split(name).0, tag_of(name))
}

/// As it is stored: in lower case, and without the default tag.
fn plain(name: &str) -> String {
    let bare = split(name).0.to_ascii_lowercase();
    if tag_of(name) == DEFAULT_TAG { bare } else { format!("{bare}:{}", tag_of(name)) }
}

/// Without a tag, `wanted` stands for all of them.
pub fn covers(wanted: &str, name: &str) -> bool {
    plain(wanted) == plain(if split(wanted).1.is_some() { name } else { split(name).0 })
}

pub fn new_name(name: &str) -> Result<Reference> {
    images::parse_new_name(&plain(name)).map_err(|error| invalid("name", error))
}

/// The name with each of these tags in place of its own.
fn tagged(name: &str, tags: &[String]) -> Result<Vec<Reference>> {
    if tags.len() > 64 {
        return Err(invalid("tags", "give at most 64"));
    }
    tags.iter().map(|tag| new_name(&format!("{}:{tag}", split(name).0))).collect()
}

fn missing(name: &str) -> Error {
    ErrorKind::NotFound
        .error(format!("template {name:?} not found; build it, or store an image with `arenite image pull`"))
}

pub struct Template {
    pub name: String,
    pub image: Image,
}

impl Template {
    /// Nothing is pulled, or a mistyped name could be a stranger's image. Only Docker knows no other way.
    pub async fn find(dialect: &Dialect, written: &str) -> Result<Self> {
        let (name, node) = (plain(written), &dialect.node);
        let Some(reference) = images::parse_name(&name).map_err(|_| missing(written))? else {
            return Ok(Self { name, image: Image::host() });
        };
        let has_store = node.choose_backend(None)?.can(Ability::StoredImages);
        let mut found = Vec::new();
        if has_store {
            found.extend(node.images().find(&reference).await?);
            found.extend(node.find_snapshot(&name).await.ok());
        }
        let image = match found.into_iter().max_by_key(|image| image.created) {
            Some(image) => image,
            None if STOCK.contains(&name.as_str()) => node.default_image(None).await?,
            None if has_store => return Err(missing(written)),
            None => dialect.image("templateID", Some(&name), None).await?.ok_or_else(|| missing(written))?,
        };
        Ok(Self { name, image })
    }

    pub fn size(&self) -> Size {
        size_of(&self.image)
    }
}

fn size_of(image: &Image) -> Size {
    let number = |label| image.config.labels.get(label)?.parse().ok();
    Size { cpus: number(CPUS), megabytes: number(MEGABYTES) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_tag_is_no_tag() {
        assert_eq!(
            ["App:default", "app:latest", "app", "app:V1"].map(plain),
            ["app", "app", "app", "app:V1"]
        );
        assert_eq!(with_tag("lab.test:5000/app"), "lab.test:5000/app:default");
        assert!(covers("app", "app:v1") && covers("app:default", "app") && !covers("app:default", "app:v1"));
    }
}
