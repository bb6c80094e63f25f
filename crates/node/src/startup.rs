//! How a node starts, and how it shuts down.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arenite_builder::images::{Collector, Images};
use arenite_catalog::{Catalog, DEFAULT_WORKSPACE, EmergencySpace, Record, Retention};
use arenite_common::{Context, DataDir, ErrorKind, Result, off_runtime, on_disk};
use arenite_egress::Bounds;
use arenite_isolation::Facts;
use arenite_sandbox::launcher::Launchers;
use arenite_sandbox::{Backends, Folders, Machine, MachineConfig, Mode, Reserve, Scratch, descriptor_limit};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, timeout};

use crate::defaults::{HOST_USER, ServerDefaults};
use crate::events::{Journal, Meters};
use crate::node::{Node, ServerState};
use crate::owner::Owner;
use crate::pool::{Pool, PoolSize, Shape, can_be_pooled};
use crate::registry::Registry;
use crate::resources::Provisioner;
use crate::server_lock::ServerLock;
use crate::services::Services;
use crate::tokens::Tokens;
use crate::unanswered::Unanswered;

/// How often a shutdown says how far it has come.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// The first step of a node's start, which is taken while the process has no thread or child.
pub struct Startup {
    /// Where the sandboxes are.
    data: DataDir,
    /// The data folder that has the images.
    lasting_data: DataDir,
    mode: Mode,
    launchers: Launchers,
    lock: ServerLock,
}

pub struct NodeConfig {
    pub backends: Backends,
    pub defaults: ServerDefaults,
    /// What no sandbox's outbound policy can widen.
    pub network: Bounds,
    pub disk_reserve: Reserve,
    /// No sandbox is started while the machine has less memory free.
    pub memory_reserve: Option<u64>,
    /// The longest that a client's build may take.
    pub build_timeout: Duration,
    pub events: Retention,
}

impl Startup {
    /// Locks the data folder, and starts the launchers. With `temporary`, the sandboxes live there, and only the
    /// images come from `data`. `on_wait` is called if another server has yet to finish shutting down.
    pub fn begin(data: &DataDir, temporary: Option<&Scratch>, on_wait: impl FnOnce()) -> Result<Self> {
        let (own_data, mode) = match temporary {
            Some(scratch) => (DataDir::open(scratch.path())?, Mode::Temporary),
            None => {
                let _ = EmergencySpace::of(data.path()).adjust();
                (data.clone(), Mode::Durable)
            }
        };
        let lock = ServerLock::take(own_data.path(), on_wait)?;
        arenite_isolation::make_room_for_cgroups();
        let launchers = Launchers::start(lock.as_fd(), temporary).step("start a launcher process")?;
        Ok(Self { data: own_data, lasting_data: data.clone(), mode, launchers, lock })
    }

    pub fn data(&self) -> &DataDir {
        &self.data
    }
}

impl Node {
    /// Opens the catalog, adopts the sandboxes that still run, and finishes what a crash cut short. Also returns
    /// the facts of a trial sandbox. Needs Tokio's multi-threaded runtime.
    pub async fn open(
        startup: Startup,
        config: NodeConfig,
        meters: Option<Arc<dyn Meters>>,
    ) -> Result<(Self, Facts)> {
        let Startup { data, lasting_data, mode, launchers, lock } = startup;
        let catalog = match mode {
            Mode::Durable => Catalog::for_server(&data).await?,
            _ => Catalog::for_temporary_server(&data, &lasting_data),
        };
        catalog.abandon_unfinished_groups().await?;
        let records = catalog.sandboxes().await?;
        block_in_place(|| clear_strays(&data, &records))?;

        let images = Images::new(&lasting_data, catalog.clone(), config.disk_reserve.bytes(data.path())?);
        images.set_server_default(config.defaults.image.as_deref().unwrap_or_default())?;
        let collector = images.collector().clone();
        catalog.on_eviction(move || collector.note_eviction());
        let emergency_space = (mode == Mode::Durable).then(|| EmergencySpace::of(data.path()));
        let pool = Pool::new();
        tokio::spawn(collect_layers(images.collector().clone(), emergency_space, pool.clone()));

        let provisioner = Provisioner::new(lasting_data.clone(), config.network.private.clone());
        let image = config.defaults.python_image.as_ref();
        let mut resources = config.defaults.resources_for(image);
        if let Some(project) = &config.defaults.project {
            resources.project = Some(project.overlay(image, &lasting_data));
        }
        let machine = MachineConfig {
            data,
            images: lasting_data.images(),
            backends: config.backends,
            network: config.network,
            disk_reserve: config.disk_reserve,
            memory_reserve: config.memory_reserve,
            limits: config.defaults.limits,
            resources,
        };
        let (machine, facts) = Machine::start(launchers, machine).await?;
        let journal = Journal::start(catalog.clone(), config.events, meters);
        let services = Arc::new(Services {
            machine,
            secrets: arenite_secrets::Secrets::new(catalog.clone(), &lasting_data),
            catalog,
            images,
            defaults: config.defaults,
            provisioner,
            registry: Registry::default(),
            mode,
            journal,
            stops: Semaphore::new(32),
            saves: Semaphore::new(16),
            endings: Semaphore::new((descriptor_limit() / 32).max(16)),
            is_closing: false.into(),
        });
        adopt(&services, &pool, records).await;
        let server = ServerState {
            lock,
            pool,
            tokens: Tokens::default(),
            unanswered: block_in_place(|| Unanswered::recover(services.clone())),
            volume_files: Arc::default(),
            workspaces: Mutex::default(),
            build_timeout: config.build_timeout,
        };
        let node = Self::new(services, server.into(), DEFAULT_WORKSPACE);
        for name in node.services.catalog.workspace_names().await? {
            node.workspace(&name);
        }
        for token in node.services.catalog.tokens().await? {
            node.server.tokens.insert(token);
        }
        node.recover_volumes().await?;
        Ok((node, facts))
    }

    /// Keeps sandboxes ready from now on, at first with the server's defaults.
    pub fn start_pool(&self, size: PoolSize) {
        let limits = self.default_limits();
        let is_usual_pooled = self.choose_backend(None).is_ok_and(|backend| can_be_pooled(backend, &limits));
        let mut expected = None;
        if is_usual_pooled && self.services.defaults.image.is_none() {
            expected = Some(Shape {
                workspace: DEFAULT_WORKSPACE.into(),
                image: None,
                user: HOST_USER.into(),
                limits,
                sudo: false,
                has_network: true,
            });
        }
        self.server.pool.start(&self.services, size, expected);
    }

    /// Fails, with the reason, if the server itself is broken or on its way down.
    pub async fn check_health(&self) -> Result<()> {
        let Services { machine, catalog, .. } = &*self.services;
        self.services.check_open()?;
        machine.launchers.check()?;
        catalog.check_health().await?;
        let access = block_in_place(|| rustix::fs::access(machine.data.path(), rustix::fs::Access::WRITE_OK));
        access.step("write in the data folder")
    }

    pub fn is_closing(&self) -> bool {
        self.services.check_open().is_err()
    }

    /// Refuses further launches, and tells other processes to wait for the end of [`Self::close`].
    pub fn begin_closing(&self) {
        self.services.is_closing.store(true, Ordering::SeqCst);
        let _ = on_disk(|| self.server.lock.announce_shutdown());
    }

    /// Ends the builds, and every sandbox's processes unless `keep_running`. No file of a sandbox is removed.
    pub async fn close(&self, keep_running: bool) {
        self.begin_closing();
        let mut endings = JoinSet::new();
        let mut running = 0;
        for sandbox in self.services.registry.all() {
            running += usize::from(!sandbox.state().is_stopped());
            endings.spawn(async move {
                let halted = if keep_running { Ok(()) } else { sandbox.halt().await };
                sandbox.retire().await;
                halted
            });
        }
        for node in self.workspaces() {
            for build in node.builds().list() {
                let node = node.clone();
                endings.spawn(async move { node.builds().cancel(&build.id).await });
            }
        }
        if keep_running {
            tracing::info!(running, "shutting down; the sandboxes go on running");
        } else {
            tracing::info!(
                running,
                "shutting down: stopping the sandboxes, and writing their files to the disk"
            );
        }
        self.server.pool.drain(&self.services).await;
        self.server.volume_files.end_all().await;
        let mut progress = tokio::time::interval_at(Instant::now() + PROGRESS_EVERY, PROGRESS_EVERY);
        while !endings.is_empty() {
            tokio::select! {
                ended = endings.join_next() => match ended {
                    Some(Ok(Err(error))) if error.kind != ErrorKind::NotFound => tracing::error!(%error),
                    _ => {}
                },
                _ = progress.tick() => tracing::info!(left = endings.len(), "still stopping sandboxes"),
            }
        }
        self.services.journal.close().await;
        if let Err(error) = self.services.catalog.close().await {
            tracing::error!(%error);
        }
        let machine = self.services.machine.clone();
        let mut unmounted = tokio::task::spawn_blocking(move || machine.finish_unmounting());
        while timeout(PROGRESS_EVERY, &mut unmounted).await.is_err() {
            tracing::info!("still waiting for the disk");
        }
    }
}

async fn collect_layers(collector: Collector, emergency_space: Option<EmergencySpace>, pool: Arc<Pool>) {
    loop {
        let (round, emergency_space) = (collector.clone(), emergency_space.clone());
        let collected = off_runtime(move || {
            if let Some(emergency_space) = emergency_space {
                let _ = emergency_space.adjust();
            }
            round.collect()
        });
        if let Err(error) = collected.await {
            tracing::warn!(%error);
        }
        pool.review_soon();
        collector.requested().await;
        // Many deletions share one round, and each is on the disk before its layers go.
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Ends the sandboxes that have a folder and no record.
fn clear_strays(data: &DataDir, records: &[Record]) -> Result<()> {
    let known: BTreeSet<&str> = records.iter().map(|record| record.id.as_str()).collect();
    for folders in Folders::all_in(data.path()) {
        if folders.is_temporary() {
            // A create stores its record before it takes the folder of its spare.
            let is_taken = known.contains(folders.id());
            if is_taken && folders.move_to(&Folders::of(data.path(), folders.id())).is_ok() {
                continue;
            }
            folders.remove().step("clear a stray sandbox")?;
        } else if !known.contains(folders.id()) {
            // Its files may be someone's work, whose record a lost database has taken along.
            folders.end().step("clear a stray sandbox")?;
        }
    }
    Ok(())
}

/// Gives each stored sandbox an owner.
async fn adopt(services: &Arc<Services>, pool: &Arc<Pool>, records: Vec<Record>) {
    let mut patience = Duration::from_secs(3);
    // Each takes a few descriptors meanwhile, and one that gets none would be taken for dead.
    let at_once = (descriptor_limit() / 512).clamp(1, 8);
    for batch in records.chunks(at_once) {
        // Nothing is sent. The channel closes when all have been adopted.
        let (unfinished, mut adopted) = mpsc::channel::<()>(1);
        for record in batch {
            let (mut owner, inbox) = Owner::new(services.clone(), pool.clone(), record.clone());
            let unfinished = unfinished.clone();
            tokio::spawn(async move {
                owner.adopt().await;
                drop(unfinished);
                owner.run(inbox).await;
            });
        }
        drop(unfinished);
        // An agent that does not answer holds up only its own sandbox.
        if timeout(patience, adopted.recv()).await.is_err() {
            patience = (patience / 2).max(Duration::from_millis(50));
        }
    }
}
