//! What the operator gives to every sandbox of a server, and to those whose creator does not choose.

use std::time::Duration;

use arenite_image::Image;
use arenite_isolation::Limits;
use arenite_project::Project;
use arenite_sandbox::{HostResources, PythonOptions};

/// Who runs a sandbox on the `host` image, unless its creator chooses.
pub const HOST_USER: &str = "sandbox-agent";

pub struct ServerDefaults {
    pub limits: Limits,
    /// The name of one of the owner's images. `None` is `host`.
    pub image: Option<String>,
    /// Given at each start.
    pub resources: HostResources,
    /// What the packages of `resources` were installed from.
    pub requirements: Vec<String>,
    pub project: Option<Project>,
    /// The image that the Python and the packages of `resources` are for. `None` is `host`.
    pub python_image: Option<Image>,
    /// How long a cell has to end after an interrupt.
    pub interrupt_grace: Duration,
    pub python: PythonOptions,
}

impl ServerDefaults {
    /// For a sandbox on `image`, where `None` is `host`.
    pub(crate) fn resources_for(&self, image: Option<&Image>) -> HostResources {
        let python_fits = match (image, &self.python_image) {
            (None, base) => base.is_none(),
            (Some(image), None) => image.on_host,
            (Some(image), Some(base)) => {
                image.on_host == base.on_host && image.layers.starts_with(&base.layers)
            }
        };
        let mut resources = self.resources.clone();
        if !python_fits {
            resources.python = None;
            resources.packages = None;
        }
        resources
    }
}
