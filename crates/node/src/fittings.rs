//! What the operator gives to every sandbox of a server.

use arenite_builder::images::Image;
use arenite_isolation::Layout;
use arenite_sandbox::{HostResources, default_environment};

use super::Settings;

#[derive(Default)]
pub(super) struct Fittings {
    pub furnishings: HostResources,
    /// The image that the Python and the packages are for. `None` is `host`.
    pub base: Option<Image>,
}

impl Fittings {
    pub fn of(&self, settings: &Settings, image: Option<&Image>) -> HostResources {
        let lies_on_base = match (image, &self.base) {
            (None, base) => base.is_none(),
            (Some(image), None) => image.on_host,
            (Some(image), Some(base)) => {
                image.on_host == base.on_host && image.layers.starts_with(&base.layers)
            }
        };
        match (settings.for_build, lies_on_base) {
            (true, _) => HostResources::default(),
            (false, true) => self.furnishings.clone(),
            (false, false) => HostResources { python: None, packages: None, ..self.furnishings.clone() },
        }
    }
}

/// The layout is stored, so a sandbox keeps its variables under a server that has other options.
pub(super) fn note_in(layout: &mut Layout, furnishings: &HostResources) {
    furnishings.arrange(layout);
    let variables = furnishings.variables(layout, &default_environment(layout, None));
    layout.env.extend(
        variables.iter().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())),
    );
}
