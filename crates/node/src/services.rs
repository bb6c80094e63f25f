//! What the owners of all sandboxes work with.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arenite_builder::images::Images;
use arenite_catalog::{Catalog, Settings};
use arenite_common::{ErrorKind, Result};
use arenite_image::Image;
use arenite_sandbox::warm::cache::Owner;
use arenite_sandbox::{Environment, Machine, Mode, PythonOptions, SandboxSpec, WarmStarts};
use arenite_secrets::Secrets;
use tokio::sync::Semaphore;

use crate::defaults::ServerDefaults;
use crate::events::Journal;
use crate::registry::Registry;
use crate::resources::{Provisioner, Target};
use crate::volume_request::mount_of;

pub struct Services {
    pub machine: Arc<Machine>,
    pub catalog: Catalog,
    /// The owner's.
    pub images: Images,
    pub secrets: Secrets,
    pub defaults: ServerDefaults,
    pub provisioner: Provisioner,
    pub registry: Registry,
    /// Temporary where the sandboxes go with the server.
    pub mode: Mode,
    pub journal: Arc<Journal>,
    /// Bounds the threads and processes that stops take, as at a shutdown.
    pub stops: Semaphore,
    /// Bounds how many sandboxes save their memory at once, as at a shutdown.
    pub saves: Semaphore,
    /// Bounds the descriptors that sandboxes take while their programs end.
    pub endings: Semaphore,
    pub is_closing: AtomicBool,
}

impl Services {
    pub fn check_open(&self) -> Result<()> {
        if self.is_closing.load(Ordering::SeqCst) {
            return Err(ErrorKind::ShuttingDown.error("the server is shutting down"));
        }
        Ok(())
    }

    /// Fails unless another sandbox may be started.
    pub async fn check_may_launch(&self) -> Result<()> {
        self.check_open()?;
        self.catalog.check_health().await?;
        self.machine.check_room()
    }

    /// A named sandbox, as it is launched now. This may install its packages again, and note that in `settings`.
    pub async fn spec(
        &self,
        workspace: &str,
        settings: &mut Settings,
        image: Option<&Image>,
    ) -> Result<SandboxSpec> {
        let backend = self.machine.choose_backend(Some(settings.backend))?;
        let target = Target { defaults: &self.defaults, image, backend };
        let mut resources = self.provisioner.provide(&mut settings.resources, target).await?;
        resources
            .volumes
            .extend(settings.volumes.iter().map(|used| mount_of(used, self.machine.data.path())));
        Ok(SandboxSpec {
            image: image.cloned(),
            user: Some(settings.user.clone()),
            sudo: settings.sudo,
            env: environment(settings),
            network: settings.network.clone(),
            resources,
            memory_files: self.memory_files(workspace),
            ..SandboxSpec::new(Some(backend), settings.limits)
        })
    }

    /// Every sandbox has these, whatever its options, so that any can take a spare.
    pub fn memory_files(&self, workspace: &str) -> Option<Owner> {
        Some(Owner { data: self.provisioner.data().path().into(), workspace: workspace.into() })
    }

    pub fn warm_starts(&self, settings: &Settings) -> WarmStarts {
        let own = PythonOptions { preload: settings.preload.clone(), cold: settings.cold };
        WarmStarts::new(own.with_defaults(&self.defaults.python), &settings.limits)
    }
}

pub fn environment(settings: &Settings) -> Environment {
    let placeholders = settings.secrets.iter().map(|grant| (&grant.variable, &grant.placeholder));
    settings.env.iter().chain(placeholders).map(|(name, value)| (name.into(), value.into())).collect()
}
