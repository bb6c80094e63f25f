//! The tables of events, and how each workspace's rows are kept within its bounds.

use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OptionalExtension, params};

use crate::event::Event;
use crate::schema::Outcome;

pub const TABLES: &str = "
    CREATE TABLE events (
        workspace TEXT NOT NULL,
        number INTEGER NOT NULL,
        share TEXT NOT NULL,
        time_us INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        name TEXT NOT NULL,
        sandbox_name TEXT,
        sandbox_id TEXT,
        is_owners_only INTEGER NOT NULL,
        event TEXT NOT NULL,
        PRIMARY KEY (workspace, number)
    ) STRICT;
    CREATE INDEX events_by_sandbox_name ON events (workspace, sandbox_name, number);
    CREATE INDEX events_by_sandbox_id ON events (workspace, sandbox_id, number);

    -- The number is that of the event of the execution's end.
    CREATE TABLE transcripts (
        workspace TEXT NOT NULL,
        number INTEGER NOT NULL,
        share TEXT NOT NULL,
        time_us INTEGER NOT NULL,
        bytes INTEGER NOT NULL,
        sandbox_id TEXT NOT NULL,
        execution_id TEXT NOT NULL,
        transcript TEXT NOT NULL,
        PRIMARY KEY (workspace, number)
    ) STRICT;
    CREATE INDEX transcripts_by_execution ON transcripts (sandbox_id, execution_id);

    CREATE TABLE event_totals (
        workspace TEXT NOT NULL,
        share TEXT NOT NULL,
        bytes INTEGER NOT NULL,
        last_number INTEGER NOT NULL,
        removed_through INTEGER NOT NULL,
        PRIMARY KEY (workspace, share)
    ) STRICT, WITHOUT ROWID;

    -- The starts that have no end yet, for a new server to follow. A cell's place says where its output begins.
    CREATE TABLE running_executions (
        sandbox_id TEXT NOT NULL,
        execution_id TEXT NOT NULL,
        number INTEGER NOT NULL,
        event TEXT NOT NULL,
        cell_place TEXT,
        PRIMARY KEY (sandbox_id, execution_id)
    ) STRICT, WITHOUT ROWID;

    CREATE TRIGGER executions_go_with_their_sandbox AFTER DELETE ON sandboxes BEGIN
        UPDATE event_totals SET bytes = bytes - (SELECT sum(bytes) FROM transcripts WHERE sandbox_id = OLD.id)
            WHERE workspace = OLD.workspace AND share = 'transcripts'
            AND EXISTS (SELECT 1 FROM transcripts WHERE sandbox_id = OLD.id);
        DELETE FROM transcripts WHERE sandbox_id = OLD.id;
        DELETE FROM running_executions WHERE sandbox_id = OLD.id;
    END;
";

/// What a row takes beside its JSON, with its entries in the indexes.
pub const ROW_BYTES: usize = 192;

/// How much of its past each workspace keeps.
#[derive(Clone, Copy)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_secs(30 * 86_400), bytes: 128 << 20 }
    }
}

impl Retention {
    /// What is older than this has expired.
    pub fn cutoff(self) -> SystemTime {
        SystemTime::now().checked_sub(self.age).unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

/// A part of a workspace's space. Each has its own bound, so no flood of commands pushes out why a sandbox has stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Share {
    Lifecycle,
    Activity,
    Transcripts,
}

impl Share {
    pub const ALL: [Self; 3] = [Self::Lifecycle, Self::Activity, Self::Transcripts];

    pub fn of(event: &Event) -> Self {
        const LIFECYCLE: [&str; 7] =
            ["created", "started", "paused", "resumed", "suspended", "stopped", "deleted"];
        if event.sandbox.is_none() || LIFECYCLE.contains(&&*event.name) {
            Self::Lifecycle
        } else {
            Self::Activity
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Lifecycle => "lifecycle",
            Self::Activity => "activity",
            Self::Transcripts => "transcripts",
        }
    }

    fn table(self) -> &'static str {
        if self == Self::Transcripts { "transcripts" } else { "events" }
    }

    fn most_bytes(self, retention: Retention) -> i64 {
        (retention.bytes / if self == Self::Transcripts { 2 } else { 4 }) as i64
    }
}

pub fn microseconds(time: SystemTime) -> i64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since.as_micros()).unwrap_or(i64::MAX)
}

/// Zero before the first event.
pub fn last_number(db: &Connection, workspace: &str) -> Outcome<i64> {
    let mut select =
        db.prepare_cached("SELECT coalesce(max(last_number), 0) FROM event_totals WHERE workspace = ?1")?;
    Ok(select.query_row([workspace], |row| row.get(0))?)
}

/// Counts new rows, the last of which has `number`. Then removes the oldest if the share is too large.
pub fn count_added(
    db: &Connection,
    workspace: &str,
    share: Share,
    bytes: i64,
    number: i64,
    retention: Retention,
) -> Outcome<()> {
    let mut add = db.prepare_cached(
        "INSERT INTO event_totals VALUES (?1, ?2, ?3, ?4, 0) ON CONFLICT (workspace, share)
         DO UPDATE SET bytes = event_totals.bytes + ?3, last_number = ?4 RETURNING bytes",
    )?;
    let total: i64 = add.query_row(params![workspace, share.name(), bytes, number], |row| row.get(0))?;
    if total > share.most_bytes(retention) {
        remove_oldest(db, workspace, share, retention)?;
    }
    Ok(())
}

/// Removes what has expired, and what the share has no room for.
pub fn remove_oldest(db: &Connection, workspace: &str, share: Share, retention: Retention) -> Outcome<()> {
    let (table, name) = (share.table(), share.name());
    let totals: Option<(i64, i64)> = db
        .prepare_cached(
            "SELECT bytes, removed_through FROM event_totals WHERE workspace = ?1 AND share = ?2",
        )?
        .query_row([workspace, name], |row| Ok((row.get(0)?, row.get(1)?)))
        .optional()?;
    let Some((mut bytes @ 1.., removed_before)) = totals else { return Ok(()) };

    let later_rows = format!("FROM {table} WHERE workspace = ?1 AND share = ?2 AND number > ?3");
    let mut select =
        db.prepare_cached(&format!("SELECT number, time_us, bytes {later_rows} ORDER BY number"))?;
    let mut rows = select.query(params![workspace, name, removed_before])?;
    let (cutoff, mut removed_through) = (microseconds(retention.cutoff()), removed_before);
    while let Some(row) = rows.next()? {
        if bytes <= share.most_bytes(retention) && row.get::<_, i64>(1)? >= cutoff {
            break;
        }
        removed_through = row.get(0)?;
        bytes -= row.get::<_, i64>(2)?;
    }
    drop(rows);
    if removed_through == removed_before {
        return Ok(());
    }
    db.prepare_cached(&format!("DELETE {later_rows} AND number <= ?4"))?.execute(params![
        workspace,
        name,
        removed_before,
        removed_through
    ])?;
    db.prepare_cached(
        "UPDATE event_totals SET bytes = ?3, removed_through = ?4 WHERE workspace = ?1 AND share = ?2",
    )?
    .execute(params![workspace, name, bytes, removed_through])?;
    Ok(())
}
