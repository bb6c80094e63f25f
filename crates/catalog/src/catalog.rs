//! The handle to a catalog, and how its transactions are run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, mpsc};

use arenite_common::{BriefBlock, DataDir, ErrorKind, Result, lock, off_runtime};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::database::{self, Kind, Log};
use crate::emergency_space::EmergencySpace;
use crate::quota::Quota;
use crate::record::DEFAULT_WORKSPACE;
use crate::reservation::Reservations;
use crate::schema::Outcome;
use crate::shelf::Shelf;

#[derive(Clone)]
pub struct Catalog(Arc<Inner>);

enum Role {
    /// A command that works on the data folder itself. No quota binds it.
    Command,
    Server {
        changes: mpsc::Sender<()>,
    },
    /// A server whose sandboxes end with it. The owner's images are those of the `lasting` catalog.
    TemporaryServer {
        lasting: Catalog,
    },
}

struct Inner {
    data: PathBuf,
    role: Role,
    /// Opened at the first use.
    connection: Mutex<Option<Connection>>,
    log: Log,
    /// Locked after the connection.
    reservations: Mutex<Reservations>,
    /// Spares each create a query. It is filled and cleared only while the connection is locked.
    quotas: Mutex<HashMap<String, Quota>>,
    default_image: OnceLock<String>,
    on_eviction: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// When a change must be safe from a power cut.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    Soon,
    BeforeTheAnswer,
}

impl Catalog {
    fn new(data: &Path, log: Log, role: Role) -> Self {
        Self(Arc::new(Inner {
            data: data.into(),
            role,
            connection: Mutex::default(),
            log,
            reservations: Mutex::default(),
            quotas: Mutex::default(),
            default_image: OnceLock::new(),
            on_eviction: OnceLock::new(),
        }))
    }

    /// For a command that needs no server. This touches no file yet, and starts no thread.
    pub fn for_command(data: &DataDir) -> Self {
        Self::new(data.path(), Log::of(data.path()), Role::Command)
    }

    pub async fn for_server(data: &DataDir) -> Result<Self> {
        let log = Log::of(data.path());
        let changes = log.sync_in_background()?;
        let catalog = Self::new(data.path(), log.clone(), Role::Server { changes });
        catalog
            .read(move |_, _| {
                log.preallocate();
                Ok(())
            })
            .await?;
        Ok(catalog)
    }

    /// Its records are in `scratch`, except for the owner's images, which are in `lasting`.
    pub fn for_temporary_server(scratch: &DataDir, lasting: &DataDir) -> Self {
        let role = Role::TemporaryServer { lasting: Self::for_command(lasting) };
        Self::new(scratch.path(), Log::of(scratch.path()), role)
    }

    /// Of a temporary server: the data folder's own catalog.
    pub fn lasting(&self) -> Option<&Self> {
        match &self.0.role {
            Role::TemporaryServer { lasting } => Some(lasting),
            _ => None,
        }
    }

    /// The catalog whose database has that shelf.
    pub(crate) fn holder_of(&self, workspace: &str, shelf: Shelf) -> &Self {
        match self.lasting() {
            Some(lasting) if workspace == DEFAULT_WORKSPACE && shelf != Shelf::Snapshots => lasting,
            _ => self,
        }
    }

    pub(crate) fn enforces_quotas(&self) -> bool {
        !matches!(self.0.role, Role::Command)
    }

    pub(crate) fn reservations(&self) -> MutexGuard<'_, Reservations> {
        lock(&self.0.reservations)
    }

    pub(crate) fn known_quotas(&self) -> MutexGuard<'_, HashMap<String, Quota>> {
        lock(&self.0.quotas)
    }

    /// Names the owner's image that every workspace may use, whether or not it is shared.
    pub fn set_default_image(&self, key: String) {
        self.0.default_image.get_or_init(|| key);
    }

    pub fn default_image(&self) -> Option<&str> {
        self.0.default_image.get().map(String::as_str)
    }

    /// `notify` is called when cached build steps have made way for something else, and so left unused layers.
    pub fn on_eviction(&self, notify: impl Fn() + Send + Sync + 'static) {
        self.0.on_eviction.get_or_init(|| Box::new(notify));
    }

    pub(crate) fn notify_of_eviction(&self) {
        if let Some(notify) = self.0.on_eviction.get() {
            notify();
        }
    }

    /// Blocks.
    pub(crate) fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Outcome<T>) -> Outcome<T> {
        let kind = if self.lasting().is_some() { Kind::Temporary } else { Kind::Lasting };
        let mut slot = lock(&self.0.connection);
        let connection = match &mut *slot {
            Some(connection) => connection,
            None => slot.insert(database::open(&self.0.data, kind)?),
        };
        work(connection)
    }

    /// Runs `work` on one consistent view of the database.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let catalog = self.clone();
        off_runtime(move || Ok(catalog.with_connection(|db| work(&catalog, &*db.transaction()?))?)).await
    }

    /// As [`Self::read`], for a few rows that a request waits for.
    pub(crate) async fn read_briefly<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        if self.is_free_for_a_brief_write()
            && let Some(_block) = BriefBlock::begin()
        {
            return Ok(self.with_connection(|db| work(self, &*db.transaction()?))?);
        }
        self.read(work).await
    }

    /// Runs `work` in a transaction, which is committed even if the caller stops waiting. On a full disk it is
    /// tried once more, with the emergency space released.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl Fn(&Self, &Connection) -> Outcome<T> + Send + 'static,
    ) -> Result<T> {
        let catalog = self.clone();
        let write = move || {
            let attempt = |connection: &mut Connection| {
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                let value = work(&catalog, &transaction)?;
                transaction.commit()?;
                Ok(value)
            };
            let value = match catalog.with_connection(attempt) {
                Err(failure) if failure.code() == Some(ErrorCode::DiskFull) => {
                    let _ = EmergencySpace::of(&catalog.0.data).release_if_full();
                    catalog.with_connection(attempt)?
                }
                outcome => outcome?,
            };
            catalog.persist(durability)?;
            Ok(value)
        };
        if durability == Durability::Soon
            && self.is_free_for_a_brief_write()
            && let Some(_block) = BriefBlock::begin()
        {
            return write();
        }
        off_runtime(write).await
    }

    /// For a write that can wait. It must not take the space that was set aside for deletes.
    pub(crate) fn check_room_beside_emergency_space(&self) -> Result<()> {
        match EmergencySpace::of(&self.0.data).has_room(2) {
            Ok(false) => Err(ErrorKind::Exhausted.error("the data folder's disk is full")),
            _ => Ok(()),
        }
    }

    /// A command syncs every change, and another transaction may be a long one.
    fn is_free_for_a_brief_write(&self) -> bool {
        !matches!(self.0.role, Role::Command) && self.0.connection.try_lock().is_ok()
    }

    fn persist(&self, durability: Durability) -> Result<()> {
        match &self.0.role {
            Role::TemporaryServer { .. } => Ok(()),
            Role::Server { changes } if durability == Durability::Soon => {
                let _ = changes.send(());
                Ok(())
            }
            Role::Server { .. } => self.0.log.sync(),
            Role::Command => {
                // A server keeps this up by itself.
                let _ = EmergencySpace::of(&self.0.data).adjust();
                self.0.log.sync()
            }
        }
    }

    /// Returns once all changes so far are safe from a power cut. Any later call connects again.
    pub async fn close(&self) -> Result<()> {
        let catalog = self.clone();
        off_runtime(move || {
            let mut connection = lock(&catalog.0.connection);
            catalog.persist(Durability::BeforeTheAnswer)?;
            // The last connection moves the log into the database, which is then one file.
            *connection = None;
            Ok(())
        })
        .await
    }

    /// Fails while changes cannot be brought to the disk.
    pub async fn check_health(&self) -> Result<()> {
        if !self.0.log.sync_has_failed() {
            return Ok(());
        }
        let catalog = self.clone();
        let recovered =
            off_runtime(move || Ok(catalog.with_connection(|db| catalog.0.log.recover(db))?)).await;
        recovered.map_err(|error| error.during("write the sandboxes' records to the disk"))
    }
}
