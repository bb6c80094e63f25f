//! How an engine comes up and winds down.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::sync::atomic::Ordering;
use std::time::Duration;

use arenite_builder::images::{Image, Images};
use arenite_common::{Context, DataDir, ErrorKind, Result};
use arenite_egress::{Bounds, Gateway};
use arenite_isolation::{Backend, Facts, Limits, Unenforced, Unmounter};
use arenite_sandbox::{DiskMonitor, HostResources, Reserve, Scratch};
use tokio::sync::{Notify, Semaphore};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::Instant;

use super::{Backends, Ballast, DEFAULT_WORKSPACE, Node, Fittings, Folders, Launchers, Owner, Pool, Record, Sandbox, ServerLock, Shared, State, Store};
use super::backends::PROBE;

/// How often a shutdown says how far it has come.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// All of an engine that has to be set up while the process has no thread or child.
pub struct Foundation {
    data: DataDir,
    /// The data folder that has the images.
    shared_data: DataDir,
    backends: Backends,
    launchers: Launchers,
    lock: ServerLock,
    fittings: Fittings,
    /// `None` where the sandboxes go with the server.
    ballast: Option<Ballast>,
    /// No sandbox is started while the machine has less memory free.
    pub memory_reserve: u64,
    /// The longest that a client's build may take.
    pub build_timeout: Duration,
}

impl Foundation {
    /// With `temporary`, the sandboxes live there, and only the images come from `data`. `on_wait` is
    /// called if another server has yet to finish shutting down there.
    pub fn lay(
        data: &DataDir,
        temporary: Option<&Scratch>,
        backends: Backends,
        on_wait: impl FnOnce(),
    ) -> Result<Self> {
        let shared_data = data.clone();
        let data = temporary.map_or(Ok(data.clone()), |scratch| DataDir::open(scratch.path()))?;
        let ballast = temporary.is_none().then(|| Ballast::of(data.path()));
        ballast.iter().for_each(|ballast| drop(ballast.trim()));
        let lock = ServerLock::take(data.path(), on_wait)?;
        arenite_isolation::make_room_for_cgroups();
        let memory_reserve = (arenite_sandbox::free_memory() / 20).clamp(64 << 20, 1 << 30);
        let launchers = Launchers::start(lock.as_fd(), temporary).step("start a launcher process")?;
        Ok(Self {
            data,
            shared_data,
            backends,
            launchers,
            lock,
            fittings: Fittings::default(),
            ballast,
            memory_reserve,
            build_timeout: arenite_builder::build::USUAL_BUILD_TIMEOUT,
        })
    }

    /// Every sandbox gets these at each start. The Python and the packages go only to those that lie on `base`.
    pub fn furnish(&mut self, furnishings: HostResources, base: Option<Image>) {
        self.fittings = Fittings { furnishings, base };
    }

    pub fn data(&self) -> &DataDir {
        &self.data
    }
}

impl Node {
    /// Opens the store, adopts the sandboxes that still run, and finishes what a crash cut short. Also
    /// returns the facts of a trial sandbox with `limits`. Needs Tokio's multi-threaded runtime.
    pub async fn open(
        foundation: Foundation,
        limits: Limits,
        bounds: Bounds,
        reserve: Reserve,
    ) -> Result<(Self, Facts)> {
        let Foundation {
            data,
            shared_data,
            backends,
            launchers,
            lock,
            fittings,
            ballast,
            memory_reserve,
            ..
        } = foundation;
        let store = Store::open(&data.join("sandboxes.db"), ballast.clone())?;
        let records = store.all()?;
        clear_strays(&data, &records)?;
        let reserve = reserve.bytes(data.path())?;
        let (images, garbage) = (Images::new(&shared_data, reserve), Arc::new(Notify::new()));
        tokio::spawn(collect_layers(images.clone(), garbage.clone(), ballast.clone()));
        let mut shared = Shared {
            disk: Watch::start(data.path(), reserve)?,
            durable: ballast.is_some(),
            unmounter: Unmounter::start(arenite_sandbox::descriptor_limit() / 32).step("start a thread")?,
            stops: Semaphore::new(32),
            unenforced: Unenforced::default(),
            memory_reserve,
            build_timeout: foundation.build_timeout,
            pool: Pool::default(),
            unanswered: super::Unanswered::new(&data),
            workspaces: Mutex::default(),
            tokens: Mutex::new(
                store.tokens()?.into_iter().map(|token| (token.digest.clone(), token)).collect(),
            ),
            data,
            image_folder: shared_data.images(),
            images,
            garbage,
            backend: Backend::Native,
            weakest: Backend::Native,
            launchers,
            fittings,
            store,
            sandboxes: Mutex::default(),
            secrets: Mutex::default(),
            gateway: Gateway::new(bounds),
            network: Ok(()),
            closed: false.into(),
            lock,
        };
        let facts = shared.probe(backends, limits).await?;
        shared.unenforced = facts.unenforced;
        let shared = Arc::new(shared);
        for (name, quota) in shared.store.workspaces()? {
            *shared.workspace(&name).quota() = quota;
        }
        adopt(&shared, records).await;
        super::unanswered::recover(&shared);
        Ok((Self { workspace: shared.workspace(DEFAULT_WORKSPACE), shared }, facts))
    }

    /// Fails, with the reason, if the server itself is broken or on its way down.
    pub fn check_health(&self) -> Result<()> {
        self.shared.check_open()?;
        self.shared.launchers.check()?;
        self.shared.store.check()?;
        let data = self.shared.data.path();
        rustix::fs::access(data, rustix::fs::Access::WRITE_OK).step("write in the data folder")
    }

    pub fn is_closing(&self) -> bool {
        self.shared.check_open().is_err()
    }

    /// Refuses further launches, and tells other processes to wait for the end of [`Self::close`].
    pub fn begin_closing(&self) {
        self.shared.closed.store(true, Ordering::SeqCst);
        let _ = self.shared.lock.announce_shutdown();
    }

    /// Ends every sandbox's processes unless `keep_running`, and lets each owner finish. No file is removed.
    pub async fn close(&self, keep_running: bool) {
        self.begin_closing();
        let mut halts = JoinSet::new();
        let mut running = 0;
        for engine in self.workspaces() {
            for sandbox in engine.workspace.sandboxes().values() {
                let sandbox = sandbox.clone();
                running += usize::from(sandbox.state() != State::Stopped);
                halts.spawn(async move {
                    let halted = if keep_running { Ok(()) } else { sandbox.halt().await };
                    sandbox.retire().await;
                    halted
                });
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
        self.shared.drain_pool().await;
        let mut progress = tokio::time::interval_at(Instant::now() + PROGRESS_EVERY, PROGRESS_EVERY);
        while !halts.is_empty() {
            tokio::select! {
                halted = halts.join_next() => match halted {
                    Some(Ok(Err(error))) if error.kind != ErrorKind::NotFound => tracing::error!(%error),
                    _ => {}
                },
                _ = progress.tick() => tracing::info!(left = halts.len(), "still stopping sandboxes"),
            }
        }
        if self.shared.durable
            && let Err(error) = self.shared.store.sync()
        {
            tracing::error!(%error);
        }
        let shared = self.shared.clone();
        let mut unmounted = tokio::task::spawn_blocking(move || shared.unmounter.finish());
        while tokio::time::timeout(PROGRESS_EVERY, &mut unmounted).await.is_err() {
            tracing::info!("still waiting for the disk");
        }
    }
}

/// Each round reads every sandbox's record, so many deletions share one.
async fn collect_layers(images: Images, garbage: Arc<Notify>, ballast: Option<Ballast>) {
    loop {
        ballast.iter().for_each(|ballast| drop(ballast.trim()));
        let images = images.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || images.collect()).await {
            tracing::warn!(%error);
        }
        garbage.notified().await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Ends the sandboxes that have a folder and no record.
fn clear_strays(data: &DataDir, records: &[Record]) -> Result<()> {
    let known: BTreeSet<&str> = records.iter().map(|record| record.id.as_str()).collect();
    for stray in
        Folders::all_in(data.path()).filter(|folders| folders.is_spare() || !known.contains(folders.id()))
    {
        // Its files may be someone's work, whose record a lost database has taken along.
        block_in_place(|| if stray.id() == PROBE || stray.is_spare() { stray.remove() } else { stray.end() })
            .step("clear a stray sandbox")?;
    }
    Ok(())
}

/// Gives each stored sandbox an owner.
async fn adopt(shared: &Arc<Shared>, records: Vec<Record>) {
    let mut patience = Duration::from_secs(3);
    for record in records {
        let (name, workspace) = (record.name.clone(), shared.workspace(&record.workspace));
        let (sandbox, inbox) = Sandbox::new(record);
        workspace.sandboxes().insert(name, sandbox.clone());
        let mut owner = Owner::new(shared.clone(), sandbox);
        let (done, adopted) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            owner.adopt().await;
            let _ = done.send(());
            owner.run(inbox).await;
        });
        // An agent that does not answer holds up only its own sandbox.
        if tokio::time::timeout(patience, adopted).await.is_err() {
            patience = (patience / 2).max(Duration::from_millis(50));
        }
    }
}
