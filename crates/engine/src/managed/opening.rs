//! How an engine comes up and winds down.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arenite_egress::{Bounds, Gateway};
use arenite_isolation::{Backend, Facts, Limits};
use tokio::sync::Notify;
use tokio::task::{JoinSet, block_in_place};

use super::backends::PROBE;
use super::{
    Backends, Ballast, DEFAULT_WORKSPACE, Engine, Fittings, Flush, Folders, Launchers, Owner, Pool, Record,
    Sandbox, Shared, Store,
};
use crate::disk::{Reserve, Watch};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::images::{Image, Images};
use crate::{DataDir, Furnishings, Scratch};

/// Held, locked, by the one server of a data folder.
const LOCK_FILE: &str = "server.lock";

/// From before it listens until after it has stopped.
pub fn is_held_by_a_server(data: &std::path::Path) -> bool {
    File::open(data.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// All of an engine that has to be set up while the process has one thread.
pub struct Foundation {
    data: DataDir,
    /// The data folder that has the images.
    shared_data: DataDir,
    backends: Backends,
    launchers: Launchers,
    lock: File,
    fittings: Fittings,
    /// `None` where the sandboxes go with the server.
    ballast: Option<Ballast>,
    /// No sandbox is started while the machine has less memory free.
    pub memory_reserve: u64,
}

impl Foundation {
    /// With `temporary`, the sandboxes live there, and only the images come from `data`.
    pub fn lay(data: &DataDir, temporary: Option<&Scratch>, backends: Backends) -> Result<Self> {
        let shared_data = data.clone();
        let data = temporary.map_or(Ok(data.clone()), |scratch| DataDir::open(scratch.path()))?;
        let ballast = temporary.is_none().then(|| Ballast::of(data.path()));
        ballast.iter().for_each(|ballast| drop(ballast.trim()));
        let lock = File::create(data.join(LOCK_FILE)).step(format_args!("write in {:?}", data.path()))?;
        // The launchers of a server that was just killed need a moment to finish.
        let give_up = Instant::now() + Duration::from_secs(2);
        while lock.try_lock().is_err() {
            if Instant::now() > give_up {
                return Err(Error::invalid(format!(
                    "another server is running on {:?}; stop it, or pass another --data-dir",
                    data.path()
                )));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        arenite_isolation::make_room_for_cgroups();
        let memory_reserve = (crate::free_memory() / 20).clamp(64 << 20, 1 << 30);
        let launchers = Launchers::start(lock.as_fd(), temporary)?;
        Ok(Self {
            data,
            shared_data,
            backends,
            launchers,
            lock,
            fittings: Fittings::default(),
            ballast,
            memory_reserve,
        })
    }

    /// Every sandbox gets these at each start. The Python and the packages go only to those that lie on `base`.
    pub fn furnish(&mut self, furnishings: Furnishings, base: Option<Image>) {
        self.fittings = Fittings { furnishings, base };
    }

    pub fn data(&self) -> &DataDir {
        &self.data
    }
}

impl Engine {
    /// Opens the store, adopts the sandboxes that still run, and finishes what a crash cut short. Also
    /// returns the facts of a trial sandbox with `limits`. Needs Tokio's multi-threaded runtime.
    pub async fn open(
        foundation: Foundation,
        limits: Limits,
        bounds: Bounds,
        reserve: Reserve,
    ) -> Result<(Self, Facts)> {
        let Foundation { data, shared_data, backends, launchers, lock, fittings, ballast, memory_reserve } =
            foundation;
        let store = Store::open(&data.join("sandboxes.db"), ballast.clone())?;
        let records = store.all()?;
        clear_strays(&data, &records)?;
        let reserve = reserve.bytes(data.path())?;
        let (images, garbage) = (Images::new(&shared_data, reserve), Arc::new(Notify::new()));
        tokio::spawn(collect_layers(images.clone(), garbage.clone(), ballast.clone()));
        let mut shared = Shared {
            disk: Watch::start(data.path(), reserve)?,
            flush: ballast.as_ref().map(|_| Flush::of(data.path())).transpose()?,
            memory_reserve,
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
            _lock: lock,
        };
        let facts = shared.probe(backends, limits).await?;
        let shared = Arc::new(shared);
        for (name, quota) in shared.store.workspaces()? {
            *shared.workspace(&name).quota() = quota;
        }
        adopt(&shared, records).await;
        super::unanswered::recover(&shared);
        Ok((Self { workspace: shared.workspace(DEFAULT_WORKSPACE), shared }, facts))
    }

    /// Refuses further launches, stops every sandbox unless `keep_running`, and lets each owner finish.
    pub async fn close(&self, keep_running: bool) {
        self.shared.closed.store(true, Ordering::SeqCst);
        self.shared.drain_pool().await;
        let of_one = |engine: &Self| engine.workspace.sandboxes().values().cloned().collect::<Vec<_>>();
        let sandboxes: Vec<Sandbox> = self.workspaces().iter().flat_map(of_one).collect();
        for batch in sandboxes.chunks(32) {
            let stops: JoinSet<_> = batch
                .iter()
                .cloned()
                .map(|sandbox| async move {
                    let stopped = if keep_running { Ok(()) } else { sandbox.stop().await };
                    sandbox.retire().await;
                    stopped
                })
                .collect();
            for error in stops
                .join_all()
                .await
                .into_iter()
                .filter_map(Result::err)
                .filter(|error| error.kind != ErrorKind::NotFound)
            {
                tracing::error!(%error);
            }
        }
        let _ = self.shared.flush.as_ref().map(|_| self.shared.store.sync());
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
        // Its home may be someone's work, whose record a lost database has taken along.
        block_in_place(|| {
            if stray.id() == PROBE || stray.is_spare() { stray.remove() } else { stray.clear(true, true) }
        })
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
