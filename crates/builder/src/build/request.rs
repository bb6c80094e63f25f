//! What a build is asked for, and where it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use arenite_egress::Policy;
use arenite_image::oci::Reference;
use arenite_isolation::Limits;
use arenite_sandbox::Machine;

use super::running::RunningBuild;
use super::secrets::Secrets;
use crate::images::Images;

/// The labels of an image's start command, and of the command that says when that is ready. Each is a line for
/// the shell.
pub const START_LABEL: &str = "arenite.start";
pub const READY_LABEL: &str = "arenite.ready";

/// The base image's ready command would wait for another start command, so it is always replaced.
pub fn start_command_labels(start: &str, ready: Option<&str>) -> BTreeMap<String, String> {
    [(START_LABEL.into(), start.into()), (READY_LABEL.into(), ready.unwrap_or_default().into())].into()
}

pub struct Build {
    /// Starts the sandboxes of its steps.
    pub machine: Arc<Machine>,
    /// Of the workspace that gets the image.
    pub images: Images,
    pub name: Reference,
    pub other_names: Vec<Reference>,
    pub arguments: BTreeMap<String, String>,
    /// The stage that becomes the image. By default the last.
    pub target: Option<String>,
    pub secrets: Secrets,
    /// For the image, in place of any that its steps give those names.
    pub labels: BTreeMap<String, String>,
    /// Python modules that the image's sandboxes import before each program.
    pub preload: Vec<String>,
    pub use_cache: bool,
    pub network: Policy,
    pub limits: Limits,
    /// Its place among the workspace's builds.
    pub running: RunningBuild,
}

impl Build {
    /// With no arguments, with the cache, and with the public network.
    pub fn new(
        machine: Arc<Machine>,
        images: Images,
        name: Reference,
        limits: Limits,
        running: RunningBuild,
    ) -> Self {
        Self {
            machine,
            images,
            name,
            other_names: Vec::new(),
            arguments: BTreeMap::new(),
            target: None,
            secrets: Secrets::default(),
            labels: BTreeMap::new(),
            preload: Vec::new(),
            use_cache: true,
            network: Policy::PUBLIC,
            limits,
            running,
        }
    }
}
