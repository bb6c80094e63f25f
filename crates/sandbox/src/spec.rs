//! What a sandbox is, and where it goes. `run`, batches, builds and servers all describe theirs with these.

use std::path::PathBuf;

use arenite_egress::Policy;
use arenite_image::Image;
use arenite_isolation::{Area, Backend, BuildStep, Limits, Restore, Script};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::resources::HostResources;
use crate::warm::cache::Owner;

#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// Tried in this order. Only one that this machine does not allow is passed over.
    pub backends: Vec<Backend>,
    /// `None` is the `host` image.
    pub image: Option<Image>,
    /// By default the image's user, else root.
    pub user: Option<String>,
    pub sudo: bool,
    pub limits: Limits,
    /// Given to every command.
    pub env: Environment,
    pub network: Policy,
    /// Whether to refuse a back end that has neither network nor ports.
    pub needs_network: bool,
    pub resources: HostResources,
    pub build_step: BuildStep,
    /// Without this, Python starts cold and preloads nothing.
    pub memory_files: Option<Owner>,
    pub restore: Option<Restore>,
}

impl SandboxSpec {
    /// A sandbox on the `host` image, with no network. With no `backend`, the first that works is taken.
    pub fn new(backend: Option<Backend>, limits: Limits) -> Self {
        let backends = match backend {
            Some(chosen) => vec![chosen],
            None => Backend::AUTO.into(),
        };
        Self {
            backends,
            image: None,
            user: None,
            sudo: false,
            limits,
            env: Environment::new(),
            network: Policy::default(),
            needs_network: false,
            resources: HostResources::default(),
            build_step: BuildStep::default(),
            memory_files: None,
            restore: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// It runs one command, and ends with the process that launched it.
    OneCommand,
    /// It outlives its launcher, but its files need not survive a power cut.
    Temporary,
    Durable,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Place {
    /// Unique on this machine.
    pub id: String,
    pub mode: Mode,
    /// For what lasts only while the sandbox runs. It must exist.
    pub folder: PathBuf,
    /// For what it writes. What an earlier launch has left there shows again.
    pub rootfs: Area,
    /// Keeps what it writes in its user's home apart.
    pub home: Option<Area>,
    /// The data folder's images.
    pub images: PathBuf,
    /// The `native` back end writes this as it starts the sandbox. The others ignore it.
    pub script: Option<Script>,
}
