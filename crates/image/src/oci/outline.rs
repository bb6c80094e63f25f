//! An image's configuration and the list of its layers, wherever they were read from.

use std::io;

use super::documents::ImageConfig;
use super::host_label;
use crate::archive::Extent;
use crate::error::refused;
use crate::{Config, MOST_LAYERS, digest};

/// An image, all but its layers' content.
pub struct Outline {
    pub digest: Option<String>,
    pub config: Config,
    /// Whether its layers lie on the `host` image.
    pub on_host: bool,
    pub layers: Vec<LayerOutline>,
}

#[derive(Clone)]
pub struct LayerOutline {
    /// The digest of its archive, decompressed.
    pub diff_id: String,
    pub size: u64,
    pub(super) location: Location,
}

#[derive(Clone)]
pub(super) enum Location {
    Blob(String),
    File(Extent),
}

impl Outline {
    pub(super) fn new(config: &[u8], locations: Vec<(Location, u64)>) -> io::Result<Self> {
        let config = ImageConfig::parse(config)?;
        let diff_ids = config.diff_ids();
        if diff_ids.len() != locations.len() {
            return Err(refused(format!(
                "it has {} layers, and its configuration lists {}",
                locations.len(),
                diff_ids.len()
            )));
        }
        if locations.len() + 2 > MOST_LAYERS {
            return Err(refused(format!("it has over {} layers", MOST_LAYERS - 2)));
        }
        let layer = |(diff_id, (location, size)): (&String, _)| {
            Ok(LayerOutline { diff_id: digest::parse(diff_id)?.into(), size, location })
        };
        let layers = diff_ids.iter().zip(locations).map(layer).collect::<io::Result<_>>()?;
        let mut config = config.settings()?;
        let on_host = host_label::take(&mut config)?;
        Ok(Self { digest: None, config, on_host, layers })
    }
}
