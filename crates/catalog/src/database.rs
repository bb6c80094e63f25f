//! A connection to a data folder's SQLite database. Several processes may have one at once. All of this blocks.
//!
//! A change survives the process's death at once, and a power cut within [`SYNC_DELAY`] or after [`Log::sync`].

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use arenite_common::{Context, Error, ErrorKind, Result};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::emergency_space::EmergencySpace;
use crate::migration::{self, OLDEST_VERSION};
use crate::schema::{self, Outcome};

const FILE: &str = "sandboxes.db";
/// How long to wait for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// The changes of this long reach the disk together.
const SYNC_DELAY: Duration = Duration::from_millis(100);
/// A little over the pages after which the log starts again from its beginning.
const LOG_BYTES: u64 = 2200 << 10;
const INDEX_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Of a data folder, whose layers it lists.
    Lasting,
    Temporary,
}

/// Makes or migrates the database if need be.
pub fn open(data: &Path, kind: Kind) -> Result<Connection> {
    let give_up = Instant::now() + BUSY_TIMEOUT;
    // The log and its index may have to be made.
    let _ = EmergencySpace::of(data).release_if_full();
    loop {
        match try_open(data, kind) {
            // SQLite does not wait by itself while another process turns the log on.
            Err(failure) if failure.code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < give_up => {
                std::thread::sleep(Duration::from_millis(5));
            }
            opened => return Ok(opened?),
        }
    }
}

/// For looking into a temporary server's database. `None` if it has no tables, or has just gone.
pub fn open_existing(data: &Path) -> Result<Option<Connection>> {
    let path = data.join(FILE);
    let open = || -> Outcome<_> {
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection.busy_timeout(Duration::from_secs(1))?;
        Ok((version(&connection)? != 0).then_some(connection))
    };
    match open() {
        Err(_) if !path.exists() => Ok(None),
        opened => Ok(opened?),
    }
}

fn version(connection: &Connection) -> rusqlite::Result<u32> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

fn try_open(data: &Path, kind: Kind) -> Outcome<Connection> {
    let path = data.join(FILE);
    let mut connection = Connection::open(&path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    let found = version(&connection)?;
    if found > schema::VERSION {
        return Err(
            Error::invalid(format!("{path:?} was written by a newer arenite; upgrade this one")).into()
        );
    }
    if (1..OLDEST_VERSION).contains(&found) {
        return Err(Error::invalid(format!(
            "{path:?} was written by no released arenite; use another data folder"
        ))
        .into());
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 400",
    )?;
    if found < schema::VERSION {
        upgrade(&mut connection, data, kind)?;
    }
    Ok(connection)
}

fn upgrade(connection: &mut Connection, data: &Path, kind: Kind) -> Outcome<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got there first.
    let found = version(&transaction)?;
    if found == schema::VERSION {
        return Ok(());
    }
    if kind == Kind::Temporary {
        migration::migrate(&transaction, found, data)?;
        return Ok(transaction.commit()?);
    }
    migration::claim_layers(found, data)?;
    let obsolete = migration::migrate(&transaction, found, data)?;
    transaction.commit()?;
    Log::of(data).sync()?;
    if let Err(cause) = migration::remove_old_files(&obsolete) {
        tracing::warn!(%cause, "cannot remove the records that the database now has");
    }
    Ok(())
}

/// The database's write-ahead log. A change is safe from a power cut once that is synced.
#[derive(Clone)]
pub struct Log {
    data: PathBuf,
    folder_is_synced: Arc<AtomicBool>,
    /// After a failed sync the kernel takes the pages for written, so to sync again would prove nothing.
    sync_has_failed: Arc<AtomicBool>,
}

impl Log {
    pub fn of(data: &Path) -> Self {
        Self { data: data.into(), folder_is_synced: Arc::default(), sync_has_failed: Arc::default() }
    }

    fn path(&self) -> PathBuf {
        self.data.join(FILE).with_extension("db-wal")
    }

    /// With blocks of their own, the log and its index can take a delete on a disk that is full. The index is
    /// mapped into memory, so there a missing block would be a SIGBUS.
    pub fn preallocate(&self) {
        for (path, bytes) in [(self.path(), LOG_BYTES), (self.path().with_extension("db-shm"), INDEX_BYTES)] {
            if let Ok(file) = File::options().write(true).open(path) {
                let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes);
                // To close any descriptor of the index would release SQLite's locks on it.
                std::mem::forget(file);
            }
        }
    }

    pub fn sync(&self) -> Result<()> {
        let sync = || {
            File::open(self.path())?.sync_all()?;
            // The log itself may be new.
            if !self.folder_is_synced.load(Ordering::SeqCst) {
                File::open(&self.data)?.sync_all()?;
                self.folder_is_synced.store(true, Ordering::SeqCst);
            }
            std::io::Result::Ok(())
        };
        let synced = sync();
        self.sync_has_failed.fetch_or(synced.is_err(), Ordering::SeqCst);
        synced.step("write the database to the disk")
    }

    /// Starts a thread that syncs the log soon after each message, until the sender is dropped.
    pub fn sync_in_background(&self) -> Result<mpsc::Sender<()>> {
        let (sender, changes) = mpsc::channel();
        let log = self.clone();
        let keep_syncing = move || {
            while changes.recv().is_ok() {
                std::thread::sleep(SYNC_DELAY);
                while changes.try_recv().is_ok() {}
                if log.path().exists()
                    && let Err(error) = log.sync()
                {
                    tracing::error!(%error, "cannot write the sandboxes' records to the disk");
                }
            }
        };
        std::thread::Builder::new().spawn(keep_syncing).step("start a thread")?;
        Ok(sender)
    }

    pub fn sync_has_failed(&self) -> bool {
        self.sync_has_failed.load(Ordering::SeqCst)
    }

    /// After a failed sync: writes the log's pages anew, into the database.
    pub fn recover(&self, connection: &Connection) -> Outcome<()> {
        let is_busy: bool = connection.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get(0))?;
        if is_busy {
            return Err(ErrorKind::Internal.error("another process is using the database").into());
        }
        self.sync_has_failed.store(false, Ordering::SeqCst);
        tracing::warn!("the sandboxes' records are on the disk again");
        Ok(())
    }
}
