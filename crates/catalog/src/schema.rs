//! The tables, and how values get into and out of them.

use arenite_common::{Error, ErrorKind};
use rusqlite::types::Type;
use rusqlite::{ErrorCode, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The database's `user_version`. A restore loads a backup's rows straight into these tables. So a change to a table needs a
/// migration for older backups too, which `tests/formats` has samples of.
pub const VERSION: u32 = 6;

/// Those of version 4.
pub const TABLES: &str = "
    -- The last three columns are sums over the workspace's sandboxes, which the triggers keep.
    CREATE TABLE workspaces (
        name TEXT PRIMARY KEY,
        quota TEXT NOT NULL DEFAULT '{}',
        sandboxes INTEGER NOT NULL DEFAULT 0,
        memory_bytes INTEGER NOT NULL DEFAULT 0,
        disk_bytes INTEGER NOT NULL DEFAULT 0
    ) STRICT, WITHOUT ROWID;
    INSERT INTO workspaces (name) VALUES ('default');

    CREATE TABLE tokens (id TEXT PRIMARY KEY, token TEXT NOT NULL) STRICT;

    CREATE TABLE sandboxes (
        id TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        memory_bytes INTEGER NOT NULL,
        disk_bytes INTEGER NOT NULL,
        image TEXT,
        record TEXT NOT NULL,
        UNIQUE (workspace, name)
    ) STRICT;
    CREATE TABLE command_counts (sandbox TEXT PRIMARY KEY, count INTEGER NOT NULL) STRICT, WITHOUT ROWID;

    CREATE TRIGGER sandbox_added AFTER INSERT ON sandboxes BEGIN
        UPDATE workspaces SET sandboxes = sandboxes + 1, memory_bytes = memory_bytes + NEW.memory_bytes,
            disk_bytes = disk_bytes + NEW.disk_bytes WHERE name = NEW.workspace;
    END;
    CREATE TRIGGER sandbox_changed AFTER UPDATE ON sandboxes
    WHEN NEW.memory_bytes != OLD.memory_bytes OR NEW.disk_bytes != OLD.disk_bytes BEGIN
        UPDATE workspaces SET memory_bytes = memory_bytes + NEW.memory_bytes - OLD.memory_bytes,
            disk_bytes = disk_bytes + NEW.disk_bytes - OLD.disk_bytes WHERE name = NEW.workspace;
    END;
    CREATE TRIGGER sandbox_removed AFTER DELETE ON sandboxes BEGIN
        UPDATE workspaces SET sandboxes = sandboxes - 1, memory_bytes = memory_bytes - OLD.memory_bytes,
            disk_bytes = disk_bytes - OLD.disk_bytes WHERE name = OLD.workspace;
        DELETE FROM command_counts WHERE sandbox = OLD.id;
    END;

    -- Images, snapshots and cached build steps. A key is the digest of a name.
    CREATE TABLE images (
        workspace TEXT NOT NULL,
        shelf TEXT NOT NULL,
        key TEXT NOT NULL,
        stored_at_ms INTEGER NOT NULL,
        image TEXT NOT NULL,
        PRIMARY KEY (workspace, shelf, key)
    ) STRICT;

    -- How many records of a workspace list a layer.
    CREATE TABLE layer_uses (
        workspace TEXT NOT NULL,
        purpose TEXT NOT NULL,
        layer TEXT NOT NULL,
        bytes INTEGER NOT NULL,
        uses INTEGER NOT NULL,
        PRIMARY KEY (workspace, purpose, layer)
    ) STRICT, WITHOUT ROWID;
";

pub const ADDED_IN_VERSION_5: &str =
    "CREATE TABLE unfinished_groups (id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID";

/// Why a transaction was rolled back.
pub enum Failure {
    Database(rusqlite::Error),
    /// The request broke a rule, such as a quota.
    Refused(Error),
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Database(cause) => cause.sqlite_error_code(),
            Self::Refused(_) => None,
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Database(cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match (failure.code(), failure) {
            (_, Failure::Refused(error)) => error,
            (Some(ErrorCode::DiskFull), _) => ErrorKind::Exhausted
                .error("the data folder's disk is full; delete sandboxes, snapshots or images"),
            (Some(ErrorCode::DatabaseBusy), _) => ErrorKind::WrongState.error(
                "another process has locked the data folder's database; if a server of an earlier version \
                 is running, restart it",
            ),
            (_, Failure::Database(cause)) => {
                ErrorKind::Internal.error(format!("the sandbox database failed: {cause}"))
            }
        }
    }
}

pub fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}

/// NULL reads as JSON's `null`.
pub fn json_at<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    let text: Option<String> = row.get(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null"))
        .map_err(|cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause.into()))
}

pub fn amount_at(row: &Row<'_>, column: usize) -> rusqlite::Result<u64> {
    Ok(row.get::<_, i64>(column)?.unsigned_abs())
}
