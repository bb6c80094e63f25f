//! What all the sandboxes of a server or a build share: the launchers, the back end, the disk and the network.

use std::path::PathBuf;
use std::sync::Arc;

use arenite_common::{Context, DataDir, Error, Result, sandbox_id};
use arenite_egress::{Bounds, Gateway, Policy};
use arenite_isolation::{Backend, Facts, HeldMounts, Limits, Running, Unenforced, Unmounter};
use tokio::task::block_in_place;

use crate::backends::Backends;
use crate::disk::{self, DiskEnforcer, DiskMonitor, Reserve, StartKind};
use crate::environment::Environment;
use crate::folders::Folders;
use crate::instance::{Instance, check_network};
use crate::launcher::Launchers;
use crate::resources::HostResources;
use crate::spec::{Mode, Place, SandboxSpec};
use crate::{capacity, descriptors};

pub struct MachineConfig {
    /// Where the sandboxes' folders are.
    pub data: DataDir,
    pub images: PathBuf,
    pub backends: Backends,
    /// What no sandbox's policy can widen.
    pub network: Bounds,
    pub disk_reserve: Reserve,
    /// No sandbox is started while less memory is free. By default a twentieth of what is free now.
    pub memory_reserve: Option<u64>,
    /// For the trial sandbox.
    pub limits: Limits,
    pub resources: HostResources,
}

pub struct Machine {
    pub data: DataDir,
    pub launchers: Launchers,
    pub disk: Arc<DiskMonitor>,
    pub gateway: Arc<Gateway>,
    /// The limits that sandboxes of the usual back end are not held to.
    pub unenforced: Unenforced,
    images: PathBuf,
    backend: Backend,
    weakest: Backend,
    /// Whether sandboxes of the usual back end can have a network here, and if not, why.
    network: Result<()>,
    memory_reserve: u64,
    unmounter: Unmounter,
}

/// A running sandbox. Its disk limits are enforced for as long as `disk` lives.
pub struct Attached {
    pub instance: Instance,
    pub disk: Option<Arc<DiskEnforcer>>,
}

/// The bytes that a sandbox has written. `None` where they cannot be measured.
#[derive(Default)]
pub struct DiskUsage {
    pub outside_home: Option<u64>,
    pub home: Option<u64>,
}

impl Machine {
    /// Chooses a back end by starting a trial sandbox, whose facts it also returns. Needs Tokio's
    /// multi-threaded runtime.
    pub async fn start(launchers: Launchers, config: MachineConfig) -> Result<(Arc<Self>, Facts)> {
        let MachineConfig { data, images, backends, limits, resources, .. } = config;
        let spec =
            SandboxSpec { backends: backends.candidates()?, resources, ..SandboxSpec::new(None, limits) };
        let mut machine = Self {
            disk: DiskMonitor::start(data.path(), config.disk_reserve.bytes(data.path())?)?,
            data,
            images,
            launchers,
            gateway: Gateway::new(config.network),
            unenforced: Unenforced::default(),
            backend: Backend::Native,
            weakest: Backend::Native,
            network: Ok(()),
            memory_reserve: config
                .memory_reserve
                .unwrap_or((capacity::free_memory() / 20).clamp(64 << 20, 1 << 30)),
            unmounter: Unmounter::start(descriptors::descriptor_limit() / 32).step("start a thread")?,
        };
        let folders = Folders::of_spare(machine.data.path(), &sandbox_id());
        let trial = machine.launch(&spec, &folders, Mode::Temporary).await;
        if let Ok(facts) = &trial {
            machine.backend = facts.backend;
            machine.weakest = backends.weakest.unwrap_or(facts.backend);
            machine.unenforced = facts.unenforced;
            machine.network = machine.try_network(&folders, facts);
        }
        block_in_place(|| folders.remove()).step("remove a sandbox")?;
        Ok((Arc::new(machine), trial?))
    }

    fn try_network(&self, folders: &Folders, facts: &Facts) -> Result<()> {
        check_network(facts.backend)?;
        self.connect(folders, facts.clone(), Environment::new())?.set_network(Policy::PUBLIC)
    }

    /// The back end that a client gets which asks for `wanted`.
    pub fn choose_backend(&self, wanted: Option<Backend>) -> Result<Backend> {
        let (backend, weakest) = (wanted.unwrap_or(self.backend), self.weakest);
        if backend < weakest {
            return Err(Error::invalid(format!(
                "this server allows no back end weaker than {weakest}; its operator can allow {backend} with --min-backend"
            )));
        }
        Ok(backend)
    }

    /// Fails, with the reason, where sandboxes of that back end can have neither network nor ports.
    pub fn check_network(&self, backend: Backend) -> Result<()> {
        if backend == self.backend { self.network.clone() } else { check_network(backend) }
    }

    /// Fails unless there are memory and descriptors for another sandbox.
    pub fn check_room(&self) -> Result<()> {
        descriptors::check_descriptors_for_launch()?;
        capacity::check_memory(self.memory_reserve)
    }

    /// Has a launcher process start the sandbox. Whatever comes of it, the caller later ends `folders`.
    pub async fn launch(&self, spec: &SandboxSpec, folders: &Folders, mode: Mode) -> Result<Facts> {
        block_in_place(|| folders.prepare())
            .map_err(|cause| Error::of_file("make the sandbox's folders", &cause))?;
        let place = Place {
            id: folders.id().into(),
            mode,
            folder: folders.live(),
            rootfs: folders.rootfs(),
            home: folders.separate_home(),
            images: self.images.clone(),
            script: None,
        };
        self.launchers.launch(spec, &place).await
    }

    fn connect(&self, folders: &Folders, facts: Facts, env: Environment) -> Result<Instance> {
        let running =
            block_in_place(|| Running::find(&folders.live(), facts.backend)).step("reach the sandbox")?;
        Ok(Instance::new(running, facts, env, self.gateway.clone()))
    }

    /// Connects to the sandbox that runs in `folders`, whoever launched it. It has no network yet.
    pub fn attach(
        &self,
        folders: &Folders,
        facts: Facts,
        env: Environment,
        limits: &Limits,
        start: StartKind,
    ) -> Result<Attached> {
        let instance = self.connect(folders, facts, env)?;
        if start == StartKind::Adopted
            && let Err(error) = instance.recover_limits(folders, limits)
        {
            tracing::error!(sandbox = folders.id(), %error, "its limits could not be restored");
        }
        let (rootfs, home) = (folders.rootfs(), folders.separate_home());
        let disk = DiskEnforcer::start(&self.disk, instance.clone(), rootfs, home, limits, start);
        Ok(Attached { instance, disk })
    }

    pub async fn disk_usage(&self, folders: &Folders, home_is_layer: bool) -> DiskUsage {
        let rootfs = disk::measure(&folders.rootfs(), disk::skipped_folders(true)).await;
        let home = disk::measure(&folders.home(), disk::skipped_folders(home_is_layer)).await;
        DiskUsage { outside_home: rootfs.ok().map(|size| size.bytes), home: home.ok().map(|size| size.bytes) }
    }

    /// For a stopped sandbox: refuses disk limits that its files do not fit in, and does all else that can fail.
    /// Whatever comes of it, the caller then calls [`Self::finish_disk_limits`].
    pub async fn prepare_disk_limits(
        &self,
        folders: &Folders,
        home_is_layer: bool,
        old: &Limits,
        new: &Limits,
        mode: Mode,
    ) -> Result<()> {
        let durable = mode == Mode::Durable;
        let rootfs = disk::Resize {
            area: folders.rootfs(),
            is_layer: true,
            name: "outside the home",
            old: old.disk,
            new: new.disk,
        };
        let home = disk::Resize {
            area: folders.home(),
            is_layer: home_is_layer,
            name: "in the home",
            old: old.home_disk,
            new: new.home_disk,
        };
        rootfs.prepare(&self.disk, durable).await?;
        home.prepare(&self.disk, durable).await
    }

    /// Keeps what was prepared for the `stored` limits, and removes the rest.
    pub fn finish_disk_limits(&self, folders: &Folders, stored: &Limits, mode: Mode) -> Result<()> {
        let durable = mode == Mode::Durable;
        block_in_place(|| {
            folders.rootfs().finish_resize(stored.disk, durable)?;
            folders.home().finish_resize(stored.home_disk, durable)
        })
        .step("switch to the sandbox's resized disk")
    }

    /// An unmount waits for the disk, so it is done later, in a batch with others.
    pub fn unmount_soon(&self, mounts: Option<HeldMounts>) {
        if let Some(mounts) = mounts {
            block_in_place(|| self.unmounter.add(mounts));
        }
    }

    /// Blocks until all is unmounted.
    pub fn finish_unmounting(&self) {
        self.unmounter.finish();
    }
}
