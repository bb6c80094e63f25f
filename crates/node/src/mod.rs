//! Named sandboxes: they are stored, can be stopped and started, and outlive the server.
//!
//! Locks are taken in this order: the turn to change a quota, a workspace's quota or ledger, an index of
//! sandboxes, then what one sandbox has published.

mod audit;
mod backends;
mod ballast;
mod fittings;
pub mod launcher;
mod lease;
mod lifecycle;
mod opening;
mod owner;
mod pool;
mod quota;
mod record;
mod samples;
mod sandbox;
mod server_lock;
mod snapshots;
mod store;
mod tokens;
mod unanswered;
mod workspace;

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use arenite_builder::images::{Image, Images};
use arenite_common::{Context, DataDir, Error, ErrorKind, Result, lock};
use arenite_egress::Gateway;
use arenite_isolation::{Ability, Area, Backend, Facts, HeldMounts, Life, Spec, Unenforced, Unmounter};
use arenite_sandbox::{DiskMonitor, check_variable, disk};
use arenite_sandbox::folders::Folders;
use tokio::sync::{Notify, Semaphore};

use self::ballast::Ballast;
use self::fittings::Fittings;
use self::launcher::Launchers;
use self::owner::Owner;
use self::pool::{Pool, Shape};
use self::server_lock::ServerLock;
use self::store::Store;
use self::unanswered::Unanswered;
use self::workspace::Workspace;
pub use self::audit::register_meters;
pub use self::backends::Backends;
pub use self::lease::{Aside, Lapse, Lease};
pub use self::lifecycle::State;
pub use self::opening::Foundation;
pub use self::owner::{READY_LABEL, START_LABEL};
pub use self::quota::{Holdings, Quota};
pub use self::record::{Identity, Keep, Record, Settings};
pub use self::samples::Sample;
pub use self::sandbox::{Sandbox, Session};
pub use self::server_lock::ServerStatus;
pub use self::tokens::{Token, new_secret};
pub use self::unanswered::PendingAnswer;
pub use self::workspace::DEFAULT_WORKSPACE;

struct Shared {
    data: DataDir,
    image_folder: PathBuf,
    images: Images,
    /// Rung when some layer may no longer be needed.
    garbage: Arc<Notify>,
    disk: Arc<Watch>,
    backend: Backend,
    weakest: Backend,
    launchers: Launchers,
    fittings: Fittings,
    store: Store,
    pool: Pool,
    unanswered: Unanswered,
    workspaces: Mutex<BTreeMap<String, Arc<Workspace>>>,
    /// By the digest of their secrets.
    tokens: Mutex<HashMap<String, Token>>,
    /// Those of every workspace, by id.
    sandboxes: Mutex<HashMap<String, Sandbox>>,
    /// False where the sandboxes go with the server.
    durable: bool,
    unmounter: Unmounter,
    /// Bounds the threads and processes that stops take, as at a shutdown.
    stops: Semaphore,
    /// On the usual back end.
    unenforced: Unenforced,
    memory_reserve: u64,
    build_timeout: std::time::Duration,
    /// Where each published port's secret leads.
    secrets: Mutex<HashMap<String, (Sandbox, u16)>>,
    gateway: Arc<Gateway>,
    /// Whether sandboxes of the usual back end can have a network here, and if not, why.
    network: Result<()>,
    closed: AtomicBool,
    lock: ServerLock,
}

impl Shared {
    fn sandboxes(&self) -> MutexGuard<'_, HashMap<String, Sandbox>> {
        lock(&self.sandboxes)
    }

    fn secrets(&self) -> MutexGuard<'_, HashMap<String, (Sandbox, u16)>> {
        lock(&self.secrets)
    }

    fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::SeqCst) {
            Err(ErrorKind::ShuttingDown.error("the server is shutting down"))
        } else {
            Ok(())
        }
    }

    /// Whether there is room for another sandbox to run.
    fn check_machine(&self) -> Result<()> {
        self.check_open()?;
        self.store.check()?;
        arenite_sandbox::room::check_descriptors(2)?;
        arenite_sandbox::room::check_memory(self.memory_reserve)
    }

    /// A build's step lasts no longer than its build.
    fn is_durable(&self, settings: &Settings) -> bool {
        self.durable && !settings.for_build
    }

    fn unmount_soon(&self, mounts: Option<HeldMounts>) {
        if let Some(mounts) = mounts {
            tokio::task::block_in_place(|| self.unmounter.add(mounts));
        }
    }

    /// Starts the sandbox whose folders are ready.
    async fn launch(&self, folders: &Folders, settings: &Settings) -> Result<Facts> {
        let image = folders.image(settings)?;
        let furnishings = self.fittings.of(settings, image.as_ref());
        let spec = Spec {
            image,
            life: Life::Independent { home: folders.home(settings) },
            durable: self.is_durable(settings),
            backend: self.choose_backend(settings.backend)?,
            online: true,
            id: folders.id().into(),
            folder: folders.live(),
            rest: folders.rest(),
            sudo: settings.sudo,
            images: self.image_folder.clone(),
            user: Some(settings.user.clone()),
            limits: settings.limits,
            mounts: furnishings.all_mounts(),
            hidden: furnishings.hidden(),
        };
        let mut facts = self.launchers.launch(&spec).await??;
        fittings::note_in(&mut facts.layout, &furnishings);
        Ok(facts)
    }
}

impl Folders {
    /// A build's step has its home in its layer, as any other folder.
    fn home(&self, settings: &Settings) -> Option<Area> {
        (!settings.for_build).then(|| self.home_area())
    }

    /// `None` is the `host` image.
    fn image(&self, settings: &Settings) -> Result<Option<Image>> {
        let Some(name) = &settings.image else { return Ok(None) };
        let lost = || {
            let folder = self.path();
            ErrorKind::Internal
                .error(format!("the record of the sandbox's image, {name}, is missing from {folder:?}"))
        };
        Stored::read(&self.pin())
            .step("read the sandbox's image")?
            .map(|stored| Some(stored.image))
            .ok_or_else(lost)
    }
}

fn not_found(name: &str) -> Error {
    ErrorKind::NotFound.error(format!("sandbox not found: {name:?}; `arenite ls` lists them"))
}

/// Sees one workspace, but where a method says otherwise.
#[derive(Clone)]
pub struct Node {
    shared: Arc<Shared>,
    workspace: Arc<Workspace>,
}

impl Node {
    pub fn images(&self) -> &Images {
        &self.workspace.images
    }

    /// The limits that sandboxes of the usual back end are not held to.
    pub fn unenforced(&self) -> Unenforced {
        self.shared.unenforced
    }

    /// What a sandbox has written outside its home, and in it.
    pub async fn disk_usage(&self, sandbox: &Sandbox) -> [Option<u64>; 2] {
        let Record { id, settings, .. } = sandbox.record();
        if settings.backend.is_some_and(|backend| !backend.can(Ability::DiskLimits)) {
            return [None; 2];
        }
        let (folders, work) =
            (Folders::of(self.shared.data.path(), &id), &arenite_isolation::Area::WORK_FOLDERS[..]);
        let rest = disk::measure(&folders.rest(), work).await;
        let home =
            disk::measure(&folders.home_area(), if settings.image.is_some() { work } else { &[] }).await;
        [rest, home].map(|size| size.ok().map(|size| size.bytes))
    }

    /// Makes a sandbox from an image or a snapshot, or else from `host`, and starts it.
    pub async fn create(
        &self,
        Identity { id, name, is_provisional }: Identity,
        settings: Settings,
        origin: Option<&Stored>,
    ) -> Result<Sandbox> {
        self.shared.disk.check_room()?;
        self.shared.check_machine()?;
        let backend = Some(self.choose_backend(settings.backend)?);
        let mut settings =
            Settings { backend, image: origin.map(|origin| origin.image.name.clone()), ..settings };
        self.workspace.quota().fit(&mut settings.limits);
        let image = origin.map(|origin| origin.path.clone());
        settings.env.iter().try_for_each(|(name, value)| check_variable(name.as_ref(), value.as_ref()))?;
        let now = SystemTime::now();
        let record = Record {
            id,
            name: name.clone(),
            workspace: self.workspace.name.clone(),
            state: State::Creating,
            settings,
            created: now,
            updated: now,
            facts: None,
            started: None,
            executions: 0,
            aside: None,
            error: None,
        };
        let (reply, created) = tokio::sync::oneshot::channel();
        let settle = |mut record: Record| {
            let spare = Shape::of(&record.settings)
                .filter(|_| is_provisional)
                .and_then(|shape| self.shared.pool.take(shape));
            spare.iter().for_each(|spare| record.change_id(&spare.id));
            let (shared, (sandbox, inbox)) = (self.shared.clone(), Sandbox::new(record));
            let own = sandbox.clone();
            tokio::spawn(async move {
                let mut owner = Owner::new(shared, own);
                let _ = reply.send(owner.create(image.as_deref(), spare).await);
                owner.run(inbox).await;
            });
            sandbox
        };
        let (sandbox, _claim) = self.workspace.admit(record, origin.map(|origin| &origin.image), settle)?;
        created.await.map_err(|_| not_found(&name))??;
        Ok(sandbox)
    }

    pub fn get(&self, name: &str) -> Result<Sandbox> {
        self.workspace.sandboxes().get(name).cloned().ok_or_else(|| not_found(name))
    }

    pub fn get_by_id(&self, id: &str) -> Result<Sandbox> {
        let found = self
            .get_anywhere(id)
            .filter(|sandbox| sandbox.published().record.workspace == self.workspace.name);
        found.ok_or_else(|| not_found(id))
    }

    /// By its id, in any workspace. For a caller who has a secret of that sandbox's own.
    pub fn get_anywhere(&self, id: &str) -> Option<Sandbox> {
        let found = self.shared.sandboxes().get(id).cloned();
        found.filter(|sandbox| sandbox.published().record.is_listed())
    }

    /// As that, for the first whose workspace and id `wanted` accepts.
    pub fn search_anywhere(&self, wanted: impl Fn(&str, &str) -> bool) -> Option<Sandbox> {
        let all: Vec<_> = self
            .shared
            .sandboxes()
            .iter()
            .map(|(id, it)| (it.published().record.workspace.clone(), id.clone()))
            .collect();
        self.get_anywhere(&all.iter().find(|(workspace, id)| wanted(workspace, id))?.1)
    }

    /// Up to `limit` sandboxes whose names sort after `after`, but for those being deleted.
    pub fn list(&self, after: &str, limit: usize) -> Vec<Record> {
        let sandboxes = self.workspace.sandboxes();
        let later = sandboxes.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        later.map(|(_, sandbox)| sandbox.record()).filter(Record::is_listed).take(limit).collect()
    }

    /// The sandboxes that `wanted` accepts, but for those being deleted.
    pub fn select(&self, wanted: impl Fn(&Record) -> bool) -> Vec<Record> {
        let chosen = |sandbox: &Sandbox| {
            Some(&sandbox.published().record).filter(|record| record.is_listed() && wanted(record)).cloned()
        };
        self.workspace.sandboxes().values().filter_map(chosen).collect()
    }

    /// How many sandboxes there are in each state that clients are shown.
    pub fn census(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::from(State::SHOWN.map(|state| (state.name(), 0)));
        self.workspace
            .sandboxes()
            .values()
            .for_each(|sandbox| *counts.entry(sandbox.state().name()).or_default() += 1);
        counts
    }

    pub fn has_published(&self) -> bool {
        !self.shared.secrets().is_empty()
    }

    pub fn is_published(&self, secret: &str) -> bool {
        self.shared.secrets().contains_key(secret)
    }

    /// The sandbox and the port that a secret leads to. Whoever has only that cannot start a sandbox.
    pub fn enter_published(&self, secret: &str) -> Result<(Session, u16)> {
        let found = self.shared.secrets().get(secret).cloned();
        let (sandbox, port) = found.ok_or_else(|| ErrorKind::NotFound.error("no port is published there"))?;
        let idle = || ErrorKind::WrongState.error(format!("the sandbox is {}", sandbox.state().name()));
        let mut session = sandbox.session().ok_or_else(idle)?;
        session.secret = Some(secret.into());
        Ok((session, port))
    }
}
