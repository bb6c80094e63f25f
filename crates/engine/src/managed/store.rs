//! The records, in SQLite. All SQL is here.
//!
//! A change survives the server's death at once, and a power cut within [`SYNC_DELAY`] or after [`Store::sync`].

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rusqlite::Connection;

use serde::de::DeserializeOwned;

use super::{Ballast, Quota, Record, Token};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// Applied in order. The database's `user_version` counts those that it has had.
const MIGRATIONS: [&str; 3] = [
    "CREATE TABLE sandboxes (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL) STRICT",
    // A name is unique only within its workspace, which the engine sees to.
    "CREATE TABLE records (id TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;
     INSERT INTO records SELECT id, record FROM sandboxes;
     DROP TABLE sandboxes;
     ALTER TABLE records RENAME TO sandboxes;
     CREATE TABLE workspaces (name TEXT PRIMARY KEY, quota TEXT NOT NULL) STRICT;
     CREATE TABLE tokens (id TEXT PRIMARY KEY, token TEXT NOT NULL) STRICT",
    // A record does not say which dialect made it, so all that kept their home now keep everything.
    "UPDATE sandboxes SET record = json_remove(
         json_set(record, '$.settings.keep', iif(record ->> '$.settings.persistent', 'all', 'nothing')),
         '$.settings.persistent', '$.settings.keeps_all')",
];

/// The changes of this long reach the disk together.
const SYNC_DELAY: Duration = Duration::from_millis(100);

/// A little over the pages after which the log starts again from its beginning.
const LOG_BYTES: u64 = 2200 << 10;

pub struct Store {
    connection: Mutex<Connection>,
    /// The write-ahead log.
    log: PathBuf,
    unsynced: mpsc::Sender<PathBuf>,
    /// After a failed sync the kernel takes the pages for written, so to sync again would prove nothing.
    sync_has_failed: Arc<AtomicBool>,
    ballast: Option<Ballast>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format!("the sandbox database failed: {cause}"))
}

fn keep_syncing(paths: &mpsc::Receiver<PathBuf>, has_failed: &AtomicBool) {
    while let Ok(first) = paths.recv() {
        std::thread::sleep(SYNC_DELAY);
        for path in paths.try_iter().chain([first]).collect::<BTreeSet<_>>() {
            match File::open(&path).and_then(|file| file.sync_all()) {
                // A folder may have been deleted since.
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    has_failed.store(true, Ordering::SeqCst);
                    tracing::error!(?path, %cause, "cannot write the sandboxes' records to the disk");
                }
                _ => {}
            }
        }
    }
}

impl Store {
    pub fn open(path: &Path, ballast: Option<Ballast>) -> Result<Self> {
        let mut connection = Connection::open(path).map_err(failed)?;
        connection
            .execute_batch(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; \
                 PRAGMA wal_autocheckpoint = 500",
            )
            .map_err(failed)?;
        let applied: u32 =
            connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        let pending = MIGRATIONS.get(applied as usize..).ok_or_else(|| {
            Error::invalid(format!("{path:?} was written by a newer arenite; upgrade this one"))
        })?;
        let migration = connection.transaction().map_err(failed)?;
        pending.iter().try_for_each(|statements| migration.execute_batch(statements)).map_err(failed)?;
        migration.pragma_update(None, "user_version", MIGRATIONS.len() as u32).map_err(failed)?;
        migration.commit().map_err(failed)?;
        let (unsynced, paths) = mpsc::channel();
        let sync_has_failed = Arc::new(AtomicBool::new(false));
        let has_failed = sync_has_failed.clone();
        std::thread::Builder::new().spawn(move || keep_syncing(&paths, &has_failed)).map_err(failed)?;
        let log = path.with_extension("db-wal");
        let store = Self { connection: connection.into(), log, unsynced, sync_has_failed, ballast };
        if let Some(log) =
            store.ballast.as_ref().and_then(|_| File::options().write(true).open(&store.log).ok())
        {
            // With blocks of its own, the log can take a delete on a disk that is full.
            let _ = rustix::fs::fallocate(log, rustix::fs::FallocateFlags::KEEP_SIZE, 0, LOG_BYTES);
        }
        path.parent().inspect(|folder| store.sync_soon(folder));
        Ok(store)
    }

    pub fn sync(&self) -> Result<()> {
        let synced = tokio::task::block_in_place(|| File::open(&self.log)?.sync_all());
        self.sync_has_failed.fetch_or(synced.is_err(), Ordering::SeqCst);
        synced.map_err(failed)
    }

    /// After a failed sync, writes the log's pages anew, into the database. Fails until that has worked.
    pub fn check(&self) -> Result<()> {
        if !self.sync_has_failed.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        if let Err(error) = self.with(|db| db.execute_batch("PRAGMA wal_checkpoint(RESTART)")) {
            self.sync_has_failed.store(true, Ordering::SeqCst);
            return Err(error.during("write the sandboxes' records to the disk"));
        }
        tracing::warn!("the sandboxes' records are on the disk again");
        Ok(())
    }

    /// For a folder that a record relies on.
    pub fn sync_soon(&self, path: &Path) {
        let _ = self.unsynced.send(path.into());
    }

    fn change(&self, statement: &str, values: impl rusqlite::Params + Copy) -> Result<()> {
        let attempt = || self.with(|db| db.prepare_cached(statement)?.execute(values));
        let again = |error: Error| match self.ballast.as_ref().filter(|_| error.kind == ErrorKind::Exhausted)
        {
            Some(ballast) if ballast.trim().is_ok() => attempt(),
            _ => Err(error),
        };
        attempt().or_else(again).map(|_| self.sync_soon(&self.log))
    }

    fn read<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let texts: Vec<String> =
            self.with(|db| db.prepare(query)?.query_map([], |row| row.get(0))?.collect())?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(failed)).collect()
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let done = tokio::task::block_in_place(|| work(&lock(&self.connection)));
        done.map_err(|cause| match cause.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull) => ErrorKind::Exhausted
                .error("the data folder's disk is full; delete sandboxes, snapshots or images"),
            _ => failed(cause),
        })
    }

    pub fn all(&self) -> Result<Vec<Record>> {
        self.read("SELECT record FROM sandboxes")
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let text = serde_json::to_string(record).map_err(failed)?;
        self.change(
            "INSERT INTO sandboxes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET record = ?2",
            [&record.id, &text],
        )
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.change("DELETE FROM sandboxes WHERE id = ?1", [id])
    }

    pub fn workspaces(&self) -> Result<Vec<(String, Quota)>> {
        self.read("SELECT json_array(name, json(quota)) FROM workspaces")
    }

    pub fn save_workspace(&self, name: &str, quota: Quota) -> Result<()> {
        let text = serde_json::to_string(&quota).map_err(failed)?;
        self.change("REPLACE INTO workspaces VALUES (?1, ?2)", [name, &text]).and_then(|()| self.sync())
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.read("SELECT token FROM tokens")
    }

    pub fn save_token(&self, token: &Token) -> Result<()> {
        let text = serde_json::to_string(token).map_err(failed)?;
        self.change("INSERT INTO tokens VALUES (?1, ?2)", [&token.id, &text]).and_then(|()| self.sync())
    }

    pub fn remove_token(&self, id: &str) -> Result<()> {
        self.change("DELETE FROM tokens WHERE id = ?1", [id]).and_then(|()| self.sync())
    }
}
