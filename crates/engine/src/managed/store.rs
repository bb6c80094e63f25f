//! The records, in SQLite. All SQL is here.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rusqlite::Connection;

use super::Record;
use crate::error::{Error, ErrorKind, Result};

/// Applied in order. The database's `user_version` counts those that it has had.
const MIGRATIONS: [&str; 1] =
    ["CREATE TABLE sandboxes (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL) STRICT"];

pub struct Store(Mutex<Connection>);

fn failed(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format!("the sandbox database failed: {cause}"))
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let mut connection = Connection::open(path).map_err(failed)?;
        connection
            .execute_batch(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL",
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
        Ok(Self(Mutex::new(connection)))
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        tokio::task::block_in_place(|| work(&self.0.lock().unwrap_or_else(PoisonError::into_inner)))
            .map_err(failed)
    }

    pub fn all(&self) -> Result<Vec<Record>> {
        let texts: Vec<String> = self.with(|db| {
            db.prepare("SELECT record FROM sandboxes")?.query_map([], |row| row.get(0))?.collect()
        })?;
        texts.iter().map(|text| serde_json::from_str(text).map_err(failed)).collect()
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        const UPSERT: &str = "INSERT INTO sandboxes (id, name, record) VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET record = ?3";
        let text = serde_json::to_string(record).map_err(failed)?;
        self.with(|db| db.prepare_cached(UPSERT)?.execute([&record.id, &record.name, &text])).map(drop)
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.with(|db| db.prepare_cached("DELETE FROM sandboxes WHERE id = ?1")?.execute([id])).map(drop)
    }
}
