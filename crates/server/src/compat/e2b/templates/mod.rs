//! Templates: names for snapshots and images, and what their labels ask of a sandbox.

pub mod builds;
mod steps;
pub mod uploads;
pub mod versions;

use arenite_builder::images::{self, Image, Reference};
use arenite_catalog::Snapshot;
use arenite_common::{Error, ErrorKind, Result};
use arenite_sandbox::Ability;

use super::size::Size;
use crate::compat::e2b::state::E2bState;
use crate::request::invalid;

pub const BASE: &str = "base";
/// These are there even if no image has their name.
const STOCK: [&str; 2] = [BASE, "code-interpreter-v1"];
const DEFAULT_TAG: &str = "default";

const CPUS_LABEL: &str = "arenite.cpus";
const MEGABYTES_LABEL: &str = "arenite.memory-mb";
const BUILD_LABEL: &str = "arenite.build";

/// The name and the tag. A colon before a slash is a registry's port.
fn split(name: &str) -> (&str, Option<&str>) {
    match name.rsplit_once(':') {
        Some((bare, tag)) if !tag.contains('/') => (bare, Some(tag)),
        _ => (name, None),
    }
}

fn tag_of(name: &str) -> &str {
    split(name).1.filter(|tag| *tag != "latest").unwrap_or(DEFAULT_TAG)
}

pub fn with_tag(name: &str) -> String {
    format!("{}:{}", split(name).0, tag_of(name))
}

/// As it is stored: in lower case, and without the default tag.
fn stored_name(name: &str) -> String {
    let bare = split(name).0.to_ascii_lowercase();
    if tag_of(name) == DEFAULT_TAG { bare } else { format!("{bare}:{}", tag_of(name)) }
}

/// Without a tag, `wanted` stands for all of them.
pub fn covers(wanted: &str, name: &str) -> bool {
    stored_name(wanted) == stored_name(if split(wanted).1.is_some() { name } else { split(name).0 })
}

pub fn new_name(name: &str) -> Result<Reference> {
    images::parse_new_name(&stored_name(name)).map_err(|error| invalid("name", error))
}

/// The name with each of these tags in place of its own.
fn tagged(name: &str, tags: &[String]) -> Result<Vec<Reference>> {
    if tags.len() > 64 {
        return Err(invalid("tags", "give at most 64"));
    }
    tags.iter().map(|tag| new_name(&format!("{}:{tag}", split(name).0))).collect()
}

/// 32 hexadecimal digits, in the form that the SDKs demand of a build's id.
fn as_uuid(digits: &str) -> String {
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| digits.get(part).unwrap_or_default()).join("-")
}

fn build_id(image: &Image) -> String {
    match image.config.labels.get(BUILD_LABEL) {
        // A snapshot has the labels of its image, and was not built.
        Some(id) if image.source.is_none() => id.clone(),
        _ => as_uuid(image.id().trim_start_matches("sha256:")),
    }
}

/// For `NAME:BUILD_ID`: a name under which that build is stored. A build lasts as long as it has a tag.
async fn name_of_build(e2b: &E2bState, written: &str) -> Result<Option<String>> {
    let (name, Some(id)) = split(written) else { return Ok(None) };
    if as_uuid(&id.replace('-', "")) != id {
        return Ok(None);
    }
    let mut all = e2b.node.images().list().await?;
    all.extend(e2b.node.snapshots().await?);
    all.retain(|image| covers(name, &image.name));
    if all.is_empty() && STOCK.contains(&name) {
        all.push(Image { name: name.into(), ..e2b.node.default_image(None).await? });
    }
    Ok(all.into_iter().find(|image| build_id(image).eq_ignore_ascii_case(id)).map(|image| image.name))
}

fn missing(name: &str) -> Error {
    ErrorKind::NotFound
        .error(format!("template {name:?} not found; build it, or store an image with `arenite image pull`"))
}

pub struct Template {
    pub name: String,
    pub image: Image,
    /// Whether it is a snapshot that has its source's limits.
    has_limits: bool,
}

impl Template {
    /// Nothing is pulled, since a mistyped name could be a stranger's image. The exception is a back end that has
    /// no stored images.
    pub async fn find(e2b: &E2bState, written: &str) -> Result<Self> {
        let name = stored_name(name_of_build(e2b, written).await?.as_deref().unwrap_or(written));
        let node = &e2b.node;
        let Some(reference) = images::parse_name(&name).map_err(|_| missing(written))? else {
            return Ok(Self { name, image: Image::host(), has_limits: false });
        };
        let has_store = node.choose_backend(None)?.can(Ability::StoredImages);
        let (mut newest, mut has_limits) = (None, false);
        if has_store {
            let image = node.images().find(&reference).await?;
            let snapshot = node.describe_snapshot(&name).await.ok();
            let found = [image.map(Snapshot::of_image), snapshot].into_iter().flatten();
            if let Some(found) = found.max_by_key(|found| found.image.created) {
                (newest, has_limits) = (Some(found.image), found.settings.is_some());
            }
        }
        let image = match newest {
            Some(image) => image,
            None if STOCK.contains(&name.as_str()) => node.default_image(None).await?,
            None if has_store => return Err(missing(written)),
            None => e2b.image("templateID", Some(&name), None).await?.ok_or_else(|| missing(written))?,
        };
        Ok(Self { name, image, has_limits })
    }

    pub fn size(&self) -> Size {
        if self.has_limits { Size::default() } else { size_of(&self.image) }
    }
}

fn size_of(image: &Image) -> Size {
    let number = |label| image.config.labels.get(label)?.parse().ok();
    Size { cpus: number(CPUS_LABEL), megabytes: number(MEGABYTES_LABEL) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_tag_is_no_tag() {
        assert_eq!(
            ["App:default", "app:latest", "app", "app:V1"].map(stored_name),
            ["app", "app", "app", "app:V1"]
        );
        assert_eq!(with_tag("lab.test:5000/app"), "lab.test:5000/app:default");
        assert!(covers("app", "app:v1") && covers("app:default", "app") && !covers("app:default", "app:v1"));
    }
}
